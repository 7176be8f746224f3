package trace

import (
	"slices"
	"time"
)

// linkTurns finds the chats among requests that are in order of arrival. It
// returns the index of each request's next turn, or zero, and which requests
// are such turns.
//
// A worker caches the answers that it writes. A replayed answer is another
// text, so a later turn hits it only if it is replayed as a turn, quoting that
// answer, and not as its recorded blocks. Those blocks then never reach the
// worker, so a turn is linked only if no request outside its chat shares them.
func linkTurns(requests []request) (nextTurn []int, isLaterTurn []bool) {
	nextTurn, isLaterTurn = make([]int, len(requests)), make([]bool, len(requests))
	if !slices.ContainsFunc(requests, func(r request) bool { return r.quotesAnswer }) {
		return nextTurn, isLaterTurn
	}
	uses := map[uint64]int{}
	// A request owns its last whole block if it was the first to have it. Any
	// that ends within a shared system prompt owns nothing.
	owners := map[uint64]int{}
	for i := range requests {
		if whole := requests[i].wholeBlocks(); len(whole) > 0 && uses[whole[len(whole)-1]] == 0 {
			owners[whole[len(whole)-1]] = i
		}
		for _, id := range requests[i].blocks {
			uses[id]++
		}
	}

	laterTurns := make([]int, len(requests))
	for i := len(requests) - 1; i > 0; i-- {
		turn := &requests[i]
		if !turn.quotesAnswer {
			continue
		}
		for firstNew := len(turn.wholeBlocks()) - 1; firstNew > 0; firstNew-- {
			owner, owned := owners[turn.blocks[firstNew-1]]
			if !owned {
				continue
			}
			if owner < i && nextTurn[owner] == 0 && turn.follows(&requests[owner]) && uses[turn.blocks[firstNew]] == 1+laterTurns[i] {
				nextTurn[owner], isLaterTurn[i], laterTurns[owner] = i, true, 1+laterTurns[i]
			}
			break
		}
	}
	return nextTurn, isLaterTurn
}

// Rates do not scale pauses, so a user who comes back after days would stretch any run as long.
const longestChatPause = 10 * time.Minute

// linkChats adds the turns of requests that name their chat, and have no blocks to show what they share.
func linkChats(requests []request, nextTurn []int, isLaterTurn []bool) {
	latest := map[uint64]int{}
	for i := range requests {
		turn := &requests[i]
		if turn.chat == 0 {
			continue
		}
		if j, seen := latest[turn.chat]; seen && turn.follows(&requests[j]) && turn.at-requests[j].at-requests[j].duration <= longestChatPause {
			nextTurn[j], isLaterTurn[i] = i, true
		}
		latest[turn.chat] = i
	}
}

// wholeBlocks leaves out a last block that the next turn may fill further.
func (r *request) wholeBlocks() []uint64 {
	if len(r.blocks)*r.blockTokens == r.promptTokens {
		return r.blocks
	}
	return r.blocks[:max(0, len(r.blocks)-1)]
}

// follows reports whether r came late enough, and is long enough, to quote the
// whole of an earlier request's answer.
func (r *request) follows(earlier *request) bool {
	return r.at >= earlier.at+earlier.duration && r.promptTokens > earlier.promptTokens+earlier.outputTokens
}
