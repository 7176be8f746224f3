package history

import (
	"time"

	"github.com/warmpath/warmpath/internal/record"
)

// A change counts only if an earlier prompt had the same start, and the same
// text at the same place after a short difference. Text that merely comes up
// again, such as a popular document or a closing paragraph, fails one of these.
const (
	// maxChangeBytes bounds the stretch over which chunks differ. That is a
	// value of some 64 tokens, and the chunks that reach into it.
	maxChangeBytes = 72 * token
	// minRepeatBytes runs from the first repeated chunk to the last.
	minRepeatBytes = 160 * token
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
	h.near, h.far = p.appendNear(h.near[:0], from), p.appendFar(h.far[:0], from)
	h.marks.noteAll(start, h.near)
	h.marks.noteAll(^root, h.far)
	part, toolsEnd := h.changedPart(p, root, start, from)
	if h.marks.note(start, p.key(seen+1)) {
		return nil, 0 // nothing changed: these blocks were withdrawn or overwritten
	}

	offset, end := shortChange(h.near, from)
	if toolsEnd > from+minRepeatBytes {
		offset, end = from+block/2, toolsEnd
	}
	if end > 0 {
		at = &h.sites[tagOf(start)/2%siteSlots]
		*at = site{tag: tagOf(start), offset: offset, part: part, changed: now}
		return at, repeatEnd(h.far, end, len(p.Content))
	}

	// When a value changes every few seconds, another chat has often brought the
	// new one already. This chat then breaks off where its own history begins.
	at = &h.sites[earlier/2%siteSlots]
	if earlier != 0 && at.tag == earlier && now.Sub(at.changed) < siteLifetime && len(h.far) >= 2 && h.far[0].seen && h.far[1].seen {
		return at, repeatEnd(h.far, from, len(p.Content))
	}
	return nil, 0
}

// shortChange looks for a long run of seen chunks after few new ones. It
// returns the change's offset and the run's end, or zeros.
func shortChange(near []chunk, from int) (offset, end int) {
	// The change is in the first new block, and before the end of the first new chunk.
	latest, changed, runStart := from+block, 0, -1
	for i, c := range near {
		if c.seen {
			if runStart < 0 {
				runStart = c.offset
			}
			if c.offset-runStart >= minRepeatBytes {
				end = c.offset + chunkBytes
			}
			continue
		}
		if end > 0 {
			break
		}
		if i > 0 && !near[i-1].seen {
			changed += c.offset - near[i-1].offset
		} else {
			changed += chunkBytes / 2
		}
		if changed > maxChangeBytes {
			return 0, 0
		}
		latest, runStart = min(latest, c.offset+chunkBytes), -1
	}
	return (from + latest) / 2, end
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

// changedPart notes the parts around an offset, and returns the first that is
// new. If that is the same tools in another order, it also returns where they
// and the system prompt end.
func (h *History) changedPart(p *Prompt, root, start uint64, from int) (part record.Part, toolsEnd int) {
	if p.Chat == nil {
		return record.Part{}, 0
	}
	layout := layoutOf(p)
	part = h.changedMessage(layout, start, from)
	set, spelling := p.Chat.ToolHashes()
	if set == 0 || from >= layout.leadEnd()+slack(from) || h.marks.note(root, spelling) {
		return part, 0
	}
	sameSet := h.marks.note(root, set)
	// Templates put the system prompt before the tools. If it is new, their order is not to blame.
	if layout.hasSystem() && !h.marks.note(root, p.Chat.MessageHash(0)) {
		return part, 0
	}
	if sameSet {
		toolsEnd = layout.leadEnd()
	}
	return record.Part{Role: record.ToolsRole}, toolsEnd
}
