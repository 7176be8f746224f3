package prompt

import (
	"slices"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

// The size of one of a Request's Blocks, under each Basis. Recorded traces depend on both.
const (
	BlockTokens = 64
	BlockBytes  = 256
)

// KeepBlocks makes Read fill in Request.Blocks. Call it before any Read.
func (r *Reader) KeepBlocks() { r.keepsBlocks = true }

func blocksOfTokens(partition []byte, ids []uint32) []uint64 {
	const idBytes = int(unsafe.Sizeof(ids[0]))
	return hashBlocks(Tokens, partition, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(ids))), len(ids)*idBytes), BlockTokens*idBytes)
}

func hashBlocks(basis Basis, partition, input []byte, size int) []uint64 {
	blocks := make([]uint64, 0, (len(input)+size-1)/size)
	hash := xxhash.Sum64(partition) + uint64(basis)
	var digest xxhash.Digest
	for block := range slices.Chunk(input, size) {
		digest.ResetWithSeed(hash)
		_, _ = digest.Write(block) // a hash takes everything
		hash = digest.Sum64()
		blocks = append(blocks, hash)
	}
	return blocks
}
