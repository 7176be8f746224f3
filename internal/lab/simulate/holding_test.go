package simulate_test

import (
	"cmp"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// A measure is better the higher it is.
type measure func(results []replay.Result, workload *replay.Workload, fleet *simulate.Fleet) float64

func answersPerSecond(results []replay.Result, _ *replay.Workload, fleet *simulate.Fleet) float64 {
	return replay.MeasureLoop(results, fleet.Clients).AnswersPerSecond
}

func shareOnTime(results []replay.Result, workload *replay.Workload, _ *simulate.Fleet) (share float64) {
	for i := range results {
		if workload.Limits.Met(&results[i]) {
			share += 1 / float64(len(results))
		}
	}
	return share
}

func shareNotHeld(results []replay.Result, _ *replay.Workload, _ *simulate.Fleet) float64 {
	return 1 - float64(replay.Summarize(results).Held)/float64(len(results))
}

func hitRate(results []replay.Result, _ *replay.Workload, _ *simulate.Fleet) float64 {
	summary := replay.Summarize(results)
	rate, _ := summary.HitRate()
	return rate
}

func negativeWait(percentile float64) measure {
	return func(results []replay.Result, _ *replay.Workload, _ *simulate.Fleet) float64 {
		return -replay.Summarize(results).FirstToken.Percentile(percentile).Seconds()
	}
}

// Each scenario justifies a rule of the gates, whose comment names it.
// Its least value lies between what the fleet reaches with that rule and without.
func TestHolding(t *testing.T) {
	longPrompts := replay.Workload{
		Opening: replay.LogNormal(12_000, 1, 120_000), Output: replay.LogNormal(350, 0.8, 2000), Limits: replay.LongPromptLimits(),
	}
	rareReturns := longPrompts
	rareReturns.Turns, rareReturns.FollowUp, rareReturns.PauseSeconds = replay.Uniform(1, 2), replay.Fixed(300), replay.LogNormal(60, 1, math.Inf(1))
	hasty := replay.Workload{Opening: replay.Fixed(66_000), FollowUp: replay.Fixed(4800), Output: replay.Fixed(2), Turns: replay.Fixed(8), PauseSeconds: replay.Fixed(0.001)}
	swe, rag := named(t, "swe"), named(t, "rag")
	tests := []struct {
		name     string
		workload replay.Workload
		fleet    simulate.Fleet
		limits   bool
		rate     float64 // or zero, in a closed loop
		requests int
		measure  measure
		least    float64
	}{
		{"agents", swe, simulate.Fleet{Clients: 64}, false, 0, 4000, answersPerSecond, 2.2},
		{"agents_on_replicas", swe, simulate.Fleet{Clients: 48, Routers: 16, ShareLeases: true}, false, 0, 3000, answersPerSecond, 2},
		{"agents_with_events", hasty, simulate.Fleet{Clients: 32, Events: true}, false, 0, 256, hitRate, 0.6},
		{"agents_that_fit", named(t, "slowtools"), simulate.Fleet{Clients: 24}, false, 0, 3000, hitRate, 0.94},
		{"time_to_spare", named(t, "slowtools"), simulate.Fleet{}, false, 1.2, 3000, shareNotHeld, 0.984},
		{"rare_returns", rareReturns, simulate.Fleet{}, false, 2.2, 1500, shareNotHeld, 0.95},
		{"shared_documents", named(t, "batch"), simulate.Fleet{Clients: 1024}, false, 0, 4000, answersPerSecond, 23},
		{"full_pools", named(t, "groups"), simulate.Fleet{}, false, 5, 2000, hitRate, 0.675},
		{"long_prefills", longPrompts, simulate.Fleet{}, true, 2.5, 1500, shareOnTime, 0.913},
		{"longest_wait", longPrompts, simulate.Fleet{}, true, 2.9, 1500, negativeWait(100), -90},
		{"short_prefills", rag, simulate.Fleet{Model: enginemodel.FastModel()}, true, 31, 3000, shareOnTime, 0.915},
		{"tight_limits", rag, simulate.Fleet{}, true, 16.5, 3000, shareOnTime, 0.915},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			fleet := test.fleet.For(test.workload)
			fleet.Workers, fleet.Stream, fleet.Seed, fleet.Holding.MaxHold = 4, true, 1, 300*time.Second
			if test.limits {
				fleet.Holding.SLO = dispatch.SLO{FirstToken: test.workload.Limits.FirstToken, PerToken: test.workload.Limits.PerToken}
			}
			results, err := simulate.Run(t.Context(), test.workload.Traffic(test.requests)(max(1, test.rate), fleet.Workers, fleet.Seed), fleet)
			if err != nil {
				t.Fatal(err)
			}
			if got := test.measure(results, &test.workload, &fleet); got < test.least {
				t.Errorf("got %.3f, want at least %v", got, test.least)
			}
		})
	}
}

// Agents fill the pools, and most new requests beside them have no second turn.
func TestLoneRequestsBesideAgentsAreNotHeld(t *testing.T) {
	agents := replay.Workload{
		Opening: replay.Fixed(16_000), FollowUp: replay.LogNormal(900, 1.3, 16_000), Output: replay.LogNormal(400, 1, 4000),
		Turns: replay.Uniform(2, 16), PauseSeconds: replay.LogNormal(10, 1.2, math.Inf(1)),
	}
	lone := replay.Workload{Opening: replay.LogNormal(5000, 0.8, 60_000), Output: replay.LogNormal(300, 0.5, 4000)}
	fleet := simulate.Fleet{Workers: 4, Stream: true, Seed: 1, DefaultHold: true}
	sessions := slices.Concat(agents.Traffic(1200)(1.6, fleet.Workers, 1), lone.Traffic(2400)(3.2, fleet.Workers, 2))
	slices.SortStableFunc(sessions, func(a, b replay.Session) int { return cmp.Compare(a.Start, b.Start) })
	results, err := simulate.Run(t.Context(), sessions, fleet)
	if err != nil {
		t.Fatal(err)
	}
	if got := shareNotHeld(results, nil, nil); got < 0.965 {
		t.Errorf("%.3f of the requests were not held, want at least 0.965", got)
	}
}

func TestARateThatOnlyHoldingSurvivesIsNotMet(t *testing.T) {
	swe := named(t, "swe")
	fleet := simulate.Fleet{Workers: 2, Stream: true, Seed: 1, DefaultHold: true}
	if met, err := simulate.Meets(t.Context(), swe.Traffic(1200)(10, fleet.Workers, 1), fleet, replay.Limits{FirstToken: time.Minute}); met || err != nil {
		t.Errorf("several times what the fleet can answer: met is %v, with the error %v", met, err)
	}
}
