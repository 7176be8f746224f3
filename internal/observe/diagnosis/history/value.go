package history

import (
	"slices"

	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// A change counts only if an earlier prompt had the same start, and the same text at the same place after a short
// difference. Text that merely comes up again, such as a popular document or a closing paragraph, fails
// one of these tests (TestTextThatMerelyRecursIsNoValue, TestAShortRepeatIsNoChange).
const (
	// maxChangeBytes bounds the stretch over which chunks differ. That is a
	// timestamp and two UUIDs, and the chunks that reach into them.
	maxChangeBytes = 136 * token
	// A repeat runs from its first chunk to its last. One that is half of what remains
	// of the prompt may be shorter (TestAValueIsFoundInAShortPrompt).
	fullRepeatBytes, minRepeatBytes = 160 * token, 104 * token
	// minRepeatFactor tells a value from a short document that was swapped for another.
	minRepeatFactor = 5
)

// changedValue finds a short difference, such as a timestamp, before a long repeat (TestAChangingValueIsPlaced).
func (s *search) changedValue(part Part) *site {
	changed, resumed, nearEnd := s.firstRepeat()
	if nearEnd == 0 || s.isPatchwork(resumed, nearEnd) || s.hasDrifted(changed, resumed) {
		return nil
	}
	end := s.repeatEnd(nearEnd)
	if end-resumed < minRepeatFactor*changed {
		return nil
	}
	return s.sites.put(site{tagOf(s.start), Value, s.locate(), end, part, s.ended})
}

// hasDrifted reports whether the repeat, with hardly any new text before it, once lay much further in. It is
// then a window that moves over a document in small steps (TestWindowsOverADocumentAreNoChat).
func (s *search) hasDrifted(changed, start int) bool {
	c := s.firstNear(start)
	if changed > 2*chunkBytes || !s.marks.has(s.start, chunk{offset: c.offset + 3*stretch, hash: c.hash}) || recurs(s.near) {
		return false
	}
	// A window's text is never in the same place twice (TestAValueIsFoundBeforeALineThatComesAndGoes).
	return !s.marks.note(^s.start, blockkey.Chain(c.hash, uint64(c.offset))) //nolint:gosec // it is positive
}

// firstNear returns the first chunk of the run that begins at start.
func (s *search) firstNear(start int) chunk {
	return s.near[slices.IndexFunc(s.near, func(c chunk) bool { return c.offset >= start })]
}

// isPatchwork reports whether a run of seen chunks is pieced together from many earlier prompts, as the
// lines of a log are. Its longer stretches are then new (TestNewRecordsWithOldFieldsAreNoChange).
func (s *search) isPatchwork(start, end int) bool {
	within, unseen, broken := 0, 0, false
	for _, c := range s.long {
		broken = broken || c.offset >= start && !c.seen
		if c.offset >= start && c.offset+farBytes <= end {
			if within++; !c.seen {
				unseen++
			}
		}
	}
	// A second value may break a repeat (TestAValueIsFoundBeforeAnother). But records match
	// by chance for long stretches, so they must match throughout (TestNewRecordsHaveNothingToFix).
	return unseen > max(1, within/3) || broken && recurs(s.near) && !s.noteOpening(start, end)
}

// noteOpening reports whether a recent run opened with the same text, in one piece. Fixed examples and schemas look like
// records, but do so (TestAValueIsFoundBeforeExamplesThatSoonEnd). Records would too, if many runs were kept.
func (s *search) noteOpening(start, end int) bool {
	from := s.firstNear(start).offset
	hash := s.chained(s.start, from, min(from+fullRepeatBytes, end-chunkBytes))
	if slices.Contains(s.openings[:], hash) {
		return true
	}
	copy(s.openings[1:], s.openings[:])
	s.openings[0] = hash
	return false
}

// recurs reports whether text comes twice among the chunks, as the field names of records do.
func recurs(chunks []chunk) bool {
	for i, c := range chunks {
		if slices.ContainsFunc(chunks[:i], func(earlier chunk) bool { return earlier.hash == c.hash }) {
			return true
		}
	}
	return false
}

// firstRepeat looks for a long run of seen near chunks after few new ones. It returns
// about how many bytes changed, and the run's start and end. The end is zero if there is none.
func (s *search) firstRepeat() (changed, start, end int) {
	start = -1
	for i, c := range s.near {
		if !c.seen {
			if end > 0 {
				break
			}
			if i > 0 && !s.near[i-1].seen {
				changed += c.offset - s.near[i-1].offset
			}
			start = -1
			continue
		}
		if start < 0 {
			start = c.offset
			if i > 0 {
				changed += (start - s.near[i-1].offset) / 2 // the change ended somewhere since the last chunk
			}
		}
		if changed == 0 {
			// No chunk has met the change, which may lie anywhere in the first block.
			start = max(start, s.from+block)
		}
		if changed > maxChangeBytes {
			break
		}
		if c.offset-start >= min(fullRepeatBytes, max(minRepeatBytes, (s.Bytes-start)/2)) {
			end = c.offset + chunkBytes
		}
	}
	return changed, start, end
}
