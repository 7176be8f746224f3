package pool

import (
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Identity is what never changes about a worker.
type Identity struct {
	Server *Server
	// ID is opaque. URL ends in @ and the rank, if the worker is one.
	ID, URL string
	Role    record.Role
	// Ranks is zero for a worker that stands for the whole server.
	Rank, Ranks int
	// BootstrapPort is zero unless the operator gave it.
	BootstrapPort int
}

// A Worker is a member of a pool. Its private fields are under the pool's lock.
type Worker struct {
	Identity

	pool      *Pool
	scheduler *scheduler.Scheduler
	id        scheduler.WorkerID

	model        string
	info         *engine.Info
	status       record.WorkerStatus
	reason       string
	outage       error
	draining     bool
	breaker      *health.Breaker
	breakerState record.BreakerState
	// breaks counts the times that its connections failed, and acquittals the
	// events that ended a run of faults.
	breaks, acquittals int
	loadUnreadable     bool
	silence            Silence
	silentSince        time.Time
	// refusing is set while it refuses what its peers serve.
	refusing *Refusal
	// leases are those that a freeze interrupts.
	leases map[*Lease]struct{}
	// prefilling holds the leases without a token, other routers' included.
	prefilling map[*scheduler.Lease]pendingPrefill
	indexing
	reporting
}

var noInfo = new(engine.Info)

func newWorker(identity Identity, pool *Pool, placer *scheduler.Scheduler, id scheduler.WorkerID) *Worker {
	return &Worker{
		Identity: identity, pool: pool, scheduler: placer, id: id,
		info: noInfo, status: record.WorkerPending, reason: "waiting for its first answer",
		breaker: health.NewBreaker(pool.options.Breaker),
		leases:  make(map[*Lease]struct{}), prefilling: make(map[*scheduler.Lease]pendingPrefill),
		reporting: reporting{countedForms: make(map[ReplyForm]bool)},
	}
}

// Pool returns the pool that the worker was added to.
func (w *Worker) Pool() *Pool { return w.pool }

// Describe returns the worker's state.
func (w *Worker) Describe() record.Worker {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	load := w.scheduler.Load(w.id)
	described := record.Worker{
		ID: w.ID, URL: w.URL, Model: w.model, Role: w.Role, Version: w.info.Version,
		Status: w.status, Reason: w.reason, Breaker: w.observeBreaker(time.Now()),
		Open: load.Open, RoutingKeys: load.RoutingKeys, LoadUnreadable: w.loadUnreadable,
		CachedTokens: load.CachedTokens, CapacityTokens: load.CapacityTokens, OthersOpen: load.OthersOpen, Index: w.describeIndex(),
	}
	described.Faults, described.Successes = w.breaker.Runs()
	if peer := record.Prefill + record.Decode - w.Role; w.Role != record.Regular && w.reason == "" && len(w.pool.groups[peer].workers) == 0 {
		described.Reason = "no " + peer.String() + " worker serves this model; both kinds need the same --served-model-name"
	}
	described.Refusing, described.Silent = w.refusing != nil, w.silence != Heard
	switch {
	case w.status != record.WorkerHealthy:
	case w.silence == Frozen:
		described.Status, described.Reason = record.WorkerUnhealthy, silenceReasons[w.silence]
	case described.Silent:
		described.Reason = silenceReasons[w.silence]
	case described.Refusing:
		described.Reason = w.refusing.describe()
	}
	if w.draining {
		described.Status, described.Reason = record.WorkerDraining, "removed; its requests are finishing"
	}
	return described
}

// SetModel names the worker's model. Empty is not known.
func (w *Worker) SetModel(name string) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.model = name
}

// Flush notes that the worker has emptied its cache.
func (w *Worker) Flush() {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.scheduler.Flush(w.id)
	if journal := w.pool.options.Journal; journal != nil {
		journal.Flushed(w)
	}
}

// Outage returns the failure of a connection attempt, if there has been one
// since the worker was last marked up.
func (w *Worker) Outage() error {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.outage
}

// SetInfo records what the worker said of itself, and empties its shadow
// cache if that shows a restart or new weights. The pool keeps info.
func (w *Worker) SetInfo(info *engine.Info) {
	p := w.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	restarted, known := info.RestartedSince(w.info)
	if restarted || (!known && w.outage != nil) {
		w.scheduler.Restart(time.Now(), w.id)
		w.reportsCache, w.refusing = false, nil
		clear(w.countedForms)
	} else if info.HasNewWeightsSince(w.info) {
		w.scheduler.Flush(w.id)
		p.options.Logger.Info("worker has new weights, which empty its cache", "worker", w.URL)
	}
	if restarted || w.outage != nil {
		w.resetBreaker()
	}
	if restarted {
		p.options.Logger.Info("worker restarted; its cache is empty", "worker", w.URL)
	}
	w.info, w.loadUnreadable = info, info.LoadUnreadable
	w.scheduler.SetCapacity(w.id, info.CapacityTokens/max(1, w.Ranks))
	w.scheduler.SetHostCapacity(w.id, info.HostTokens/max(1, w.Ranks))
	w.scheduler.SetPageTokens(w.id, info.PageTokens)
	w.scheduler.SetPromptLimit(w.id, info.PromptLimit)
	w.setReporting(info)
}

// hasOneCache is false for a worker that deals its requests to several ranks.
func (w *Worker) hasOneCache() bool { return w.Ranks > 0 || w.info.Ranks <= 1 }

// SetLoadUnreadable says whether the latest report of the worker's load was missing or malformed.
func (w *Worker) SetLoadUnreadable(unreadable bool) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.loadUnreadable = unreadable
}

// MarkUp lets the worker have requests.
func (w *Worker) MarkUp() {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	changed := w.status != record.WorkerHealthy
	w.status, w.reason, w.outage = record.WorkerHealthy, "", nil
	if w.info.Withheld != nil {
		w.reason = "serving without metadata: " + w.info.Withheld.Error()
	}
	switch logger := w.pool.options.Logger; {
	case changed && w.reason != "":
		logger.Warn("worker is healthy but gives no metadata; its cache size is assumed, and its ranks are not known", "worker", w.URL, "error", w.info.Withheld)
	case changed:
		logger.Info("worker is healthy", "worker", w.URL, "version", w.info.Version, "capacity_tokens", w.info.CapacityTokens)
	}
}

// MarkDown keeps requests from the worker while any other is up.
func (w *Worker) MarkDown(cause error) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.markDown(cause)
}

// MarkUnreachable is MarkDown for a worker that does not accept connections.
func (w *Worker) MarkUnreachable(cause error) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.outage = cause
	w.markDown(cause)
}

func (w *Worker) markDown(cause error) {
	if w.status == record.WorkerHealthy {
		w.status = record.WorkerUnhealthy
		w.pool.options.Logger.Warn("worker is unhealthy", "worker", w.URL, "error", cause)
	}
	w.reason = cause.Error()
}

// Available reports whether the worker could be given a request now.
func (w *Worker) Available() bool {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.isAvailable(time.Now())
}

func (w *Worker) isAvailable(now time.Time) bool { return !w.draining && w.standing(now) == available }
