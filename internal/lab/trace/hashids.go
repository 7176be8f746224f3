package trace

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// The block sizes of the published traces.
const mooncakeBlockTokens, bailianBlockTokens = 512, 16

// hashIDsParser reads Mooncake's records and Qwen-Bailian's, which have the same fields in other units.
type hashIDsParser struct {
	clock       clock
	blockTokens int
	assumed     bool

	withIDs, withoutIDs, withParent int
}

func newHashIDsParser(options Options, blockTokens int, timeUnit time.Duration) *hashIDsParser {
	return &hashIDsParser{clock: newClock(options, timeUnit), blockTokens: cmp.Or(options.BlockTokens, blockTokens), assumed: options.BlockTokens == 0}
}

func (p *hashIDsParser) parse(line string) (*request, error) {
	f, err := parseLine(line)
	if err != nil {
		return nil, err
	}
	at, atErr := p.clock.read(f["timestamp"])
	promptTokens, promptErr := f.tokens("input_length")
	outputTokens, outputErr := f.tokens("output_length")
	blocks, blocksErr := chainIDs(f["hash_ids"])
	if err := cmp.Or(atErr, promptErr, outputErr, blocksErr); err != nil {
		return nil, err
	}
	switch {
	case len(blocks) > 0 && !covers(len(blocks), p.blockTokens, promptTokens):
		return nil, p.wrongSize(len(blocks), promptTokens)
	case len(blocks) > 0:
		p.withIDs++
	case promptTokens >= p.blockTokens:
		p.withoutIDs++
	}
	_, hasParent := parseNumber(f["parent_chat_id"]) // a first turn has -1
	if hasParent {
		p.withParent++
	}
	return &request{at: at, promptTokens: promptTokens, outputTokens: outputTokens, blocks: blocks, blockTokens: p.blockTokens, quotesAnswer: hasParent}, nil
}

// covers allows a partial last block to have an id or not.
func covers(blocks, blockTokens, promptTokens int) bool {
	return blocks == promptTokens/blockTokens || blocks == (promptTokens+blockTokens-1)/blockTokens
}

func (p *hashIDsParser) wrongSize(blocks, promptTokens int) error {
	likely := ""
	for size := 1; size <= promptTokens && likely == ""; size *= 2 {
		if covers(blocks, size, promptTokens) {
			likely = fmt.Sprintf(" (%d would fit this line)", size)
		}
	}
	return fmt.Errorf("input_length %d is %d blocks of %d tokens, but hash_ids has %d; give the file's block size with --%s%s",
		promptTokens, (promptTokens+p.blockTokens-1)/p.blockTokens, p.blockTokens, blocks, BlockTokensFlag, likely)
}

// chainIDs makes each id stand for those before it too. Mooncake's ids
// already do, but Qwen-Bailian numbers each block by its own text.
func chainIDs(array string) (blocks []uint64, err error) {
	if array == "" {
		return nil, nil
	}
	blocks = make([]uint64, 0, strings.Count(array, ",")+1)
	var id uint64
	var digest xxhash.Digest
	valid := true
	err = pyjson.Elements(array, func(element string) {
		element = strings.TrimSuffix(strings.Trim(element, `"`), ".0")
		_, notWhole := strconv.ParseUint(strings.TrimPrefix(element, "-"), 10, 64)
		valid = valid && notWhole == nil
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

func (p *hashIDsParser) describe(t *Trace) {
	p.clock.describe(t)
	t.Flags = append(t.Flags, BlockTokensFlag)
	if p.assumed && p.withIDs > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Each of hash_ids is taken to cover %d tokens; --%s changes that.", p.blockTokens, BlockTokensFlag))
	}
	if p.withoutIDs > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Requests without hash_ids share nothing with others: %d.", p.withoutIDs))
	}
	if p.withParent > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Of %d later turns, %d extend their parent and its answer, and wait for that answer and then for the recorded gap. The rest are played alone.",
			p.withParent, replay.CountRequests(t.Sessions)-len(t.Sessions)))
	}
}
