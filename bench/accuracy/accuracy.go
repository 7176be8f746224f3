// Package accuracy measures in the simulator how right the router's index stays:
// under eviction, with a wrong capacity, after a silent flush, and with several
// routers. The figures do not depend on how fast the machine is.
package accuracy

import (
	"cmp"
	"context"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

var (
	sectionNames = []string{"prediction", "capacity", "flush", "replicas", "restart"}
	sections     = map[string]func(*study, context.Context){
		"prediction": (*study).measurePrediction,
		"capacity":   (*study).measureCapacity,
		"flush":      (*study).measureFlushUnderLoad,
		"replicas":   (*study).measureReplicas,
		"restart":    (*study).measureRestart,
	}
)

type suite struct {
	harness.Header
	FirstSeed int      `json:"first_seed"`
	Seeds     int      `json:"seeds"`
	Figures   []figure `json:"figures"`

	sections  []string
	workloads harness.WorkloadFlags
	workers   int // fewer than usual, in tests
}

// New returns the suite with its default settings.
func New() harness.Suite {
	return &suite{
		Header: harness.Simulated, FirstSeed: harness.HeldOutSeed, Seeds: 4, sections: sectionNames,
		workloads: harness.WorkloadFlags{Names: []string{harness.Conversation, "agents", "rag", "groups", "sys8k", "tenants"}},
	}
}

func (s *suite) Declare(fs *flags.Set) {
	s.workloads.Declare(fs, append([]string{harness.Conversation}, replay.WorkloadNames()...))
	fs.Strings(&s.sections, "sections", "What to measure").OneOf(sectionNames...).Placeholder("NAME")
	fs.Int(&s.FirstSeed, "seed", "The first seed; tune on seeds below 100").Min(0)
	fs.Int(&s.Seeds, "seeds", "How many seeds the noisy figures are the mean of").Range(1, 100)
}

func (s *suite) Measure(ctx context.Context, _ *harness.File) error {
	workloads, err := s.workloads.Load(ctx, nil)
	if err != nil {
		return err
	}
	if slices.Contains(s.sections, "flush") {
		s.Figures, err = s.measureIdleFlush(ctx)
		if err != nil {
			return err
		}
	}
	parts, err := harness.SimulateEach(ctx, workloads, s.measureWorkload)
	s.Figures = append(s.Figures, slices.Concat(parts...)...)
	return err
}

// A study is one workload being measured, one seed after another.
type study struct {
	harness.Workload
	samples
	// laterSeed is set after the first. Costly figures that need no more precision are then skipped.
	laterSeed bool
	// fleet is told the right capacity and has no events; goodput is its own.
	fleet   simulate.Fleet
	goodput float64
	// warmUp, if set, is served before the traffic of a search, and does not count.
	warmUp []replay.Session
	// lastRatio is each variant's relative goodput on the last seed, where its next search starts.
	lastRatio map[simulate.Fleet]float64
	// err is the first failure. From then on nothing is simulated, and the figures mean nothing.
	err error
}

func (s *study) observe(ctx context.Context, sessions []replay.Session, fleet simulate.Fleet) (seen *simulate.Observation) {
	if s.err == nil {
		seen, s.err = simulate.Observe(ctx, sessions, fleet)
	}
	return cmp.Or(seen, new(simulate.Observation))
}

func (s *suite) measureWorkload(ctx context.Context, workload harness.Workload) ([]figure, error) {
	w := &study{Workload: workload, goodput: replay.ReferenceWorkers, lastRatio: map[simulate.Fleet]float64{}}
	for i := range s.Seeds {
		w.fleet, w.laterSeed = w.Fleet(uint64(s.FirstSeed+i)), i > 0
		w.fleet.DefaultHold = false // these figures are about the index
		w.fleet.Workers = cmp.Or(s.workers, w.fleet.Workers)
		w.goodput = w.search(ctx, w.fleet, w.goodput)
		if w.err != nil {
			break
		}
		for _, name := range s.sections {
			sections[name](w, ctx)
		}
	}
	return w.figures(), w.err
}
