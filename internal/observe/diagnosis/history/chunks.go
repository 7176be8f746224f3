package history

import (
	"encoding/binary"
	"math"

	"github.com/cespare/xxhash/v2"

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
	chunkBytes = 16 * token

	// Near chunks cover the text just after the point where a prompt leaves the
	// known ones. They show how large the change is.
	nearBytes   = 384 * token
	nearSpacing = 16 * token
	// Without a least step, a run of one token could be all chunks.
	nearStep = 2 * token

	// Far chunks show how long the text goes on repeating. They are probes, each
	// an eighth further in, so a prompt of any length has a few dozen.
	farSpacing = 64 * token
	farStep    = 128 * token
	farGrowth  = 8
)

func (p *Prompt) appendNear(chunks []chunk, from int) []chunk {
	for end := from + nearBytes; from < end; {
		c, ok := p.nextChunk(from, nearSpacing, 4*nearSpacing)
		if !ok {
			break
		}
		chunks, from = append(chunks, c), c.offset+nearStep
	}
	return chunks
}

func (p *Prompt) appendFar(chunks []chunk, from int) []chunk {
	for probe := 0; probe < min(len(p.Content), maxBlocks*block); probe += max(farStep, probe/farGrowth/token*token) {
		if probe < from {
			continue
		}
		if c, ok := p.nextChunk(probe, farSpacing, farStep); ok {
			chunks = append(chunks, c)
		}
	}
	return chunks
}

// nextChunk returns the first chunk within reach of an offset. They come once
// in spacing bytes, on average. Text that repeats one phrase may have none, and
// then the place that came closest is taken.
func (p *Prompt) nextChunk(from, spacing, reach int) (chunk, bool) {
	if from+chunkBytes > len(p.Content) {
		return chunk{}, false
	}
	stride := token
	if p.OfBytes {
		stride = 1
	}
	text := p.Content[from:min(from+reach+chunkBytes, len(p.Content))]
	starts := len(text) - chunkBytes
	at, threshold := 0, math.MaxUint64/uint64(spacing/stride)
	for at < starts && rank(text[at:]) >= threshold {
		at += stride
	}
	if at >= starts {
		if starts < reach {
			return chunk{}, false
		}
		at = lowestRank(text, starts, stride)
	}
	return chunk{offset: from + at, hash: xxhash.Sum64(text[at : at+chunkBytes])}, true
}

func rank(text []byte) uint64 { return binary.LittleEndian.Uint64(text) * blockkey.Multiplier }

func lowestRank(text []byte, starts, stride int) (at int) {
	lowest := uint64(math.MaxUint64)
	for i := 0; i < starts; i += stride {
		if r := rank(text[i:]); r < lowest {
			lowest, at = r, i
		}
	}
	return at
}
