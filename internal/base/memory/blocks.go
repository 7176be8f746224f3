package memory

import (
	"math/bits"
	"runtime/debug"
	"sync"
)

const (
	// Blocks whose size is a power of two, up to 1<<maxPooledShift, are reused.
	maxPooledShift = 22
	// A collection is not worth forcing for less.
	minGarbageBytes = 16 << 20
)

// poolFor needs the lock. It returns nil for a size that is not reused.
func (b *Budget) poolFor(size int) *sync.Pool {
	if size > 1<<maxPooledShift || bits.OnesCount(uint(size)) != 1 {
		return nil
	}
	return &b.blocks[bits.TrailingZeros(uint(size))]
}

// newBlock takes a size that has been counted.
func (b *Budget) newBlock(size int) *[]byte {
	if block := b.reuse(size); block != nil {
		return block
	}
	b.collectIfCrowded()
	return new(make([]byte, size))
}

func (b *Budget) reuse(size int) (block *[]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if pool := b.poolFor(size); pool != nil {
		block, _ = pool.Get().(*[]byte)
	}
	if block != nil {
		b.garbage -= int64(size)
	}
	return block
}

func (b *Budget) recycle(block *[]byte) {
	if block == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.garbage += int64(len(*block))
	if pool := b.poolFor(len(*block)); pool != nil {
		pool.Put(block)
	}
}

// collectIfCrowded precedes an allocation. Left to itself, the collector would
// let the heap reach twice what is held and pooled, and then overshoot.
func (b *Budget) collectIfCrowded() {
	b.mu.Lock()
	crowded := b.garbage >= minGarbageBytes && b.used-b.scratch+b.garbage > b.limit
	if crowded {
		b.garbage = 0
		// A pool keeps its blocks through one collection.
		for shift := 0; shift < len(b.blocks); {
			if b.blocks[shift].Get() == nil {
				shift++
			}
		}
	}
	b.mu.Unlock()
	if crowded {
		debug.FreeOSMemory()
	}
}
