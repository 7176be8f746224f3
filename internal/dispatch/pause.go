package dispatch

import (
	"cmp"
	"errors"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A request whose best workers are all paused is held, whatever the Holding, and a retry too. It is
// parked: out of the order of turns, where a fleet's whole backlog would hide the requests that can go.

// ErrPaused is the refusal of a request that can wait no longer for its paused workers.
var ErrPaused = errors.New("the workers are paused")

// pausedRetryAfter is short, since the next try is held in its turn.
const pausedRetryAfter = time.Second

// SetPaused says why the server cannot generate, or with "" that it can. A paused server
// gets only Exempt requests, owes no sign of life, and is not at fault for what it fails.
func (d *Dispatcher) SetPaused(now time.Time, s *Server, reason string) {
	if s.paused != "" && reason == "" {
		d.unpark(now)
	}
	s.paused = reason
}

// unpark has the next review put the parked entries back in turn. Without it, only the sweep offers them.
func (d *Dispatcher) unpark(now time.Time) {
	if d.queue.counts[record.HeldForPause] > 0 {
		d.unparkDue = true
		d.wake(now)
	}
}

func (q *queue) rejoinParked() {
	for i := range q.classes {
		for at := q.classes[i].byAge.Front(); at != nil; at = at.Next() {
			if e := at.Value.(*entry); e.inClient == 0 {
				q.rejoin(e)
			}
		}
	}
}

// holdForPause takes an entry that has found its workers paused, and reports whether it may wait for them.
// It is never sent when its time is up: that could crash an engine which has released its memory.
func (d *Dispatcher) holdForPause(now time.Time, e *entry) bool {
	r := e.request
	d.queue.setDeadline(e, cmp.Or(r.SendBy, e.heldAt.Add(DefaultMaxHold)))
	if d.stopped || !now.Before(e.deadline) || e.state != held && d.queue.in(e.class).byAge.Len() >= MaxHeld {
		r.decision.Status, r.decision.Err, r.decision.RetryAfter = Refused, ErrPaused, pausedRetryAfter
		return false
	}
	e.WorkSeconds, e.NextBlock, e.ReadyIn, e.Effort = 0, 0, 0, 0
	return true
}

// holdAgain takes back a request that was past the queue, and has found its workers paused. It gives up its place under the cap.
func (d *Dispatcher) holdAgain(now time.Time, r *Request) {
	e, seconds := &r.entry, r.entry.seconds
	d.queue.leave(now, e, 0)
	r.enter(now)
	e.seconds, r.decision.Admitted = seconds, false
	if !d.offer(now, e) {
		d.queue.join(now, e)
		e.arrivedAt = now.Add(-r.decision.Waited - r.decision.Hold.Duration)
		d.queue.hold(e)
	}
}
