package scheduler_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// Events are late by less than the scheduler waits for them.
	longestEventDelay = 2 * time.Second
	longerThanTheWait = 4 * time.Second

	eventWorkers = 2
)

// A publishingWorker is a cache whose events are still on their way.
type publishingWorker struct {
	id     scheduler.WorkerID
	held   [][]uint64 // every cached prefix, shortest first along each path
	events []delayedEvent
	leases []*publishedLease
}

type delayedEvent struct {
	due     time.Time
	cleared bool
	block   scheduler.Block
}

type publishedLease struct {
	real      *scheduler.Lease
	ids       []uint64
	prefilled bool
}

func (w *publishingWorker) heldBlocks(ids []uint64) (count int) {
	for _, prefix := range w.held {
		if startsWithBlocks(ids, prefix) {
			count = max(count, len(prefix))
		}
	}
	return count
}

func startsWithBlocks(ids, prefix []uint64) bool {
	return len(prefix) <= len(ids) && slices.Equal(ids[:len(prefix)], prefix)
}

func (w *publishingWorker) publish(now time.Time, prefix []uint64, tiers scheduler.Tiers) {
	key := blocks(prefix, 0).PrefixKey(len(prefix) * index.BlockTokens)
	w.events = append(w.events, delayedEvent{due: now.Add(longestEventDelay), block: scheduler.Block{Key: key, Tiers: tiers}})
}

func (w *publishingWorker) store(now time.Time, ids []uint64) {
	for count := w.heldBlocks(ids) + 1; count <= len(ids); count++ {
		w.held = append(w.held, ids[:count])
		w.publish(now, ids[:count], scheduler.OnDevice)
	}
}

// evict drops a prefix and all that follows it, leaves first.
func (w *publishingWorker) evict(now time.Time, ids []uint64) {
	for i, prefix := range slices.Backward(w.held) {
		if startsWithBlocks(prefix, ids) {
			w.publish(now, prefix, 0)
			w.held = slices.Delete(w.held, i, i+1)
		}
	}
}

type eventsMachine struct {
	scheduler *scheduler.Scheduler
	now       time.Time
	workers   [eventWorkers]*publishingWorker
	prompts   [][]uint64
}

func (m *eventsMachine) join(id scheduler.WorkerID) {
	m.workers[id] = &publishingWorker{id: id}
	m.scheduler.Join(m.now, id, 0)
	m.scheduler.ResetEvents(id, true)
	m.scheduler.FollowEvents(id, true)
}

func (m *eventsMachine) drawWorker(t *rapid.T) *publishingWorker {
	return m.workers[rapid.IntRange(0, eventWorkers-1).Draw(t, "worker")]
}

func (m *eventsMachine) drawPrompt(t *rapid.T) []uint64 {
	ids := rapid.SliceOfN(rapid.Uint64Range(0, 1), 0, 5).Draw(t, "blocks")
	m.prompts = append(m.prompts, ids)
	return ids
}

func (w *publishingWorker) request(ids []uint64, extraTokens int) scheduler.Request {
	return scheduler.Request{
		Prompt: blocks(ids, extraTokens), Stream: true, Visibility: record.Visible,
		Eligible: func(id scheduler.WorkerID) bool { return id == w.id },
	}
}

func (m *eventsMachine) place(t *rapid.T) {
	w, l := m.drawWorker(t), &publishedLease{ids: m.drawPrompt(t)}
	request := w.request(l.ids, rapid.IntRange(0, index.BlockTokens-1).Draw(t, "extra tokens"))
	if rapid.Bool().Draw(t, "mirrored") {
		l.real = m.scheduler.Mirror(m.now, w.id, request)
	} else {
		l.real = m.scheduler.Place(m.now, request)
	}
	w.leases = append(w.leases, l)
}

// advance takes a lease one step: to its first token, or to its end.
func (m *eventsMachine) advance(t *rapid.T) {
	w := m.drawWorker(t)
	if len(w.leases) == 0 {
		t.Skip("no lease")
	}
	i := rapid.IntRange(0, len(w.leases)-1).Draw(t, "lease")
	l := w.leases[i]
	result := rapid.SampledFrom([]scheduler.Result{scheduler.Served, scheduler.Refused, scheduler.Abandoned}).Draw(t, "result")
	if result == scheduler.Served && !l.prefilled {
		l.prefilled = true
		w.store(m.now, l.ids)
		m.scheduler.FirstToken(m.now, l.real)
		return
	}
	m.scheduler.Finish(m.now, l.real, scheduler.Outcome{Result: result})
	w.leases = slices.Delete(w.leases, i, i+1)
}

