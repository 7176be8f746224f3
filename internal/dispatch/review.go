package dispatch

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// SLO is the service that a request is owed.
type SLO = scheduler.SLO

// Holding says whether a model's requests may wait at the scheduler's gates. The zero value holds none.
type Holding struct {
	// MaxHold bounds one request's wait there.
	MaxHold time.Duration
	// SLO is that of the requests that bring none.
	SLO SLO
	// RefuseLate refuses a request that would have to wait, and can no longer have its first token in time.
	RefuseLate bool
}

// ErrLate is the refusal under RefuseLate.
var ErrLate = errors.New("the request cannot be served in time")

// DefaultMaxHold is the MaxHold of the default policy.
const DefaultMaxHold = 300 * time.Second

// MaxHeld bounds the held requests of a class. Others are sent at once.
const MaxHeld = 1 << 16

const (
	// Reservations fade and answers gain slack with time alone, so held requests are reviewed at least this often.
	holdInterval = 250 * time.Millisecond

	// One review ends at about this Effort. If more requests could go, another follows.
	reviewEffort, entryEffort = 250_000, 1000
	// A review ends once it has passed over this many requests that are in no hurry.
	maxPasses = 8
	// It also offers this many out of turn, so that none that fits stays hidden behind those that do not.
	sweptPerReview = 2
	// A placement moves this many requests that share its prefill to the front.
	maxPromoted = 64

	// Bulk whose time is up goes at this pace. All at once, it would only wait on the workers, before every other class.
	forcedBulkInterval = 5 * time.Second
)

// StopHolding sends every held request on, or refuses it if its workers are paused, and holds no more.
func (d *Dispatcher) StopHolding(now time.Time) {
	d.stopped = true
	d.unpark(now)
	d.wake(now)
}

// Held counts the held requests by reason.
func (d *Dispatcher) Held() [record.HoldReasons]int { return d.queue.counts }

// Waiting counts the held and the queued requests by class.
func (d *Dispatcher) Waiting() record.ByClass[int] { return d.queue.byClass }

// wake asks for a review by this time.
func (d *Dispatcher) wake(at time.Time) {
	if at.Before(d.reviewAt) {
		d.reviewAt = at
	}
}

// holdingFor is zero for a request that must go at once.
func (d *Dispatcher) holdingFor(r *Request) Holding {
	if len(r.Models) == 0 || r.Exempt || r.Only != nil && !r.Loose && r.Class != record.ClassBulk || d.stopped || d.queue.in(r.Class).byAge.Len() >= MaxHeld {
		return Holding{}
	}
	return r.Models[0].placement.Holding
}

// offer asks for the first attempt of a request whose turn has come. It reports false if the gates hold it.
func (d *Dispatcher) offer(now time.Time, e *entry) (leaves bool) {
	r := e.request
	holding, first := d.holdingFor(r), e.heldAt.IsZero()
	if first {
		e.heldAt, e.offeredAt = now, now
	}
	// Its time at the gates begins when a pause ends, or all that waited for that would pass them at once.
	if first || e.reason == record.HeldForPause {
		deadline := now.Add(holding.MaxHold)
		if first && !r.HeldSince.IsZero() {
			deadline = r.HeldSince.Add(holding.MaxHold)
		}
		if !r.SendBy.IsZero() && r.SendBy.Before(deadline) {
			deadline = r.SendBy
		}
		d.queue.setDeadline(e, deadline)
	}
	if e.state == held {
		e.noteTime(now)
	} else if !first {
		e.offeredAt = now // it has waited for the cap since its deadline
	}
	e.Waited, e.Held = now.Sub(e.arrivedAt), e.summary().Duration-time.Duration(e.seconds[record.HeldForPause]*float64(time.Second))
	if d.queue.held == 0 {
		d.reviews++
	}
	e.Review = d.reviews
	e.Overdue = d.stopped || !now.Before(e.deadline) && (e.class != record.ClassBulk || e == d.overdueBulk(now))

	e.atGates = holding.MaxHold > 0 || !first
	defer func() { e.atGates = false }()
	e.refusesLate = holding.RefuseLate
	waits := d.attempt(now, r) == Held && (e.Reason != record.HeldForPause || d.holdForPause(now, e))
	r.decision.Hold = e.summary()
	if !waits {
		if e.class == record.ClassBulk && e.Overdue {
			d.bulkForcedAt = now
		}
		d.queue.promote(e.NextBlock)
		r.decision.Hold.Forced = r.decision.Status == Placed && e.Forced && r.decision.Hold.Duration > 0
		return true
	}
	if d.queue.held == 0 {
		d.reviewAt = now.Add(holdInterval)
	}
	if e.ReadyIn > 0 {
		d.wake(now.Add(e.ReadyIn + time.Microsecond))
	}
	return false
}

// overdueBulk returns the bulk entry that is to be sent whatever the gates say, or nil.
func (d *Dispatcher) overdueBulk(now time.Time) *entry {
	oldest := d.queue.in(record.ClassBulk).byAge.Front()
	if oldest == nil || now.Before(oldest.Value.(*entry).deadline) || now.Sub(d.bulkForcedAt) < forcedBulkInterval {
		return nil
	}
	return oldest.Value.(*entry)
}

