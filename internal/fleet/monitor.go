package fleet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
)

// monitorTick is how often the monitor looks for work, and so the shortest time between two polls.
const monitorTick = 250 * time.Millisecond

// A monitor makes the calls that traffic gives cause for: probes of silent workers,
// load polls, checks of token ids, and readings of token counters. A worker has at most one of each
// in progress. An idle router makes none but for a worker whose settings differ.
type monitor struct {
	fleet    *Fleet
	subjects map[*member]*subject
	loads    loadPolls
	calls    sync.WaitGroup
}

// A subject is one member, as the monitor follows it.
type subject struct {
	member *member
	// These are copied at each tick. A call must take its own copy.
	info    *engine.Info
	workers []*pool.Worker
	loader  *loader
	up      bool

	load     loadPoll
	tokens   tokenCheck
	counters counterReading
}

// NoteTraffic says that a request has been placed. It takes no lock.
func (f *Fleet) NoteTraffic() {
	if !f.hadTraffic.Load() {
		f.hadTraffic.Store(true)
	}
}

func (f *Fleet) monitor(ctx context.Context) {
	m := &monitor{fleet: f, subjects: make(map[*member]*subject)}
	ticker := time.NewTicker(monitorTick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			m.calls.Wait()
			for _, s := range m.subjects {
				s.load.close()
			}
			return
		case <-ticker.C:
			now, subjects := time.Now(), m.survey()
			m.checkLiveness(ctx, now)
			m.pollLoads(ctx, now, subjects)
			for _, s := range subjects {
				m.checkTokens(ctx, now, s)
				m.readCounters(ctx, now, s)
			}
		}
	}
}

// survey returns the members that have answered and have not been removed.
func (m *monitor) survey() []*subject {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	current := make([]*subject, 0, len(m.fleet.members))
	for _, member := range m.fleet.members {
		if member.removed || member.info == nil {
			continue
		}
		s := m.subjects[member]
		if s == nil {
			s = &subject{member: member}
			m.subjects[member] = s
		}
		s.info, s.workers, s.loader, s.up = member.info, member.workers, member.model.loader, member.up
		current = append(current, s)
	}
	for member, s := range m.subjects {
		if member.removed && !s.load.busy.Load() {
			s.load.close()
			delete(m.subjects, member)
		}
	}
	return current
}

// launch makes a call in the background, and holds busy meanwhile.
func (m *monitor) launch(ctx context.Context, busy *atomic.Bool, timeout time.Duration, call func(context.Context)) {
	busy.Store(true)
	m.calls.Go(func() {
		defer busy.Store(false)
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		call(limited)
	})
}
