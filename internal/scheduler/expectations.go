package scheduler

import (
	"slices"

	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/prefixindex"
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
)

type expectations struct {
	// expected is by the key of the prompt's last whole block.
	expected map[uint64]*expectation
	// finished holds the requests that ended in the last eventDelaySeconds, oldest first.
	finished   []finishedRequest
	strikes    int
	distrusted bool
}

type expectation struct {
	key uint64
	// An engine whose pages are two blocks long may stop at this key.
	earlierKey uint64
	claim      prefixindex.Claim
	requests   int // open, or in finished
	served     bool
}

type finishedRequest struct {
	at  float64
	key uint64
	// expectation is nil if the prompt was confirmed when it was placed.
	expectation *expectation
}

// expect notes a new lease's prompt.
func (s *Scheduler) expect(l *Lease, p *prefixindex.Prompt, visibility record.Visibility) {
	w, blocks := l.worker, p.Tokens()/blockTokens
	f := &w.feed
	if visibility == record.Aliased {
		f.aliasedUntil = w.sentTokens + aliasTurnovers*int64(s.index.Usage(w.slot).CapacityTokens)
	}
	if !f.followed || visibility != record.Visible || blocks == 0 {
		return
	}
	if l.lastKey = blockKey(p, blocks); f.blocks[l.lastKey] != 0 {
		return
	}
	if l.expectation = f.expected[l.lastKey]; l.expectation == nil {
		l.expectation = &expectation{key: l.lastKey, earlierKey: blockKey(p, blocks-1), claim: s.pending.Claim(w.slot, prefixindex.Request{Prompt: *p})}
		if f.expected == nil {
			f.expected = make(map[uint64]*expectation)
		}
		f.expected[l.lastKey] = l.expectation
	}
	l.expectation.requests++
}

// awaitEvents starts the wait for the events of a lease that has ended.
func (s *Scheduler) awaitEvents(l *Lease, at float64, served bool) {
	f := &l.worker.feed
	switch {
	case l.lastKey == 0 || !f.followed:
	case served:
		if l.expectation != nil {
			l.expectation.served = true
		}
		f.finished = append(f.finished, finishedRequest{at, l.lastKey, l.expectation})
	default:
		s.giveUp(l.worker, l.expectation)
	}
	s.expireExpectations(l.worker, at)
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
		s.giveUp(w, f.finished[0].expectation)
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
	delete(f.expected, e.key)
	if !e.served || e.earlierKey == e.key || f.blocks[e.earlierKey] != 0 {
		s.pending.Withdraw(&e.claim)
		return
	}
	// It stays pending, and so is matched as far as the estimates keep it.
	s.pending.Release(&e.claim, 0)
	f.strikes = min(maxStrikes, f.strikes+1)
	f.distrusted = f.distrusted || f.strikes >= strikesToDistrust
}

func (s *Scheduler) dropExpectations(w *worker) {
	w.feed.expectations = expectations{}
	s.pending.Clear(w.slot)
}

// justFinished reports whether a request that ended at these blocks of the prompt
// is so recent that events may not have shown its answer.
func (f *feed) justFinished(p *prefixindex.Prompt, blocks int) bool {
	if blocks == 0 {
		return true // a prompt under one block long is not listed
	}
	key := blockKey(p, blocks)
	return slices.ContainsFunc(f.finished, func(r finishedRequest) bool { return r.key == key })
}
