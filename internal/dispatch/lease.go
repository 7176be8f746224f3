package dispatch

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A Lease counts one attempt against a worker's load until Finish.
type Lease struct {
	*scheduler.Lease
	Worker *Worker
	// Request is nil in another router's lease.
	Request *Request
	// Stream says that its first token will be reported.
	Stream bool
	// Prefill is the other leg of a pair. Each must be finished.
	Prefill *Lease
	// Info is the worker's at the time of the placement. It is empty if the worker had not answered.
	Info *engine.Info
	// These are as in a record.Request.
	Candidates        []record.Candidate
	Eligible, LeftOut int
	// LastResort says that no worker that suits was available. In a pair's main lease it covers both legs.
	LastResort bool
	// AfterCrash says that the request has been on a worker as it died.
	AfterCrash bool
	// Settled is what the scheduler was told. It may be read after Finish.
	Settled scheduler.Outcome

	// number is its place among this router's leases.
	number             uint64
	began, ended       time.Time
	hasToken, finished bool
	// detached says that a freeze of its worker does not interrupt it.
	detached bool
	// window is nil unless the request may crash the worker.
	window *openWindow
	// The worker's count of resets at placement, and of recoveries at Finish.
	resets, recoveries int
}

func (w *Worker) addLease(now time.Time, placed *scheduler.Lease, stream bool) *Lease {
	lease := &Lease{Lease: placed, Worker: w, Stream: stream, began: now}
	w.leases[lease] = struct{}{}
	w.scheduler.CountStart(placed)
	return lease
}

// Leg returns the lease or its Prefill, whichever is on this worker, or nil. The lease may be nil.
func (l *Lease) Leg(worker *Worker) *Lease {
	if l == nil || l.Worker == worker {
		return l
	}
	return l.Prefill.Leg(worker)
}

// Detach says that the attempt no longer depends on the lease's worker, and so is not to be interrupted for it.
func (d *Dispatcher) Detach(l *Lease) { l.detached = true }

// FirstToken says that the worker has finished the prefill.
func (d *Dispatcher) FirstToken(now time.Time, l *Lease) {
	if l.finished {
		return
	}
	l.hasToken = true
	l.Worker.scheduler.FirstToken(now, l.Lease)
	if l.window != nil && l.window.untilToken {
		l.window.closeBy(now)
	}
	if l.Request != nil {
		d.notify(LeaseHasToken{l})
		if d.queue.counts[record.HeldForMemory] < d.queue.held {
			d.wake(now)
		}
	}
}

// Outcome is how an attempt ended.
type Outcome struct {
	Result  scheduler.Result
	Verdict record.Verdict
	// Chosen says that the request could have gone to any worker, so its Result compares this one with its peers.
	Chosen bool
	// ConnectionErr is set if the connection to the worker failed, and Undelivered if it could not even be made.
	ConnectionErr error
	Undelivered   bool
	// Error is as in a record.Attempt.
	Error string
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
	// OnAnyRank says that the route ignores the chosen rank, so the prompt is not known to be cached here.
	OnAnyRank bool
}

// Finish releases a lease, and returns the usage as far as its worker's reports
// can be trusted. Only the first call has any effect.
func (d *Dispatcher) Finish(now time.Time, l *Lease, outcome Outcome) record.Usage {
	if l.finished {
		return record.Usage{}
	}
	w := l.Worker
	usage := d.trustedUsage(w, &outcome)
	settled := scheduler.Outcome{Result: outcome.Result, OutputTokens: usage.OutputTokens}
	// A decode worker reports the prefill worker's hit.
	if !outcome.Batch && w.Role != record.Decode {
		settled.PromptTokens, settled.CachedTokens = usage.PromptTokens, usage.CachedTokens
		settled.Reported = usage.CacheReported && !outcome.CacheBypassed && w.hasOneCache()
	}
	if outcome.OnAnyRank {
		settled.Result, settled.Reported = scheduler.Refused, false
	}
	d.release(now, l, settled)
	w.Server.open--
	d.wake(now)
	if outcome.MayHaveDied || w.Server.silence != heard {
		l.window.closeBy(now.Add(crashLinger))
	} else {
		l.window.closeBy(now)
	}
	d.notify(LeaseEnded{l})
	if w.drained() {
		d.notify(Drained{w})
	}
	if outcome.Chosen && outcome.Result != scheduler.Abandoned && w.Server.paused == "" {
		d.noteReply(w, outcome.Result == scheduler.Refused)
	}
	if outcome.Error != "" {
		w.noteError(now, outcome.Error)
	}
	d.judge(now, l, &outcome)
	return usage
}

func (d *Dispatcher) release(now time.Time, l *Lease, outcome scheduler.Outcome) {
	l.finished, l.ended, l.Settled = true, now, outcome
	delete(l.Worker.leases, l)
	l.Worker.scheduler.CountEnd(now, l.Lease, outcome, l.Worker.Role)
	l.Worker.scheduler.Finish(now, l.Lease, outcome)
	d.noteIndexChanges(l.Worker)
}
