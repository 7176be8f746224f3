package pool

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/scheduler"
	"github.com/warmpath/warmpath/internal/sglang"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/prefixindex"
)

// Request is one attempt to be placed.
type Request struct {
	Prompt               prefixindex.Prompt
	Stream, QuotesAnswer bool
	// Only, if set, is the one worker that may be chosen.
	Only *Worker
	// Tried lists the workers that may not be.
	Tried []*Worker
	// Recall, if set, interrupts the attempt. It is called under the pool's
	// lock, and not after Start or Finish.
	Recall func()
}

// A Lease counts one attempt against a worker's load until Finish.
type Lease struct {
	Worker        *Worker
	MatchedTokens int
	Decision      record.Decision
	// LastResort says that no worker was available.
	LastResort bool
	// StreamsUsage says that the worker sends usage without being asked.
	StreamsUsage bool

	placed   *scheduler.Lease
	recall   func()
	finished bool
	// The worker's counts at placement, and at Finish.
	breaks, acquittals int
}

// Place matches, chooses and reserves in one step, so a burst cannot herd. It
// chooses among the available workers, or among all if none is, and returns
// nil if the request has tried every one of those.
func (p *Pool) Place(request Request) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	eligible, lastResort := p.eligibility(now, &request)
	placed := p.scheduler.Place(now, scheduler.Request{
		Prompt: request.Prompt, Stream: request.Stream, QuotesAnswer: request.QuotesAnswer,
		Eligible: func(id scheduler.WorkerID) bool { return eligible(p.workers[id]) },
	})
	if placed == nil {
		return nil
	}
	worker := p.workers[placed.Worker]
	lease := &Lease{
		Worker: worker, MatchedTokens: placed.MatchedTokens, Decision: decisions[placed.Reason],
		LastResort: lastResort, StreamsUsage: worker.info.StreamsUsage,
		placed: placed, recall: request.Recall, breaks: worker.breaks,
	}
	if lease.recall != nil {
		worker.waiting[lease] = struct{}{}
	}
	return lease
}

// HasUntried reports whether Place could choose a worker that is not in tried.
func (p *Pool) HasUntried(tried []*Worker) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	eligible, _ := p.eligibility(time.Now(), &Request{Tried: tried})
	return slices.ContainsFunc(p.workers, eligible)
}

func (p *Pool) eligibility(now time.Time, request *Request) (eligible func(*Worker) bool, lastResort bool) {
	allowed := func(worker *Worker) bool { return request.Only == nil || worker == request.Only }
	lastResort = !slices.ContainsFunc(p.workers, func(worker *Worker) bool { return allowed(worker) && worker.available(now) })
	return func(worker *Worker) bool {
		return allowed(worker) && (lastResort || worker.available(now)) && !slices.Contains(request.Tried, worker)
	}, lastResort
}

var decisions = map[policies.Reason]record.Decision{
	policies.ReasonCacheHit:  record.DecisionCacheHit,
	policies.ReasonCacheMiss: record.DecisionCacheMiss,
	policies.ReasonImbalance: record.DecisionImbalance,
}

// Pinned returns the worker that stores a response, or nil if that is not known.
func (p *Pool) Pinned(responseID string) *Worker {
	key := xxhash.Sum64String(responseID)
	p.mu.Lock()
	defer p.mu.Unlock()
	worker, _ := p.pins.Get(key)
	return worker
}

// Pin records that the lease's worker stores a response. An empty id is none.
func (l *Lease) Pin(responseID string) {
	if responseID == "" {
		return
	}
	key, p := xxhash.Sum64String(responseID), l.Worker.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pins.Add(key, l.Worker)
}

// Start says that the reply has begun, so the attempt can no longer be recalled.
func (l *Lease) Start() {
	p := l.Worker.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(l.Worker.waiting, l)
}

// FirstToken says that the worker has finished the prefill.
func (l *Lease) FirstToken() {
	p := l.Worker.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scheduler.FirstToken(time.Now(), l.placed)
}

// Outcome is how an attempt ended.
type Outcome struct {
	Result  scheduler.Result
	Verdict record.Verdict
	// ConnectionErr is set if the connection to the worker failed.
	ConnectionErr error
	// Reply is what was read of the worker's reply.
	Reply *sglang.ReplyReader
	// Batch says that the reply covers more than the prompt that was placed.
	Batch bool
}

// Finish releases the lease, and returns the usage as far as this worker's
// reports can be trusted. Only the first call has any effect.
func (l *Lease) Finish(outcome Outcome) record.Usage {
	worker, p := l.Worker, l.Worker.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.finished {
		return record.Usage{}
	}
	l.finished = true
	delete(worker.waiting, l)
	now := time.Now()

	usage := worker.trustedUsage(outcome.Reply)
	settled := scheduler.Outcome{Result: outcome.Result, OutputTokens: usage.OutputTokens}
	if !outcome.Batch {
		settled.PromptTokens, settled.CachedTokens, settled.Reported = usage.PromptTokens, usage.CachedTokens, usage.CacheReported
	}
	p.scheduler.Finish(now, l.placed, settled)
	l.judge(now, outcome)
	return usage
}

// trustedUsage decides whether a missing or zero count means no hit. Without
// --enable-cache-report, only /generate tells.
func (w *Worker) trustedUsage(reply *sglang.ReplyReader) record.Usage {
	reported := reply.Usage
	usage := record.Usage{PromptTokens: reported.PromptTokens, OutputTokens: reported.OutputTokens}
	if usage.OutputTokens == 0 {
		usage.OutputTokens = reply.Outputs
	}
	switch {
	case reported.PromptTokens == 0:
	case reply.Dialect == sglang.Native:
		usage.CacheReported = reported.HasCached
	case w.reportsCache || reported.CachedTokens > 0 || (reported.HasCached && w.info.CacheReport == nil):
		w.reportsCache, usage.CacheReported = true, true
	default:
		w.pool.warnOfCacheReport(w)
	}
	if usage.CacheReported {
		usage.CachedTokens = reported.CachedTokens
	}
	return usage
}
