package scheduler

import (
	"slices"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Events come late, and have no heartbeat. So each prompt sent to a worker is
// expected among them. Until it shows it stays in an index of its own, which
// keeps its match. If prompts stop showing, the events are not trusted.
const (
	// A busy engine sends its events every 40 decode steps.
	eventDelaySeconds = 3

	// Each prompt that does not show is a strike, and each that does takes one
	// back. Trust is lost at strikesToDistrust, and comes back at none.
	strikesToDistrust = 3
	maxStrikes        = 4

	// Prompts that have not shown in time are still looked for, up to this many.
	maxOverdue = 256
)

type expectations struct {
	// expected is by the key of the last block that the prompt's whole pages fill.
	expected map[uint64]*expectation
	// finished holds the requests that ended in the last eventDelaySeconds, oldest first.
	finished []finishedRequest
	overdue  []*expectation // oldest first
}

type trust struct {
	strikes    int
	distrusted bool
	// heardAt is when events last showed a change.
	heardAt float64
}

func (t *trust) strike() {
	t.strikes = min(maxStrikes, t.strikes+1)
	t.distrusted = t.distrusted || t.strikes >= strikesToDistrust
}

type expectation struct {
	key      uint64
	claim    index.Claim
	requests int // open, or in finished
	// stored says that the worker has computed the prompt's end, which it should announce.
	served, stored, overdue bool
}

type finishedRequest struct {
	at, placedAt float64
	lastKey      uint64
	// expectation is nil if the prompt was confirmed when it was placed.
	expectation *expectation
	// fellShort says that the worker did not have all of such a prompt.
	fellShort bool
}

// expect notes a new lease's prompt.
func (s *Scheduler) expect(l *Lease, p *index.Prompt, visibility record.Visibility) {
	w := l.worker
	f := &w.feed
	if visibility == record.Aliased {
		f.aliasedUntil = w.sentTokens + aliasTurnovers*int64(s.index.Usage(w.slot).CapacityTokens)
	}
	if l.watched = f.followed && visibility == record.Visible; !l.watched {
		return
	}
	l.lastKey = blockKey(p, p.Tokens()/blockTokens)
	key := blockKey(p, w.inWholePages(p.Tokens())/blockTokens)
	if key == 0 || f.blocks[key] != 0 {
		return
	}
	if l.expectation = f.expected[key]; l.expectation == nil {
		l.expectation = &expectation{key: key, claim: s.pending.Claim(w.slot, index.Request{Prompt: *p})}
		if f.expected == nil {
			f.expected = make(map[uint64]*expectation)
		}
		f.expected[key] = l.expectation
	}
	l.expectation.requests++
}

// awaitEvents starts the wait for the events of a lease that has ended.
func (s *Scheduler) awaitEvents(l *Lease, at float64, outcome Outcome) {
	w := l.worker
	if !l.watched || !w.feed.followed {
		return
	}
	if outcome.Result != Served && !l.sawToken {
		s.giveUp(w, l.expectation)
		return
	}
	uncached := w.inWholePages(l.PromptTokens) - outcome.CachedTokens
	finished := finishedRequest{at: at, placedAt: l.placedAt, lastKey: l.lastKey, expectation: l.expectation}
	if e := l.expectation; e != nil {
		e.served, e.stored = true, e.stored || !outcome.Reported || uncached >= blockTokens
	} else {
		finished.fellShort = outcome.Reported && uncached >= w.toleranceTokens()
	}
	w.feed.finished = append(w.feed.finished, finished)
	s.expireExpectations(w, at)
}

func (s *Scheduler) fulfil(w *worker, key uint64) {
	f := &w.feed
	if e := f.expected[key]; e != nil {
		delete(f.expected, key)
		s.pending.Withdraw(&e.claim)
		f.strikes = max(0, f.strikes-1)
		f.distrusted = f.distrusted && f.strikes > 0
	}
}

func (s *Scheduler) expireExpectations(w *worker, at float64) {
	for f := &w.feed; len(f.finished) > 0 && at-f.finished[0].at > eventDelaySeconds; {
		if r := f.finished[0]; r.fellShort && f.heardAt < r.placedAt {
			f.strike()
		} else {
			s.giveUp(w, r.expectation)
		}
		f.finished[0], f.finished = finishedRequest{}, f.finished[1:]
	}
}

// giveUp ends one request's part in an expectation, which may be nil.
func (s *Scheduler) giveUp(w *worker, e *expectation) {
	f := &w.feed
	if e == nil || f.expected[e.key] != e {
		return
	}
	if e.requests--; e.requests > 0 {
		return
	}
	if !e.served {
		delete(f.expected, e.key)
		s.pending.Withdraw(&e.claim)
		return
	}
	if e.stored {
		f.strike()
	}
	// It stays pending, and so is matched as far as the estimates keep it.
	if e.stored = false; !e.overdue {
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

func (s *Scheduler) dropExpectations(w *worker) {
	w.feed.expectations = expectations{}
	s.pending.Clear(w.slot)
}

// justFinished reports whether a request that ended at these blocks of the prompt
// is so recent that events may not have shown its answer.
func (f *feed) justFinished(p *index.Prompt, blocks int) bool {
	key := blockKey(p, blocks)
	return slices.ContainsFunc(f.finished, func(r finishedRequest) bool { return r.lastKey == key })
}
