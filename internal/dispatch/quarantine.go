package dispatch

import (
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A request that was on a worker when it died may be poison: it would then crash the
// next worker at about the same point of its run. Such requests are placed so that those
// points do not coincide on one server. A second crash then shows which of them is the cause.

const (
	maxCrashHistories = 1 << 16
	// A request is remembered for this long after its worker's crash.
	crashMemory = 10 * time.Minute
	// Workers often go together, as when their node does. A request waits this
	// long after a crash, so that it is not blamed for the next of them.
	crashSettleTime = 250 * time.Millisecond
	// A window stays open this long after a crash, for the other requests that the crash has cut.
	crashLinger = 2 * time.Second
	// Most crashes are no request's doing, so after the first a request waits only briefly to be isolated.
	firstQuarantine, laterQuarantine = 10 * time.Second, time.Minute
	// Each review tries to place this many, in turn, so that a dead rack's requests do not hold up all others.
	reviewInterval, maxReviewed = 25 * time.Millisecond, 64
	// A request that sees this many crashes is poison, whoever else was there.
	maxCrashes = 3
)

// A crashHistory is that of one request and its copies, which have the same Fingerprint.
type crashHistory struct {
	crashes int
	// lastCrash is when the latest became known. A copy that was placed before then may have met the same one.
	lastCrash time.Time
	window    window
	poison    bool
	// stalls are those of the crashes that were freezes.
	stalls []*stall
	// latest is the copy that was placed last. The next joins it, so that together they can crash only one worker.
	latest *placedCopy
}

// A placedCopy holds no Lease, which would keep its whole request in memory.
type placedCopy struct {
	main, prefill *Worker
	window        *openWindow
}

func (h *crashHistory) clear() { h.crashes, h.poison, h.latest, h.stalls = 0, false, nil, nil }

// expire clears a history that is old, or that counts a worker which was only slow.
func (h *crashHistory) expire(now time.Time) {
	if now.Sub(h.lastCrash) > crashMemory || slices.ContainsFunc(h.stalls, func(s *stall) bool { return s.recovered }) {
		h.clear()
	}
}

// A window is when a request would crash its worker, counted from its placement.
type window struct {
	from, until time.Duration
	// untilToken closes it at the request's first token.
	untilToken bool
}

// windowAfter takes how long a request had run when its worker died. Poison is expected to
// strike again within a quarter of that time or, if it struck before a first token, before that again.
func windowAfter(ran time.Duration, awaitedToken bool) window {
	const jitter = time.Second
	if awaitedToken {
		// How long it queues differs from one worker to the next.
		return window{until: ran + laterQuarantine, untilToken: true}
	}
	return window{from: max(0, ran*3/4-jitter), until: ran*5/4 + jitter}
}

// isolation is how one attempt is kept apart from others. It is zero for most.
type isolation struct {
	fingerprint uint64
	// Servers on which the window overlaps no other request's are preferred.
	window window
	// required makes that a rule, while there is more than one server to wait for.
	required bool
	// beside, if set, is the copy that the attempt joins.
	beside *placedCopy
}

func (i *isolation) applies() bool { return i.window != window{} }

func (i *isolation) allows(now time.Time, w *Worker) bool {
	if !i.applies() {
		return true
	}
	if i.beside != nil {
		return w == i.beside.main || w == i.beside.prefill
	}
	_, others := w.Server.windowsOpen(i.fingerprint, now.Add(i.window.from), now.Add(i.window.until))
	return !others
}

// An openWindow is a lease's window, on its server.
type openWindow struct {
	fingerprint uint64
	from, until time.Time
	untilToken  bool
}

func (l *Lease) openWindow(now time.Time, r *Request) {
	w, s := r.isolation.window, l.Worker.Server
	l.window = &openWindow{r.Fingerprint, now.Add(w.from), now.Add(w.until), w.untilToken}
	s.windows = append(slices.DeleteFunc(s.windows, func(open *openWindow) bool { return open.until.Before(now) }), l.window)
}

// closeBy does nothing to a nil window.
func (w *openWindow) closeBy(at time.Time) {
	if w != nil && at.Before(w.until) {
		w.until = at
	}
}

// windowsOpen reports whether the request's own, and whether another's, is open at some time in a span.
func (s *Server) windowsOpen(fingerprint uint64, from, until time.Time) (own, others bool) {
	for _, open := range s.windows {
		if !open.from.After(until) && open.until.After(from) {
			own, others = own || open.fingerprint == fingerprint, others || open.fingerprint != fingerprint
		}
	}
	return own, others
}

func (d *Dispatcher) placeAfterCrash(now time.Time, r *Request, history *crashHistory) (Status, *Lease, error) {
	history.expire(now)
	r.isolation = isolation{fingerprint: r.Fingerprint, window: history.window}
	switch waited := now.Sub(r.quarantinedAt); {
	case history.crashes == 0:
		r.isolation = isolation{}
	case history.poison:
		return Refused, nil, ErrPoison
	case now.Sub(history.lastCrash) < crashSettleTime:
		return Quarantined, nil, nil
	case history.latest != nil && history.latest.window.until.After(now):
		r.isolation.beside = history.latest
	case history.crashes == 1:
		// A wait this short would not part the windows of long runs.
		worthWaiting := history.window.untilToken || history.window.until < firstQuarantine
		r.isolation.required = worthWaiting && waited < firstQuarantine
	default:
		r.isolation.required = waited < laterQuarantine
	}
	lease := d.place(now, r)
	switch {
	case lease == nil && r.entry.Reason == record.HeldForPause:
		return Held, nil, nil
	case lease == nil && r.isolation.required && d.HasUntried(now, &r.Constraints):
		return Quarantined, nil, nil
	case lease == nil:
		return Unplaced, nil, nil
	case r.isolation.applies():
		history.latest = &placedCopy{main: lease.Worker, window: lease.window}
		if lease.Prefill != nil {
			history.latest.prefill = lease.Prefill.Worker
		}
	}
	for leg := lease; leg != nil; leg = leg.Prefill {
		leg.AfterCrash = true
	}
	return Placed, lease, nil
}

func (d *Dispatcher) quarantine(now time.Time, r *Request) {
	if len(d.quarantined) == 0 {
		d.nextReview = now.Add(reviewInterval)
	}
	d.quarantined = append(d.quarantined, r)
}

func (d *Dispatcher) endQuarantine(r *Request) {
	d.quarantined = slices.DeleteFunc(d.quarantined, func(other *Request) bool { return other == r })
}

func (d *Dispatcher) reviewQuarantine(now time.Time) {
	if now.Before(d.nextReview) {
		return
	}
	d.nextReview = now.Add(reviewInterval)
	reviewed := slices.Clone(d.quarantined[:min(len(d.quarantined), maxReviewed)])
	d.quarantined = slices.Delete(d.quarantined, 0, len(reviewed))
	for _, r := range reviewed {
		switch d.decide(now, r) {
		case Quarantined:
			d.quarantined = append(d.quarantined, r)
			continue
		case Held:
			d.holdAgain(now, r)
		}
		d.notify(Decided{r})
	}
}

// NoteCrash says that a finished lease's worker died or froze while it had the
// request. It reports whether the request is now known to be poison.
func (d *Dispatcher) NoteCrash(now time.Time, l *Lease, awaitedToken bool) (poison bool) {
	fingerprint, s := l.Request.Fingerprint, l.Worker.Server
	history, known := d.crashes.Peek(fingerprint)
	if !known {
		history = new(crashHistory)
		d.crashes.Add(fingerprint, history)
	}
	if l.began.Before(history.lastCrash) {
		return history.poison // a copy has told of this crash
	}
	history.expire(l.ended)
	history.crashes++
	if s.stall != nil {
		history.stalls = append(history.stalls, s.stall)
	}
	own, others := s.windowsOpen(fingerprint, l.ended, l.ended)
	history.poison = history.crashes >= maxCrashes || history.crashes > 1 && own && !others
	history.lastCrash, history.latest, history.window = now, nil, windowAfter(l.ended.Sub(l.began), awaitedToken)
	return history.poison
}

// NoteHarmless says that a request has been answered, which also clears its copies.
func (d *Dispatcher) NoteHarmless(r *Request) { d.crashes.Remove(r.Fingerprint) }
