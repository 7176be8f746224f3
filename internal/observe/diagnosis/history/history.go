// Package history remembers a model's prompts as hashes, and tells how much of
// a new one was sent before: from its start, and after a change. What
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

	"github.com/warmpath/warmpath/internal/base/hugepage"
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
	// Holder served the latest prompt that had SeenBlocks.
	Holder uint32
	// AnswerTokens is about where the last quoted answer starts, or zero, and QuotedTokens its length.
	AnswerTokens, QuotedTokens int
	// Earlier is the count for the prompt that drew that answer, if it is known and this one adds to it or has a Change up to the answer.
	Earlier Usage
	Turn    Turn
	// Change is zero unless another way of building the prompt would have had more than SeenTokens cached.
	Change Change
}

// A Change is a difference from earlier prompts, after which their text comes back.
type Change struct {
	Kind Kind
	// PositionTokens is where they differ. EndTokens is how much would have been seen without the change.
	PositionTokens, EndTokens int
	Part                      Part
}

// A Kind is a way in which prompts change.
type Kind uint8

// The kinds. Only a Value has a Part.
const (
	NoChange Kind = iota
	// A Value is short, or lies in a system prompt or the tools.
	Value
	Reordered
	// A chat's earlier turns are Dropped or Rewritten.
	Dropped
	Rewritten
)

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
	sites *sites
	// turns is apart, since even the shortest chat needs it.
	turns *turns
	// budget is for the searches for a value, and readingBudget for those that read a prompt whole.
	budget, readingBudget budget
	order                 order
	// openings are those of the latest repeats that looked like records.
	openings [32]uint64

	near, long, far []chunk // scratch
}

// tables holds no pointers, so the collector does not read it.
type tables struct {
	blocks blocks
	marks  marks
	pieces pieces
}

// A prompt is the sketch of a request that ran from placed to ended.
type prompt struct {
	*record.Sketch
	placed, ended time.Time
	holder        uint32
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

// Compare compares a prompt with those that were placed before it, and remembers it. The holder is any name for the cache that it went to.
func (h *History) Compare(sketch *record.Sketch, placed, ended time.Time, holder uint32) Comparison {
	p := &prompt{sketch, placed, ended, holder}
	answer := lastAnswer(p)
	c := Comparison{BlockTokens: max(1, p.tokensAt(block)), AnswerTokens: p.tokensAt(answer.start), QuotedTokens: p.tokensAt(answer.end - answer.start)}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.turns == nil {
		h.turns = new(turns)
	}
	if len(p.Keys) == 0 {
		c.Turn = h.turns.add(p, answer.message > 0)
		return c
	}
	if h.tables == nil {
		h.tables, h.sites = &hugepage.Make[tables](1)[0], new(sites)
	}

	known, last := h.blocks.longestStart(p, false)
	c.SeenBlocks, c.Holder = known, last.holder
	if known > 0 && last.overtook(p) {
		var earlier seenBlock
		c.SeenBlocks, earlier = h.blocks.longestStart(p, true)
		c.Holder = earlier.holder
	}
	c.SeenTokens = p.tokensAt(c.SeenBlocks * block)

	earlierSite := h.sites.get(last.site, ended)
	var at *site
	if before := h.turns.before(p, answer.message); before == nil {
		at = h.findChange(p, known, earlierSite)
	} else if before.leadsTo(p) {
		c.Earlier = before.usage
	} else if at = h.findEdit(p, known, earlierSite, before, answer); at != nil {
		c.Earlier = before.usage
	}
	siteTag := last.site
	if at != nil {
		siteTag = at.tag
	} else if earlierSite != nil && c.SeenBlocks < known && earlierSite.offset >= c.SeenBlocks*block {
		// A request that overtook this one found the change that this one brought (TestAChangeIsFoundInARequestThatWasOvertaken).
		at = new(*earlierSite)
		at.end = min(at.end, known*block)
	}
	if at != nil && at.end > at.offset {
		c.Change = Change{Kind: at.kind, PositionTokens: p.tokensAt(at.offset), EndTokens: p.tokensAt(at.end), Part: at.part}
	}
	c.Turn = h.turns.add(p, answer.message > 0)
	h.blocks.restoreLead(p, known, last)
	h.blocks.add(p, known, siteTag, h.Thorough)
	return c
}

// findEdit takes a prompt that follows an earlier one of its chat, but does not start with it. Had it done so, all up to the answer would have been seen.
func (h *History) findEdit(p *prompt, known int, earlierSite *site, before *turn, answer quote) *site {
	edit := site{offset: known*block + block/2, end: answer.start}
	if before.lead == p.lead() {
		if edit.kind = editOf(p, before, answer); edit.kind == NoChange {
			return nil
		}
		return &edit
	}
	// What is new in the system prompt or the tools must be computed wherever it stands.
	leadEnd, leadSeen := layoutOf(p).leadEnd(), known*block
	if at := h.findChange(p, known, earlierSite); at != nil {
		edit, leadSeen = *at, max(leadSeen, at.end)
	} else if edit.kind, edit.part = Value, (Part{Role: ToolsRole}); p.hasSystem() {
		edit.part = Part{Role: p.Messages[0].Role}
	}
	edit.end = answer.start - max(0, leadEnd-leadSeen)
	return &edit
}
