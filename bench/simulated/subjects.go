package main

import (
	"cmp"
	"math"
	"slices"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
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
	traffic   replay.Traffic
	fleet     simulate.Fleet
	limits    replay.Limits
}

func subjects(conversation []replay.Session) []subject {
	all := []subject{{name: traceName, set: mainSet, traffic: replay.Scaled(conversation), limits: replay.LongPromptLimits()}}
	for _, name := range replay.WorkloadNames() {
		workload, _ := replay.Lookup(name) // it is listed
		set := mainSet
		if slices.Contains([]string{"tenants", "docqa", "fewshot"}, name) {
			set = extraSet
		}
		all = append(all, generated(workload, set))
	}
	return append(all, heldOut()...)
}

func generated(w replay.Workload, set string) subject {
	traffic := func(rate float64, workers int, seed uint64) []replay.Session {
		requests := w.Requests * workers / replay.ReferenceWorkers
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
	coder := replay.Workload{
		Name: "coder",
		Prefixes: []replay.Prefix{
			{Count: 2, Tokens: replay.Fixed(10_000)},
			{Count: 40, GrowsWithFleet: true, Zipf: 0.7, Tokens: replay.Uniform(3000, 15_000)},
		},
		Opening:      replay.LogNormal(500, 0.8, 16_000),
		FollowUp:     replay.LogNormal(900, 1.3, 16_000),
		Output:       replay.LogNormal(400, 1, 4000),
		Turns:        replay.Uniform(2, 16),
		PauseSeconds: replay.LogNormal(8, 1.2, math.Inf(1)),
		Limits:       replay.LongPromptLimits(),
		Requests:     8000,
	}
	summarize := replay.Workload{
		Name:     "summarize",
		Prefixes: []replay.Prefix{{Count: 5, Zipf: 1, Tokens: replay.Fixed(400)}},
		Opening:  replay.LogNormal(7000, 0.8, 60_000),
		Output:   replay.LogNormal(300, 0.5, 4000),
		Limits:   replay.LongPromptLimits(),
		Requests: 8000,
	}
	blend := subject{name: "blend", set: heldOutSet, limits: replay.LongPromptLimits()}
	blend.traffic = func(rate float64, workers int, seed uint64) (sessions []replay.Session) {
		parts := []replay.Workload{coder, summarize, replay.RAG()}
		for _, part := range parts {
			sessions = append(sessions, part.Traffic(500*workers)(rate/float64(len(parts)), workers, seed)...)
		}
		slices.SortStableFunc(sessions, func(a, b replay.Session) int { return cmp.Compare(a.Start, b.Start) })
		return sessions
	}
	return []subject{generated(coder, heldOutSet), generated(summarize, heldOutSet), blend}
}
