package protocol

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

const (
	// SnapshotInterval is how often a router must send its load.
	SnapshotInterval = time.Second

	// maxQueuedBytes is about 4,000 placements.
	maxQueuedBytes = 16 << 20
	// recordBytes is the memory of a queued record, but for what it points to.
	recordBytes = 192
	// A prompt has 8 bytes for each block of 64 tokens, and up to 2 KiB of marks.
	promptTokensPerByte, promptMarkBytes = 8, 2 << 10
)

// A Ledger holds a router's open leases, by any key, and the records that it
// has still to send. A record that finds the queue full is dropped; the next
// snapshot is still correct, and tells the others that they missed it.
// Every call but Snapshot takes constant time. The zero value is empty.
type Ledger[K comparable] struct {
	open             map[K]openLease
	leases, changes  uint64
	queue            []Record
	queuedBytes      int
	droppedSinceTake int
}

// Placed opens a lease. The request's prompt is kept until it has been encoded.
func (l *Ledger[K]) Placed(key K, worker string, request scheduler.Request, matchedTokens int) {
	if len(worker) > maxNameBytes { // The others would reject every snapshot that had it.
		return
	}
	if l.open == nil {
		l.open = make(map[K]openLease)
	}
	l.leases++
	l.changes++
	tokens := request.Prompt.Tokens()
	l.open[key] = openLease{id: l.leases, worker: worker, promptTokens: tokens, matchedTokens: matchedTokens, stream: request.Stream}
	l.add(placed{l.leases, worker, request}, tokens/promptTokensPerByte+promptMarkBytes)
}

// FirstToken notes the end of a lease's prefill.
func (l *Ledger[K]) FirstToken(key K) {
	if lease, found := l.open[key]; found && !lease.sawToken {
		lease.sawToken = true
		l.open[key] = lease
		l.add(firstToken{lease.id}, 0)
	}
}

// Finished ends a lease.
func (l *Ledger[K]) Finished(key K, outcome scheduler.Outcome) {
	if lease, found := l.open[key]; found {
		delete(l.open, key)
		l.add(finished{lease.id, outcome}, 0)
	}
}

// Flushed notes that a worker has emptied its cache.
func (l *Ledger[K]) Flushed(worker string) {
	if len(worker) <= maxNameBytes {
		l.changes++
		l.add(flushed{worker}, 0)
	}
}

// Broadcast queues a message, and keeps its payload.
func (l *Ledger[K]) Broadcast(message Broadcast) { l.add(message, len(message.Payload)) }

func (l *Ledger[K]) add(r Record, size int) {
	size += recordBytes
	if l.queuedBytes+size > maxQueuedBytes {
		l.droppedSinceTake++
		return
	}
	l.queue, l.queuedBytes = append(l.queue, r), l.queuedBytes+size
}

// Snapshot queues the open leases, however full the queue, and the age of the
// router's connection. Call Take next.
func (l *Ledger[K]) Snapshot(uptime time.Duration) {
	s := snapshot{uptime: uptime, changes: l.changes, leases: make([]openLease, 0, min(len(l.open), maxLeases))}
	for _, lease := range l.open {
		if len(s.leases) < maxLeases {
			s.leases = append(s.leases, lease)
		}
	}
	l.queue = append(l.queue, s)
}

// Take empties the queue, and counts the records that did not fit it.
func (l *Ledger[K]) Take() (records []Record, dropped int) {
	records, dropped = l.queue, l.droppedSinceTake
	l.queue, l.queuedBytes, l.droppedSinceTake = nil, 0, 0
	return records, dropped
}
