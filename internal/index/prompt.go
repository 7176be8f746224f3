package index

import (
	"encoding/binary"

	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// BlockTokens is the length of a block, the unit in which prompts are matched.
const BlockTokens = blockkey.Tokens

const (
	tokenBytes = 4

	// Text is cut into blocks of the same size as token ids are. English runs
	// near four bytes a token, so both kinds of block weigh about the same.
	blockBytes = BlockTokens * tokenBytes

	// A mark is a one-byte hash of markBytes of input. Marks tell apart
	// prompts that end inside the same block, such as short questions under
	// one system prompt. The previous turn ends near the end of this one, so
	// only the last markedBlocks blocks have them.
	// Scenario: TestChatsThatEndInTheSameBlockKeepTheirOwnAnswers.
	markBytes     = 8
	marksPerBlock = blockBytes / markBytes
	markedBlocks  = 64
)

// A Prompt is a prompt reduced to hashes. It is immutable and holds neither
// text nor tokens. The zero value is a prompt that could not be read: it has
// no tokens and matches nothing.
type Prompt struct {
	root        uint64   // hash of the kind and the partition
	keys        []uint64 // keys[i] covers the root and the whole blocks 0 to i
	tokens      int
	blockTokens float64 // an estimate for text, otherwise BlockTokens
	marks       []byte
	firstMarked int // the block at which marks start
}

// KeysOf returns the key of each of the prompt's whole blocks. The slice must not be changed.
func KeysOf(p Prompt) []uint64 { return p.keys }

// FromTokens hashes a prompt's token ids. The partition names whatever else
// separates the engine's caches, such as the adapter and the cache salt:
// prompts of different partitions never match. Neither slice is kept.
func FromTokens(partition []byte, tokens []uint32) Prompt {
	p := hashInput(blockkey.Root(blockkey.OfTokens, partition), blockkey.Bytes(tokens))
	p.tokens, p.blockTokens = len(tokens), BlockTokens
	return p
}

// FromBytes hashes a prompt's text, for when its token ids are not known. The
// estimated tokens are taken to be spread evenly over the text. Neither slice
// is kept.
func FromBytes(partition, text []byte, estimatedTokens int) Prompt {
	if len(text) == 0 {
		return Prompt{}
	}
	p := hashInput(blockkey.Root(blockkey.OfBytes, partition), text)
	p.tokens = max(1, estimatedTokens)
	p.blockTokens = float64(p.tokens) * blockBytes / float64(len(text))
	return p
}

// FromBlocks builds a prompt of the given length from one id for each whole
// block of [BlockTokens], for traces and simulations that have no tokens.
// Blocks with equal ids have equal contents. Ids past the last whole block are
// ignored, and tokens past the last id match nothing. Neither slice is kept.
func FromBlocks(partition []byte, ids []uint64, tokens int) Prompt {
	tokens = max(0, tokens)
	p := Prompt{root: blockkey.Root(blockkey.OfBlocks, partition), tokens: tokens, blockTokens: BlockTokens}
	p.keys = make([]uint64, min(len(ids), tokens/BlockTokens))
	key := p.root
	for i := range p.keys {
		key = blockkey.Chain(key, ids[i])
		p.keys[i] = key
	}
	p.firstMarked = len(p.keys) + 1
	return p
}

// Tokens returns the prompt's length.
func (p Prompt) Tokens() int { return p.tokens }

// PrefixKey returns a hash of the partition and the prompt's first tokens, which
// is the same in every process. The tokens are rounded down to whole blocks, but
// to no fewer than one; a block of text is 256 bytes, whatever its estimate.
// A shorter prompt is hashed whole. For the zero Prompt the key is zero.
func (p Prompt) PrefixKey(tokens int) uint64 {
	switch blocks := max(1, tokens/BlockTokens); {
	case p.tokens == 0:
		return 0
	case blocks <= len(p.keys):
		return p.keys[blocks-1]
	case len(p.keys) == 0:
		return p.endKey()
	default:
		return blockkey.Chain(p.keys[len(p.keys)-1], p.endKey())
	}
}

// tokensIn returns the length of the prompt's first blocks.
func (p *Prompt) tokensIn(blocks int) int { return int(float64(blocks) * p.blockTokens) }

// marksOf returns the marks of one block, whole or partial, if it has any.
func (p *Prompt) marksOf(block int) (marks []byte, ok bool) {
	if block < p.firstMarked {
		return nil, false
	}
	marks = p.marks[(block-p.firstMarked)*marksPerBlock:]
	return marks[:min(len(marks), marksPerBlock)], true
}

// endKey identifies what follows the last whole block: by its marks, or failing
// those by its length.
func (p *Prompt) endKey() uint64 {
	marks, ok := p.marksOf(len(p.keys))
	if !ok {
		return blockkey.Chain(^p.root, uint64(p.tokens))
	}
	key := p.root
	for _, mark := range marks {
		key = blockkey.Chain(key, uint64(mark))
	}
	return key
}

func hashInput(root uint64, input []byte) Prompt {
	p := Prompt{root: root, keys: make([]uint64, len(input)/blockBytes)}
	key := root
	for i := range p.keys {
		key = blockkey.Next(key, input[i*blockBytes:][:blockBytes])
		p.keys[i] = key
	}

	p.firstMarked = max(0, len(p.keys)-markedBlocks)
	marked := input[p.firstMarked*blockBytes:]
	p.marks = make([]byte, len(marked)/markBytes)
	for i := range p.marks {
		p.marks[i] = byte(binary.LittleEndian.Uint64(marked[i*markBytes:]) * blockkey.Multiplier >> 56)
	}
	return p
}
