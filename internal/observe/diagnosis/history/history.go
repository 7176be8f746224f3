// Package history remembers a model's prompts as hashes, and tells how much of
// a new one was sent before: from its start, and after a small change. What
// that meant for the cache is left to package diagnosis.
//
// Prompts are compared in the order in which their requests end. A History is
// safe for concurrent use.
//
// Beside each heuristic here stands the name of a test that fails without it.
package history

import (
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Offsets are in bytes of a prompt's content. A token id takes four, and so
// does a token of English, about.
const (
	token = 4
	block = index.BlockTokens * token
)

// A Comparison is how a prompt compares with earlier ones. Its lengths are in the router's own tokens.
type Comparison struct {
	// BlockTokens is the length of a block. Without a tokenizer it varies with the text.
	BlockTokens int
	// SeenBlocks and SeenTokens are the longest start that an earlier prompt had.
	SeenBlocks, SeenTokens int
	// AnswerTokens is about where the last quoted answer starts, or zero.
	AnswerTokens int
	// Change is zero unless earlier text comes back after SeenTokens.
	Change Change
}

// A Change is a small difference from another prompt, after which the two go on alike.
type Change struct {
	// PositionTokens is where they differ, and EndTokens how far they are alike again.
	PositionTokens, EndTokens int
	Part                      Part
}

// A Part is one message of a chat, or its tools. It is zero for other prompts.
type Part struct {
	Role    string
	Message int
}

// ToolsRole is the Role of the Part that is a chat's tools.
const ToolsRole = "tools"

// A History has a fixed size, which it takes at the first whole block. Each new hash
// overwrites whatever had its slot. The zero value is ready to use.
type History struct {
	// Thorough keeps every block and searches every prompt for a change, whatever that costs.
	Thorough bool

	mu sync.Mutex
	*tables
	sites  *sites
	budget budget

	near, far []chunk // scratch
}

// tables holds no pointers, so the collector does not read it.
type tables struct {
	blocks blocks
	marks  marks
}

// A prompt is the sketch of a request that ran from placed to ended.
type prompt struct {
	*record.Sketch
	placed, ended time.Time
}

// key returns the key of the prompt's first blocks.
func (p *prompt) key(blocks int) uint64 {
	if blocks == 0 {
		return p.Partition
	}
	return p.Keys[blocks-1]
}

func (p *prompt) tokensAt(offset int) int {
	return int(int64(offset) * int64(p.Tokens) / int64(max(1, p.Bytes)))
}

// Compare compares a prompt with those that were placed before it, and remembers it.
func (h *History) Compare(sketch *record.Sketch, placed, ended time.Time) Comparison {
	p := &prompt{sketch, placed, ended}
	c := Comparison{BlockTokens: max(1, p.tokensAt(block)), AnswerTokens: p.tokensAt(lastAnswer(p))}
	if len(p.Keys) == 0 {
		return c
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tables == nil {
		h.tables, h.sites = new(tables), new(sites)
		h.preferHugePages()
	}

	known, last := h.blocks.longestStart(p, false)
	c.SeenBlocks = known
	if known > 0 && last.overtook(p) {
		c.SeenBlocks, _ = h.blocks.longestStart(p, true)
	}
	c.SeenTokens = p.tokensAt(c.SeenBlocks * block)

	at, end := h.findChange(p, known, last.site)
	siteTag := last.site
	if at != nil {
		siteTag = at.tag
		h.budget.reward()
	} else if earlier := h.sites.get(last.site, ended); earlier != nil && c.SeenBlocks < known && earlier.offset >= c.SeenBlocks*block {
		// A request that overtook this one found the change that this one brought (TestAChangeIsFoundInARequestThatWasOvertaken).
		at, end = earlier, min(earlier.end, known*block)
	}
	if at != nil {
		c.Change = Change{PositionTokens: p.tokensAt(at.offset), EndTokens: p.tokensAt(end), Part: at.part}
	}
	h.blocks.restoreLead(p, known, last)
	h.blocks.add(p, known, siteTag, h.Thorough)
	return c
}
