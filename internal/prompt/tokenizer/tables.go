package tokenizer

import (
	"bytes"
	"hash/maphash"
	"math/bits"

	"github.com/warmpath/warmpath/internal/base/hugepage"
)

// The tables here never change once built. They hold no pointers, so that half
// a million entries cost the garbage collector nothing, and they are at most
// half full, so that linear probing is short.

func tableSlots(entries int) int { return 1 << bits.Len(uint(2*entries)) }

// vocabulary maps tokens, spelled as in the file, to ids.
type vocabulary struct {
	vocabularyFile
	size  int // distinct tokens
	seed  maphash.Seed
	slots []uint32 // an index into tokens, plus one
}

func newVocabulary(file vocabularyFile) *vocabulary {
	v := &vocabulary{vocabularyFile: file, seed: maphash.MakeSeed(), slots: make([]uint32, tableSlots(len(file.ids)))}
	for i := range v.ids {
		slot := v.slot(v.tokens.at(i))
		if *slot == 0 {
			v.size++
		}
		*slot = uint32(i + 1)
	}
	return v
}

func (v *vocabulary) slot(token []byte) *uint32 {
	for h := maphash.Bytes(v.seed, token); ; h++ {
		slot := &v.slots[h&uint64(len(v.slots)-1)]
		if *slot == 0 || bytes.Equal(v.tokens.at(int(*slot-1)), token) {
			return slot
		}
	}
}

func (v *vocabulary) id(token []byte) (uint32, bool) {
	if entry := *v.slot(token); entry != 0 {
		return v.ids[entry-1], true
	}
	return 0, false
}

// A pair of ids or code points and its rank share one 64-bit word.
const (
	idBits   = 21
	rankBits = 64 - 2*idBits

	maxID  = 1<<idBits - 1
	noRank = 1<<rankBits - 1
)

// pairTable maps pairs to ranks below noRank.
type pairTable struct {
	// Ranks are stored inverted, so that zero means none.
	slots []uint64
	shift uint8
	// Single bytes have the lowest ids, and a third of all lookups.
	small *[smallPairLimit][smallPairLimit]uint32
}

const smallPairLimit = 512

func newPairTable(entries int) pairTable {
	slots := tableSlots(entries + 1)
	return pairTable{
		slots: hugepage.Make[uint64](slots),
		shift: uint8(64 - bits.TrailingZeros(uint(slots))),
		small: new([smallPairLimit][smallPairLimit]uint32),
	}
}

func (t *pairTable) slot(left, right uint32) *uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	pair := uint64(left)<<idBits | uint64(right)
	for i := pair * goldenRatio >> (t.shift & 63); ; i++ {
		if slot := &t.slots[i&uint64(len(t.slots)-1)]; *slot == 0 || *slot>>rankBits == pair {
			return slot
		}
	}
}

func (t *pairTable) set(left, right, rank uint32) {
	if left|right < smallPairLimit {
		t.small[left][right] = rank ^ noRank
		return
	}
	*t.slot(left, right) = (uint64(left)<<idBits|uint64(right))<<rankBits | uint64(rank^noRank)
}

// rank returns noRank for a pair that is not in the table.
func (t *pairTable) rank(left, right uint32) uint32 {
	if left|right < smallPairLimit {
		return t.small[left%smallPairLimit][right%smallPairLimit] ^ noRank
	}
	return uint32(*t.slot(left, right))&noRank ^ noRank
}
