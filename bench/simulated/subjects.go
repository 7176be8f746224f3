package main

import (
	"cmp"
	"math"
	"slices"

	"github.com/warmpath/warmpath/internal/bench"
	"github.com/warmpath/warmpath/internal/bench/simulate"
)

// cache_aware is tuned on seeds below 100 only.
const tuningSeed, heldOutSeed = 1, 101

const (
	traceName  = "conv"
	largeFleet = 64
)

// The sets of workloads.
const (
	mainSet    = "main" // the eleven that make the geometric mean
	extraSet   = "extra"
	heldOutSet = "held out"
)

// A subject is a workload to measure on.
type subject struct {
	name, set string
	traffic   bench.Traffic
	fleet     simulate.Fleet
	limits    bench.Limits
}

func subjects(conversation []bench.Session) []subject {
	all := []subject{{name: traceName, set: mainSet, traffic: bench.Scaled(conversation), limits: bench.LongPromptLimits()}}
	for _, name := range bench.WorkloadNames() {
		workload, _ := bench.Lookup(name) // it is listed
		set := mainSet
		if slices.Contains([]string{"tenants", "docqa", "fewshot"}, name) {
			set = extraSet
		}
		all = append(all, generated(workload, set))
	}
	return append(all, heldOut()...)
}

func generated(w bench.Workload, set string) subject {
	traffic := func(rate float64, workers int, seed uint64) []bench.Session {
		requests := w.Requests * workers / bench.ReferenceWorkers
		if workers == largeFleet {
			requests /= 2 // or this fleet alone would take most of the time allowed
		}
		return w.Traffic(requests)(rate, workers, seed)
	}
	return subject{name: w.Name, set: set, traffic: traffic, fleet: simulate.Fleet{}.For(w), limits: w.Limits}
}

// heldOut is traffic that cache_aware is never tuned on. Keep it so: whoever
// tunes on one of these must replace it.
func heldOut() []subject {
	coder := bench.Workload{
		Name: "coder",
		Prefixes: []bench.Prefix{
			{Count: 2, Tokens: bench.Fixed(10_000)},
			{Count: 40, GrowsWithFleet: true, Zipf: 0.7, Tokens: bench.Uniform(3000, 15_000)},
		},
		Opening:      bench.LogNormal(500, 0.8, 16_000),
		FollowUp:     bench.LogNormal(900, 1.3, 16_000),
		Output:       bench.LogNormal(400, 1, 4000),
		Turns:        bench.Uniform(2, 16),
		PauseSeconds: bench.LogNormal(8, 1.2, math.Inf(1)),
		Limits:       bench.LongPromptLimits(),
		Requests:     8000,
	}
	summarize := bench.Workload{
		Name:     "summarize",
		Prefixes: []bench.Prefix{{Count: 5, Zipf: 1, Tokens: bench.Fixed(400)}},
		Opening:  bench.LogNormal(7000, 0.8, 60_000),
		Output:   bench.LogNormal(300, 0.5, 4000),
		Limits:   bench.LongPromptLimits(),
		Requests: 8000,
	}
	blend := subject{name: "blend", set: heldOutSet, limits: bench.LongPromptLimits()}
	blend.traffic = func(rate float64, workers int, seed uint64) (sessions []bench.Session) {
		parts := []bench.Workload{coder, summarize, bench.RAG()}
		for _, part := range parts {
			sessions = append(sessions, part.Traffic(500*workers)(rate/float64(len(parts)), workers, seed)...)
		}
		slices.SortStableFunc(sessions, func(a, b bench.Session) int { return cmp.Compare(a.Start, b.Start) })
		return sessions
	}
	return []subject{generated(coder, heldOutSet), generated(summarize, heldOutSet), blend}
}
