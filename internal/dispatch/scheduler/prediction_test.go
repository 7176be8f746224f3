package scheduler_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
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

func TestASilentFlushShowsInPromptsWithFewTokensOfTheirOwn(t *testing.T) {
	for _, c := range []chats{
		{system: 24, question: 156},
		{system: 2007, question: 157},
		{system: 27, question: 23, answer: 300},
		{system: 27, question: 63, answer: 300},
		{system: 27, question: 113, answer: 300},
		{system: 1001, question: 30, answer: 300},
	} {
		t.Run(fmt.Sprint(c.system, "+", c.question, "+", c.answer), func(t *testing.T) {
			f := newFleet(t, scheduler.Options{}, realistic, true).grow(1, roomyPool)
			system := f.text(c.system)
			earlier := f.keepInFlight(1, 20, func() *call {
				return &call{prompt: slices.Concat(system, f.text(c.question)), answer: f.text(max(1, c.answer))}
			})
			if !f.engines[0].Flush() {
				t.Fatal("the engine did not flush")
			}
			var later []*call
			for _, first := range slices.Backward(earlier) {
				next := &call{prompt: first.prompt, answer: f.text(1)}
				next.quotes = c.answer > 0
				if next.quotes {
					next.prompt = slices.Concat(first.prompt, first.answer, f.text(c.question))
				}
				f.send(next)
				later = append(later, f.run()...)
			}
			if got := mispredicted(later, 128); got == 0 || got > 3 {
				t.Errorf("%d of 20 predictions were off by more than 128 tokens; want 1 to 3", got)
			}
			if f.Indexing(0).Expiries == 0 {
				t.Error("the flush was not noticed")
			}
		})
	}
}

func TestADroppedAnswerIsNoLossOnAWorkerThatHidesItsPageSize(t *testing.T) {
	for _, page := range []int{1, 16, 64} {
		f := newFleet(t, scheduler.Options{}, realistic, true).grow(1, roomyPool)
		place := func(prompt []uint32, cached int) {
			lease := f.Place(epoch, scheduler.Request{Prompt: index.FromTokens(nil, prompt), QuotesAnswer: cached > 0})
			f.Finish(epoch, lease, scheduler.Outcome{OutputTokens: 300, PromptTokens: len(prompt), CachedTokens: cached / page * page, Reported: true})
		}
		for length := 127; length > 100; length-- {
			first := f.text(length)
			place(first, 0)
			place(slices.Concat(first, f.text(400)), length-2)
			if f.Indexing(0).Expiries > 0 {
				t.Fatalf("pages of %d: entries were dropped after a prompt of %d tokens", page, length)
			}
		}
	}
}
