package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

// A journal queues the pool's events for the goroutine that encodes and sends it.
type journal struct {
	wake        wait.Signal
	snapshotDue atomic.Bool

	mu     sync.Mutex
	ledger protocol.Ledger[*dispatch.Lease]
}

func (j *journal) Placed(lease *dispatch.Lease) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.Placed(lease, lease.Worker.URL, lease.Placement(), lease.MatchedTokens)
}

func (j *journal) FirstToken(lease *dispatch.Lease) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.FirstToken(lease)
}

func (j *journal) Finished(lease *dispatch.Lease) {
	j.mu.Lock()
	defer j.unlockAndWake()
	j.ledger.Finished(lease, lease.Settled)
}

func (j *journal) Flushed(worker *dispatch.Worker) {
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
	j.wake.Send()
}

func (j *journal) askForSnapshot() {
	j.snapshotDue.Store(true)
	j.wake.Send()
}

func (j *journal) take(uptime time.Duration) (records []protocol.Record, dropped int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.snapshotDue.Swap(false) {
		j.ledger.Snapshot(uptime)
	}
	return j.ledger.Take()
}
