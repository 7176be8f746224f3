package simulate

import (
	"slices"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/prefixindex"
)

// The tokens that a ChatML template puts around the messages that a replay
// sends. Every message opens with the same token, then its role and a newline.
var (
	messageStart  = enginemodel.Run{First: 10, Tokens: 1}
	systemRole    = enginemodel.Run{First: 20, Tokens: 2}
	userRole      = enginemodel.Run{First: 30, Tokens: 2}
	assistantRole = enginemodel.Run{First: 40, Tokens: 2}
	messageEnd    = enginemodel.Run{First: 50, Tokens: 2}
)

// Runs in a system message, besides its segments; and in a turn with its answer.
const systemRuns, turnRuns = 3, 8

// opening returns what every prompt of a session starts with, with room to
// append its turns.
func opening(session *replay.Session) []enginemodel.Run {
	turns := len(session.Turns)
	if session.Standalone {
		turns = 1
	}
	runs := make([]enginemodel.Run, 0, systemRuns+len(session.Prefix)+turnRuns*turns)
	if len(session.Prefix) == 0 {
		return runs
	}
	role := systemRole
	if allPrefix(session) {
		role = userRole
	}
	runs = append(runs, messageStart, role)
	for _, segment := range session.Prefix {
		runs = append(runs, runOf(segment))
	}
	return append(runs, messageEnd)
}

// allPrefix reports whether the prefix is the user's first message, as in a trace.
func allPrefix(session *replay.Session) bool {
	return len(session.Prefix) > 0 && session.Turns[0].Input.Tokens == 0
}

// compose sets the request's prompt and output to those of the current turn.
// Engines keep the runs, so earlier turns' are never overwritten.
func (c *conversation) compose(r *enginemodel.Request) {
	turn := &c.session.Turns[c.turn]
	runs := c.history
	if c.session.Standalone && c.turn > 0 {
		runs = slices.Clip(runs)
	}
	if c.turn > 0 || !allPrefix(c.session) {
		runs = append(runs, messageStart, userRole, runOf(turn.Input), messageEnd)
	}
	runs = append(runs, messageStart, assistantRole)
	asked := len(runs)
	runs = append(runs, enginemodel.Run{First: c.ownToken(), Tokens: max(0, turn.OutputTokens)}, messageEnd)
	r.PromptRuns, r.OutputRuns = runs[:asked], runs[asked:asked+1]
	if !c.session.Standalone {
		c.history = runs
	}
}

// ownToken starts a run that no other request has.
func (c *conversation) ownToken() uint64 {
	return scramble(scramble(^uint64(c.index)) + uint64(c.turn))
}

// runOf scrambles the ID, because a trace's are consecutive numbers and their
// runs would overlap.
func runOf(segment replay.Segment) enginemodel.Run {
	return enginemodel.Run{First: scramble(segment.ID), Tokens: max(0, segment.Tokens)}
}

func scramble(x uint64) uint64 {
	const odd = 0xd6e8feb86659fd93
	x = (x ^ x>>32 + odd) * odd
	x = (x ^ x>>32) * odd
	return x ^ x>>32
}

func countTokens(runs []enginemodel.Run) int {
	tokens := 0
	for _, run := range runs {
		tokens += run.Tokens
	}
	return tokens
}

// blockHasher turns runs into the prompt that the router's index sees.
type blockHasher struct{ ids []uint64 }

func (h *blockHasher) prompt(runs []enginemodel.Run) prefixindex.Prompt {
	const block = prefixindex.BlockTokens
	ids, tokens, partial := h.ids[:0], 0, uint64(0)
	for _, run := range runs {
		next, left, filled := run.First, run.Tokens, tokens%block
		tokens += left
		for left > 0 {
			for ; filled == 0 && left >= block; next, left = next+block, left-block {
				ids = append(ids, next)
			}
			if left == 0 {
				break
			}
			// A block of several runs is named by a hash of its pieces.
			taken := min(left, block-filled)
			partial = scramble(partial+next) + uint64(taken)
			if filled+taken == block {
				ids, partial = append(ids, partial), 0
			}
			next, left, filled = next+uint64(taken), left-taken, 0
		}
	}
	h.ids = ids
	return index.FromBlocks(nil, ids, tokens)
}
