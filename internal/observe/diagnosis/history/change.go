package history

import (
	"cmp"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// A change counts only if an earlier prompt had the same start, and the same
// text at the same place after a short difference. Text that merely comes up
// again, such as a popular document or a closing paragraph, fails one of these.
const (
	// maxChangeBytes bounds the stretch over which chunks differ. That is a
	// timestamp and two UUIDs, and the chunks that reach into them.
	maxChangeBytes = 136 * token
	// A repeat runs from its first chunk to its last. One that is half of what remains of the prompt may be shorter.
	fullRepeatBytes, minRepeatBytes = 160 * token, 104 * token
	// minRepeatFactor tells a value from a short document that was swapped for another.
	minRepeatFactor = 5
	// A change is placed to within a piece of its block.
	pieceBytes = block / 8
	// A shift can move a probe onto another chunk, so a repeat ends only at this many misses in a row.
	endingMisses = 3
)

// findChange returns the site whose change cost the prompt its text from the
// seen blocks up to end, or nil. earlier tags a site within those blocks.
func (h *History) findChange(now time.Time, p *Prompt, seen int, earlier uint32) (at *site, end int) {
	from := seen * block
	if len(p.Content)-from < minRepeatBytes+chunkBytes {
		return nil, 0
	}
	root, start := p.key(0), p.key(seen)
	// Where prompts are known to change, each is searched.
	known := h.siteOf(tagOf(start)).is(tagOf(start), now) || earlier != 0
	if !known && !h.Thorough && !h.budget.allows(now) {
		return nil, 0
	}
	h.far = p.appendFar(h.far[:0], from)
	h.marks.noteAll(^root, h.far)
	// Nothing has changed if these blocks were withdrawn or overwritten.
	unchanged, usual := h.marks.note(start, p.key(seen+1)), h.habitOf(start)
	if !unchanged && usual.covers() {
		at = h.siteOf(tagOf(start))
		*at = site{tag: tagOf(start), offset: usual.offset, part: usual.part, changed: now}
		return at, repeatEnd(h.far, min(usual.end, len(p.Content)), len(p.Content))
	}
	h.near = p.appendNear(h.near[:0], from)
	h.marks.noteAll(start, h.near)
	part, tools := h.changedPart(p, root, start, from)
	if unchanged {
		return nil, 0
	}

	if tools.end > from+minRepeatBytes {
		// Once each tool has come first, prompts break off ever later. The place to fix is where they first did.
		at, offset := h.siteOf(tagOf(tools.key)), h.locate(p, start, from)
		if at.is(tagOf(tools.key), now) && at.offset < from && !h.mayBeGap(at.offset) {
			offset = at.offset
		}
		*at = site{tag: tagOf(tools.key), offset: offset, part: part, changed: now}
		usual.follow(nil, 0)
		return at, repeatEnd(h.far, tools.end, len(p.Content))
	}
	if changed, resumed, nearEnd := shortChange(h.near, from, len(p.Content)); nearEnd > 0 {
		if end = repeatEnd(h.far, nearEnd, len(p.Content)); end-resumed >= minRepeatFactor*changed {
			at = h.siteOf(tagOf(start))
			*at = site{tag: tagOf(start), offset: h.locate(p, start, from), part: part, changed: now}
			usual.follow(at, nearEnd)
			return at, end
		}
	}
	usual.follow(nil, 0)

	// When a value changes every few seconds, another chat has often brought the
	// new one already. This chat then breaks off where its own history begins.
	if at = h.siteOf(earlier); earlier != 0 && at.is(earlier, now) && len(h.far) >= 2 && h.far[0].seen && h.far[1].seen {
		return at, repeatEnd(h.far, from, len(p.Content))
	}
	return nil, 0
}

// locate returns the offset at which the block at from leaves the earlier ones
// that had a change after this start. For the first of them it is the middle.
func (h *History) locate(p *Prompt, start uint64, from int) int {
	known := 0
	for size := 0; size < block; size += pieceBytes {
		if h.marks.note(^start, xxhash.Sum64(p.Content[from:from+size])) {
			known = size + pieceBytes/2
		}
	}
	return from + cmp.Or(known, block/2)
}

// mayBeGap reports whether a located offset may be only where the remembered
// blocks thinned out: it follows a kept block, and one prompt alone broke off there.
func (h *History) mayBeGap(offset int) bool {
	return !h.Thorough && offset >= denseBlocks*block && offset%(stride*block) == block/2
}

// shortChange looks for a long run of seen chunks after few new ones. It returns
// about how many bytes changed, and the run's start and end. The end is zero if there is none.
func shortChange(near []chunk, from, size int) (changed, start, end int) {
	start = -1
	for i, c := range near {
		if c.seen {
			if start < 0 {
				// The change ended somewhere since the last chunk.
				if start = c.offset; i > 0 {
					changed += (start - near[i-1].offset) / 2
				}
			}
			if changed == 0 {
				// No chunk has met the change, which may lie anywhere in the first block.
				start = max(start, from+block)
			}
			if changed > maxChangeBytes {
				break
			}
			if c.offset-start >= min(fullRepeatBytes, max(minRepeatBytes, (size-start)/2)) {
				end = c.offset + chunkBytes
			}
			continue
		}
		if end > 0 {
			break
		}
		if i > 0 && !near[i-1].seen {
			changed += c.offset - near[i-1].offset
		}
		start = -1
	}
	return changed, start, end
}

// repeatEnd extends a repeat that is known up to end, to halfway between the
// last probe that was seen and the next.
func repeatEnd(far []chunk, end, size int) int {
	next, misses := size, 0
	for _, c := range far {
		switch {
		case c.offset < end:
		case c.seen:
			end, next, misses = c.offset+chunkBytes, size, 0
		default:
			if next, misses = min(next, c.offset), misses+1; misses == endingMisses {
				return (end + next) / 2
			}
		}
	}
	return (end + next) / 2
}

// reordered is the same tools as before, in another order. It is zero for others.
type reordered struct {
	// key covers the tools and what comes before them.
	key uint64
	// end is that of the tools and the system prompt.
	end int
}

// changedPart notes the parts around an offset, and returns the first that is new.
func (h *History) changedPart(p *Prompt, root, start uint64, from int) (record.Part, reordered) {
	if p.Chat == nil {
		return record.Part{}, reordered{}
	}
	layout := layoutOf(p)
	part := h.changedMessage(layout, start, from)
	if from >= layout.leadEnd()+slack(from) {
		return part, reordered{}
	}
	set, spelling := p.Chat.ToolHashes()
	if set == 0 || h.marks.note(root, spelling) {
		return part, reordered{}
	}
	sameSet, key := h.marks.note(root, set), blockkey.Chain(root, set)
	if layout.hasSystem() {
		// Templates put the system prompt before the tools. If it is new, their order is not to blame.
		system := p.Chat.MessageHash(0)
		if key = blockkey.Chain(key, system); !h.marks.note(root, system) {
			return part, reordered{}
		}
	}
	if part = (record.Part{Role: record.ToolsRole}); !sameSet {
		return part, reordered{}
	}
	return part, reordered{key, layout.leadEnd()}
}
