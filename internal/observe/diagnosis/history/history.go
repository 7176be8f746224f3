// Package history remembers a model's prompts as hashes, and tells how much of
// a new one was sent before: from its start, and after a small change. What
// that meant for the cache is left to package insight.
//
// Prompts are compared as they arrive. They finish in another order, and by
// then their text is gone. A History is safe for concurrent use.
package history

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
	"github.com/warmpath/warmpath/prefixindex"
)

// Offsets are in bytes of a prompt's content. A token id takes four, and so
// does a token of English, about.
const (
	token = 4
	block = prefixindex.BlockTokens * token
)

const (
	blockSlots = 1 << 20 // 8 MiB, for 64 million tokens
	markSlots  = 1 << 20 // 4 MiB
	siteSlots  = 1 << 10

	// maxBlocks keeps one endless prompt from wiping out all the others.
	maxBlocks = 1 << 14

	// Each block costs a miss in the processor's cache. So of a long new stretch, only the ends
	// are kept whole, and between them every eighth. A prompt that branches off there fills the gap.
	denseBlocks, stride = 16, 8
	// A prompt is new if none of its first blocks is remembered. Each use restores them.
	leadBlocks = 3

	// A comparison takes microseconds, so this many are a burst, and more are an overload.
	maxWaiting = 64

	// A value that has not changed for this long is no longer blamed.
	siteLifetime = 10 * time.Minute
)

// A Prompt is only read during the call that it is given to.
type Prompt struct {
	Hashed prefixindex.Prompt
	// Partition and Content are what Hashed was made from: token ids, or if OfBytes, text.
	Partition, Content []byte
	OfBytes            bool
	// Chat is nil for other prompts.
	Chat Chat
}

// key returns the key of the prompt's first blocks.
func (p *Prompt) key(blocks int) uint64 {
	if blocks == 0 {
		return xxhash.Sum64(p.Partition)
	}
	return p.Hashed.PrefixKey(blocks * prefixindex.BlockTokens)
}

func (p *Prompt) tokensAt(offset int) int {
	return int(int64(offset) * int64(p.Hashed.Tokens()) / int64(len(p.Content)))
}

// A History has a fixed size, which it takes at the first whole block. Each new hash
// overwrites whatever had its slot. The zero value is ready to use.
type History struct {
	// Thorough keeps every block and searches every prompt for a change, whatever that costs.
	Thorough bool

	waiting atomic.Int32

	mu sync.Mutex
	*tables
	sites  *[siteSlots]site
	habits *[habitSlots]habit
	budget budget

	near, far []chunk // scratch
}

// tables holds no pointers, so the collector does not read it.
type tables struct {
	blocks [blockSlots]seenBlock
	marks  marks
}

type seenBlock struct {
	tag uint32
	// site is the tag of a change that comes before the block, or zero.
	site uint32
}

// A site is a place where prompts change.
type site struct {
	tag     uint32
	offset  int
	part    record.Part
	changed time.Time
}

func (h *History) siteOf(tag uint32) *site { return &h.sites[tag/2%siteSlots] }

func (s *site) is(tag uint32, now time.Time) bool {
	return s.tag == tag && now.Sub(s.changed) < siteLifetime
}

func tagOf(key uint64) uint32 { return uint32(key>>32) | 1 }

func (h *History) slot(key uint64) *seenBlock { return &h.blocks[key/record.KeySampling%blockSlots] }

// Sketch compares a prompt with the earlier ones, and remembers it. It waits
// for at most maxWaiting other calls; beyond those, the prompt is passed over.
func (h *History) Sketch(now time.Time, p *Prompt) *record.Sketch {
	sketch := &record.Sketch{OfBytes: p.OfBytes, BlockTokens: max(1, p.tokensAt(block))}
	blocks, seen := min(len(p.Content)/block, maxBlocks), 0
	if blocks == 0 {
		sketch.Compared = true
	} else {
		if h.waiting.Add(1) <= maxWaiting {
			seen = h.compare(now, p, blocks, sketch)
		}
		h.waiting.Add(-1)
	}
	if p.Chat != nil {
		sketch.AnswerTokens = p.tokensAt(lastAnswer(p))
	}
	for i := 1; i <= blocks; i++ {
		key := p.Hashed.PrefixKey(i * prefixindex.BlockTokens)
		if key%record.KeySampling != 0 {
			continue
		}
		if sketch.Keys == nil {
			sketch.Keys = make([]uint64, 0, (blocks-i)*5/4/record.KeySampling+2)
		}
		if sketch.Keys = append(sketch.Keys, key); i <= seen {
			sketch.SeenKeys++
		}
	}
	return sketch
}

