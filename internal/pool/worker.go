package pool

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/internal/scheduler"
	"github.com/warmpath/warmpath/internal/sglang"
)

// A Worker is a member of a pool. Its private fields are under the pool's lock.
type Worker struct {
	URL    string
	Target *relay.Target

	pool *Pool
	id   scheduler.WorkerID
	uuid string
	// doubts wakes whoever watches the worker.
	doubts chan struct{}

	info         *sglang.Info
	status       record.WorkerStatus
	reason       string
	unreachable  bool
	breaker      *health.Breaker
	breakerState record.BreakerState
	// breaks counts the times that its connections failed, and acquittals the
	// events that ended a run of faults.
	breaks, acquittals int
	// reportsCache says that a reply without a cached-token count had no hit.
	reportsCache bool
	// waiting holds the leases that could still move to another worker.
	waiting map[*Lease]struct{}
}

// Add makes a pending worker a member.
func (p *Pool) Add(url string, target *relay.Target) *Worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	worker := &Worker{
		URL: url, Target: target,
		pool: p, id: scheduler.WorkerID(len(p.workers)), uuid: uuid.NewString(),
		doubts: make(chan struct{}, 1),
		info:   new(sglang.Info), status: record.WorkerPending, reason: "waiting for its first answer",
		breaker: health.NewBreaker(p.options.Breaker),
		waiting: make(map[*Lease]struct{}),
	}
	p.workers = append(p.workers, worker)
	p.scheduler.Join(time.Now(), worker.id, 0)
	return worker
}

// Doubts delivers a signal after a connection to the worker has failed.
func (w *Worker) Doubts() <-chan struct{} { return w.doubts }

// Unreachable reports whether the worker has failed a connection attempt
// since it was last marked up.
func (w *Worker) Unreachable() bool {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.unreachable
}

// SetInfo records what the worker said of itself, and empties its shadow
// cache if that shows a restart. The pool keeps info.
func (w *Worker) SetInfo(info *sglang.Info) {
	p := w.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	restarted, known := info.RestartedSince(w.info)
	if restarted || (!known && w.unreachable) {
		p.scheduler.Restart(time.Now(), w.id)
		w.reportsCache = false
	}
	if restarted || w.unreachable {
		w.resetBreaker()
	}
	if restarted {
		p.options.Logger.Info("worker restarted; its cache is empty", "worker", w.URL)
	}
	w.info = info
	p.scheduler.SetCapacity(w.id, info.CapacityTokens)
	p.scheduler.SetPromptLimit(w.id, info.PromptLimit)
	p.warnOfOtherModel(w)
	if info.CacheReport != nil {
		if w.reportsCache = w.reportsCache || *info.CacheReport; !w.reportsCache {
			p.warnOfCacheReport(w)
		}
	}
}

// MarkUp lets the worker have requests.
func (w *Worker) MarkUp() {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	changed := w.status != record.WorkerHealthy
	w.status, w.reason, w.unreachable = record.WorkerHealthy, "", false
	if w.info.Withheld != nil {
		w.reason = "serving without metadata: " + w.info.Withheld.Error()
	}
	switch logger := w.pool.options.Logger; {
	case changed && w.reason != "":
		logger.Warn("worker is healthy but gives no metadata; its cache size is assumed", "worker", w.URL, "error", w.info.Withheld)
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
	w.unreachable = true
	w.markDown(cause)
}

func (w *Worker) markDown(cause error) {
	if w.status == record.WorkerHealthy {
		w.status = record.WorkerUnhealthy
		w.pool.options.Logger.Warn("worker is unhealthy", "worker", w.URL, "error", cause)
	}
	w.reason = cause.Error()
}

// RecallWaiting interrupts the requests that have had nothing from the worker
// yet, if there is an available worker for them to move to.
func (w *Worker) RecallWaiting() {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	now := time.Now()
	if !slices.ContainsFunc(w.pool.workers, func(other *Worker) bool { return other.available(now) }) {
		return
	}
	for lease := range w.waiting {
		lease.recall()
	}
}

func (w *Worker) available(now time.Time) bool {
	return w.status == record.WorkerHealthy && w.breaker.Allow(now)
}

func (p *Pool) warnOfCacheReport(worker *Worker) {
	if !p.warnedOfCacheReport {
		p.warnedOfCacheReport = true
		p.options.Logger.Warn("a worker does not report cached tokens, so it is left out of the hit rate; start every worker with --enable-cache-report", "worker", worker.URL)
	}
}

// warnOfOtherModel speaks once, since a fleet that is changing models would fill the log.
func (p *Pool) warnOfOtherModel(worker *Worker) {
	if p.warnedOfModels || len(worker.info.Models) == 0 {
		return
	}
	for _, other := range p.workers {
		if len(other.info.Models) > 0 && other.info.Models[0] != worker.info.Models[0] {
			p.warnedOfModels = true
			p.options.Logger.Warn("workers serve different models, and a request can go to any of them; run one router for each model",
				"worker", worker.URL, "model", worker.info.Models[0], "other_worker", other.URL, "other_model", other.info.Models[0])
			return
		}
	}
}
