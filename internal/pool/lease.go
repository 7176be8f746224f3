package pool

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A Lease counts one attempt against a worker's load until Finish.
type Lease struct {
	Worker *Worker
	// Prefill is the other leg of a pair. Each must be finished.
	Prefill       *Lease
	MatchedTokens int
	// LongestMatch, Candidates and Eligible are as in a record.Request.
	LongestMatch int
	Candidates   []record.Candidate
	Eligible     int
	Decision     record.Decision
	Affinity     record.Affinity
	// LastResort says that no worker was available.
	LastResort bool
	// Lacking is what the request needs and no worker has, by their metadata.
	Lacking engine.Abilities
	// StreamsUsage says that the worker sends usage without being asked.
	StreamsUsage bool
	// BootstrapPort is the one that the worker reports.
	BootstrapPort int

	placed    *scheduler.Lease
	interrupt func(Interruption)
	finished  bool
	// suspect is nil unless the request is under suspicion.
	suspect *suspect
	// The worker's counts at placement, and at Finish.
	breaks, acquittals int
}

// Leg returns the lease or its Prefill, whichever is on this worker, or nil. The lease may be nil.
func (l *Lease) Leg(worker *Worker) *Lease {
	if l == nil || l.Worker == worker {
		return l
	}
	return l.Prefill.Leg(worker)
}

// Shield says that the attempt no longer depends on this worker, and so is not to be interrupted for it.
func (l *Lease) Shield() {
	p := l.Worker.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(l.Worker.leases, l)
}

// FirstToken says that the worker has finished the prefill.
func (l *Lease) FirstToken() {
	p := l.Worker.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.Worker.scheduler.FirstToken(time.Now(), l.placed)
	delete(l.Worker.prefilling, l.placed)
	if l.suspect != nil && l.suspect.untilToken {
		l.closeWindow(time.Now())
	}
	if journal := p.options.Journal; journal != nil && !l.finished {
		journal.FirstToken(l)
	}
}

// Outcome is how an attempt ended.
type Outcome struct {
	Result  scheduler.Result
	Verdict record.Verdict
	// Chosen says that the request could have gone to any worker, so its Result compares this one with its peers.
	Chosen bool
	// ConnectionErr is set if the connection to the worker failed.
	ConnectionErr error
	// MayHaveDied says that the worker had the request, and failed in a way that its death would explain.
	MayHaveDied bool
	// Reply is what was read of the worker's reply, if anything.
	Reply *engine.Reply
	Form  ReplyForm
	// ExactTokens is the router's count of the prompt, if the worker's should equal it.
	ExactTokens int
	// Batch says that the reply covers more than one run of the prompt that was placed.
	Batch bool
	// CacheBypassed says that the request kept the worker from using all that it held.
	CacheBypassed bool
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
	now := time.Now()

	usage := worker.trustedUsage(&outcome)
	settled := scheduler.Outcome{Result: outcome.Result, OutputTokens: usage.OutputTokens}
	// A decode worker reports the prefill worker's hit.
	if !outcome.Batch && worker.Role != record.Decode {
		settled.PromptTokens, settled.CachedTokens = usage.PromptTokens, usage.CachedTokens
		settled.Reported = usage.CacheReported && !outcome.CacheBypassed && worker.hasOneCache()
	}
	l.release(now, settled, outcome.MayHaveDied || worker.silence != Heard)
	if outcome.Chosen && outcome.Result != scheduler.Abandoned {
		worker.noteReply(outcome.Result == scheduler.Refused)
	}
	l.judge(now, outcome)
	return usage
}

func (l *Lease) release(now time.Time, outcome scheduler.Outcome, broke bool) {
	worker := l.Worker
	l.finished = true
	delete(worker.leases, l)
	delete(worker.prefilling, l.placed)
	worker.Server.open.Add(-1)
	if broke {
		l.closeWindow(now.Add(brokenWindowTime))
	} else {
		l.closeWindow(now)
	}
	worker.scheduler.Finish(now, l.placed, outcome)
	if journal := worker.pool.options.Journal; journal != nil {
		journal.Finished(l, outcome)
	}
	worker.noteIndexChanges()
	if worker.drained() {
		worker.pool.options.OnDrained()
	}
}
