// Package contest runs warmpath and four released routers over HTTP on the
// same workers, traffic and seeds. One suite has simulated workers, and the
// others real ones.
package contest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
)

const maxAgents = 1024

type suite struct {
	results
	workloads       harness.WorkloadFlags
	fleetSizes      []int
	seeds, parallel int
	speedFactor     float64
	budget          time.Duration
	quick           bool
	tries           []*contender
}

// New returns the suite on simulated workers, with its default settings.
func New() harness.Suite {
	return &suite{workloads: harness.WorkloadFlags{Names: workloadNames}, seeds: 1, parallel: 2, speedFactor: 1, budget: 34 * time.Minute}
}

func (s *suite) Declare(fs *flags.Set) {
	s.workloads.Declare(fs, workloadNames)
	s.declare(fs)
	fs.Bool(&s.quick, "quick", "Run for an eighth of the time, to check the set-up; caches do not fill")
	fs.Int(&s.seeds, "seeds", "Seeds for warmpath and the peers' best settings; the others get one").Range(1, 100)
	fs.Each(func(text string) error {
		size, err := strconv.Atoi(text)
		if err != nil || size < 1 || size > maxAgents {
			return fmt.Errorf("give whole numbers from 1 to %d", maxAgents)
		}
		s.fleetSizes = append(s.fleetSizes, size)
		return nil
	}, "agents", "Sizes of the closed loops of "+swe).Placeholder("N").DefaultText(strings.Trim(fmt.Sprint(fleetSizes), "[]"))
	fs.Int(&s.parallel, "parallel", "Runs at a time, or twice as many of the light ones; each needs most of a core").Range(1, 64)
	fs.Float(&s.speedFactor, "speed-factor", "Multiplies the workers' speed; lower it if runs do not keep up").Range(0.05, 10)
	fs.Seconds(&s.budget, "budget-secs", "Start no run that would end later than this").Positive()
	declareTries(fs, &s.tries)
}

func (s *suite) Measure(ctx context.Context, file *harness.File) error {
	deadline := time.Now().Add(s.budget)
	if s.fleetSizes == nil {
		s.fleetSizes = fleetSizes
	}
	debug.SetGCPercent(200) // a collection delays every simulated worker at once
	if err := s.open(file, "Routers over HTTP on simulated workers"); err != nil {
		return err
	}
	workloads, err := s.prepareWorkloads(ctx)
	if err != nil {
		return err
	}
	s.note("Machine", fmt.Sprintf("%d cores, --parallel %d, %d tokens a stream event. A run that falls behind is made again at %g of the speed.",
		runtime.NumCPU(), s.parallel, streamInterval, slowerSpeed))
	stages := s.plan(workloads)
	jobs := slices.Concat(stages...)
	if len(jobs) == 0 {
		return errors.New("--only matches no contender")
	}
	for _, j := range jobs {
		if err := harness.Install(j.contender.router); err != nil {
			return err
		}
	}

	harness.Logf("%d runs to make, in about %v.", len(s.missing(jobs)), s.expectedTime(s.missing(jobs)))
	for _, stage := range stages {
		err = errors.Join(err, s.runAll(ctx, s.missing(stage), deadline))
		if !s.quick && len(s.tries) == 0 {
			again := slices.DeleteFunc(s.missing(stage), func(j job) bool { return s.index(j.setup("").Case) < 0 })
			for i := range again {
				again[i].again = true
			}
			err = errors.Join(err, s.runAll(ctx, again, deadline))
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = errors.Join(err, s.writePlot(file))
	}
	if left := len(s.missing(jobs)); left > 0 {
		harness.Logf("%d of %d runs were not made or did not keep up; add --resume to make them.", left, len(jobs))
	}
	return err
}

// plan orders the stages by importance: trials, the peers' best settings on the agents and then on the rest,
// their defaults, and further seeds. Trials and defaults meet only the first size of closed loop.
func (s *suite) plan(workloads []*workload) (stages [][]job) {
	add := func(workloads []*workload, seed int, contenders ...*contender) {
		var jobs []job
		for _, w := range workloads {
			for _, c := range contenders {
				if s.only.Matches(c.name) {
					jobs = append(jobs, job{workload: w, contender: c, seed: uint64(seed)})
				}
			}
		}
		stages = append(stages, jobs)
	}
	loops := slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool { return w.clients == 0 })
	others := workloads[len(loops):]
	representatives := slices.Concat(loops[:min(1, len(loops))], others)
	for i := range s.seeds {
		if len(s.tries) > 0 {
			add(workloads, harness.TuningSeed+i, s.tries...)
			continue
		}
		if i == 0 {
			stages = append(stages, s.planTrials(representatives))
		}
		best := append([]*contender{ours}, tunedPeers...)
		add(loops, harness.HeldOutSeed+i, append(best, patient)...)
		add(others, harness.HeldOutSeed+i, best...)
		if i == 0 {
			add(representatives, harness.HeldOutSeed, peerDefaults...)
		}
	}
	return stages
}

func (s *suite) planTrials(workloads []*workload) (jobs []job) {
	for _, w := range workloads {
		for _, peer := range tunedPeers {
			if s.only.Matches(peer.name) && !s.quick {
				jobs = append(jobs, trials(peer, w)...)
			}
		}
	}
	return jobs
}

func (s *suite) missing(jobs []job) []job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j job) bool { return !s.lacks(j.setup("").Case) })
}

func (s *suite) expectedTime(jobs []job) (expected time.Duration) {
	for _, j := range jobs {
		expected += j.realTime() * time.Duration(j.slots()) / time.Duration(slotsPerCore*s.parallel)
	}
	return expected.Round(time.Second)
}

// runAll goes on past a run that fails, so that one peer cannot spoil the rest.
func (s *suite) runAll(ctx context.Context, jobs []job, deadline time.Time) error {
	for i := range jobs {
		jobs[i] = s.settled(jobs[i])
	}
	failures := make([]error, len(jobs))
	err := harness.Parallel(ctx, len(jobs), slotsPerCore*s.parallel, func(i int) int { return jobs[i].slots() }, func(ctx context.Context, i int) error {
		if time.Until(deadline) < jobs[i].realTime() {
			return nil
		}
		if err := s.runOne(ctx, jobs[i]); err != nil && ctx.Err() == nil {
			failures[i] = fmt.Errorf("%v: %w", jobs[i], err)
			harness.Logf("%v", failures[i])
		}
		return nil
	})
	return errors.Join(append(failures, err)...)
}

func (s *suite) runOne(ctx context.Context, j job) error {
	runs, err := j.run(ctx)
	if err != nil {
		return err
	}
	if settings := j.contender.settings(j.name); settings != "" && len(s.tries) == 0 {
		s.note(j.contender.name+" on "+j.name, settings)
	}
	if j.contender == ours && j.name != priority {
		simulated, err := j.simulate(ctx)
		if err != nil {
			return err
		}
		runs = append(runs, simulated)
	}
	return s.add(runs...)
}
