package admin

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"strconv"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// serverView is a worker as a trainer sees it: once, whatever its ranks.
type serverView struct {
	ID             string            `json:"id"`
	URL            string            `json:"url"`
	BaseURL        string            `json:"base_url"`
	ControlURL     string            `json:"control_url"`
	Engine         string            `json:"engine"`
	EngineVersion  string            `json:"engine_version,omitempty"`
	ModelID        string            `json:"model_id"`
	WorkerType     string            `json:"worker_type"`
	ConnectionMode string            `json:"connection_mode"`
	TPSize         int               `json:"tp_size,omitempty"`
	DPSize         int               `json:"dp_size,omitempty"`
	PPSize         int               `json:"pp_size,omitempty"`
	DPRanks        int               `json:"dp_ranks"`
	Role           string            `json:"role,omitempty"`
	Health         string            `json:"health"`
	WeightVersion  string            `json:"weight_version,omitempty"`
	Labels         map[string]string `json:"labels"`
	Paused         bool              `json:"paused"`
}

func serverViewOf(m fleet.Member) serverView {
	view := serverView{
		ID: m.ID, URL: m.URL, BaseURL: m.URL, ControlURL: m.URL, Engine: "unknown", ModelID: cmp.Or(m.Serves, fleet.UnknownModel),
		WorkerType: m.Role.String(), ConnectionMode: "http", Health: "not_ready", Labels: metadataOf(m), Role: m.Labels["role"],
	}
	for _, worker := range m.Workers() {
		view.DPRanks, view.Paused = view.DPRanks+1, worker.Paused
		if worker.Status == record.WorkerHealthy || worker.Status == record.WorkerCordoned {
			view.Health = "ready"
		}
	}
	if m.Info == nil {
		return view
	}
	view.Engine, view.EngineVersion, view.DPSize = m.Info.Engine, m.Info.Version, m.Info.Ranks
	if json.Unmarshal([]byte(m.Info.WeightVersion), &view.WeightVersion) != nil {
		view.WeightVersion = m.Info.WeightVersion
	}
	m.Info.Settings(func(name, value string) {
		if size := map[string]*int{"tp_size": &view.TPSize, "pp_size": &view.PPSize}[name]; size != nil {
			*size, _ = strconv.Atoi(value)
		}
	})
	return view
}

// selectable returns the labels that a selector sees.
func (v serverView) selectable() map[string]string {
	labels := maps.Clone(v.Labels)
	maps.Copy(labels, map[string]string{
		"id": v.ID, "url": v.URL, "base_url": v.BaseURL, "engine": v.Engine, "model": v.ModelID, "worker_type": v.WorkerType,
		"connection_mode": v.ConnectionMode, "health": v.Health, "weight_version": v.WeightVersion, "paused": strconv.FormatBool(v.Paused),
	})
	return labels
}

func (t training) listServers(w http.ResponseWriter, r *http.Request) {
	members, _, err := t.choose(r)
	if err != nil {
		refuse(w, err)
		return
	}
	views := []serverView{}
	for _, member := range describeAfresh(r, members) {
		views = append(views, serverViewOf(member))
	}
	jsonreply.Write(w, http.StatusOK, object{"protocol_version": 1, "workers": views, "total": len(views)})
}

func (t training) showServer(w http.ResponseWriter, r *http.Request) {
	member, err := t.trainer.Member(r.PathValue("id"))
	if err != nil {
		refuse(w, err)
		return
	}
	jsonreply.Write(w, http.StatusOK, serverViewOf(describeAfresh(r, []fleet.Member{member})[0]))
}
