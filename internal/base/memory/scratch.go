package memory

import "time"

const scratchInterval = 2 * time.Millisecond

// Reserve sets bytes aside for a brief piece of work, which must end with Unreserve.
// All such work gets half of what is free, since a reservation is for the worst case
// and should leave room for requests. It waits for other work to end, until the deadline.
func (b *Budget) Reserve(bytes int64, deadline time.Time) bool {
	for {
		reserved, mayFit := b.tryReserve(bytes)
		if reserved || !mayFit || time.Now().After(deadline) {
			return reserved
		}
		time.Sleep(scratchInterval)
	}
}

func (b *Budget) tryReserve(bytes int64) (reserved, mayFit bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	room := (b.limit - (b.used - b.scratch)) / 2
	if b.scratch+bytes > room {
		return false, bytes <= room
	}
	b.scratch, b.used = b.scratch+bytes, b.used+bytes
	return true, true
}

// HasReservations reports whether some of what is used will soon be free.
func (b *Budget) HasReservations() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.scratch > 0
}

// Unreserve ends a reservation.
func (b *Budget) Unreserve(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.scratch, b.used = b.scratch-bytes, b.used-bytes
}
