package history

import (
	"math"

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
)

// digestedBytes is how much of the content the digest covers.
func (p *prompt) digestedBytes() int { return min(p.Bytes, record.MaxSketchBlocks*block) }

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
			chunks = append(chunks, c)
		}
	}
	return chunks
}

// nextChunk returns the first chunk within reach of an offset. They come once in spacing bytes, on average. Text that
// repeats one phrase may have none, and then the place that came closest is taken (TestAValueIsFoundBeforeOneRepeatedPhrase).
func (p *prompt) nextChunk(from, spacing, reach int) (chunk, bool) {
	step := token
	if p.OfBytes {
		step = 1
	}
	digest, end := p.Digest, min(from+reach, p.digestedBytes()-chunkBytes)
	threshold := math.MaxUint64 / uint64(spacing/step)
	lowest := uint64(math.MaxUint64) // a rank above an offset, so that the loop needs no branch for it
	for at := from; at < end; {
		// A rank takes half a window, so one window serves for that many offsets.
		window, stop := digest.Window(at), min(end, at+chunkBytes/2)
		for ; at < stop; at, window = at+step, window>>(step&7) {
			r := rank(window)
			if r < threshold {
				return chunk{offset: at, hash: digest.Window(at)}, true
			}
			lowest = min(lowest, r&^math.MaxUint32|uint64(at))
		}
	}
	if end < from+reach {
		return chunk{}, false
	}
	best := int(uint32(lowest))
	return chunk{offset: best, hash: digest.Window(best)}, true
}

// rank hashes the start of a window. Without the constant, neighbouring windows would have related ranks.
func rank(window uint64) uint64 { return (uint64(uint32(window)) ^ 0x1b873593) * blockkey.Multiplier }
