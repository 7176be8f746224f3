package fleet

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

// promptAnswerTime is well under the 20 s for which SGLang's health route waits for its engine.
const promptAnswerTime = 5 * time.Second

// liveness is the monitor's account of one member's signs of life.
type liveness struct {
	silence
	// The server's counts when the silence began.
	activity, demands uint64

	probing atomic.Bool
	// passed and answered are set by a probe, for the next tick. An error status is an answer, but no life.
	passed, answered atomic.Bool
}

// A peerGroup is the workers that can stand in for one another.
type peerGroup struct {
	pool *pool.Pool
	role record.Role
}

// checkLiveness covers removed members too, since one can freeze while it drains.
func (m *monitor) checkLiveness(ctx context.Context, now time.Time) {
	m.fleet.mu.Lock()
	members := slices.Clone(m.fleet.members)
	m.fleet.mu.Unlock()
	for _, member := range members {
		member.listen(now)
	}
	lives := make(map[peerGroup]time.Time)
	for _, member := range members {
		if member.liveness.wantsProbe(now) {
			m.followSilence(ctx, now, member, lives)
		}
	}
}

// listen ends the silence if the member has shown life, or owes none.
func (m *member) listen(now time.Time) {
	l := &m.liveness
	activity := m.server.Target.Activity()
	busy, demands := m.server.Demand()
	lives := l.passed.Swap(false) || activity != l.activity
	if lives {
		m.server.NoteLife(now)
	}
	owes := !m.probing.Disabled && !l.since.IsZero() && (busy || demands != l.demands)
	if !l.answered.Swap(false) && !lives && (owes || l.isProbed()) {
		return
	}
	if l.level != pool.Heard {
		m.setSilence(pool.Heard)
	}
	l.end(now)
	l.activity, l.demands = activity, demands
}

func (m *monitor) followSilence(ctx context.Context, now time.Time, member *member, lives map[peerGroup]time.Time) {
	l, workers := &member.liveness, member.currentWorkers()
	if !l.isProbed() {
		var longest time.Duration
		for _, worker := range workers {
			longest = max(longest, worker.LongestPrefill())
		}
		l.beginProbing(now, longest)
	}
	if !l.probing.Load() {
		// However late it comes, an answer shows that the worker is not frozen.
		patience := l.limits.witnessed + member.probing.Timeout
		m.launch(ctx, &l.probing, patience, func(ctx context.Context) { l.probe(ctx, member.client(), member.probing) })
	}
	if len(workers) == 0 {
		return
	}
	interrupt := l.advance(now, func() time.Time {
		group := peerGroup{workers[0].Pool(), workers[0].Role}
		if _, asked := lives[group]; !asked {
			lives[group] = group.pool.AskForLife(group.role)
		}
		return lives[group]
	})
	for _, worker := range workers {
		worker.SetSilence(l.level)
		if interrupt {
			worker.Interrupt(now.Add(-l.limits.stale))
		}
	}
}

func (l *liveness) probe(ctx context.Context, client engine.Endpoint, probing health.ProbeOptions) {
	began := time.Now()
	err := client.Probe(ctx, probing.Endpoint)
	_, hasStatus := errors.AsType[*engine.StatusError](err)
	switch {
	case err == nil:
		l.passed.Store(true)
	case hasStatus && time.Since(began) < min(probing.Timeout, promptAnswerTime), errors.Is(err, syscall.ECONNREFUSED), relay.IsShortage(err):
		// A worker that drains refuses at once, and its requests may finish. A late
		// error is how SGLang says that its engine has not answered.
		l.answered.Store(true)
	default:
		sleep(ctx, min(joinInterval, probing.Timeout))
	}
}

func (m *member) currentWorkers() []*pool.Worker {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	return m.allWorkers()
}

func (m *member) setSilence(level pool.Silence) {
	for _, worker := range m.currentWorkers() {
		worker.SetSilence(level)
	}
}
