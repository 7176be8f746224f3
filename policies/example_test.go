package policies_test

import (
	"fmt"

	"github.com/warmpath/warmpath/policies"
)

// shortestPrefill takes the worker that should produce the first token soonest.
type shortestPrefill struct{}

func (shortestPrefill) Pick(r *policies.Request, candidates []policies.Candidate) policies.Choice {
	seconds := func(c policies.Candidate) float64 {
		return c.SecondsPerToken * float64(c.QueuedTokens+r.PromptTokens-c.MatchedTokens)
	}
	best := 0
	for i, c := range candidates {
		if seconds(c) < seconds(candidates[best]) {
			best = i
		}
	}
	return policies.Choice{Index: best}
}

// A policy is one method on plain values, so it can be tried without a router.
// To serve with it, return it from the NewPolicy field of router.Options.
func ExamplePolicy() {
	var policy policies.Policy = shortestPrefill{}
	candidates := []policies.Candidate{
		{ID: 1, MatchedTokens: 0, QueuedTokens: 0, SecondsPerToken: 50e-6},
		{ID: 2, MatchedTokens: 7000, QueuedTokens: 2000, SecondsPerToken: 50e-6},
	}
	choice := policy.Pick(&policies.Request{PromptTokens: 8000}, candidates)
	fmt.Println("worker", candidates[choice.Index].ID)
	// Output: worker 2
}
