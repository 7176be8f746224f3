package trace

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	blockTokens = 64
	blockBytes  = 256
)

// hashBlocks hashes a body's token ids, or failing those the JSON of its prompt.
func hashBlocks(encoder *prompt.Encoder, route prompt.Route, body []byte, f fields) (blocks []uint64) {
	input := []byte(f["tools"] + f["messages"] + f["prompt"])
	if encoder != nil {
		if tokens, err := encoder.Encode(route, body); err == nil {
			input, _ = binary.Append(nil, binary.LittleEndian, tokens)
		}
	}
	id := xxhash.Sum64String(f["cache_salt"])
	for ; len(input) > 0; input = input[min(len(input), blockBytes):] {
		digest := xxhash.NewWithSeed(id)
		_, _ = digest.Write(input[:min(len(input), blockBytes)])
		id = digest.Sum64()
		blocks = append(blocks, id)
	}
	return blocks
}
