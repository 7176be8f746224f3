package tokenizer

import "slices"

// maxScannedSymbols is the length up to which searching a word for its best
// pair is faster than keeping a heap.
const maxScannedSymbols = 64

// mergeTable says which pairs of tokens merge, in what order, and into what.
type mergeTable struct {
	pairs   pairTable
	results []uint32 // by rank
}

// merger holds the working memory for merging. Both algorithms repeat one
// rule: merge the pair of lowest rank, and of those the leftmost.
type merger struct {
	symbols []symbol
	heap    []uint64 // rank<<32 | position
}

type symbol struct {
	previous, next int32
	rank           uint32 // of the pair that starts here
}

// merge merges ids in place and returns how many are left.
func (m *merger) merge(table *mergeTable, ids []uint32) int {
	switch {
	case len(ids) < 2:
		return len(ids)
	case len(ids) <= maxScannedSymbols:
		return mergeByScanning(table, ids)
	}
	return m.mergeByHeap(table, ids)
}

func mergeByScanning(table *mergeTable, ids []uint32) int {
	// A candidate is rank<<8 | position, so the least one is the next merge.
	const none = noRank << 8
	var candidates [maxScannedSymbols]uint32
	var previous, next [maxScannedSymbols]uint8
	n := len(ids)
	for i := range n {
		previous[i], next[i] = uint8(i-1), uint8(i+1)
	}
	for i := range n - 1 {
		candidates[i] = table.pairs.rank(ids[i], ids[i+1])<<8 | uint32(i)
	}
	for {
		best := uint32(none)
		for _, candidate := range candidates[:n-1] {
			best = min(best, candidate)
		}
		if best == none {
			break
		}
		i := uint8(best)
		ids[i] = table.results[best>>8]
		candidates[i], candidates[next[i]] = none, none
		next[i] = next[next[i]]
		if after := next[i]; int(after) < n {
			previous[after] = i
			candidates[i] = table.pairs.rank(ids[i], ids[after])<<8 | uint32(i)
		}
		if before := previous[i]; i > 0 {
			candidates[before] = table.pairs.rank(ids[before], ids[i])<<8 | uint32(before)
		}
	}
	left := 0
	for i := 0; i < n; i = int(next[i]) {
		ids[left] = ids[i]
		left++
	}
	return left
}

func (m *merger) mergeByHeap(table *mergeTable, ids []uint32) int {
	n := int32(len(ids))
	// Each merge takes one pair from the heap, and adds two at most.
	m.symbols, m.heap = slices.Grow(m.symbols[:0], len(ids)), slices.Grow(m.heap[:0], 2*len(ids))
	for i := range n {
		m.symbols = append(m.symbols, symbol{previous: i - 1, next: i + 1})
		m.offer(table, ids, i)
	}
	for len(m.heap) > 0 {
		best := m.pop()
		rank, i := uint32(best>>32), int32(best)
		s := &m.symbols[i]
		if s.rank != rank {
			continue // one of the pair has merged with another since
		}
		ids[i] = table.results[rank]
		m.symbols[s.next].rank = noRank
		s.next = m.symbols[s.next].next
		if s.next < n {
			m.symbols[s.next].previous = i
		}
		m.offer(table, ids, i)
		if s.previous >= 0 {
			m.offer(table, ids, s.previous)
		}
	}
	left := 0
	for i := int32(0); i < n; i = m.symbols[i].next {
		ids[left] = ids[i]
		left++
	}
	return left
}

// offer ranks the pair that starts at i, and queues it if it can merge.
func (m *merger) offer(table *mergeTable, ids []uint32, i int32) {
	s := &m.symbols[i]
	s.rank = noRank
	if int(s.next) < len(ids) {
		s.rank = table.pairs.rank(ids[i], ids[s.next])
	}
	if s.rank != noRank {
		m.heap = append(m.heap, 0)
		m.raise(len(m.heap)-1, uint64(s.rank)<<32|uint64(i))
	}
}

// raise puts entry in the hole at i, or as far above it as it belongs.
func (m *merger) raise(i int, entry uint64) {
	for i > 0 && m.heap[(i-1)/2] > entry {
		m.heap[i] = m.heap[(i-1)/2]
		i = (i - 1) / 2
	}
	m.heap[i] = entry
}

func (m *merger) pop() uint64 {
	heap := m.heap
	least, last := heap[0], len(heap)-1
	hole := 0
	for child := 1; child < last; child = 2*hole + 1 {
		if heap[child+1] < heap[child] {
			child++
		}
		heap[hole], hole = heap[child], child
	}
	if hole < last {
		m.raise(hole, heap[last])
	}
	m.heap = heap[:last]
	return least
}
