// Package blockkey hashes prompts into chains of block keys. Package index
// and the reader of cache events must arrive at the same keys, and so must two routers.
package blockkey

import (
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

// Tokens is the length of a block.
const Tokens = 64

// A Kind is what a prompt was hashed from. Prompts of different kinds never match.
type Kind uint64

// The kinds.
const (
	OfTokens Kind = iota + 1
	OfBytes
	OfBlocks
)

// Root returns the key that comes before a prompt's first block.
func Root(kind Kind, partition []byte) uint64 { return Chain(uint64(kind), xxhash.Sum64(partition)) }

// Next returns the key of a whole block, given the key before it.
func Next(key uint64, block []byte) uint64 { return Chain(key, xxhash.Sum64(block)) }

// Bytes returns the memory of ids. Hashing them where they lie saves a copy that would double the cost.
func Bytes(ids []uint32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(ids))), 4*len(ids))
}

// Multiplier is 2^64 over the golden ratio, which spreads bits upwards well.
const Multiplier = 0x9e3779b97f4a7c15

// Chain extends a key by one value. For a given key, different values give different results.
func Chain(key, value uint64) uint64 {
	key *= Multiplier
	key = (key ^ key>>32 + value) * Multiplier
	return key ^ key>>29
}
