// Package simulated measures cache_aware's goodput, hit rate and tail latency
// against every rival in the simulator. The figures depend only on the code and
// the trace, not on how fast the machine is.
package simulated

import (
	"context"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

type suite struct {
	harness.Header
	result
	workloads harness.WorkloadFlags
}

// New returns the suite with its default settings.
func New() harness.Suite {
	names := slices.Concat([]string{harness.Conversation}, replay.WorkloadNames(), heldOutNames)
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(harness.ClosedLoopWorkloads, name) })
	return &suite{Header: harness.Simulated, workloads: harness.WorkloadFlags{Names: names}}
}

func (s *suite) Declare(fs *flags.Set) { s.workloads.Declare(fs, s.workloads.Names) }

func (s *suite) Measure(ctx context.Context, _ *harness.File) error {
	workloads, err := s.workloads.Load(ctx, harness.HeldOutWorkloads())
	if err != nil {
		return err
	}
	parts, err := harness.SimulateEach(ctx, workloads, measure)
	for _, part := range parts {
		s.Goodputs, s.Loads = append(s.Goodputs, part.Goodputs...), append(s.Loads, part.Loads...)
	}
	return err
}

type result struct {
	Goodputs []goodputRow `json:"goodputs"`
	Loads    []loadRow    `json:"loads"`
}

// A setup is a workload on one fleet with one seed.
type setup struct {
	Workload string `json:"workload"`
	Set      string `json:"set"`
	Workers  int    `json:"workers"`
	Seed     uint64 `json:"seed"`
}

// goodputRow is in requests a second. What was not measured is zero.
type goodputRow struct {
	setup
	Streamed    float64 `json:"streamed"`
	NotStreamed float64 `json:"not_streamed"`

	BestRival        float64 `json:"best_rival"`
	BestRivalName    string  `json:"best_rival_name"`
	TunedThreshold   float64 `json:"tuned_threshold,omitempty"`
	TunedSettings    string  `json:"tuned_settings,omitempty"`
	DefaultThreshold float64 `json:"default_threshold,omitempty"`
	RoundRobin       float64 `json:"round_robin,omitempty"`
}

// loadRow is a streamed run at a percentage of our goodput.
type loadRow struct {
	setup
	Percent              int                `json:"load_percent"`
	HitRate              float64            `json:"hit_rate"`
	PooledHitRate        float64            `json:"pooled_hit_rate"`
	P99FirstTokenSeconds map[string]float64 `json:"p99_first_token_seconds"` // by policy
}
