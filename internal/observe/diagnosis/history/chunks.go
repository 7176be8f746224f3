package history

import (
	"math"
	"math/bits"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// A chunk is a short piece of a prompt. Its content decides where it starts, so
// the same text gives the same chunks when a value before it grows or shrinks.
type chunk struct {
	offset int
	hash   uint64
	seen   bool
}

const (
	chunkBytes = record.WindowBytes // 16 tokens

	// Near chunks cover the text just after the point where a prompt leaves the
	// known ones. They show how large the change is.
	nearBytes   = 384 * token
	nearSpacing = 16 * token
	// nearStep bounds their number. Without it, a run of one token could be all chunks.
	nearStep = 2 * token

	// Far chunks show how long the text goes on repeating. They are probes, each
	// an eighth further in, so a prompt of any length has a few dozen.
	farSpacing = 64 * token
	farStep    = 128 * token
	farGrowth  = 8
	// A far chunk is longer than the field names that recur between the values of records (TestNewRecordsWithOldFieldsAreNoChange).
	farBytes = 4 * chunkBytes
)

// digestedBytes is how much of the content the digest covers.
func (p *prompt) digestedBytes() int { return min(p.Bytes, p.Digest.Bytes()) }

func (p *prompt) appendNear(chunks []chunk, from int) []chunk {
	for end := from + nearBytes; from < end; {
		c, ok := p.nextChunk(from, nearSpacing, 4*nearSpacing)
		if !ok {
			break
		}
		chunks, from = append(chunks, c), c.offset+nearStep
	}
	return chunks
}

func (p *prompt) appendFar(chunks []chunk, from int) []chunk {
	for probe := 0; probe < p.digestedBytes(); probe += max(farStep, probe/farGrowth/token*token) {
		if probe < from {
			continue
		}
		if c, ok := p.nextChunk(probe, farSpacing, farStep); ok {
			chunks = p.appendLengthened(chunks, c)
		}
	}
	return chunks
}

// appendLengthened appends near chunks at the length of far ones, where the digest reaches that far.
func (p *prompt) appendLengthened(chunks []chunk, near ...chunk) []chunk {
	for _, c := range near {
		end := c.offset + farBytes
		if end >= p.digestedBytes() {
			break
		}
		c.hash = p.chained(c.hash, c.offset+chunkBytes, end)
		chunks = append(chunks, c)
	}
	return chunks
}

// chained adds the text between two offsets to a hash.
func (p *prompt) chained(hash uint64, from, to int) uint64 {
	for at := from; at < to; at += chunkBytes {
		hash = blockkey.Chain(hash, p.Digest.Window(at))
	}
	return hash
}

// appendAll takes every chunk at that spacing, but no more than four times as many as ordinary text has.
func (p *prompt) appendAll(chunks []chunk, spacing int) []chunk {
	end, most := p.digestedBytes()-chunkBytes, 4*p.digestedBytes()/spacing
	pattern := p.patternOf(spacing)
	for at := 0; at < end && len(chunks) < most; at += startsPerWindow {
		for starts := pattern.starts(p.Digest.Window(at)); starts != 0; starts &= starts - 1 {
			if offset := at + bits.TrailingZeros64(starts); offset < end {
				chunks = append(chunks, chunk{offset: offset, hash: p.Digest.Window(offset)})
			}
		}
	}
	return chunks
}

// nextChunk returns the first chunk within reach of an offset. They come once in spacing bytes, on average. Text that
// repeats one phrase may have none, and then its lowest window is taken (TestAValueIsFoundBeforeOneRepeatedPhrase).
func (p *prompt) nextChunk(from, spacing, reach int) (chunk, bool) {
	pattern, end := p.patternOf(spacing), min(from+reach, p.digestedBytes()-chunkBytes)
	for at := from; at < end; at += startsPerWindow {
		if offset := at + bits.TrailingZeros64(pattern.starts(p.Digest.Window(at))); offset < min(end, at+startsPerWindow) {
			return chunk{offset: offset, hash: p.Digest.Window(offset)}, true
		}
	}
	if end < from+reach {
		return chunk{}, false
	}
	lowest := chunk{offset: from, hash: math.MaxUint64}
	for at := from; at < end; at += p.unit() {
		if window := p.Digest.Window(at); window < lowest.hash {
			lowest = chunk{offset: at, hash: window}
		}
	}
	return lowest, true
}

// unit is the bytes of one token id, or one.
func (p *prompt) unit() int {
	if p.OfBytes {
		return 1
	}
	return token
}

// startsPerWindow leaves room in a window for the longest pattern, and the bits that are mixed into it.
const startsPerWindow = 40

// A pattern is a zero and then ones, which cannot overlap itself. A chunk starts where it does.
type pattern struct {
	ones int
	// offsets has the bits at which a chunk may start.
	offsets uint64
}

func (p *prompt) patternOf(spacing int) pattern {
	offsets := uint64(1<<startsPerWindow - 1)
	if !p.OfBytes {
		offsets &= 0x1111111111111111
	}
	return pattern{bits.TrailingZeros(uint(spacing/p.unit())) - 1, offsets} //nolint:gosec // it is positive
}

// starts tests all of a window's offsets at once. It mixes three bits into each, since those of text lean one way.
func (p pattern) starts(window uint64) uint64 {
	mixed := window ^ window>>5 ^ window>>14
	starts := ^mixed & p.offsets
	for range p.ones {
		mixed >>= 1
		starts &= mixed
	}
	return starts
}
