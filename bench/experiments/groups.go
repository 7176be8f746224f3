package experiments

import (
	"cmp"
	"context"
	"fmt"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// groups divides a setup's workers between the arms of a series.
type groups struct {
	CandidateWorkers int `json:"candidate_workers"`
	// Share is the candidate's. Zero leaves it to the experiment.
	Share float64 `json:"share,omitempty"`
	// Slowness multiplies the time that the candidate's workers take, unless it is zero.
	Slowness float64 `json:"slowness,omitempty"`
	Fails    float64 `json:"fails,omitempty"`
}

// groupSeries lists tests of two groups. Each takes half as long as one of policies.
func (s *suite) groupSeries() (planned []series) {
	day := s.day
	day.DaySecs /= 2
	// Documents gain most from a large group, which caches more of them.
	rag := day
	rag.Workload, rag.TroughRate, rag.PeakRate, rag.TTFTSLOSecs = replay.RAG().Name, 3*day.TroughRate, 3*day.PeakRate, replay.RAG().Limits.FirstToken.Seconds()
	add := func(on setup, tests int, g groups) {
		planned = append(planned, series{Setup: on, Groups: &g, Control: "old", Candidate: "new", Tests: tests})
	}
	few := s.different / 2
	add(day, s.same, groups{CandidateWorkers: 2})
	add(day, s.same, groups{CandidateWorkers: 1, Share: 0.1})
	add(day, s.same/2, groups{CandidateWorkers: 1})
	add(rag, few, groups{CandidateWorkers: 1})
	add(day, few, groups{CandidateWorkers: 2, Slowness: 0.5})
	add(day, few, groups{CandidateWorkers: 2, Slowness: 2})
	add(day, few, groups{CandidateWorkers: 1, Slowness: 2})
	add(day, few, groups{CandidateWorkers: 1, Share: 0.1, Slowness: 2})
	add(day, few, groups{CandidateWorkers: 1, Share: 0.1, Fails: 0.3})
	return planned
}

func (g *groups) equal() bool { return g.Slowness == 0 && g.Fails == 0 }

func (g *groups) run(ctx context.Context, s *setup, test simulate.Experiment) (experiment.Report, error) {
	m := enginemodel.DefaultModel()
	for _, nanos := range []*float64{
		&m.PrefillFloorNanos, &m.PrefillTokenNanos, &m.PrefillContextNanos, &m.DecodeStepNanos, &m.DecodeRequestNanos, &m.DecodeContextNanos,
	} {
		*nanos *= cmp.Or(g.Slowness, 1)
	}
	test.Settings.Label, test.Settings.CandidateShare = "version", g.Share
	control := simulate.Fleet{Workers: s.Workers - g.CandidateWorkers, Stream: true, DefaultHold: true, Seed: test.Seed}
	candidate := control
	candidate.Workers, candidate.Model = g.CandidateWorkers, m
	sessions := s.sessions(test.Seed, s.Pairs)
	return simulate.RunGroupExperiment(ctx, sessions, [2]simulate.Group{{Fleet: control}, {Fleet: candidate, Fails: g.Fails}}, test)
}

// describe names the two arms of a fleet of this many workers.
func (g *groups) describe(workers int) (control, candidate string) {
	share := 100 * cmp.Or(g.Share, float64(g.CandidateWorkers)/float64(workers))
	control, candidate = fmt.Sprintf("%.0f%% on %d", 100-share, workers-g.CandidateWorkers), fmt.Sprintf("%.0f%% on %d", share, g.CandidateWorkers)
	switch {
	case g.Slowness > 0:
		candidate += fmt.Sprintf(", at %g× speed", 1/g.Slowness)
	case g.Fails > 0:
		candidate += fmt.Sprintf(", %.0f%% fail", 100*g.Fails)
	}
	return control, candidate
}