// passWeight is how much a held entry counts towards maxPasses.
func (e *entry) passWeight() float64 {
	switch {
	case e.reason == record.HeldForPause:
		return 0
	case e.class == record.ClassBulk:
		// One that is cached waits for its worker, and says little of the others.
		return max(e.Cold, 0.25)
	case e.late || e.reason == record.HeldForMemory:
		return 1
	}
	return 0
}

func (e *entry) noteTime(now time.Time) {
	e.seconds[e.reason] += now.Sub(e.offeredAt).Seconds()
	e.offeredAt = now
}

func (e *entry) summary() (hold record.Hold) {
	for reason, seconds := range e.seconds {
		hold.Duration += time.Duration(math.Round(seconds * float64(time.Second)))
		if seconds > e.seconds[hold.Reason] {
			hold.Reason = record.HoldReason(reason)
		}
	}
	return hold
}

// A review is one pass over the held requests. It is bounded, because the caller holds a lock.
type review struct {
	*Dispatcher
	now            time.Time
	effort, offers int
	passed         []*entry
}

func (d *Dispatcher) reviewHeld(now time.Time) {
	q := d.queue
	if at, due := d.nextHoldReview(); !due || now.Before(at) {
		return
	}
	d.reviews++
	d.reviewAt = now.Add(holdInterval)
	if d.unparkDue {
		d.unparkDue = false
		q.rejoinParked()
	}
	r := review{Dispatcher: d, now: now, passed: d.passed[:0]}

	for e := q.byDeadline.first(); e != nil && (d.stopped || !now.Before(e.deadline)) && r.goesOn(); e = q.byDeadline.first() {
		if q.canStart(now) {
			r.offer(e)
		} else {
			r.offers, r.effort = r.offers+1, r.effort+entryEffort
			d.awaitCap(now, e)
			d.notify(Decided{e.request})
		}
	}
	if e := d.overdueBulk(now); e != nil && q.canStart(now) {
		r.offer(e)
	}
	more := false
	for class := record.ClassSystem; class >= record.ClassBulk; class-- {
		r.offerInTurn(q.in(class))
		more = r.sweep(q.in(class)) || more
	}
	more = more || !r.goesOn() && len(r.passed) < r.offers

	for _, e := range r.passed {
		e.client.passes = 0
		q.in(e.class).holders.fix(e.client)
		q.rejoin(e)
	}
	clear(r.passed)
	d.passed = r.passed
	if more {
		d.wake(now)
	} else if q.hasRoom() && !q.canStart(now) {
		d.wake(q.rate.earliest()) // or those that wait for the rate would take every start
	}
}

// awaitCap is for a held entry whose time is up while the Limits have no room for it.
// It has had its turn, so it goes before its client's others, even in a full queue.
func (d *Dispatcher) awaitCap(now time.Time, e *entry) {
	q := d.queue
	e.noteTime(now)
	if q.limits.QueueSize == 0 {
		q.withdraw(e)
		d.refuseQueued(now, e.request, ErrQueueFull)
		return
	}
	q.unfile(e)
	q.unhold(e)
	q.link(now, e)
	e.client.waiting.MoveToFront(e.place)
	e.request.decision.Status = Queued
}

func (r *review) offerInTurn(class *heldClass) {
	for passes := 0.0; passes < maxPasses && r.queue.canStart(r.now) && r.goesOn(); {
		c := class.holders.first()
		if c == nil || r.queue.waitsBefore(c) {
			return
		}
		if e := c.heldOrder.first(); !r.offer(e) {
			passes += e.passWeight()
		}
	}
}

// sweep reports whether an entry has left.
func (r *review) sweep(class *heldClass) (left bool) {
	for range sweptPerReview {
		class.sweep = cmp.Or(class.sweep, class.byAge.Front())
		if class.sweep == nil || r.queue.waiting > 0 || !r.queue.canStart(r.now) {
			break
		}
		e := class.sweep.Value.(*entry)
		class.sweep = class.sweep.Next()
		left = (e.inClient > 0 || e.reason == record.HeldForPause) && r.offer(e) || left
	}
	return left
}

func (r *review) goesOn() bool { return r.effort < reviewEffort }

// offer reports whether the entry has left.
func (r *review) offer(e *entry) (left bool) {
	q := r.queue
	q.unfile(e)
	left = r.Dispatcher.offer(r.now, e)
	r.offers, r.effort = r.offers+1, r.effort+entryEffort+e.Effort
	if !left {
		q.stepAside(e)
		q.file(e)
		if e.reason != record.HeldForPause {
			e.client.passes++
			q.in(e.class).holders.fix(e.client)
			r.passed = append(r.passed, e)
		}
		return false
	}
	q.unhold(e)
	q.start(r.now, e)
	r.admit(r.now, e)
	r.notify(Decided{e.request})
	return true
}

func (d *Dispatcher) nextHoldReview() (at time.Time, due bool) {
	if e := d.queue.byDeadline.first(); e != nil && e.deadline.Before(d.reviewAt) {
		return e.deadline, true
	}
	return d.reviewAt, d.queue.held > 0
}
