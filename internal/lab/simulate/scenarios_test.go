package simulate_test

import (
	"testing"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

func named(t *testing.T, name string) replay.Workload {
	t.Helper()
	workload, err := replay.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	return workload
}

// Each scenario justifies one of routing's special cases, whose comment names it.
// Its least share lies between what the fleet reaches with that case and without.
func TestScenarios(t *testing.T) {
	longPrompts := replay.Workload{
		Opening: replay.LogNormal(12_000, 1, 120_000), Output: replay.LogNormal(350, 0.8, 2000), Limits: replay.LongPromptLimits(),
	}
	// The shares were set on this model.
	model := enginemodel.DefaultModel()
	model.PrefillFloorNanos, model.GuessOutputs, model.RenewWaiting = 0, false, false
	streamed := simulate.Fleet{Stream: true}
	tests := []struct {
		name       string
		workload   replay.Workload
		fleet      simulate.Fleet
		rate       float64
		requests   int
		leastShare float64 // of the requests, within the limits
	}{
		{"long_prefills", longPrompts, streamed, 4.15, 3000, 0.91},
		{"full_pools", named(t, "groups"), streamed, 8, 4000, 0.90},
		{"full_pools_not_streamed", named(t, "unique"), simulate.Fleet{}, 30, 8000, 0.91},
		{"understated_pools", named(t, "groups"), simulate.Fleet{Stream: true, ToldCapacity: 0.25}, 7.5, 3000, 0.95},
		{"mixed_speeds", named(t, "mixed"), streamed, 17.5, 4000, 0.925},
		{"many_prefixes", named(t, "fewshot"), streamed, 380, 12_000, 0.87},
		{"long_contexts_not_streamed", named(t, "hot"), simulate.Fleet{}, 72, 6000, 0.92},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			met, sent := 0, 0
			for _, seed := range []uint64{101, 102} {
				test.fleet.Model = model
				fleet := test.fleet.For(test.workload)
				fleet.Seed = seed
				results, err := simulate.Run(t.Context(), test.workload.Traffic(test.requests)(test.rate, replay.ReferenceWorkers, seed), fleet)
				if err != nil {
					t.Fatal(err)
				}
				sent += len(results)
				for i := range results {
					if test.workload.Limits.Met(&results[i]) {
						met++
					}
				}
			}
			if share := float64(met) / float64(sent); share < test.leastShare {
				t.Errorf("%.3f of the requests were within the limits, want %v", share, test.leastShare)
			}
		})
	}
}
