package dispatch

import (
	"runtime/debug"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A PanicError is a panic during a placement, most likely in a user's policy. It is caught
// here because a request that waited is placed during an event of some other request's.
type PanicError struct {
	Value any
	Stack []byte
}

func (*PanicError) Error() string { return "placing the request has panicked" }

// decide places a request, refuses it, or finds that it must wait.
func (d *Dispatcher) decide(now time.Time, r *Request) (status Status) {
	var lease *Lease
	var err error
	defer func() {
		if value := recover(); value != nil {
			status, err = Refused, &PanicError{value, debug.Stack()}
		}
		r.decision.Status, r.decision.Lease, r.decision.Err = status, lease, err
	}()

	r.isolation, r.entry.Reason = isolation{}, record.NotHeld
	if history, crashed := d.crashes.Get(r.Fingerprint); crashed {
		r.entry.atGates = false
		status, lease, err = d.placeAfterCrash(now, r, history)
		return status
	}
	lease = d.place(now, r)
	switch e := &r.entry; {
	case lease != nil:
		return Placed
	case e.Reason == record.HeldForPause:
		return Held
	case !e.atGates || e.Reason == record.NotHeld:
		return Unplaced
	case e.Late && e.refusesLate:
		err, r.decision.RetryAfter = ErrLate, retrySeconds(e.group.scheduler.HeldSeconds(r.Class)/float64(len(e.group.workers)))
		return Refused
	}
	return Held
}

// place matches, chooses and reserves in one step, so a burst cannot herd. It chooses among
// the available workers, or among all if none is. It returns nil if the request has tried
// every one of those, if it must be isolated and cannot be yet, or if it is held.
func (d *Dispatcher) place(now time.Time, r *Request) *Lease {
	for _, m := range r.Models {
		among := m.eligible(now, &r.Constraints, r.isolation)
		switch {
		case !among.hasUntried():
		case among.best() == paused && !r.Exempt:
			r.entry.Reason = record.HeldForPause
		case r.isolation.required && among.main.required < isolated && (among.main.hasSeveral() || among.prefill.hasSeveral()):
		case among.isPair():
			return d.placePair(now, r, among)
		default:
			return d.reserve(now, r, among.main, r.Stream)
		}
	}
	return nil
}

func (d *Dispatcher) placePair(now time.Time, r *Request, among filters) (lease *Lease) {
	// Nobody sees a prefill worker's token before its reply ends.
	prefill := d.reserve(now, r, among.prefill, false)
	if prefill == nil {
		return nil
	}
	defer func() {
		if lease == nil { // the policy has panicked
			d.Finish(now, prefill, Outcome{Result: scheduler.Refused})
		}
	}()
	lease = d.reserve(now, r, among.main, r.Stream)
	lease.Prefill, lease.LastResort = prefill, lease.LastResort || prefill.LastResort
	return lease
}

// reserve needs a filter that admits some worker. It returns nil if the gates hold the request.
func (d *Dispatcher) reserve(now time.Time, r *Request, among filter, stream bool) *Lease {
	chooser, model := among.group.scheduler, among.group.workers[0].Model
	asked := r.Request
	asked.Stream = stream
	if !among.admitsAll() {
		escaping := among // so that the usual placement allocates no filter
		asked.Eligible = func(id scheduler.WorkerID) bool { return escaping.admits(model.byID[id]) }
	}
	var placed *scheduler.Lease
	if e := &r.entry; e.atGates && among.group.workers[0].Role != record.Decode {
		e.group = among.group
		if among.best != available && !e.Overdue && e.state == held && e.class == record.ClassBulk && r.Withdrawn == nil {
			// A whole job must not fail in a short outage. Under a split, it moves to another group.
			e.Reason = record.HeldForPrefills
			return nil
		}
		e.Overdue = e.Overdue || among.best != available // a last resort is no better for waiting
		placed = chooser.Offer(now, &asked, &e.Wait)
	} else {
		placed = chooser.Place(now, asked)
	}
	if placed == nil {
		return nil
	}
	w := model.byID[placed.Worker]
	lease := w.addLease(now, placed, stream)
	lease.Request, lease.Info, lease.LastResort, lease.resets = r, w.Server.info, among.best != available, w.resets
	if d.options.Explain {
		lease.Candidates, lease.Eligible, lease.LeftOut = chooser.Explain(func(id scheduler.WorkerID) record.Exclusion { return among.whyNot(model.byID[id]) })
	}
	if r.isolation.window != (window{}) {
		lease.openWindow(now, r)
	}
	w.Server.open++
	w.Server.demands++
	d.placements++
	lease.number = d.placements
	d.notify(LeaseBegan{lease})
	return lease
}