func (m *eventsMachine) deliver(w *publishingWorker, count int) {
	for _, event := range w.events[:count] {
		if event.cleared {
			m.scheduler.Flush(w.id)
			m.scheduler.ResetEvents(w.id, true)
		} else {
			m.scheduler.Confirm(m.now, w.id, []scheduler.Block{event.block})
		}
	}
	w.events = w.events[count:]
}

func (m *eventsMachine) wait(span time.Duration) {
	until := m.now.Add(span)
	for _, w := range m.workers {
		for len(w.events) > 0 && !w.events[0].due.After(until) {
			m.deliver(w, 1)
		}
	}
	m.now = until
}

// catchUp ends every lease and delivers every event.
func (m *eventsMachine) catchUp(t *rapid.T) {
	for _, w := range m.workers {
		for _, l := range w.leases {
			if !l.prefilled {
				w.store(m.now, l.ids)
			}
			m.scheduler.Finish(m.now, l.real, scheduler.Outcome{Result: scheduler.Served})
		}
		w.leases = nil
		m.deliver(w, len(w.events))
	}
	m.checkPredictions(t)
}

func (m *eventsMachine) settle(t *rapid.T) {
	m.catchUp(t)
	m.wait(longerThanTheWait)
	m.checkPredictions(t)
}

func (m *eventsMachine) checkPredictions(t *rapid.T) {
	for _, w := range m.workers {
		for _, ids := range m.prompts {
			probe := m.scheduler.Place(m.now, w.request(ids, 1))
			m.scheduler.Finish(m.now, probe, scheduler.Outcome{Result: scheduler.Refused})
			if got, want := probe.MatchedTokens/index.BlockTokens, w.heldBlocks(ids); got != want {
				t.Fatalf("worker %d: predicted %d blocks of %v, but it holds %d", w.id, got, ids, want)
			}
		}
	}
}

func (m *eventsMachine) checkTrust(t *rapid.T) {
	for _, w := range m.workers {
		if !m.scheduler.Indexing(w.id).FromEvents {
			t.Fatalf("worker %d: its events are true, but are not trusted", w.id)
		}
	}
}

func TestPredictionsCatchUpWithDelayedEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &eventsMachine{scheduler: scheduler.New(scheduler.Options{}), now: epoch}
		for id := range scheduler.WorkerID(eventWorkers) {
			m.join(id)
		}
		t.Repeat(map[string]func(*rapid.T){
			"":        m.checkTrust,
			"place":   m.place,
			"advance": m.advance,
			"settle":  m.settle,
			"wait":    func(t *rapid.T) { m.wait(time.Duration(rapid.IntRange(1, 4000).Draw(t, "ms")) * time.Millisecond) },
			"evict":   func(t *rapid.T) { m.drawWorker(t).evict(m.now, m.drawPrompt(t)) },
			"store for another router": func(t *rapid.T) {
				m.drawWorker(t).store(m.now, m.drawPrompt(t))
			},
			"deliver": func(t *rapid.T) {
				w := m.drawWorker(t)
				m.deliver(w, rapid.IntRange(0, len(w.events)).Draw(t, "events"))
			},
			"flush": func(t *rapid.T) {
				w := m.drawWorker(t)
				w.held, w.events = nil, append(w.events, delayedEvent{due: m.now.Add(longestEventDelay), cleared: true})
				if rapid.Bool().Draw(t, "through the router") {
					m.scheduler.Flush(w.id)
				}
			},
			"rejoin": func(t *rapid.T) {
				old := m.drawWorker(t)
				m.scheduler.Leave(old.id)
				m.join(old.id)
				for _, l := range old.leases {
					m.scheduler.Finish(m.now, l.real, scheduler.Outcome{Result: scheduler.Served})
				}
			},
		})
		// Whatever stayed pending would still match once the caches are empty.
		m.catchUp(t)
		for _, w := range m.workers {
			w.evict(m.now, nil)
		}
		m.settle(t)
		m.checkTrust(t)
	})
}
