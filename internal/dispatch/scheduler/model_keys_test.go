package scheduler_test

import (
	"slices"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// modelKeys is the model's table of routing keys.
type modelKeys struct {
	maxIdleTicks int // zero if keys do not stick
	byKey        map[uint64]modelKey
}

type modelKey struct {
	workers []scheduler.WorkerID // the last two, latest first
	usedAt  int

	latest *modelLease
	before []scheduler.WorkerID // workers, before latest was placed
}

func (w *modelWorker) routingKeys() map[uint64]bool {
	keys := map[uint64]bool{}
	for _, l := range w.leases {
		keys[l.key] = true
	}
	delete(keys, 0)
	return keys
}

// place returns the worker for l, given the one that the policy would choose.
func (m *modelKeys) place(l *modelLease, eligible []scheduler.WorkerID, chosen scheduler.WorkerID, now int) (scheduler.WorkerID, record.Affinity) {
	switch {
	case m.maxIdleTicks == 0:
		return chosen, record.AffinityOff
	case l.key == 0:
		return chosen, record.AffinityNoKey
	}
	before, affinity := m.byKey[l.key].workers, record.AffinityMoved
	if i := slices.IndexFunc(before, func(id scheduler.WorkerID) bool { return slices.Contains(eligible, id) }); i >= 0 {
		chosen, affinity = before[i], record.AffinityKept
	} else if before == nil {
		affinity = record.AffinityNew
	}
	workers := slices.Compact(append([]scheduler.WorkerID{chosen}, before...))
	m.byKey[l.key] = modelKey{workers: workers[:min(2, len(workers))], usedAt: now, latest: l, before: before}
	return chosen, affinity
}

func (m *modelKeys) finish(l *modelLease, refused bool, now int) {
	key, found := m.byKey[l.key]
	if !found || key.workers[0] != l.real.Worker {
		return
	}
	if refused && key.latest == l {
		key.workers = key.before
	}
	key.usedAt = now
	m.byKey[l.key] = key
	if key.workers == nil {
		delete(m.byKey, l.key)
	}
}

func (m *modelKeys) expire(workers map[scheduler.WorkerID]*modelWorker, now int) {
	for hash, key := range m.byKey {
		if now-key.usedAt <= m.maxIdleTicks {
			continue
		}
		delete(m.byKey, hash)
		if w := workers[key.workers[0]]; w != nil && w.routingKeys()[hash] {
			key.usedAt = now
			m.byKey[hash] = key
		}
	}
}
