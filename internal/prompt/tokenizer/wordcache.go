package tokenizer

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/warmpath/warmpath/internal/base/hugepage"
)

const (
	wordCacheSlots   = 1 << 17 // 4 MiB
	maxCachedWordIDs = 6

	countShift = 24 // ids leave the top byte of the last one free for their count
)

// wordCache remembers the ids of recent words. It is direct-mapped: a word has
// one slot, and evicts whatever was there. Its key is a hash with a random seed,
// so a lookup finds another word's ids with a chance of one in 2^47.
//
// All goroutines share the cache without a lock. A reader may see parts of two
// writes, and the slot's check, which covers the key and the ids, then fails.
type wordCache struct {
	seed    maphash.Seed
	secrets [4]uint64
	slots   *[wordCacheSlots]wordSlot
}

type wordSlot struct {
	check atomic.Uint64
	ids   [maxCachedWordIDs / 2]atomic.Uint64
}

func newWordCache() *wordCache {
	return &wordCache{
		seed:    maphash.MakeSeed(),
		secrets: [...]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64()},
		slots:   (*[wordCacheSlots]wordSlot)(hugepage.Make[wordSlot](wordCacheSlots)),
	}
}

// key hashes the usual word with no branch on its length, which would be
// mispredicted: it reads past the word's end and masks the rest away.
func (c *wordCache) key(word []byte) uint64 {
	const width = 16
	if len(word) >= width {
		return maphash.Bytes(c.seed, word)
	}
	var padded *[width]byte
	if cap(word) >= width {
		padded = (*[width]byte)(word[:width])
	} else {
		padded = new([width]byte)
		copy(padded[:], word)
	}
	mask := &lengthMasks[len(word)]
	low := binary.LittleEndian.Uint64(padded[:8]) & mask[0]
	high := binary.LittleEndian.Uint64(padded[8:])&mask[1] | uint64(len(word))<<56
	upper, lower := bits.Mul64(low^c.secrets[0], high^c.secrets[1])
	upper, lower = bits.Mul64(upper^c.secrets[2], lower^c.secrets[3])
	return upper ^ lower
}

// lengthMasks keep the first so many bytes of two little-endian words.
var lengthMasks = func() (masks [16][2]uint64) {
	for length := range masks {
		masks[length] = [2]uint64{1<<(8*length) - 1, 1<<(8*max(length-8, 0)) - 1}
	}
	return masks
}()

// prefetch starts loading the key's slot. The compiler keeps an atomic load
// even if nothing uses it.
func (c *wordCache) prefetch(key uint64) { c.slots[key%wordCacheSlots].check.Load() }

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
