package scheduler_test

import (
	"testing"

	"github.com/warmpath/warmpath/internal/scheduler"
)

func mispredicted(calls []*call, tolerance int) (count int) {
	for _, c := range calls {
		if miss := c.lease.MatchedTokens - c.cached; max(miss, -miss) > tolerance {
			count++
		}
	}
	return count
}

func TestPredictionFollowsTheEngine(t *testing.T) {
	tests := []struct {
		name       string
		traffic    chats
		poolTokens int
		allowed    int // predictions off by more than 128 tokens
	}{
		{"quoted answers are cached", chats{system: 500, question: 200, answer: 400}, roomyPool, 0},
		{"short questions end in the same block", chats{system: 520, question: 20, answer: 400}, roomyPool, 0},
		{"prompts start shorter than a block", chats{question: 20, answer: 400}, roomyPool, 0},
		{"the previous turn ended far back", chats{system: 500, question: 4200, answer: 400}, roomyPool, 0},
		// Only the turns that leave before the first report is in are wrong.
		{"the template drops the reasoning", chats{system: 500, question: 200, answer: 400, reasoning: 300}, roomyPool, 3},
		{"the chats outgrow the fleet", chats{system: 500, question: 200, answer: 400}, 8000, 9},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			test.traffic.count, test.traffic.turns, test.traffic.inFlight = 16, 6, 3
			inEveryMode(t, 2, func(t *testing.T, f *fleet) {
				if got := mispredicted(f.grow(3, test.poolTokens).chat(test.traffic), 128); got > test.allowed {
					t.Errorf("%d of 96 predictions were off by more than 128 tokens; want at most %d", got, test.allowed)
				}
			})
		})
	}
}

func TestAnswersAreCreditedAgainWhenTheyAreKeptAgain(t *testing.T) {
	f := newFleet(t, scheduler.Options{}, realistic, true).grow(2, roomyPool)
	traffic := chats{count: 8, turns: 6, inFlight: 1, question: 200, answer: 400, reasoning: 300}
	f.chat(traffic)
	traffic.reasoning = 0
	if got := mispredicted(f.chat(traffic)[24:], 2); got > 0 {
		t.Errorf("%d predictions were still off after 16 reports", got)
	}
}
