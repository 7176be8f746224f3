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

// Journal takes the notices about the leases and flushes of this router's pool.
func (g *Group) Journal(notice dispatch.Notice) {
	j := &g.journal
	j.mu.Lock()
	defer j.unlockAndWake()
	switch n := notice.(type) {
	case dispatch.LeaseBegan:
		j.ledger.Placed(n.Lease, n.Lease.Worker.URL, n.Lease.Placement(), n.Lease.MatchedTokens)
	case dispatch.LeaseHasToken:
		j.ledger.FirstToken(n.Lease)
	case dispatch.LeaseEnded:
		j.ledger.Finished(n.Lease, n.Lease.Settled)
	case dispatch.Flushed:
		j.ledger.Flushed(n.Worker.URL)
	}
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
