package dispatch

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Identity is what never changes about a worker.
type Identity struct {
	Model *Model
	// ID is opaque. URL ends in @ and the rank, if the worker is one. Hashing policies
	// know a worker by its URL or, if that is empty, by the order of joining.
	ID, URL string
	Role    record.Role
	// Ranks is zero for a worker that stands for the whole server.
	Rank, Ranks int
	// BootstrapPort is zero unless the operator gave it.
	BootstrapPort int
}

// A Worker is what a request is placed on: a server, or one of its ranks.
type Worker struct {
	Identity
	Server *Server

	scheduler *scheduler.Scheduler
	id        scheduler.WorkerID

	draining       bool
	loadUnreadable bool
	// leases includes other routers'.
	leases map[*Lease]struct{}
	// refusing is set while it refuses what its peers serve.
	refusing  *engine.Refusal
	lastError lastError
	breaker
	events
}

func (w *Worker) drained() bool { return w.draining && w.scheduler.Load(w.id).Open == 0 }

// hasOneCache is false for a worker that deals its requests to several ranks.
func (w *Worker) hasOneCache() bool { return w.Ranks > 0 || w.Server.info.Ranks <= 1 }

// Available reports whether the worker could be given a request now, or will be when its pause ends.
func (d *Dispatcher) Available(now time.Time, w *Worker) bool { return w.serves(now) }

func (w *Worker) serves(now time.Time) bool {
	return !w.draining && !w.Server.cordoned && w.availability(now) >= paused
}

func (w *Worker) isAvailable(now time.Time) bool {
	return w.serves(now) && w.Server.paused == ""
}

// Describe returns the worker's state, as operators see it.
func (d *Dispatcher) Describe(now time.Time, w *Worker) record.Worker {
	s, load := w.Server, w.scheduler.Load(w.id)
	described := record.Worker{
		ID: w.ID, URL: w.URL, Model: s.modelName, Role: w.Role, Version: s.info.Version, Breaker: d.breakerState(now, w),
		Open: load.Open, RoutingKeys: load.RoutingKeys, LoadUnreadable: w.loadUnreadable, Refusing: w.refusing != nil, Silent: s.silence != heard, Paused: s.paused != "",
		CachedTokens: load.CachedTokens, CapacityTokens: load.CapacityTokens, ReservedTokens: load.ReservedTokens,
		RemovalSeconds: w.scheduler.RemovalSeconds(w.id), OthersOpen: load.OthersOpen, Index: w.describeIndex(),
		LastError: w.lastError.text, LastErrorAt: w.lastError.at, RetryAt: w.retryAt(now),
	}
	described.Status, described.Reason = w.status()
	described.Faults, described.Successes = w.circuit.Runs()
	return described
}

func (w *Worker) status() (_ record.WorkerStatus, reason string) {
	s, partner := w.Server, record.Prefill+record.Decode-w.Role
	switch {
	case w.draining:
		return record.WorkerDraining, "removed; its requests are finishing"
	case !s.state.Up && s.state.Cause == nil:
		return record.WorkerPending, "waiting for its first answer"
	case !s.state.Up && s.state.Joins == 0:
		return record.WorkerPending, s.state.Cause.Error()
	case !s.state.Up:
		return record.WorkerUnhealthy, s.state.Cause.Error()
	case s.silence == frozen:
		return record.WorkerUnhealthy, s.silence.reason()
	case s.cordoned:
		return record.WorkerCordoned, "cordoned; it gets only the requests for its own sessions and stored responses"
	case s.paused != "":
		reason = s.paused
	case s.silence != heard:
		reason = s.silence.reason()
	case w.refusing != nil:
		reason = describeRefusal(w.refusing)
	case s.info.Withheld != nil:
		reason = "serving without metadata: " + s.info.Withheld.Error()
	case w.Role != record.Regular && len(w.Model.groups[partner].workers) == 0:
		reason = "no " + partner.String() + " worker serves this model; both kinds need the same --served-model-name"
	}
	return record.WorkerHealthy, reason
}
