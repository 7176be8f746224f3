package tokenizer

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
)

const (
	wordCacheSlots     = 1 << 17 // 4 MiB
	maxCachedWordBytes = 128
	maxCachedWordIDs   = 6

	countShift = 24 // ids leave the top byte of the last one free for their count
)

// wordCache remembers the ids of recent words. A word has one slot, which it
// takes from whatever was there. Its key is a hash with a random seed, so a
// lookup finds another word's ids with a chance of one in 2^47.
//
// All goroutines share the cache without a lock. A reader may see parts of two
// writes, and the slot's check, which covers the key and the ids, then fails.
type wordCache struct {
	seed  maphash.Seed
	slots *[wordCacheSlots]wordSlot
}

type wordSlot struct {
	check atomic.Uint64
	ids   [maxCachedWordIDs / 2]atomic.Uint64
}

func newWordCache() *wordCache {
	return &wordCache{seed: maphash.MakeSeed(), slots: new([wordCacheSlots]wordSlot)}
}

func (c *wordCache) key(word []byte) uint64 { return maphash.Bytes(c.seed, word) }

func slotCheck(key, a, b, c uint64) uint64 {
	return key + a + b*0x9e3779b97f4a7c15 + c*0xc2b2ae3d27d4eb4f
}

// appendTo appends the word's ids, if it has them.
func (c *wordCache) appendTo(dst *[]uint32, key uint64) bool {
	slot := &c.slots[key%wordCacheSlots]
	first, second, third := slot.ids[0].Load(), slot.ids[1].Load(), slot.ids[2].Load()
	if slot.check.Load() != slotCheck(key, first, second, third) {
		return false
	}
	// Writing every id and keeping some is faster than a branch on the count.
	n := len(*dst)
	if cap(*dst)-n < maxCachedWordIDs {
		*dst = slices.Grow(*dst, maxCachedWordIDs)
	}
	ids := (*dst)[n : n+maxCachedWordIDs]
	ids[0], ids[1] = uint32(first), uint32(first>>32)
	ids[2], ids[3] = uint32(second), uint32(second>>32)
	ids[4], ids[5] = uint32(third), uint32(third>>32)&maxID
	*dst = (*dst)[:n+int(third>>(32+countShift))]
	return true
}

func (c *wordCache) put(key uint64, wordIDs []uint32) {
	if len(wordIDs) > maxCachedWordIDs {
		return
	}
	var ids [maxCachedWordIDs]uint32
	copy(ids[:], wordIDs)
	ids[maxCachedWordIDs-1] |= uint32(len(wordIDs)) << countShift
	var packed [maxCachedWordIDs / 2]uint64
	slot := &c.slots[key%wordCacheSlots]
	for i := range packed {
		packed[i] = uint64(ids[2*i]) | uint64(ids[2*i+1])<<32
		slot.ids[i].Store(packed[i])
	}
	slot.check.Store(slotCheck(key, packed[0], packed[1], packed[2]))
}
