package history

import (
	"cmp"
	"slices"

	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// Text that has moved is followed by its chunks. Each is numbered when it is first seen, so a document is a run of
// numbers, though nothing marks its ends. Sorting a prompt's chunks by number then puts its documents in one fixed
// order, and how much of that was sent before is what such an order would have had cached (TestEachPlantedOrderIsFound).
const (
	pieceBuckets = 1 << 16 // 4 MiB, for 8 million tokens
	pieceSpacing = 32 * token
	// A chunk that spans two documents comes and goes with their order, so a run may lack this many in a row.
	maxGap = 3
	// maxComparedPrompts bounds the earlier ones whose order is compared with one prompt's.
	maxComparedPrompts = 16
	// maxJumps join a system prompt, two documents and a closing text. More documents need no
	// such help, and a set of them that comes again would prolong the blame for an old order (TestAFixedOrderIsSoonForgiven).
	maxJumps = 3

	// A prompt is read whole, so that is not done if it is short, or nearly all known.
	minMovedBytes, maxKnownFactor = 6 * block, 8
	// After this many prompts with documents that have changed places, none of which does so again, the order counts as fixed (TestAFixedOrderIsSoonForgiven).
	maxOrderlyPrompts = 40
	// maxDebtBytes bounds the debt.
	maxDebtBytes = 64 << 10
)

// pieces has four to a line of the processor's cache. The one that was used longest ago makes way.
type pieces [pieceBuckets][4]piece

type piece struct {
	// number is zero for a chunk that may span two documents.
	tag, number uint32
	// prompt is the latest that had it, and offset where.
	prompt uint32
	offset offsetAndFlags
}

type offsetAndFlags uint32

const (
	// wasNew and cameTwice are as of the latest prompt.
	wasNew offsetAndFlags = 1 << (31 - iota)
	cameTwice
	// stayed says that it has lain within a prompt's known blocks (TestALongTranscriptThatSlidesIsFound).
	stayed
	shuffled
)

func (o offsetAndFlags) bytes() int { return int(o & (shuffled - 1)) }

// A sighting is a chunk of a prompt, with its piece as that was before.
type sighting struct {
	piece
	at   int
	slot *piece
	// length runs to the next sighting.
	length int
}

// order is what is known of the order of a model's documents.
type order struct {
	prompts, numbers uint32
	orderlyPrompts   int
	// debt is what the fixed order would have lost lately. It comes off the next gains, since only their sum is saved.
	debt int

	// scratch
	chunks    []chunk
	sightings []sighting
}

func (t *pieces) find(key uint64, prompt uint32) (_ *piece, found bool) {
	bucket := &t[key%pieceBuckets]
	oldest := &bucket[0]
	for i := range bucket {
		if p := &bucket[i]; p.tag == tagOf(key) {
			return p, true
		} else if prompt-p.prompt > prompt-oldest.prompt {
			oldest = p
		}
	}
	return oldest, false
}

// sight notes the prompt's chunks, and returns those that lie in a run.
func (s *search) sight() []sighting {
	o := &s.order
	o.prompts++
	o.chunks = s.appendAll(o.chunks[:0], pieceSpacing)
	all, edgeEnd := o.sightings[:0], -1
	for _, c := range o.chunks {
		key := blockkey.Chain(s.Partition, c.hash)
		slot, found := s.pieces.find(key, o.prompts)
		flags := slot.offset & (stayed | shuffled)
		switch {
		case found && slot.prompt == o.prompts:
			slot.offset |= cameTwice
			continue
		case found:
			edgeEnd = -1
		default:
			*slot, flags = piece{tag: tagOf(key)}, wasNew
			if edgeEnd < 0 {
				edgeEnd = c.offset + chunkBytes
			}
			if c.offset >= edgeEnd {
				o.numbers++
				slot.number = o.numbers
			}
		}
		if c.offset < s.from {
			flags |= stayed
		}
		if slot.number != 0 {
			all = append(all, sighting{piece: *slot, at: c.offset, slot: slot})
		}
		slot.prompt, slot.offset = o.prompts, offsetAndFlags(c.offset)|flags //nolint:gosec // a digest covers 4 MiB
	}
	o.sightings = all
	// A short turn may bring no chunk, and then tells nothing of how the text grows (TestATurnWithNoChunkDoesNotHideATranscript).
	if !slices.ContainsFunc(all, func(c sighting) bool { return c.prompt == 0 || c.offset.bytes() != c.at }) {
		for _, c := range all {
			c.slot.offset = c.offset
		}
	}

	inRuns, followsLast := all[:0], false
	for i := range all {
		leadsNext := i+1 < len(all) && all[i].leads(&all[i+1])
		if followsLast || leadsNext {
			inRuns = append(inRuns, all[i])
		}
		followsLast = leadsNext
	}
	end := s.digestedBytes()
	for i := range slices.Backward(inRuns) {
		// Text with no run in it is new, or too short to follow.
		inRuns[i].length, end = min(end-inRuns[i].at, 6*pieceSpacing), inRuns[i].at
	}
	return inRuns
}

// movedWith reports whether one earlier prompt had both, as far apart as now.
func (a *sighting) movedWith(b *sighting) bool {
	return a.prompt == b.prompt && a.offset.bytes()-a.at == b.offset.bytes()-b.at
}

func (a *sighting) recurs() bool { return (a.offset|a.slot.offset)&cameTwice != 0 }

func (a *sighting) leads(b *sighting) bool { return b.number-a.number-1 <= maxGap }

// movedText finds documents in another order, and a transcript that has lost its start.
func (s *search) movedText() *site {
	cost := float64(s.digestedBytes()) / searchBytes
	if s.Bytes < minMovedBytes || s.from > maxKnownFactor*(s.Bytes-s.from) {
		return nil
	}
	if s.expected <= Value && !s.Thorough && !s.readingBudget.allows(s.ended, cost, promptsPerReading) {
		return nil
	}
	sightings := s.sight()
	// The block in which it leaves them may open with the end of a system prompt, which never moves.
	first, _ := slices.BinarySearchFunc(sightings, s.from+block, func(c sighting, from int) int { return c.at - from })
	found := site{tag: tagOf(s.start), kind: Dropped, offset: s.from + block/2, end: s.slidEnd(sightings[first:]), changed: s.ended}
	ofDocuments, moved := areDocuments(sightings[first:]), changedPlaces(sightings)
	sortedBytes, swapped := s.sortedStart(sightings)
	o := &s.order
	// The other order may be long past, so a swap does not reopen one that counts as fixed (TestAFixedOrderIsSoonForgiven).
	moved = moved || swapped && o.orderlyPrompts <= maxOrderlyPrompts
	if s.noteOrder(sightings, moved && ofDocuments) {
		gain := sortedBytes - found.offset
		found.kind, found.end, o.debt = Reordered, found.offset+gain-o.debt, min(max(0, o.debt-gain), maxDebtBytes)
		if s.Thorough { // a file's hits end with a block
			found.end -= block / 2
		}
	} else if found.end == 0 {
		return nil
	}
	s.readingBudget.reward(cost * promptsPerReading)
	return s.sites.put(found)
}

// noteOrder reports whether the prompt has documents, past its known blocks, that have changed places lately.
// Documents that only come and go, in a fixed order, never do (TestCleanTrafficHasNoChange).
func (s *search) noteOrder(sightings []sighting, moved bool) bool {
	o, rest := &s.order, slices.DeleteFunc(sightings, func(c sighting) bool { return c.at < s.from+block })
	switch {
	case moved:
		o.orderlyPrompts = 0
		for i := range rest {
			if rest[i].prompt != 0 {
				rest[i].slot.offset |= shuffled
			}
		}
		return true
	case !slices.ContainsFunc(rest, func(c sighting) bool { return c.offset&shuffled != 0 }):
		return false
	}
	o.orderlyPrompts++
	return o.orderlyPrompts <= maxOrderlyPrompts
}

// areDocuments reports whether most of the old chunks have kept their distance from the one before.
// In records a few do so by chance (TestNewRecordsHaveNothingToFix).
func areDocuments(sightings []sighting) bool {
	old, kept, keptBytes := 0, 0, 0
	for i := range sightings {
		if c := &sightings[i]; c.prompt != 0 {
			if old++; i > 0 && c.movedWith(&sightings[i-1]) && !c.recurs() {
				kept, keptBytes = kept+1, keptBytes+c.at-sightings[i-1].at
			}
		}
	}
	return 2*kept > old && keptBytes >= pieceSpacing // chunks that overlap always do
}

// changedPlaces reports whether one earlier prompt had two of the chunks the other way round.
func changedPlaces(sightings []sighting) bool {
	latest := make([]piece, 0, maxComparedPrompts)
	for i := range sightings {
		c := &sightings[i]
		if !movedWhole(sightings[i:]) {
			continue
		}
		switch at := slices.IndexFunc(latest, func(p piece) bool { return p.prompt == c.prompt }); {
		case at >= 0 && latest[at].offset.bytes() > c.offset.bytes():
			return true
		case at >= 0:
			latest[at] = c.piece
		case len(latest) < maxComparedPrompts:
			latest = append(latest, c.piece)
		}
	}
	return false
}

// movedWhole reports whether the first chunk is as far from a later one as it was before. A document's
// are, but not those of the field names that recur between the values of records (TestNewRecordsWithOldFieldsAreNoChange).
func movedWhole(sightings []sighting) bool {
	first := &sightings[0]
	if first.prompt == 0 || first.recurs() {
		return false
	}
	for _, c := range sightings[1:min(len(sightings), 2+maxGap)] {
		if c.at-first.at >= pieceSpacing && first.movedWith(&c) && !c.recurs() {
			return true
		}
	}
	return false
}

// sortedStart sorts the sightings, notes the prompt in that order, and returns how many of its bytes an earlier one began with.
// It also reports whether that one had the same two documents the other way round. If they are drawn from many,
// one has mostly come again since, which hides the swap from changedPlaces (TestEachPlantedOrderIsFound).
func (s *search) sortedStart(sightings []sighting) (bytes int, swapped bool) {
	if len(sightings) == 0 {
		return 0, false
	}
	bytes = min(sightings[0].at, s.from+block/2)
	slices.SortFunc(sightings, func(a, b sighting) int { return cmp.Compare(a.number, b.number) })
	key, known, sum := s.Partition, true, bytes
	// The sorted order jumps about in the prompt. A swap changes its steps back by one.
	var jumps, stepsBack uint64
	for i := range sightings {
		// In 32 bits, the loop over numbers would never pass the highest (TestDocumentsAreFollowedWhenTheirNumbersWrapAround).
		c, number := &sightings[i], uint64(sightings[i].number)
		if i > 0 {
			before := &sightings[i-1]
			if before.leads(c) {
				number = uint64(before.number) + 1
			}
			// A document takes two chunks or more with it (TestAStrayChunkIsNoSwap).
			if before.at > c.at && i > 1 && i+1 < len(sightings) && sightings[i-2].at > sightings[i+1].at {
				stepsBack++
			}
			if before.at > c.at || !before.leads(c) {
				jumps++
			}
		}
		// Every other number is as fine as a block.
		for number += number & 1; number <= uint64(c.number); number += 2 {
			key = blockkey.Chain(key, number)
			known = s.marks.note(key, 0) && known
		}
		// Only a number that was looked up shows that the text so far is known.
		sum += c.length
		if known = known && c.prompt != 0; c.number&1 != 0 {
			continue
		}
		if known {
			bytes = sum
		}
		if isSwap := jumps <= maxJumps && s.noteSteps(key, stepsBack); c.prompt != 0 {
			swapped = known && isSwap
		}
	}
	return bytes, swapped
}

// noteSteps reports whether the sorted text of that key has come with one step back more or less, but never with these.
func (s *search) noteSteps(key, stepsBack uint64) bool {
	return !s.marks.note(^key, stepsBack) && (s.marks.has(^key, chunk{hash: stepsBack - 1}) || s.marks.has(^key, chunk{hash: stepsBack + 1}))
}

// slidEnd returns the end of text that has moved up, as one, to where the prompt leaves the known blocks, or zero. It must be most of what
// follows. Unless this place is known for it, it must have grown in place, as a transcript does before
// it slides (TestEachPlantedEditIsFound), and a window over a document never (TestWindowsOverADocumentAreNoChat).
func (s *search) slidEnd(rest []sighting) int {
	first := slices.IndexFunc(rest, func(c sighting) bool { return c.prompt != 0 && c.offset.bytes() > c.at })
	if first < 0 {
		return 0
	}
	head, last := &rest[first], &rest[first]
	for i := first; i < len(rest); i++ {
		if head.movedWith(&rest[i]) {
			last = &rest[i]
		}
	}
	if last.offset&wasNew == 0 { // it stayed only for another question (TestWindowsOverADocumentAreNoChat)
		for i := range rest {
			rest[i].slot.offset &^= stayed
		}
	}
	grew := head.offset&(stayed|wasNew) == stayed && last.offset&wasNew != 0
	end, shift := min(last.at+chunkBytes+pieceSpacing/2, s.Bytes), head.offset.bytes()-head.at
	if (grew || s.expected == Dropped) && head.at <= s.from+block+6*pieceSpacing && end-s.from > max(shift, (s.Bytes-s.from)/2) {
		return end
	}
	return 0
}
