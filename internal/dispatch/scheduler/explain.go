package scheduler

import (
	"math"
	"slices"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A costingPolicy tells what each candidate of its last Pick cost, in seconds.
type costingPolicy interface{ Costs() []float64 }

// leftOut has no reason if the request's Eligible refused the worker.
type leftOut struct {
	worker *worker
	reason record.Exclusion
}

// Explain describes the workers of the placement that Place has just made, as a record.Request does, and counts
// them. It asks whyNot about those that it shows and that the request's Eligible refused.
func (s *Scheduler) Explain(whyNot func(WorkerID) record.Exclusion) (candidates []record.Candidate, eligible, excluded int) {
	var costs []float64
	if policy, ok := s.policy.(costingPolicy); ok && s.policyChose {
		costs = policy.Costs()
	}
	if len(costs) != len(s.candidates) {
		costs = nil
	}
	shown := s.shown(costs)
	out := s.shownLeftOut(max(record.BestCandidates, record.MaxCandidates-len(shown)))
	candidates = make([]record.Candidate, len(shown), len(shown)+len(out))
	for n, i := range shown {
		c, w := &s.candidates[i], s.eligible[i]
		candidates[n] = record.Candidate{
			Worker: w.name, Chosen: w == s.chosen, MatchedTokens: s.predictions[w.slot].tokens, Open: c.Open, QueuedTokens: c.QueuedTokens,
			RunningTokens: c.RunningTokens, CapacityTokens: c.CapacityTokens, CostSeconds: math.NaN(),
		}
		if costs != nil {
			candidates[n].CostSeconds = costs[i]
		}
	}
	for _, left := range out {
		w := left.worker
		if left.reason == record.NotExcluded {
			left.reason = whyNot(w.id)
		}
		candidates = append(candidates, record.Candidate{
			Worker: w.name, LeftOut: left.reason, MatchedTokens: s.predictions[w.slot].tokens, Open: w.open, CostSeconds: math.NaN(),
		})
	}
	return candidates, len(s.candidates), len(s.leftOut)
}

// shownLeftOut returns as many as fit, with the one that holds the most.
func (s *Scheduler) shownLeftOut(room int) []leftOut {
	if len(s.leftOut) <= room {
		return s.leftOut
	}
	s.leftOut[room-1] = slices.MaxFunc(s.leftOut[room-1:], func(a, b leftOut) int {
		return s.predictions[a.worker.slot].tokens - s.predictions[b.worker.slot].tokens
	})
	return s.leftOut[:room]
}

// shown returns the positions of the candidates to describe.
func (s *Scheduler) shown(costs []float64) []int {
	shown := s.positions[:0]
	if len(s.candidates) <= record.MaxCandidates {
		for i := range s.candidates {
			shown = append(shown, i)
		}
		return shown
	}
	longest := 0
	for i := range s.candidates {
		if s.candidates[i].MatchedTokens > s.candidates[longest].MatchedTokens {
			longest = i
		}
	}
	rank := func(i int) float64 {
		switch {
		case i == longest || s.eligible[i] == s.chosen:
			return math.Inf(-1)
		case costs == nil:
			return float64(s.candidates[i].Open)
		case math.IsNaN(costs[i]):
			return math.Inf(1)
		}
		return costs[i]
	}
	// An insertion sort keeps the lowest ranks.
	var ranks [record.BestCandidates]float64
	for i := range s.candidates {
		own := rank(i)
		if len(shown) < len(ranks) {
			shown = append(shown, i)
		} else if own >= ranks[len(ranks)-1] {
			continue
		}
		at := len(shown) - 1
		for ; at > 0 && ranks[at-1] > own; at-- {
			shown[at], ranks[at] = shown[at-1], ranks[at-1]
		}
		shown[at], ranks[at] = i, own
	}
	slices.Sort(shown)
	return shown
}
