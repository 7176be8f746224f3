package history

import "github.com/warmpath/warmpath/internal/prompt/blockkey"

const (
	// A change is placed to within a piece of its block (TestAValueIsPlacedWithinItsBlock).
	pieceBytes = chunkBytes / 2
	// A shift can move a probe onto another chunk, so a repeat ends only at this many misses in a row (TestAChangingValueIsPlaced).
	endingMisses = 3
)

// A search looks for the change at which a prompt leaves the known blocks.
type search struct {
	*History
	*prompt
	// from is where it leaves them, and start is the key of all before that.
	from  int
	start uint64
}

// findChange returns the site whose change cost the prompt its text from the
// known blocks up to end, or nil. earlier tags a site within those blocks.
func (h *History) findChange(p *prompt, known int, earlier uint32) (at *site, end int) {
	s := search{h, p, known * block, p.key(known)}
	if known == len(p.Keys) || p.Bytes-s.from < minRepeatBytes+chunkBytes {
		return nil, 0
	}
	// Where prompts are known to change, each is searched (TestAKnownValueIsFoundAmongCleanTraffic).
	expected := earlier != 0 || h.sites.get(tagOf(s.start), p.ended) != nil
	if !expected && !h.Thorough && !h.budget.allows(p.ended) {
		return nil, 0
	}

	h.near, h.far = p.appendNear(h.near[:0], s.from), p.appendFar(h.far[:0], s.from)
	h.marks.noteAll(s.start, h.near)
	h.marks.noteAll(^p.Partition, h.far)
	part, toolsKey := s.changedPart()
	if h.marks.note(s.start, p.key(known+1)) {
		return nil, 0 // the next block is not new, but was overwritten (TestAForgottenPromptIsNoChange)
	}
	if at, end := s.reorderedTools(toolsKey); at != nil {
		return at, end
	}
	if at, end := s.changedValue(part); at != nil {
		return at, end
	}
	return s.earlierValue(earlier)
}

// reorderedTools takes the key of tools that came before in another order, or zero (TestReorderedToolsAreFound).
func (s *search) reorderedTools(key uint64) (*site, int) {
	if key == 0 {
		return nil, 0
	}
	leadEnd := layoutOf(s.prompt).leadEnd()
	if leadEnd <= s.from+minRepeatBytes { // too little to matter (TestOnlyTheSameLargeToolsAreReordered)
		return nil, 0
	}
	// Once each tool has come first, prompts break off ever later. The place to fix is where they first did.
	offset := s.locate()
	if before := s.sites.get(tagOf(key), s.ended); before != nil && before.offset < s.from && !s.mayBeGap(before.offset) {
		offset = before.offset
	}
	end := s.repeatEnd(leadEnd)
	return s.sites.put(site{tagOf(key), offset, end, Part{Role: ToolsRole}, s.ended}), end
}

// mayBeGap reports whether a located offset may be only where the remembered blocks thinned out: it follows
// a kept block, and one prompt alone broke off there (TestReorderedToolsArePlacedInTheMiddleOfALongPrompt).
func (h *History) mayBeGap(offset int) bool {
	return !h.Thorough && offset >= denseBlocks*block && offset%(stride*block) == block/2
}

// earlierValue blames a site within the known blocks. When a value changes every few seconds, another chat has often
// brought the new one already. This chat then breaks off where its own history begins (TestAChatIsBlamedForAValueThatAnotherBrought).
func (s *search) earlierValue(tag uint32) (*site, int) {
	at := s.sites.get(tag, s.ended)
	if at == nil || len(s.far) < 2 || !s.far[0].seen || !s.far[1].seen {
		return nil, 0
	}
	return at, s.repeatEnd(s.from)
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

// repeatEnd extends a repeat that is known up to end, to halfway between the
// last far chunk that was seen and the next.
func (s *search) repeatEnd(end int) int {
	next, misses := s.Bytes, 0
	for _, c := range s.far {
		switch {
		case misses == endingMisses || c.offset < end:
		case c.seen:
			end, next, misses = c.offset+chunkBytes, s.Bytes, 0
		default:
			next, misses = min(next, c.offset), misses+1
		}
	}
	return (end + next) / 2
}
