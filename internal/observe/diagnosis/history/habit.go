package history

import (
	"slices"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

const (
	habitSlots = 1 << 8
	// After this many prompts in a row have had the same change, only a sample is searched closely.
	habitStreak = 64
)

// A habit is a change that keeps coming after the same start and before the same text.
type habit struct {
	tag     uint32
	prompts int
	// These are from the last close search, which saw the text repeat up to end.
	offset, end int
	part        record.Part
}

// habitOf returns nil unless the prompt's far chunks show a repeat.
func (h *History) habitOf(start uint64) *habit {
	isSeen := func(c chunk) bool { return c.seen }
	first := slices.IndexFunc(h.far, isSeen)
	if h.Thorough || first < 0 || !slices.ContainsFunc(h.far[first+1:], isSeen) {
		return nil
	}
	tag := tagOf(blockkey.Chain(start, h.far[first].hash))
	known := &h.habits[tag/2%habitSlots]
	if known.tag != tag {
		*known = habit{tag: tag}
	}
	return known
}

// covers counts a prompt, and reports whether it needs no close search.
func (b *habit) covers() bool {
	if b == nil || b.prompts < habitStreak || b.prompts%promptsPerSearch == 0 {
		return false
	}
	b.prompts++
	return true
}

// follow takes the result of a close search, which is nil if it found no short change.
func (b *habit) follow(found *site, end int) {
	switch {
	case b == nil:
	case found == nil:
		b.prompts = 0
	default:
		b.prompts, b.offset, b.end, b.part = b.prompts+1, found.offset, end, found.part
	}
}
