package history

import (
	"cmp"
	"math/bits"

	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

const (
	// A change is placed to within a piece of its block (TestAValueIsPlacedWithinItsBlock).
	pieceBytes = chunkBytes / 2
	// A shift can move a probe onto another chunk, so a repeat ends only at this many misses in a row (TestARepeatOutlastsAProbeThatMisses).
	endingMisses = 3
	// The end of a repeat is learned to about one part in gapSteps of its offset.
	minGapStep, gapSteps = 32 * token, 64
)

// A search looks for the change at which a prompt leaves the known blocks.
type search struct {
	*History
	*prompt
	// from is where it leaves them, and start is the key of all before that.
	from  int
	start uint64
	// earlier is a site within those blocks, or nil.
	earlier *site
	// expected is how prompts have lately changed there, or just after them.
	expected Kind
}

// findChange returns where the prompt changes and how far that reaches, or nil.
func (h *History) findChange(p *prompt, known int, earlier *site) *site {
	s := search{h, p, known * block, p.key(known), earlier, NoChange}
	if known == len(p.Keys) || p.digestedBytes()-s.from < minRepeatBytes+chunkBytes {
		return nil
	}
	// Where prompts are known to change, each is searched (TestAKnownValueIsFoundAmongCleanTraffic).
	if at := cmp.Or(h.sites.get(tagOf(s.start), p.ended), earlier); at != nil {
		s.expected = at.kind
	}
	// A short document in a new place could pass for a value, but tools are better known by their hash (TestReorderedToolsAreFound).
	if s.expected > Value && (p.Tools.Bytes == 0 || s.from >= layoutOf(p).leadEnd()) {
		if at := s.movedText(); at != nil {
			return at
		}
		return s.findValue()
	}
	if s.expected != NoChange || h.Thorough || h.budget.allows(p.ended, 1, promptsPerSearch) {
		if at := s.findValue(); at != nil {
			h.budget.reward(promptsPerSearch)
			return at
		}
	}
	return s.movedText()
}

func (s *search) findValue() *site {
	s.near, s.far = s.appendNear(s.near[:0], s.from), s.appendFar(s.far[:0], s.from)
	s.long = s.appendLengthened(s.long[:0], s.near...)
	s.marks.noteAll(s.start, s.near)
	s.marks.noteAll(s.start, s.long)
	s.marks.noteAll(^s.Partition, s.far)
	part, toolsKey := s.changedPart()
	if s.marks.note(s.start, s.key(s.from/block+1)) {
		return nil // the next block is not new, but was overwritten (TestAForgottenPromptIsNoChange)
	}
	if at := s.reorderedTools(toolsKey); at != nil {
		return at
	}
	if at := s.changedValue(part); at != nil {
		return at
	}
	return s.earlierValue()
}

// reorderedTools takes the key of tools that came before in another order, or zero (TestReorderedToolsAreFound).
func (s *search) reorderedTools(key uint64) *site {
	if key == 0 {
		return nil
	}
	leadEnd := layoutOf(s.prompt).leadEnd()
	if leadEnd <= s.from+minRepeatBytes { // too little to matter (TestOnlyTheSameLargeToolsAreReordered)
		return nil
	}
	// Once each tool has come first, prompts break off ever later. The place to fix is where they first did.
	offset := s.locate()
	if before := s.sites.get(tagOf(key), s.ended); before != nil && before.offset < s.from && !s.mayBeGap(before.offset) {
		offset = before.offset
	}
	return s.sites.put(site{tagOf(key), Value, offset, s.repeatEnd(leadEnd), Part{Role: ToolsRole}, s.ended})
}

// mayBeGap reports whether a located offset may be only where the remembered blocks thinned out: it follows
// a kept block, and one prompt alone broke off there (TestReorderedToolsArePlacedInTheMiddleOfALongPrompt).
func (h *History) mayBeGap(offset int) bool {
	return !h.Thorough && offset >= denseBlocks*block && offset%(stride*block) == block/2
}

// earlierValue blames a site within the known blocks. When a value changes every few seconds, another chat has often
// brought the new one already. This chat then breaks off where its own history begins (TestAChatIsBlamedForAValueThatAnotherBrought).
func (s *search) earlierValue() *site {
	if s.earlier == nil || s.earlier.kind != Value || len(s.far) < 2 || !s.far[0].seen || !s.far[1].seen {
		return nil
	}
	at := *s.earlier
	at.end = s.repeatEnd(s.from)
	return &at
}

// locate returns the offset at which the prompt leaves the earlier ones that had
// a change after this start. For the first of them it is the middle of the block.
func (s *search) locate() int {
	const wasSent, wasLeft = 0, 1
	var prefixes [block/pieceBytes + 1]uint64
	known, key := -1, ^s.start
	for i := range prefixes {
		if i > 0 {
			key = blockkey.Chain(key, s.Digest.Window(s.from+(i-1)*pieceBytes)&(1<<pieceBytes-1))
		}
		prefixes[i] = key
		if s.marks.note(key, wasSent) {
			known = i
		}
	}
	if known == len(prefixes)-1 {
		// The digest is too coarse to show this change, so take the place at which
		// others left this text (TestAValueThatTheDigestMissesKeepsItsPlace).
		for known >= 0 && !s.marks.has(prefixes[known], chunk{hash: wasLeft}) {
			known--
		}
	}
	if known < 0 {
		return s.from + block/2
	}
	s.marks.note(prefixes[known], wasLeft)
	return s.from + known*pieceBytes + pieceBytes/2
}

// repeatEnd extends a repeat that is known up to end, over the far chunks that were seen and into the gap after the last.
func (s *search) repeatEnd(end int) int {
	next, misses := s.digestedBytes(), 0
	var last *chunk
	for i, c := range s.far {
		switch {
		case misses == endingMisses || c.offset < end:
		case c.seen:
			last, end, next, misses = &s.far[i], c.offset+farBytes, s.digestedBytes(), 0
		default:
			next, misses = min(next, c.offset+farBytes), misses+1
		}
	}
	if last != nil {
		if end, ok := s.followGap(*last, next); ok {
			return end
		}
	}
	return max(end, (end+next-chunkBytes)/2)
}

// followGap notes the text from a far chunk up to next, in steps, and returns where it leaves that of earlier prompts. It
// fails for the first repeat that ends there. Halfway can be a fifth of a repeat off (TestTheEndOfARepeatIsLearned).
func (s *search) followGap(last chunk, next int) (end int, ok bool) {
	start := last.offset + farBytes
	step := max(minGapStep, 1<<bits.Len(uint(start/gapSteps))) //nolint:gosec // it is positive
	key := blockkey.Chain(last.hash, uint64(step))
	end, ok = start, s.marks.note(s.Partition, key)
	for at := start; at+step < next; at += step {
		key = s.chained(key, at, at+step)
		if s.marks.note(s.Partition, key) {
			end = at + step
		}
	}
	return min(end+step/2, next), ok
}
