package cachefeed

import (
	"iter"
	"math"
	"math/rand/v2"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// A pageStore finds pages by their hash. A page is usually one token, so it has
// no record or map entry of its own: it takes 15 bytes in a segment and about
// 7 in the slots, where a Go map alone would take 30.
type pageStore struct {
	// segments is indexed by pageRef.segment. The first is never used.
	segments     []*segment
	freeNumbers  []uint32
	segmentBytes int
	pages        int

	// slots is a hash table with linear probing. Each has a pageRef and a few bits
	// of the page's hash, so that most probes need not read the segment.
	slots []uint32
	// taken counts the slots that are not empty, tombstones included.
	taken int
	// multiplier is odd and random, since the worker chooses the hashes.
	multiplier uint64
}

// A segment is consecutive pages, as far as the first that ends a block. It
// needs no other segment, so pages may be removed in any order.
type segment struct {
	// key is that of the block before. The tokens start there, so the first
	// few may be copies of an ancestor's.
	key    uint64
	tokens []uint32
	hashes []int64
	copies []copies

	pageTokens, held int
}

// A pageRef is a segment's number and a page's place in it.
type pageRef uint32

const (
	noPage pageRef = 0

	placeBits = 6
	// MaxTableBytes has room for fewer than 1<<22 of the smallest segment.
	refBits = 22 + placeBits
	refMask = 1<<refBits - 1

	emptySlot, tombstone = 0, 1
	minSlots             = 64
)

func (r pageRef) segment() uint32 { return uint32(r >> placeBits) }
func (r pageRef) place() int      { return int(r & (1<<placeBits - 1)) }

// copies counts a page on each tier. Adapters and extra keys that events leave unnamed each store the
// same hash, and vLLM keeps a page that it has computed twice. A count that reaches its limit stays there.
// The host has one copy at most: SGLang announces that again with each state or window that it adds, and removes it once.
type copies struct {
	count [2]uint8
	// inferred says that no event has reported the copy on the device.
	inferred bool
}

// add reports whether the page is new to the tier.
func (c *copies) add(medium Medium, inferred bool) (first bool) {
	switch count := &c.count[medium]; {
	case *count == 0:
		*count, c.inferred = 1, c.inferred || inferred
		return true
	case inferred, medium == Host:
	case c.inferred:
		c.inferred = false
	case *count < math.MaxUint8:
		*count++
	}
	return false
}

// remove reports whether the page has left the tier.
func (c *copies) remove(medium Medium) (last bool) {
	count := &c.count[medium]
	if *count == 0 || *count == math.MaxUint8 {
		return false
	}
	*count--
	c.inferred = c.inferred && medium != Device
	return *count == 0
}

func (c *copies) none() bool { return c.count == [2]uint8{} }

// A cursor is a place in a prompt, between two pages.
type cursor struct {
	// key is that of the last whole block, and tail the tokens since.
	key  uint64
	tail []uint32
	// page is the one before, if it is held.
	page pageRef
}

func (c *cursor) advance(page pageRef, tokens []uint32) {
	c.page, c.tail = page, append(c.tail, tokens...)
	rest := c.tail
	for ; len(rest) >= blockkey.Tokens; rest = rest[blockkey.Tokens:] {
		c.key = blockkey.Next(c.key, blockkey.Bytes(rest[:blockkey.Tokens]))
	}
	if len(rest) < len(c.tail) {
		c.tail = append(c.tail[:0], rest...)
	}
}

func newPageStore() pageStore {
	return pageStore{segments: make([]*segment, 1), slots: make([]uint32, minSlots), multiplier: rand.Uint64() | 1}
}

func (s *pageStore) bytes() int {
	return s.segmentBytes + 8*cap(s.segments) + 4*cap(s.freeNumbers) + 4*len(s.slots)
}

func (g *segment) bytes() int {
	return int(unsafe.Sizeof(*g)) + 4*cap(g.tokens) + (8+int(unsafe.Sizeof(copies{})))*cap(g.hashes)
}

func (s *pageStore) copiesOf(page pageRef) *copies {
	return &s.segments[page.segment()].copies[page.place()]
}

// tokensThrough returns the segment's tokens as far as the end of a page.
func (g *segment) tokensThrough(place int) []uint32 {
	return g.tokens[:len(g.tokens)-(len(g.hashes)-1-place)*g.pageTokens]
}

func (s *pageStore) after(page pageRef) *cursor {
	g := s.segments[page.segment()]
	at := &cursor{key: g.key}
	at.advance(page, g.tokensThrough(page.place()))
	return at
}

// blocksEndedBy yields the keys of the blocks whose last token is in the page.
func (s *pageStore) blocksEndedBy(page pageRef) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		g := s.segments[page.segment()]
		key := g.key
		for rest := g.tokensThrough(page.place()); len(rest) >= blockkey.Tokens; rest = rest[blockkey.Tokens:] {
			key = blockkey.Next(key, blockkey.Bytes(rest[:blockkey.Tokens]))
			if !yield(key) {
				return
			}
		}
	}
}

// add makes a page with no copies. The caller must give it one before the next add.
func (s *pageStore) add(at *cursor, hash int64, tokens []uint32) pageRef {
	if 20*s.taken >= 17*len(s.slots) {
		s.rebuildSlots()
	}
	number := at.page.segment()
	g := s.segments[number]
	if g == nil || at.page.place() != len(g.hashes)-1 || len(g.hashes) == cap(g.hashes) || g.pageTokens != len(tokens) {
		number, g = s.newSegment(at, len(tokens))
	}
	page := pageRef(number<<placeBits) + pageRef(len(g.hashes))
	g.tokens, g.hashes, g.copies = append(g.tokens, tokens...), append(g.hashes, hash), append(g.copies, copies{})
	g.held++
	s.pages++
	s.fillSlot(hash, page)
	return page
}

func (s *pageStore) newSegment(at *cursor, pageTokens int) (number uint32, g *segment) {
	pages := (blockkey.Tokens - len(at.tail) + pageTokens - 1) / pageTokens
	g = &segment{
		key: at.key, tokens: append(make([]uint32, 0, len(at.tail)+pages*pageTokens), at.tail...),
		hashes: make([]int64, 0, pages), copies: make([]copies, 0, pages), pageTokens: pageTokens,
	}
	s.segmentBytes += g.bytes()
	if last := len(s.freeNumbers) - 1; last >= 0 {
		number, s.freeNumbers = s.freeNumbers[last], s.freeNumbers[:last]
		s.segments[number] = g
		return number, g
	}
	s.segments = append(s.segments, g)
	return uint32(len(s.segments) - 1), g
}

func (s *pageStore) drop(page pageRef) {
	g := s.segments[page.segment()]
	at, _ := s.home(g.hashes[page.place()])
	for pageRef(s.slots[at]&refMask) != page {
		at = s.next(at)
	}
	s.slots[at] = tombstone
	s.pages--
	g.held--
	if g.held == 0 {
		s.segmentBytes -= g.bytes()
		s.segments[page.segment()], s.freeNumbers = nil, append(s.freeNumbers, page.segment())
		return
	}
	// Trim the removed pages from the end, so that the next store can extend this segment.
	for last := len(g.hashes) - 1; g.copies[last].none(); last-- {
		g.tokens, g.hashes, g.copies = g.tokensThrough(last-1), g.hashes[:last], g.copies[:last]
	}
}
