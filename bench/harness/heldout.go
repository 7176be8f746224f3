package harness

import (
	"cmp"
	"math"
	"slices"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// HeldOutWorkloads is traffic that cache_aware is never tuned on. Keep it so: whoever
// tunes on one of these must replace it.
func HeldOutWorkloads() map[string]Workload {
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
	blend := Workload{Workload: replay.Workload{Name: "blend", Limits: replay.LongPromptLimits()}}
	blend.Sessions = func(rate float64, workers int, seed uint64) (sessions []replay.Session) {
		parts := []replay.Workload{coder, summarize, replay.RAG()}
		for _, part := range parts {
			sessions = append(sessions, part.Traffic(500*workers)(rate/float64(len(parts)), workers, seed)...)
		}
		slices.SortStableFunc(sessions, func(a, b replay.Session) int { return cmp.Compare(a.Start, b.Start) })
		return sessions
	}
	return map[string]Workload{coder.Name: Generated(coder), summarize.Name: Generated(summarize), blend.Name: blend}
}
