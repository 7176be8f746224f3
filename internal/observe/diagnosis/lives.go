package diagnosis

import (
	"sync"

	"github.com/cespare/xxhash/v2"
)

// maxLostCaches bounds those that are remembered. Then all are forgotten.
const maxLostCaches = 4096

// lives names each worker's cache anew when the worker restarts or leaves. The index has forgotten it then,
// and what it held would pass for evicted (TestALostWorkersMissesAreTheirOwnCause).
type lives struct {
	mu     sync.Mutex
	losses map[string]uint32
	gone   map[uint32]string
}

// WorkerLost says that a worker has restarted, or has left the fleet.
func (a *Analyzer) WorkerLost(worker string) {
	l := &a.lives
	holder := l.holder(worker)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.gone == nil || len(l.gone) >= maxLostCaches {
		l.losses, l.gone = make(map[string]uint32), make(map[uint32]string)
	}
	l.losses[worker]++
	l.gone[holder] = worker
}

func (l *lives) holder(worker string) uint32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return uint32(xxhash.Sum64String(worker)>>32) + l.losses[worker]
}

func (l *lives) lost(holder uint32) (worker string, lost bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	worker, lost = l.gone[holder]
	return worker, lost
}
