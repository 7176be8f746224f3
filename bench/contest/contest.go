// Package contest runs warmpath and three released routers over HTTP on the
// same workers, traffic and seeds. One suite has simulated workers, and the
// other real ones.
package contest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
)

type suite struct {
	results
	workloads       harness.WorkloadFlags
	seeds, parallel int
	speedFactor     float64
	budget          time.Duration
	quick           bool
	tries           []*contender
}

// New returns the suite on simulated workers, with its default settings.
func New() harness.Suite {
	return &suite{workloads: harness.WorkloadFlags{Names: workloadNames}, parallel: 2, speedFactor: 1, budget: 28 * time.Minute}
}

func (s *suite) Declare(fs *flags.Set) {
	s.workloads.Declare(fs, workloadNames)
	s.declare(fs)
	fs.Bool(&s.quick, "quick", "Run one seed for an eighth of the time, to check the set-up; caches do not fill")
	fs.Int(&s.seeds, "seeds", "Seeds for the contenders that the targets name").Range(1, 100).DefaultText("3")
	fs.Int(&s.parallel, "parallel", "Runs at a time, or twice as many on the trace; each needs most of a core").Range(1, 64)
	fs.Float(&s.speedFactor, "speed-factor", "Multiplies the workers' speed; lower it if runs do not keep up").Range(0.05, 10)
	fs.Seconds(&s.budget, "budget-secs", "Start no run that would end later than this").Positive()
	fs.Each(func(text string) error {
		try, err := parseContender(text)
		s.tries = append(s.tries, try)
		return err
	}, "try", "Run these in place of the contenders, such as 'smg --policy least_load'").Placeholder("'ROUTER FLAGS'")
}

func (s *suite) Measure(ctx context.Context, file *harness.File) error {
	debug.SetGCPercent(200) // a collection delays every simulated worker at once
	if err := s.open(file, "Routers over HTTP on simulated workers"); err != nil {
		return err
	}
	workloads, err := s.prepareWorkloads(ctx)
	if err != nil {
		return err
	}
	s.note("Machine", fmt.Sprintf("%d cores, --parallel %d, %d tokens a stream event.", runtime.NumCPU(), s.parallel, streamInterval))
	jobs := s.plan(workloads)
	if len(jobs) == 0 {
		return errors.New("--only matches no contender")
	}
	for _, j := range jobs {
		if err := harness.Install(j.contender.router); err != nil {
			return err
		}
	}

	deadline := time.Now().Add(s.budget)
	err = s.runAll(ctx, s.missing(jobs), deadline)
	// A run that did not keep up may only have met a busy moment.
	if again := s.missing(jobs); len(again) > 0 && err == nil && !s.quick && len(s.tries) == 0 {
		err = s.runAll(ctx, again, deadline)
	}
	if left := len(s.missing(jobs)); left > 0 {
		harness.Logf("%d of %d runs were not made or did not keep up; add --resume to make them.", left, len(jobs))
	}
	return err
}

// plan puts first what the targets need, seed by seed. The contenders that are
// only there for scale get one seed, after the second of the others.
func (s *suite) plan(workloads []*workload) (jobs []job) {
	add := func(seed int, contenders ...*contender) {
		for _, w := range workloads {
			for _, c := range contenders {
				if s.only.Matches(c.name) {
					jobs = append(jobs, job{w, c, uint64(seed)})
				}
			}
		}
	}
	seeds := cmp.Or(s.seeds, 3)
	if s.quick {
		seeds = cmp.Or(s.seeds, 1)
	}
	for i := range seeds {
		if len(s.tries) > 0 {
			add(harness.TuningSeed+i, s.tries...)
			continue
		}
		add(harness.HeldOutSeed+i, append([]*contender{ours, baseline, kvAware}, tunedPeers...)...)
		if i == min(1, seeds-1) {
			add(harness.HeldOutSeed, append([]*contender{roundRobin}, peerDefaults[1:]...)...)
		}
	}
	return jobs
}

func (s *suite) missing(jobs []job) []job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j job) bool { return !s.lacks(j.contender.name, j.Name, j.seed) })
}

// runAll goes on past a run that fails, so that one peer cannot spoil the rest.
func (s *suite) runAll(ctx context.Context, jobs []job, deadline time.Time) error {
	slots := slotsPerCore * s.parallel
	var expected time.Duration
	for _, j := range jobs {
		expected += j.realTime() * time.Duration(j.slots()) / time.Duration(slots)
	}
	harness.Logf("%d runs, about %v; %v of the budget is left.", len(jobs), expected.Round(time.Second), time.Until(deadline).Round(time.Second))
	failures := make([]error, len(jobs))
	err := harness.Parallel(ctx, len(jobs), slots, func(i int) int { return jobs[i].slots() }, func(ctx context.Context, i int) error {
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
	run, err := j.run(ctx)
	if err != nil {
		return err
	}
	if settings := j.contender.settings(j.Name); len(settings) > 0 && len(s.tries) == 0 {
		s.note(j.contender.name+" on "+j.Name, strings.Join(settings, " "))
	}
	if j.contender != ours {
		return s.add(run)
	}
	simulated, err := j.simulate(ctx)
	if err != nil {
		return err
	}
	return s.add(run, simulated)
}
