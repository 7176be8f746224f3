package scheduler_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

func TestExplainKeepsTheTellingCandidates(t *testing.T) {
	const workers, holder = 100, 57
	for _, name := range []string{"cache_aware", "least_load", "round_robin"} {
		policy, _ := policies.New(name, policies.Options{})
		s := scheduler.New(scheduler.Options{Policy: policy})
		for id := range scheduler.WorkerID(workers) {
			s.Join(epoch, id, 0)
			s.SetName(id, fmt.Sprint(id))
			for range id {
				s.MirrorLoad(epoch, id, 1000, 0, true)
			}
		}
		request := scheduler.Request{Prompt: blocks([]uint64{1, 2, 3}, 1), Stream: true}
		s.Finish(epoch, s.Mirror(epoch, holder, request), scheduler.Outcome{})

		lease := s.Place(epoch, request)
		candidates, eligible, _ := s.Explain(nil)
		if eligible != workers || len(candidates) != record.BestCandidates || lease.LongestMatch != 192 {
			t.Fatalf("%s: %d candidates of %d, with a longest match of %d", name, len(candidates), eligible, lease.LongestMatch)
		}
		if last := candidates[len(candidates)-1]; last.Worker != fmt.Sprint(holder) || last.MatchedTokens != 192 || last.Open != holder {
			t.Errorf("%s: the holder is shown as %+v", name, last)
		}
		chosen := slices.IndexFunc(candidates, func(c record.Candidate) bool { return c.Chosen })
		if chosen < 0 || candidates[chosen].Worker != fmt.Sprint(lease.Worker) {
			t.Fatalf("%s: worker %d is not shown as chosen in %+v", name, lease.Worker, candidates)
		}
		for i, c := range candidates[:len(candidates)-1] {
			if c.Open != i || math.IsNaN(c.CostSeconds) != (name == "round_robin") || c.CostSeconds < candidates[chosen].CostSeconds {
				t.Errorf("%s: candidate %d is %+v, beside the chosen %+v", name, i, c, candidates[chosen])
			}
		}
	}
}

func TestExplainKeepsTheHolderAmongManyLeftOutAndAllocatesOnce(t *testing.T) {
	const workers, holder = 100, 57
	s := scheduler.New(scheduler.Options{})
	for id := range scheduler.WorkerID(workers) {
		s.Join(epoch, id, 0)
		s.SetName(id, fmt.Sprint(id))
	}
	request := scheduler.Request{Prompt: blocks([]uint64{1, 2, 3}, 1), Eligible: func(id scheduler.WorkerID) bool { return id < 2 }}
	s.Finish(epoch, s.Mirror(epoch, holder, request), scheduler.Outcome{})
	s.Place(epoch, request)

	down := func(scheduler.WorkerID) record.Exclusion { return record.ExcludedDown }
	candidates, eligible, leftOut := s.Explain(down)
	if len(candidates) != record.MaxCandidates || eligible != 2 || leftOut != workers-2 {
		t.Fatalf("%d are shown, of %d eligible and %d left out", len(candidates), eligible, leftOut)
	}
	if last := candidates[len(candidates)-1]; last.Worker != fmt.Sprint(holder) || last.MatchedTokens != 192 || last.LeftOut != record.ExcludedDown {
		t.Errorf("the holder is shown as %+v", last)
	}
	if allocations := testing.AllocsPerRun(10, func() { s.Explain(down) }); allocations > 1 {
		t.Errorf("an explanation makes %v allocations", allocations)
	}
}
