package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/jsonreply"
	"github.com/warmpath/warmpath/internal/record"
)

// workerView is sglang_router's entry, then our own fields.
type workerView struct {
	ID                 string            `json:"id"`
	URL                string            `json:"url"`
	ModelID            string            `json:"model_id"`
	Priority           int               `json:"priority"`
	Cost               float64           `json:"cost"`
	WorkerType         string            `json:"worker_type"`
	IsHealthy          bool              `json:"is_healthy"`
	Load               int               `json:"load"`
	ConnectionMode     string            `json:"connection_mode"`
	DisableHealthCheck bool              `json:"disable_health_check"`
	BootstrapPort      int               `json:"bootstrap_port,omitempty"`
	Metadata           map[string]string `json:"metadata,omitempty"`

	Status         record.WorkerStatus `json:"status"`
	Reason         string              `json:"reason,omitempty"`
	CircuitBreaker string              `json:"circuit_breaker"`
	Version        string              `json:"version,omitempty"`
	CachedTokens   int                 `json:"cached_tokens"`
	CapacityTokens int                 `json:"capacity_tokens"`
	OthersLoad     int                 `json:"other_routers_load"`
	Index          indexView           `json:"index"`
}

type indexView struct {
	// Source is "events" or "estimates".
	Source         string     `json:"source"`
	Reason         string     `json:"reason,omitempty"`
	Expiries       uint64     `json:"expiries"`
	TokenIDsDiffer string     `json:"token_ids_differ,omitempty"`
	Events         eventsView `json:"events"`
}

type eventsView struct {
	Batches  uint64 `json:"batches"`
	Replayed uint64 `json:"replayed"`
	Gaps     uint64 `json:"gaps"`
	Corrupt  uint64 `json:"corrupt"`
}

func indexViewOf(index record.Index) indexView {
	view := indexView{Source: "estimates", Reason: index.Reason, Expiries: index.Expiries, TokenIDsDiffer: index.RendersOtherwise, Events: eventsView(index.Events)}
	if index.FromEvents {
		view.Source = "events"
	}
	return view
}

func viewsOf(member fleet.Member) (views []workerView) {
	metadata := metadataOf(member)
	for _, worker := range member.Workers() {
		view := workerView{
			ID: worker.ID, URL: worker.URL, ModelID: cmp.Or(worker.Model, fleet.UnknownModel),
			Priority: *cmp.Or(member.Priority, new(50)), Cost: *cmp.Or(member.Cost, new(1.0)), WorkerType: worker.Role.String(),
			IsHealthy: worker.Status == record.WorkerHealthy, Load: worker.Open, ConnectionMode: "HTTP",
			DisableHealthCheck: member.SkipProbes, BootstrapPort: member.BootstrapPort, Metadata: metadata,
			Status: worker.Status, Reason: worker.Reason, CircuitBreaker: worker.Breaker.String(), Version: worker.Version,
			CachedTokens: worker.CachedTokens, CapacityTokens: worker.CapacityTokens, OthersLoad: worker.OthersOpen, Index: indexViewOf(worker.Index),
		}
		if worker.Role == record.Prefill && member.Info != nil {
			view.BootstrapPort = cmp.Or(view.BootstrapPort, member.Info.BootstrapPort)
		}
		views = append(views, view)
	}
	return views
}

func (a admin) listWorkers(w http.ResponseWriter, _ *http.Request) {
	views := []workerView{}
	for _, member := range a.fleet.Members() {
		views = append(views, viewsOf(member)...)
	}
	stats := map[string]int{"regular_count": 0, "prefill_count": 0, "decode_count": 0}
	for _, view := range views {
		stats[view.WorkerType+"_count"]++
	}
	models, tokenizers := a.fleet.Catalog().Models, object{}
	for _, model := range models {
		tokenizers[cmp.Or(model.Name, fleet.UnknownModel)] = model.Tokenizer()
	}
	jsonreply.Write(w, http.StatusOK, object{"workers": views, "total": len(views), "stats": stats, "tokenizer": models[0].Tokenizer(), "tokenizers": tokenizers})
}

func (a admin) showWorker(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("id")
	member, err := a.fleet.Member(name)
	views := viewsOf(member)
	if len(views) == 0 {
		refuse(w, cmp.Or(err, fleet.ErrNoSuchWorker))
		return
	}
	shown := views[0]
	for _, view := range views {
		if view.ID == name || view.URL == name {
			shown = view
		}
	}
	jsonreply.Write(w, http.StatusOK, shown)
}

func (a admin) createWorker(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		fleet.Changes
		URL           string `json:"url"`
		Type          string `json:"worker_type"`
		BootstrapPort int    `json:"bootstrap_port"`
		Model         string `json:"model_id"`
		SkipProbes    bool   `json:"disable_health_check"`
	}
	if err := decode(r, &asked); err != nil {
		refuse(w, err)
		return
	}
	spec := fleet.Spec{SkipProbes: asked.SkipProbes}
	spec.URL, spec.BootstrapPort, spec.Model = asked.URL, asked.BootstrapPort, asked.Model
	asked.Apply(&spec)
	role, known := roles[strings.ToLower(asked.Type)]
	switch spec.Role = role; {
	case asked.URL == "":
		refuse(w, errors.New(`the body has no "url"; send {"url": "http://host:port"}`))
		return
	case !known:
		refuse(w, fmt.Errorf("the worker_type %q is not known; use regular, prefill or decode", asked.Type))
		return
	}
	id, added, err := a.fleet.Add(spec)
	if err != nil {
		refuse(w, err)
		return
	}
	message := "The worker will get requests once it answers."
	if !added {
		message = "The worker was there already, and is unchanged."
	}
	w.Header().Set("Location", "/workers/"+id)
	jsonreply.Write(w, http.StatusAccepted, object{"status": "accepted", "worker_id": id, "url": asked.URL, "location": "/workers/" + id, "message": message})
}

var roles = map[string]record.Role{"": record.Regular, "regular": record.Regular, "prefill": record.Prefill, "decode": record.Decode}

func (a admin) updateWorker(w http.ResponseWriter, r *http.Request) {
	var asked fleet.Changes
	err := decode(r, &asked)
	if err == nil {
		err = a.fleet.Update(r.PathValue("id"), asked)
	}
	accept(w, r, err, "The worker is updated.")
}

func (a admin) deleteWorker(w http.ResponseWriter, r *http.Request) {
	accept(w, r, a.fleet.Remove(r.PathValue("id")), "The worker gets nothing new, and goes when its requests have finished.")
}

func accept(w http.ResponseWriter, r *http.Request, err error, message string) {
	if err != nil {
		refuse(w, err)
		return
	}
	jsonreply.Write(w, http.StatusAccepted, object{"status": "accepted", "worker_id": r.PathValue("id"), "message": message})
}

func refuse(w http.ResponseWriter, err error) {
	if errors.Is(err, fleet.ErrNoSuchWorker) {
		jsonreply.Write(w, http.StatusNotFound, object{"error": err.Error(), "code": "WORKER_NOT_FOUND"})
	} else {
		jsonreply.Write(w, http.StatusBadRequest, object{"error": err.Error(), "code": "BAD_REQUEST"})
	}
}

// decode quotes nothing of the body, which can hold a key.
func decode(r *http.Request, into any) error {
	err := json.NewDecoder(r.Body).Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("the field %s has the wrong type; it takes a %s", strings.TrimPrefix(wrong.Field, "Changes."), wrong.Type)
	}
	if err != nil {
		return errors.New("the body is not a JSON object")
	}
	return nil
}
