package scheduler

import (
	"slices"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Cache events come late, and have no heartbeat. So a prompt sent to a worker is
// pending until they show it, and a second index keeps its match meanwhile. If
// prompts stop showing, the events are unreliable and the estimates are used.
// Scenarios: events.txtar, events_stop.txtar.
const (
	// A busy engine sends its events every 40 decode steps.
	eventDelaySeconds = 3

	// A count rises with each prompt that does not show, and falls with each that
	// does. Events are unreliable from this count until it is zero again.
	unreliableAtMissing = 3

	// The count is capped, so that recovery is quick. Scenario: events_resume.txtar.
	maxMissing = 4

	// Up to this many prompts stay pending after they were due.
	maxOverdue = 256
)

type pendingPrompts struct {
	// expected is by the key of the last block that events are sure to show.
	expected map[uint64]*pendingPrompt
	// finished holds the requests that ended in the last eventDelaySeconds, oldest first.
	finished []finishedRequest
	overdue  []*pendingPrompt // oldest first
}

type reliability struct {
	missing    int
	unreliable bool
	// changedAt is when events last showed a change.
	changedAt float64
}

func (r *reliability) noteMissing() {
	r.missing = min(maxMissing, r.missing+1)
	r.unreliable = r.unreliable || r.missing >= unreliableAtMissing
}

type pendingPrompt struct {
	key      uint64
	claim    index.Claim
	requests int // open, or in finished
	// stored says that the worker has computed the prompt's end, so an event is due.
	served, stored, overdue bool
}

type finishedRequest struct {
	at, placedAt float64
	lastKey      uint64
	// pending is nil if the prompt was confirmed when it was placed.
	pending *pendingPrompt
	// fellShort says that the worker did not have all of such a prompt.
	fellShort bool
}

// shownTokens is how much of a prompt events are sure to show: its whole pages, without the last
// token. A draft model such as EAGLE keys each position by the next one's token too.
func (w *worker) shownTokens(promptTokens int) int {
	page := max(w.pageTokens, w.feed.pageTokens)
	return max(0, promptTokens-1) / page * page
}

// expect notes a new lease's prompt.
func (s *Scheduler) expect(l *Lease, p *index.Prompt, visibility record.Visibility) {
	w := l.worker
	f := &w.feed
	if visibility == record.Aliased {
		f.aliasedUntil = w.sentTokens + aliasTurnovers*int64(s.index.Usage(w.slot).CapacityTokens)
	}
	l.watched = f.followed && visibility == record.Visible
	if !l.watched {
		return
	}
	l.lastKey = blockKey(p, p.Tokens()/blockTokens)
	key := blockKey(p, w.shownTokens(p.Tokens())/blockTokens)
	if key == 0 || f.blocks[key] != 0 {
		return
	}
	l.pending = f.expected[key]
	if l.pending == nil {
		l.pending = &pendingPrompt{key: key, claim: s.pending.Claim(w.slot, index.Request{Prompt: *p})}
		if f.expected == nil {
			f.expected = make(map[uint64]*pendingPrompt)
		}
		f.expected[key] = l.pending
	}
	l.pending.requests++
}

// awaitEvents starts the wait for the events of a lease that has ended.
func (s *Scheduler) awaitEvents(l *Lease, at float64, outcome Outcome) {
	w := l.worker
	if !l.watched || !w.feed.followed {
		return
	}
	if outcome.Result != Served && !l.sawToken {
		s.stopWaiting(w, l.pending)
		return
	}
	uncached := w.shownTokens(l.PromptTokens) - outcome.CachedTokens
	finished := finishedRequest{at: at, placedAt: l.placedAt, lastKey: l.lastKey, pending: l.pending}
	if e := l.pending; e != nil {
		e.served, e.stored = true, e.stored || !outcome.Reported || uncached >= blockTokens
	} else {
		finished.fellShort = outcome.Reported && uncached >= w.toleranceTokens()
	}
	w.feed.finished = append(w.feed.finished, finished)
	s.expirePending(w, at)
}

func (s *Scheduler) confirmPending(w *worker, key uint64) {
	f := &w.feed
	if e := f.expected[key]; e != nil {
		delete(f.expected, key)
		s.pending.Withdraw(&e.claim)
		f.missing = max(0, f.missing-1)
		f.unreliable = f.unreliable && f.missing > 0
	}
}

func (s *Scheduler) expirePending(w *worker, at float64) {
	for f := &w.feed; len(f.finished) > 0 && at-f.finished[0].at > eventDelaySeconds; {
		if r := f.finished[0]; r.fellShort && f.changedAt < r.placedAt {
			f.noteMissing()
		} else {
			s.stopWaiting(w, r.pending)
		}
		f.finished[0], f.finished = finishedRequest{}, f.finished[1:]
	}
}

// stopWaiting ends one request's wait for a pending prompt, which may be nil.
func (s *Scheduler) stopWaiting(w *worker, e *pendingPrompt) {
	f := &w.feed
	if e == nil || f.expected[e.key] != e {
		return
	}
	e.requests--
	if e.requests > 0 {
		return
	}
	if !e.served {
		delete(f.expected, e.key)
		s.pending.Withdraw(&e.claim)
		return
	}
	if e.stored {
		f.noteMissing()
	}
	// It stays pending, so it matches for as long as the estimates have it.
	e.stored = false
	if !e.overdue {
		e.overdue, f.overdue = true, append(f.overdue, e)
	}
	if len(f.overdue) > maxOverdue {
		if oldest := f.overdue[0]; f.expected[oldest.key] == oldest {
			delete(f.expected, oldest.key)
			s.pending.Release(&oldest.claim, 0)
		}
		f.overdue[0], f.overdue = nil, f.overdue[1:]
	}
}

func (s *Scheduler) dropPending(w *worker) {
	w.feed.pendingPrompts = pendingPrompts{}
	s.pending.Clear(w.slot)
}

// justFinished reports whether a request that ended at these blocks of the prompt
// is so recent that events may not have shown its answer.
func (f *feed) justFinished(p *index.Prompt, blocks int) bool {
	key := blockKey(p, blocks)
	return slices.ContainsFunc(f.finished, func(r finishedRequest) bool { return r.lastKey == key })
}