// compare returns the number of blocks seen before.
func (h *History) compare(now time.Time, p *Prompt, blocks int, sketch *record.Sketch) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tables == nil {
		h.tables, h.sites, h.habits = new(tables), new([siteSlots]site), new([habitSlots]habit)
		h.preferHugePages()
	}
	seen, siteTag := h.seenBlocks(p, blocks)
	sketch.Compared, sketch.SeenTokens = true, p.tokensAt(seen*block)
	for i := 1; i <= min(seen, leadBlocks); i++ {
		if key := p.key(i); h.slot(key).tag != tagOf(key) {
			*h.slot(key) = seenBlock{tag: tagOf(key)}
		}
	}
	if seen == blocks {
		return seen
	}

	if at, end := h.findChange(now, p, seen, siteTag); at != nil {
		siteTag = at.tag
		h.budget.reward()
		sketch.Change = record.Change{PositionTokens: p.tokensAt(at.offset), EndTokens: p.tokensAt(end), Part: at.part}
	}
	for i := seen + 1; i <= blocks; i++ {
		if i%stride == 0 || i <= seen+denseBlocks || i > blocks-denseBlocks || h.Thorough {
			key := p.key(i)
			*h.slot(key) = seenBlock{tagOf(key), siteTag}
		}
	}
	hashed, first := p.Hashed, seen+1
	sketch.Withdraw = func() { h.forget(hashed, first, blocks) }
	return seen
}

// seenBlocks returns the longest start that is remembered, and its site.
func (h *History) seenBlocks(p *Prompt, blocks int) (seen int, siteTag uint32) {
	has := func(i int) bool {
		key := p.key(i)
		slot := h.slot(key)
		if slot.tag == tagOf(key) {
			seen, siteTag = i, slot.site
		}
		return seen == i
	}
	if !has(1) && (blocks < 2 || !has(2)) && (blocks < leadBlocks || !has(leadBlocks)) {
		return 0, 0
	}
	seen, siteTag = 0, 0
	// Going backwards steps over the blocks that have been overwritten.
	for i := blocks / stride * stride; i > 0 && !has(i); {
		i -= stride
	}
	for i, last := min(blocks, seen+stride-1), seen; i > last && !has(i); {
		i--
	}
	return seen, siteTag
}

func (h *History) forget(hashed prefixindex.Prompt, first, last int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := first; i <= last; i++ {
		if key := hashed.PrefixKey(i * prefixindex.BlockTokens); h.slot(key).tag == tagOf(key) {
			*h.slot(key) = seenBlock{}
		}
	}
}

// marks is a set of hashes, each seen in some context and at some offset.
type marks [markSlots]uint32

// Offsets count as the same in neighbouring stretches of this size, which share a cache line.
const stretch = 32 * token

func (m *marks) has(context uint64, c chunk) bool {
	key := blockkey.Chain(context, c.hash)
	slot, tag := key+uint64(c.offset/stretch), tagOf(key)
	return m[slot%markSlots] == tag || m[(slot-1)%markSlots] == tag || m[(slot+1)%markSlots] == tag
}

func (m *marks) add(context uint64, c chunk) {
	key := blockkey.Chain(context, c.hash)
	m[(key+uint64(c.offset/stretch))%markSlots] = tagOf(key)
}

// note adds a hash that has no offset, and reports whether it was there.
func (m *marks) note(context, hash uint64) bool {
	had := m.has(context, chunk{hash: hash})
	m.add(context, chunk{hash: hash})
	return had
}

// noteAll looks all chunks up before it adds any, so that a text does not match itself.
func (m *marks) noteAll(context uint64, chunks []chunk) {
	for i := range chunks {
		chunks[i].seen = m.has(context, chunks[i])
	}
	for _, c := range chunks {
		m.add(context, c)
	}
}
