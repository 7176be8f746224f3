package history

import "time"

const (
	blockSlots = 1 << 20 // 16 MiB, for 64 million tokens

	// Each block costs a miss in the processor's cache. So of a long new stretch, only the ends are kept whole, and
	// between them every eighth. A prompt that branches off there fills the gap (TestABranchInALongPromptIsLearned).
	denseBlocks, stride = 16, 8
	// A prompt is new if none of its first blocks is remembered. Each use restores them (TestAPromptOutlivesItsFirstBlocks).
	leadBlocks = 3
)

// blocks is a table of the block keys that prompts had.
type blocks [blockSlots]seenBlock

type seenBlock struct {
	tag uint32
	// site is the tag of a change that comes before the block, or zero.
	site uint32
	// placedMillis is when the request that brought the block was placed. It wraps around.
	placedMillis uint32
	// holder served the latest prompt that brought the block, or left the known ones after it.
	holder uint32
}

// tagOf is never zero.
func tagOf(key uint64) uint32 { return uint32(key>>32) | 1 }

func (b *blocks) slot(key uint64) *seenBlock { return &b[key%blockSlots] }

// overtook reports whether the block's request was placed while p's ran, and so came later though it
// ended sooner. p could not have found the block cached (TestARequestThatWasOvertakenCameFirst).
func (s seenBlock) overtook(p *prompt) bool {
	return time.Duration(s.placedMillis-uint32(p.placed.UnixMilli()))*time.Millisecond < p.ended.Sub(p.placed)
}

// longestStart returns how many of the prompt's first blocks are remembered, and the last of them.
// With placedEarlier, those of requests that overtook it do not count.
func (b *blocks) longestStart(p *prompt, placedEarlier bool) (int, seenBlock) {
	has := func(i int) bool {
		key := p.key(i)
		return b.slot(key).tag == tagOf(key) && (!placedEarlier || !b.slot(key).overtook(p))
	}
	lead := 1
	for !has(lead) {
		if lead == min(leadBlocks, len(p.Keys)) {
			return 0, seenBlock{}
		}
		lead++
	}
	// Going backwards steps over the blocks that have been overwritten.
	whole := len(p.Keys) / stride * stride
	for whole > 0 && !has(whole) {
		whole -= stride
	}
	known := min(len(p.Keys), whole+stride-1)
	for known > whole && !has(known) {
		known--
	}
	return known, *b.slot(p.key(known))
}

func (b *blocks) restoreLead(p *prompt, known int, last seenBlock) {
	for _, key := range p.Keys[:min(known, leadBlocks)] {
		if b.slot(key).tag != tagOf(key) {
			*b.slot(key) = seenBlock{tag: tagOf(key), placedMillis: last.placedMillis, holder: last.holder}
		}
	}
}

// add remembers the blocks after the known ones.
func (b *blocks) add(p *prompt, known int, site uint32, all bool) {
	placed := uint32(p.placed.UnixMilli())
	if known > 0 {
		b.slot(p.key(known)).holder = p.holder
	}
	for i := known + 1; i <= len(p.Keys); i++ {
		if all || i%stride == 0 || i <= known+denseBlocks || i > len(p.Keys)-denseBlocks {
			*b.slot(p.key(i)) = seenBlock{tagOf(p.key(i)), site, placed, p.holder}
		}
	}
}
