package insight

import (
	"cmp"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/prefixindex"
)

const (
	// stackKeys is the least that a full stack keeps. It has twice as many slots.
	stackKeys  = 1 << 13
	stackSlots = 2 * stackKeys

	// stackCaches is how many times the pool's cache the stack must reach.
	stackCaches = 5
)

// A stack orders a sample of the blocks by their last use, as one endless cache
// would. A block's depth at its next use is the size of the smallest cache that
// would still have had it. The sample is by key, so a block is always in it or never.
type stack struct {
	// sampling is the number of blocks for each key, a power of two.
	sampling uint64
	origin   time.Time
	slotOf   map[uint64]int32
	// slots lists uses in order. Those of a key that was used again are dead.
	slots []use
	// live is a Fenwick tree that counts the other slots.
	live []int32
}

type use struct {
	key uint64
	at  time.Duration
}

// touch moves a prompt's blocks to the top, and counts their reuse.
func (s *stack) touch(r *record.Request, ended time.Time, counts *reuse) {
	blockTokens := uint64(cmp.Or(r.Sketch.BlockTokens, prefixindex.BlockTokens))
	s.reach(uint64(stackCaches*poolTokens(r))/blockTokens, ended)
	tokens := float64(s.sampling * blockTokens)
	now := ended.Sub(s.origin)
	// An engine drops a prompt from its end, so its start goes on top.
	for i, key := range slices.Backward(r.Sketch.Keys) {
		if key&(s.sampling-1) != 0 {
			continue
		}
		if slot, ok := s.slotOf[key]; ok {
			depth := len(s.slotOf) - s.liveBefore(slot)
			counts.count(float64(depth)*tokens, now-r.Duration-s.slots[slot].at, tokens)
			s.mark(slot, -1)
			delete(s.slotOf, key)
		} else if i < r.Sketch.SeenKeys {
			counts.tooDeep += tokens
		}
		if len(s.slots) == stackSlots {
			s.compact()
		}
		s.push(use{key, now})
	}
}

// reach thins the sample until the stack spans that many blocks. It halves it
// only once the slots have filled, so that light traffic on a large pool is measured too.
func (s *stack) reach(blocks uint64, now time.Time) {
	if s.slotOf == nil {
		*s = stack{sampling: record.KeySampling, origin: now, slotOf: make(map[uint64]int32), live: make([]int32, stackSlots+1)}
	}
	if s.sampling < blocks/stackKeys && len(s.slots) >= stackKeys {
		s.sampling *= 2
		s.compact()
	}
}

func (s *stack) push(u use) {
	slot := int32(len(s.slots))
	s.slots, s.slotOf[u.key] = append(s.slots, u), slot
	s.mark(slot, 1)
}

// compact keeps the latest stackKeys keys of the sample.
func (s *stack) compact() {
	kept := s.slots[:0]
	for slot, u := range s.slots {
		if latest, ok := s.slotOf[u.key]; ok && int(latest) == slot && u.key&(s.sampling-1) == 0 {
			kept = append(kept, u)
		}
	}
	clear(s.slotOf)
	clear(s.live)
	s.slots = s.slots[:0]
	for _, u := range kept[max(0, len(kept)-stackKeys):] {
		s.push(u)
	}
}

func (s *stack) mark(slot, change int32) {
	for i := slot + 1; i <= stackSlots; i += i & -i {
		s.live[i] += change
	}
}

func (s *stack) liveBefore(slot int32) (count int) {
	for i := slot; i > 0; i -= i & -i {
		count += int(s.live[i])
	}
	return count
}
