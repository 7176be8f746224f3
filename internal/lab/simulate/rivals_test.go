package simulate

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/policies"
)

func TestRivalsFollowTheirRules(t *testing.T) {
	active := func(weight float64, tokens, shared []int) policies.Policy {
		return dynamo{weight, &activeBlocks{tokens: tokens, shared: shared}}
	}
	gauged := func(loads ...enginemodel.Load) policies.Policy {
		return &llmd{gauges: func(id int) enginemodel.Load { return loads[id] }}
	}
	// The prompt has 1,000 tokens and a pool 10,000. The second worker must win, narrowly.
	tests := []struct {
		name       string
		policy     policies.Policy
		candidates [2]policies.Candidate
	}{
		{"dynamo trades a miss for active tokens", active(1, []int{901, 0}, []int{0, 0}), [2]policies.Candidate{{MatchedTokens: 900}, {}}},
		{"at its weight", active(4, []int{0, 3599}, []int{0, 0}), [2]policies.Candidate{{}, {MatchedTokens: 900}}},
		{"counts queued prefill", active(1, []int{0, 99}, []int{0, 0}), [2]policies.Candidate{{QueuedTokens: 100}, {}}},
		{"and an active prefix once", active(1, []int{0, 899}, []int{0, 900}), [2]policies.Candidate{}},
		{"llm-d takes the longest queue for over 2/3 of the prompt", gauged(enginemodel.Load{}, enginemodel.Load{Waiting: 50}), [2]policies.Candidate{{}, {MatchedTokens: 670}}},
		{"but not for less", gauged(enginemodel.Load{Waiting: 1}, enginemodel.Load{}), [2]policies.Candidate{{MatchedTokens: 660}, {}}},
		{"and weighs the pool alike", gauged(enginemodel.Load{UsedTokens: 5000}, enginemodel.Load{}), [2]policies.Candidate{{MatchedTokens: 330}, {}}},
		{"lmetric multiplies", lmetric{}, [2]policies.Candidate{{}, {MatchedTokens: 901, Open: 9}}},
		{"queued tokens too", lmetric{}, [2]policies.Candidate{{MatchedTokens: 900, QueuedTokens: 401, Open: 1}, {}}},
	}
	for _, test := range tests {
		for i := range test.candidates {
			test.candidates[i].ID, test.candidates[i].CapacityTokens = uint64(i), 10_000
		}
		for seed := range uint64(8) { // a tie would show
			request := &policies.Request{PromptTokens: 1000, Rand: rand.New(rand.NewPCG(seed, 0))}
			if test.policy.Pick(request, test.candidates[:]).Index != 1 {
				t.Errorf("%s: chose the first", test.name)
			}
		}
	}
}

func TestActiveBlocksCountASharedPrefixOnce(t *testing.T) {
	system := enginemodel.Run{First: 1000, Tokens: 100}
	a, b := []enginemodel.Run{system, {First: 2000, Tokens: 20}}, []enginemodel.Run{system, {First: 3000, Tokens: 3}}
	active := newActiveBlocks(2)
	want := func(tokens, shared []int) {
		t.Helper()
		if active.consider(a); !slices.Equal(active.tokens, tokens) || !slices.Equal(active.shared, shared) {
			t.Fatalf("%v active and %v shared, want %v and %v", active.tokens, active.shared, tokens, shared)
		}
	}
	active.add(0, a, 1)
	active.add(0, b, 1)
	active.add(1, b, 1)
	want([]int{123, 103}, []int{120, 100})
	active.add(0, a, -1)
	active.add(1, b, -1)
	want([]int{103, 0}, []int{100, 0})
	if active.add(0, b, -1); len(active.users) > 0 {
		t.Errorf("%v is left", active.users)
	}
}
