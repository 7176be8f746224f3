package prompt

import (
	"slices"

	"github.com/cespare/xxhash/v2"
)

// The size of one of a Request's Blocks, under each Basis. A token id takes four bytes. Recorded traces depend on both.
const (
	BlockTokens = 64
	BlockBytes  = 256
)

// KeepBlocks makes Read fill in Request.Blocks. Call it before any Read.
func (r *Reader) KeepBlocks() { r.keepsBlocks = true }

func hashBlocks(basis Basis, partition, input []byte) []uint64 {
	blocks := make([]uint64, 0, (len(input)+BlockBytes-1)/BlockBytes)
	hash := xxhash.Sum64(partition) + uint64(basis)
	var digest xxhash.Digest
	for block := range slices.Chunk(input, BlockBytes) {
		digest.ResetWithSeed(hash)
		_, _ = digest.Write(block) // a hash takes everything
		hash = digest.Sum64()
		blocks = append(blocks, hash)
	}
	return blocks
}
