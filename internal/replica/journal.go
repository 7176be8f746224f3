package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

// A journal queues the pools' news for the goroutine that encodes and sends it.
type journal struct {
	// wake has room for one signal.
	wake        chan struct{}
	snapshotDue atomic.Bool

	mu     sync.Mutex
	ledger protocol.Ledger[*pool.Lease]
}

func (j *journal) Placed(lease *pool.Lease, request scheduler.Request) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.Placed(lease, lease.Worker.URL, request, lease.MatchedTokens)
}

func (j *journal) FirstToken(lease *pool.Lease) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.FirstToken(lease)
}

func (j *journal) Finished(lease *pool.Lease, outcome scheduler.Outcome) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.Finished(lease, outcome)
}

func (j *journal) Flushed(worker *pool.Worker) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.Flushed(worker.URL)
}

func (j *journal) broadcast(message protocol.Broadcast) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.Broadcast(message)
}

func (j *journal) unlockAndWake() {
	j.mu.Unlock()
	j.signal()
}

func (j *journal) askForSnapshot() {
	j.snapshotDue.Store(true)
	j.signal()
}

func (j *journal) signal() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

func (j *journal) take(uptime time.Duration) (records []protocol.Record, dropped int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.snapshotDue.Swap(false) {
		j.ledger.Snapshot(uptime)
	}
	return j.ledger.Take()
}
