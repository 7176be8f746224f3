package trace

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// MooncakeBlockTokens is the block size of the published Mooncake traces.
const MooncakeBlockTokens = 512

type mooncakeParser struct {
	blockTokens int
	withoutIDs  int
}

func (p *mooncakeParser) parse(_ string, f fields) (*request, error) {
	at, atErr := f.timestamp()
	promptTokens, promptErr := f.tokens("input_length")
	outputTokens, outputErr := f.tokens("output_length")
	blocks, blocksErr := chainIDs(f["hash_ids"])
	if err := cmp.Or(atErr, promptErr, outputErr, blocksErr); err != nil {
		return nil, err
	}
	// A partial last block may have an id or not.
	whole, all := promptTokens/p.blockTokens, (promptTokens+p.blockTokens-1)/p.blockTokens
	switch count := len(blocks); {
	case count == 0 && whole > 0:
		p.withoutIDs++
	case count != whole && count != all:
		return nil, fmt.Errorf("input_length %d is %d blocks of %d tokens, but hash_ids has %d; give the file's block size with --trace-block-tokens",
			promptTokens, all, p.blockTokens, count)
	}
	return &request{at: at, promptTokens: promptTokens, outputTokens: outputTokens, blocks: blocks, blockTokens: p.blockTokens}, nil
}

// chainIDs makes each id stand for those before it too. The published traces'
// ids already do, but some tools number each block by its own text.
func chainIDs(array string) (blocks []uint64, err error) {
	if array == "" {
		return nil, nil
	}
	var id uint64
	var digest xxhash.Digest
	valid := true
	err = pyjson.Elements(array, func(element string) {
		element = strings.TrimSuffix(strings.Trim(element, `"`), ".0")
		_, notSigned := strconv.ParseInt(element, 10, 64)
		_, notUnsigned := strconv.ParseUint(element, 10, 64)
		valid = valid && (notSigned == nil || notUnsigned == nil)
		digest.ResetWithSeed(id)
		_, _ = digest.WriteString(element) // never fails
		id = digest.Sum64()
		blocks = append(blocks, id)
	})
	if err != nil || !valid {
		return nil, errors.New("hash_ids must be an array of whole numbers")
	}
	return blocks, nil
}

func (p *mooncakeParser) notes() []string {
	if p.withoutIDs == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Requests without hash_ids share nothing with others: %d.", p.withoutIDs)}
}
