package admin

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// workerView has the fields that migrated scripts read, then our own.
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

	BaseURL        string              `json:"base_url"`
	Engine         string              `json:"engine,omitempty"`
	Status         record.WorkerStatus `json:"status"`
	Reason         string              `json:"reason,omitempty"`
	Cordoned       bool                `json:"cordoned"`
	Paused         bool                `json:"paused"`
	Group          string              `json:"group,omitempty"`
	CircuitBreaker string              `json:"circuit_breaker"`
	Version        string              `json:"version,omitempty"`
	CachedTokens   int                 `json:"cached_tokens"`
	CapacityTokens int                 `json:"capacity_tokens"`
	ReservedTokens int                 `json:"reserved_tokens"`
	OthersLoad     int                 `json:"other_routers_load"`
	Index          indexView           `json:"index"`
}

type tokenizerView struct {
	Status string `json:"status"`
	Name   string `json:"name,omitempty"`
	Reason string `json:"reason,omitempty"`
	Groups object `json:"groups,omitempty"`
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
			BaseURL: member.URL, Status: worker.Status, Reason: worker.Reason, Cordoned: member.Cordoned, Paused: worker.Paused, Group: worker.Group,
			CircuitBreaker: worker.Breaker.String(), Version: worker.Version,
			CachedTokens: worker.CachedTokens, CapacityTokens: worker.CapacityTokens, ReservedTokens: worker.ReservedTokens,
			OthersLoad: worker.OthersOpen, Index: indexViewOf(worker.Index),
		}
		if member.Info != nil {
			view.Engine = member.Info.Engine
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
	catalog, tokenizers := a.fleet.Catalog(), map[string]tokenizerView{}
	for _, model := range catalog.Models {
		state, groups := model.Encoding.State(), object{}
		for _, group := range model.Groups {
			groups[group.Group] = group.Encoding.State()
		}
		tokenizers[cmp.Or(model.Name, fleet.UnknownModel)] = tokenizerView{state.Status, state.Name, state.Reason, groups}
	}
	held := a.fleet.Pool().Get(func(d *dispatch.Dispatcher, _ time.Time) record.HeldCounts { return d.Held() })
	reply := object{
		"workers": views, "total": len(views), "stats": stats, "held_requests": held.ByName(), "tokenizer": catalog.Models[0].Encoding.State(), "tokenizers": tokenizers,
	}
	if catalog.StandIn != nil {
		reply["default_model"] = catalog.StandIn.Name
	}
	jsonreply.Write(w, http.StatusOK, reply)
}

func (a admin) showWorker(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("id")
	member, err := a.fleet.Member(name)
	if err != nil {
		refuse(w, err)
		return
	}
	views := viewsOf(member)
	if len(views) == 0 {
		refuse(w, fleet.ErrNoSuchWorker)
		return
	}
	// A name that is not one rank's shows the first.
	rank := slices.IndexFunc(views, func(view workerView) bool { return view.ID == name || view.URL == name })
	jsonreply.Write(w, http.StatusOK, views[max(0, rank)])
}
