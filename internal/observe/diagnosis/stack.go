package diagnosis

import (
	"cmp"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

const (
	// keySampling is the fewest blocks for each key of the sample.
	keySampling = 8

	// stackKeys is the least that a full stack keeps. It has twice as many slots.
	stackKeys  = 1 << 12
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
	// slots lists uses in order. Those of a key that was used again are dead.
	slots []use
	// live is a Fenwick tree that counts the other slots, and keys is their number.
	live []int16
	keys int
	// latest is a hash table of each key's live slot, plus one. It is far smaller
	// than a map, which matters because a long prompt empties the processor's cache.
	latest []uint16
}

type use struct {
	key uint64
	at  time.Duration
}

// touch moves a prompt's blocks to the top, and counts their reuse.
func (s *stack) touch(r *record.Request, compared *history.Comparison, ended time.Time, counts *reuse) {
	blockTokens := uint64(cmp.Or(compared.BlockTokens, index.BlockTokens))
	s.reach(uint64(stackCaches*poolTokens(r))/blockTokens, ended)
	tokens := int64(s.sampling * blockTokens)
	now := ended.Sub(s.origin)
	// Blocks that were last used together have one depth and gap, and are counted at once.
	var depth, keys int64
	var gap time.Duration
	// An engine drops a prompt from its end, so its start goes on top.
	for i, key := range slices.Backward(r.Sketch.Keys) {
		if key&(s.sampling-1) != 0 {
			continue
		}
		if len(s.slots) == stackSlots {
			s.compact()
		}
		latest := s.find(key)
		if slot := int(*latest) - 1; slot >= 0 {
			keyDepth, keyGap := int64(s.keys-s.liveBefore(slot)), now-r.Duration-s.slots[slot].at
			if keyDepth != depth || keyGap != gap {
				counts.count(depth*tokens, gap, keys, tokens)
				depth, gap, keys = keyDepth, keyGap, 0
			}
			keys++
			s.mark(slot, -1)
		} else if i < compared.SeenBlocks {
			counts.tooDeep += tokens
		}
		s.push(latest, use{key, now})
	}
	counts.count(depth*tokens, gap, keys, tokens)
}

// reach thins the sample until the stack spans that many blocks. It halves it
// only once the slots have filled, so that light traffic on a large pool is measured too
// (TestLightTrafficOnALargePoolShowsItsReuse).
func (s *stack) reach(blocks uint64, now time.Time) {
	if s.latest == nil {
		*s = stack{sampling: keySampling, origin: now, live: make([]int16, stackSlots+1), latest: make([]uint16, 2*stackSlots)}
	}
	if s.sampling < blocks/stackKeys && len(s.slots) >= stackKeys {
		s.sampling *= 2
		s.compact()
	}
}

// find returns a key's place in latest, which holds zero if the key is new.
func (s *stack) find(key uint64) *uint16 {
	for at := key * blockkey.Multiplier >> 32; ; at++ {
		if place := &s.latest[at%(2*stackSlots)]; *place == 0 || s.slots[*place-1].key == key {
			return place
		}
	}
}

func (s *stack) push(latest *uint16, u use) {
	s.mark(len(s.slots), 1)
	s.slots = append(s.slots, u)
	*latest = uint16(len(s.slots))
}

// compact keeps the latest stackKeys keys of the sample.
func (s *stack) compact() {
	var isLive [stackSlots + 1]bool
	for _, slot := range s.latest {
		isLive[slot] = true
	}
	kept := s.slots[:0]
	for slot, u := range s.slots {
		if isLive[slot+1] && u.key&(s.sampling-1) == 0 {
			kept = append(kept, u)
		}
	}
	clear(s.latest)
	clear(s.live)
	s.slots, s.keys = s.slots[:0], 0
	for _, u := range kept[max(0, len(kept)-stackKeys):] {
		s.push(s.find(u.key), u)
	}
}

func (s *stack) mark(slot int, change int16) {
	s.keys += int(change)
	for i := slot + 1; i <= stackSlots; i += i & -i {
		s.live[i] += change
	}
}

func (s *stack) liveBefore(slot int) (count int) {
	for i := slot; i > 0; i -= i & -i {
		count += int(s.live[i])
	}
	return count
}
