package contest

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	conversation, agents, rag = harness.Conversation, "agents", "rag"

	workers = replay.ReferenceWorkers
	// loadShare is the offered rate over warmpath's simulated goodput.
	loadShare = 0.8
)

// A schedule is how a workload is played. Its times are on the workers' clock.
type schedule struct {
	// Requests that are due during the warm-up fill the caches and are not measured.
	warmUp, measured time.Duration
	// speed multiplies every real delay, so it is lower where first tokens come sooner.
	speed float64
	// light means that two runs fit on a core.
	light bool
	// maxLag is how late one send in twenty may be in a run that keeps up.
	maxLag time.Duration
	// targetRatio bounds our p95 time to first token over the baseline's.
	targetRatio float64
}

var (
	workloadNames = []string{conversation, agents, rag}
	schedules     = map[string]schedule{
		conversation: {warmUp: 150 * time.Second, measured: 350 * time.Second, speed: 10, light: true, maxLag: 150 * time.Millisecond, targetRatio: 0.5},
		agents:       {warmUp: 200 * time.Second, measured: 200 * time.Second, speed: 10, maxLag: 50 * time.Millisecond, targetRatio: 0.1},
		rag:          {warmUp: 50 * time.Second, measured: 80 * time.Second, speed: 5, maxLag: 50 * time.Millisecond, targetRatio: 0.8},
	}
)

type workload struct {
	harness.Workload
	schedule
	rate float64
}

func (w *workload) length() time.Duration { return w.warmUp + w.measured }

func (s *suite) prepareWorkloads(ctx context.Context) (workloads []*workload, err error) {
	chosen, err := s.workloads.Load(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, traffic := range chosen {
		w := &workload{Workload: traffic, schedule: schedules[traffic.Name]}
		w.speed *= s.speedFactor
		if s.quick {
			w.warmUp, w.measured = w.warmUp/8, w.measured/8
		}
		goodput, err := s.goodput(ctx, w)
		if err != nil {
			return nil, fmt.Errorf("finding the goodput on %s: %w", w.Name, err)
		}
		w.rate = math.Round(loadShare*goodput*100) / 100
		s.note(w.Name, fmt.Sprintf("%g requests a second, at %g times real speed%s; %.0f s measured after a warm-up of %.0f s.",
			w.rate, w.speed, harness.Choose(w.light, "", " (half that for vllm-router)"), w.measured.Seconds(), w.warmUp.Seconds()))
		workloads = append(workloads, w)
	}
	return workloads, nil
}

// goodput searches for warmpath's, unless the results have it already.
func (s *suite) goodput(ctx context.Context, w *workload) (float64, error) {
	if i := slices.IndexFunc(s.Goodputs, func(g report.Goodput) bool { return g.Workload == w.Name }); i >= 0 {
		return s.Goodputs[i].RequestsPerSecond, nil
	}
	rate, err := simulate.Goodput(ctx, w.Sessions, w.Fleet(harness.HeldOutSeed), w.Limits, 0)
	rate = math.Round(rate*100) / 100
	s.Goodputs = append(s.Goodputs, report.NewGoodput(rate, report.Setup{
		Name: simulatedName, Workload: w.Name, Kind: report.Simulated, Workers: workers, Seed: harness.HeldOutSeed, Limits: w.Limits,
	}))
	return rate, err
}

// excerpt returns the sessions that start within a run. Successive seeds get
// successive stretches of a trace, and the seeds for tuning count from its end.
func (w *workload) excerpt(seed uint64) (kept []replay.Session) {
	var sessions []replay.Session
	var stretch uint64
	if w.Name == conversation {
		sessions = w.Sessions(w.rate, workers, seed)
		stretches := max(1, uint64(sessions[len(sessions)-1].Start/w.length()))
		stretch = (seed - harness.HeldOutSeed) % stretches
		if seed < harness.HeldOutSeed {
			stretch = stretches - 1 - (seed-harness.TuningSeed)%stretches
		}
	} else {
		enough := int(2*w.rate*w.length().Seconds()) + 1000
		sessions = w.Traffic(enough)(w.rate, workers, seed)
	}
	for _, session := range sessions {
		session.Start -= time.Duration(stretch) * w.length()
		if session.Start >= 0 && session.Start < w.length() {
			kept = append(kept, session)
		}
	}
	return kept
}
