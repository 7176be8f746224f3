//go:build linux

package main

import (
	"container/list"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// eventBlockTokens is larger than vLLM's 16, to save CPU. A match loses 32 tokens on average.
const eventBlockTokens = 64

// cacheEvent is one change to a cache: blocks stored, with their tokens, or blocks removed.
type cacheEvent struct {
	hashes []uint64
	// parent is the block before the first stored one, or zero.
	parent uint64
	tokens []uint32
}

// cacheMirror works out a worker's cache events for vllm-router's kv_aware
// policy. It sees what the engine stores and how much of that is left, and
// removes blocks in the engine's order, least recently used first.
type cacheMirror struct {
	emit    func(cacheEvent)
	blocks  map[uint64]*block
	unused  list.List // of hashes, the oldest first
	holding map[*enginemodel.Request][]uint64
}

type block struct {
	holders int
	unused  *list.Element // nil while it has holders
}

func newCacheMirror(emit func(cacheEvent)) *cacheMirror {
	return &cacheMirror{emit: emit, blocks: map[uint64]*block{}, holding: map[*enginemodel.Request][]uint64{}}
}

func (m *cacheMirror) Submitted(r *enginemodel.Request) {
	hashes := blockHashes(r.Prompt)
	m.hold(r, hashes[:m.matched(hashes)])
}

func (m *cacheMirror) Reached(event enginemodel.Event, load enginemodel.Load) {
	r := event.Request
	if event.Kind == enginemodel.FirstToken {
		m.store(r, r.Prompt)
	} else {
		m.store(r, slices.Concat(r.Prompt, r.Output[:max(0, len(r.Output)-1)]))
		for _, hash := range slices.Backward(m.holding[r]) {
			b := m.blocks[hash]
			if b.holders--; b.holders == 0 {
				b.unused = m.unused.PushBack(hash)
			}
		}
		delete(m.holding, r)
	}
	var removed []uint64
	for m.unused.Len()*eventBlockTokens > load.EvictableTokens {
		hash := m.unused.Remove(m.unused.Front()).(uint64)
		delete(m.blocks, hash)
		removed = append(removed, hash)
	}
	if len(removed) > 0 {
		m.emit(cacheEvent{hashes: removed})
	}
}

func (m *cacheMirror) matched(hashes []uint64) (blocks int) {
	for blocks < len(hashes) && m.blocks[hashes[blocks]] != nil {
		blocks++
	}
	return blocks
}

func (m *cacheMirror) store(r *enginemodel.Request, tokens []uint32) {
	hashes := blockHashes(tokens)
	if known := m.matched(hashes); known < len(hashes) {
		event := cacheEvent{hashes: hashes[known:], tokens: tokens[known*eventBlockTokens : len(hashes)*eventBlockTokens]}
		if known > 0 {
			event.parent = hashes[known-1]
		}
		for _, hash := range event.hashes {
			m.blocks[hash] = &block{}
		}
		m.emit(event)
	}
	m.hold(r, hashes)
}

// hold extends what r holds to all of hashes.
func (m *cacheMirror) hold(r *enginemodel.Request, hashes []uint64) {
	for _, hash := range hashes[len(m.holding[r]):] {
		b := m.blocks[hash]
		if b.holders++; b.unused != nil {
			m.unused.Remove(b.unused)
			b.unused = nil
		}
	}
	m.holding[r] = hashes
}

// blockHashes names each whole block by its tokens and all before them.
func blockHashes(tokens []uint32) []uint64 {
	hashes := make([]uint64, len(tokens)/eventBlockTokens)
	var hash uint64
	var spelt []byte
	for i := range hashes {
		spelt = binary.LittleEndian.AppendUint64(spelt[:0], hash)
		for _, token := range tokens[i*eventBlockTokens:][:eventBlockTokens] {
			spelt = binary.LittleEndian.AppendUint32(spelt, token)
		}
		hash = xxhash.Sum64(spelt)
		hashes[i] = hash
	}
	return hashes
}
