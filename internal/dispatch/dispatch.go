// Package dispatch decides when each request runs, and where. It holds the one
// queue, the workers of every model, and all that makes a worker eligible: its
// role, its abilities, its breaker and its signs of life. Among the eligible
// workers, package scheduler chooses.
//
// It has no lock, clock, log or socket. Each event brings its time, and what
// others must act on comes back as a Notice. Package pool drives it for the router
// and the simulator drives it in virtual time. Callers serialize all calls; the
// exported fields of a Server, a Worker and a Lease may be read at any time.
package dispatch

import (
	"errors"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Options configures a Dispatcher. The zero value works.
type Options struct {
	Limits  Limits
	Breaker health.BreakerOptions
	// Seed fixes every random choice.
	Seed uint64
	// Explain fills in each lease's Candidates.
	Explain bool
}

// A Dispatcher is the state of one router's fleet.
type Dispatcher struct {
	options Options
	queue   *queue

	// Held requests are looked at again by reviewAt.
	reviewAt           time.Time
	reviews            uint64
	passed             []*entry
	stopped, unparkDue bool
	bulkForcedAt       time.Time

	crashes *simplelru.LRU[uint64, *crashHistory]
	// quarantined requests are looked at again at nextReview.
	quarantined []*Request
	nextReview  time.Time

	schedulers, placements uint64
	notices                []Notice
}

// New returns a dispatcher with no workers.
func New(options Options) *Dispatcher {
	crashes, _ := simplelru.NewLRU[uint64, *crashHistory](maxCrashHistories, nil) // fails only on a size below 1
	d := &Dispatcher{options: options, queue: newQueue(options.Limits), crashes: crashes}
	d.queue.offer = d.offer
	return d
}

// A Request is one client's request, over all its attempts. Its exported fields
// may be changed before each Submit.
type Request struct {
	// Eligible is the dispatcher's to set.
	scheduler.Request
	Constraints
	// FairnessKey names the client whose share of the queue it takes.
	FairnessKey uint64
	// Exempt requests compute nothing, so the Limits do not count them.
	Exempt bool
	// SendBy, if set, is when it must be held no longer.
	SendBy time.Time
	// HeldSince, if set, is when it was first held for other workers. That counts towards MaxHold, but not against a wait for paused ones.
	HeldSince time.Time
	// Fingerprint is the same when a client sends the request again.
	Fingerprint uint64
	// Owner is for the caller, to find its own state from a Notice.
	Owner any

	submitted     bool
	decision      Decision
	entry         entry
	isolation     isolation
	quarantinedAt time.Time
}

// A Decision is what has become of a request's latest Submit.
type Decision struct {
	Status Status
	// Lease is set if it was Placed.
	Lease *Lease
	// Err is set if it was Refused: to one of the errors below, or a *PanicError.
	Err error
	// RetryAfter goes with ErrQueueFull, ErrQueueTimeout, ErrLate and ErrPaused.
	RetryAfter time.Duration

	// Admitted says that it counts against the Limits, until Close. Waited is its wait for room under them.
	Admitted bool
	Waited   time.Duration
	// Hold is its wait at the gates.
	Hold record.Hold
}

// Status is the kind of a Decision.
type Status uint8

const (
	// Unplaced means that no worker is left which suits the request.
	Unplaced Status = iota
	// Placed means that it is to be sent now.
	Placed
	// Refused means that it is not to be sent at all.
	Refused
	// Queued means that it waits for room under the Limits.
	Queued
	// Held means that it waits at the gates, or for paused workers.
	Held
	// Quarantined means that it may have crashed a worker, and waits to be run apart from others that may have.
	Quarantined
)

// Waits reports whether a Decided notice will follow. That may be of another wait.
func (s Status) Waits() bool { return s == Queued || s == Held || s == Quarantined }

// The reasons for a refusal.
var (
	// ErrQueueFull may also end a wait, to make room for a client that has less of the queue.
	ErrQueueFull    = errors.New("the queue is full")
	ErrQueueTimeout = errors.New("the wait in the queue timed out")
	ErrPoison       = errors.New("the request crashes workers")
)

// Submit asks for a request's next attempt. Only the first passes through the queue, unless its workers are paused.
func (d *Dispatcher) Submit(now time.Time, r *Request) Decision {
	if r.submitted || r.Exempt {
		if d.attempt(now, r) == Held {
			d.holdAgain(now, r)
		}
		return r.decision
	}
	r.enter(now)
	if !d.options.Limits.Enabled() {
		// A request that can go at once never enters the queue.
		if !d.offer(now, &r.entry) {
			d.queue.join(now, &r.entry)
			d.queue.hold(&r.entry)
		}
		return r.decision
	}
	d.releaseQueued(now) // a tick may be late, and the queue less full than it looks
	if displaced := d.queue.arrive(now, &r.entry); displaced != nil {
		d.refuseQueued(now, displaced.request, ErrQueueFull)
		d.notify(Decided{displaced.request})
	}
	switch r.entry.state {
	case open:
		d.admit(now, &r.entry)
	case held:
	case waiting:
		r.decision.Status = Queued
	default:
		d.refuseQueued(now, r, ErrQueueFull)
	}
	return r.decision
}

// enter is kept out of Submit's frame. A request's stack is near 8 KB there, and every open stream would keep the doubled one.
//
//go:noinline
func (r *Request) enter(now time.Time) {
	r.submitted, r.entry = true, entry{request: r, clientID: r.FairnessKey, class: r.Class, promptTokens: r.Prompt.Tokens(), arrivedAt: now}
}

// Decision returns the request's latest.
func (d *Dispatcher) Decision(r *Request) Decision { return r.decision }

// Cancel ends a request's wait. If it has been placed meanwhile, its lease is released unused.
func (d *Dispatcher) Cancel(now time.Time, r *Request) Decision {
	switch r.decision.Status {
	case Queued, Held:
		if r.entry.state == held {
			r.entry.noteTime(now)
		}
		d.queue.withdraw(&r.entry)
		r.noteWaits(now)
	case Quarantined:
		d.endQuarantine(r)
	case Placed:
		for lease := r.decision.Lease; lease != nil; lease = lease.Prefill {
			d.Finish(now, lease, Outcome{Result: scheduler.Refused})
		}
	}
	r.decision.Status, r.decision.Lease = Unplaced, nil
	return r.decision
}

// Close frees an Admitted request's place, and counts its answer against its client. Only the first call has any effect.
func (d *Dispatcher) Close(now time.Time, r *Request, outputTokens int) {
	d.queue.leave(now, &r.entry, outputTokens)
	d.wake(now)
	d.releaseQueued(now)
}

// Tick does what has fallen due. Call it at NextTick, or later.
func (d *Dispatcher) Tick(now time.Time) {
	d.releaseQueued(now)
	for late, at := d.queue.nextTimeout(); late != nil && !at.After(now); late, at = d.queue.nextTimeout() {
		d.queue.withdraw(late)
		d.refuseQueued(now, late.request, ErrQueueTimeout)
		d.notify(Decided{late.request})
	}
	d.reviewQuarantine(now)
}

// NextTick returns when Tick next has something to do. Any event may change that.
func (d *Dispatcher) NextTick() (at time.Time, due bool) {
	consider := func(when time.Time, applies bool) {
		if applies && (!due || when.Before(at)) {
			at, due = when, true
		}
	}
	consider(d.queue.nextStart())
	late, timeout := d.queue.nextTimeout()
	consider(timeout, late != nil)
	consider(d.nextHoldReview())
	consider(d.nextReview, len(d.quarantined) > 0)
	return at, due
}

// QueueIsFull reports whether Submit would now refuse this client's request at once, and when to try again.
func (d *Dispatcher) QueueIsFull(now time.Time, clientID uint64, class record.Class) (full bool, retryAfter time.Duration) {
	d.releaseQueued(now)
	c := d.queue.clients[laneOf(clientID, class)]
	if c == nil {
		c = &client{class: class}
	}
	_, taken := d.queue.room(now, c)
	return !taken, d.queue.retryAfter()
}

// QueueLength counts the requests that are Queued.
func (d *Dispatcher) QueueLength() int { return d.queue.waiting }

// Placements counts the leases so far.
func (d *Dispatcher) Placements() uint64 { return d.placements }

func (d *Dispatcher) releaseQueued(now time.Time) {
	d.reviewHeld(now)
	// One that is then held frees its place again, so this is bounded like a review. The rest is due at once.
	for effort := 0; effort < reviewEffort; {
		e := d.queue.startNext(now)
		if e == nil {
			return
		}
		effort += entryEffort + e.Effort
		if e.state == open {
			d.admit(now, e)
		}
		d.notify(Decided{e.request})
	}
}

// admit follows the start of an entry.
func (d *Dispatcher) admit(now time.Time, e *entry) {
	if !d.options.Limits.Enabled() {
		d.queue.leave(now, e, 0)
		return
	}
	e.request.decision.Admitted = true
	e.request.decision.Waited = now.Sub(e.arrivedAt) - e.request.decision.Hold.Duration
}

func (r *Request) noteWaits(now time.Time) {
	r.decision.Hold = r.entry.summary()
	r.decision.Waited = now.Sub(r.entry.arrivedAt) - r.decision.Hold.Duration
}

func (d *Dispatcher) refuseQueued(now time.Time, r *Request, cause error) {
	r.submitted, r.decision = false, Decision{Status: Refused, Err: cause, RetryAfter: d.queue.retryAfter()}
	r.noteWaits(now)
}

// attempt decides about a request that is past the queue.
func (d *Dispatcher) attempt(now time.Time, r *Request) Status {
	r.quarantinedAt = now
	if d.decide(now, r) == Quarantined {
		d.quarantine(now, r)
	}
	return r.decision.Status
}
