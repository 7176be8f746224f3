package scheduler

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// maxStickyKeys bounds the routing keys remembered. Beyond it the one that
	// has been idle longest is forgotten.
	maxStickyKeys = 1 << 18

	// A placement adds one key at most, so this empties the table over time
	// without holding up any one request.
	expiriesPerPlacement = 2
)

// A stickyPolicy only finds workers for new keys, and wants them kept there for
// as long as it says. The table is the scheduler's so that it outlasts a reload.
type stickyPolicy interface{ StickyFor() time.Duration }

// sticky keeps each routing key on the worker that took its latest request,
// because that one holds most of the conversation.
type sticky struct {
	maxIdleSeconds float64 // zero if keys do not stick
	bindings       *simplelru.LRU[uint64, binding]
}

type binding struct {
	// previous is used when current is not eligible. They are the same until
	// the key first moves.
	current, previous WorkerID
	usedAt            float64
	// move is set while only the request that brought the key here has used it.
	move *move
}

// A move is undone if the worker refuses the request that made it. A request
// that fails on one worker after another thus leaves its key where it was.
type move struct {
	current, previous WorkerID
}

func newSticky() sticky {
	bindings, _ := simplelru.NewLRU[uint64, binding](maxStickyKeys, nil) // fails only on a size below 1
	return sticky{bindings: bindings}
}

func (t *sticky) setMaxIdle(maxIdle time.Duration) {
	t.maxIdleSeconds = max(0, maxIdle.Seconds())
	if t.maxIdleSeconds == 0 {
		t.bindings.Purge()
	}
}

// StickyKeys returns the number of routing keys that have a worker.
func (s *Scheduler) StickyKeys(now time.Time) int {
	s.expireKeys(s.clock.advance(now), maxStickyKeys)
	return s.sticky.bindings.Len()
}

// boundWorker returns the eligible worker that a key sticks to, if there is one.
func (s *Scheduler) boundWorker(at float64, key uint64) (*worker, record.Affinity) {
	if s.sticky.maxIdleSeconds == 0 {
		return nil, record.AffinityOff
	}
	s.expireKeys(at, expiriesPerPlacement)
	if key == 0 {
		return nil, record.AffinityNoKey
	}
	b, found := s.sticky.bindings.Peek(key)
	if !found || s.sticky.stale(b, at) && !s.inFlight(key, b) {
		return nil, record.AffinityNew
	}
	for _, id := range [...]WorkerID{b.current, b.previous} {
		if i, found := find(s.eligible, id); found {
			return s.eligible[i], record.AffinityKept
		}
	}
	return nil, record.AffinityMoved
}

// expireKeys forgets idle keys, looking at no more than limit of them.
func (s *Scheduler) expireKeys(at float64, limit int) {
	for range limit {
		key, b, found := s.sticky.bindings.GetOldest()
		switch {
		case !found || !s.sticky.stale(b, at):
			return
		case s.inFlight(key, b):
			b.usedAt = at
			s.sticky.bindings.Add(key, b)
		default:
			s.sticky.bindings.Remove(key)
		}
	}
}

func (t *sticky) stale(b binding, at float64) bool { return at-b.usedAt > t.maxIdleSeconds }

// inFlight reports whether a key has a request open on its worker. However long
// that lasts, the key is not idle.
func (s *Scheduler) inFlight(key uint64, b binding) bool {
	w := s.worker(b.current)
	return w != nil && w.openByKey[key] > 0
}

// bind sticks a new lease's key to its worker.
func (t *sticky) bind(l *Lease, at float64) {
	if l.Affinity == record.AffinityOff || l.Affinity == record.AffinityNoKey {
		return
	}
	b, _ := t.bindings.Peek(l.routingKey)
	switch {
	case l.Affinity == record.AffinityNew:
		l.move = &move{}
		b.current, b.previous = l.Worker, l.Worker
	case l.Worker != b.current:
		l.move = &move{b.current, b.previous}
		b.current, b.previous = l.Worker, b.current
	}
	b.usedAt, b.move = at, l.move
	t.bindings.Add(l.routingKey, b)
}

// release notes the end of a lease, from which its key's idle time counts.
func (t *sticky) release(l *Lease, at float64, refused bool) {
	if l.routingKey == 0 {
		return
	}
	b, found := t.bindings.Peek(l.routingKey)
	if !found || b.current != l.Worker {
		return
	}
	if l.move != nil && l.move == b.move {
		b.move = nil
		switch {
		case refused && l.Affinity == record.AffinityNew:
			t.bindings.Remove(l.routingKey)
			return
		case refused:
			b.current, b.previous = l.move.current, l.move.previous
		}
	}
	b.usedAt = at
	t.bindings.Add(l.routingKey, b)
}
