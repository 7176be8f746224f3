// Command experiments runs many A/B tests in the simulator under a daily load
// curve, stores how they ended, and prints that with each target met or missed.
// The figures depend only on the code, not on how fast the machine is.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	better = "cache_aware"
	worse  = "round_robin"

	maxTests = 10_000
)

// counts says how many tests each series has.
type counts struct{ same, different, realDay int }

func main() {
	s, n := shortDay(), counts{}
	flag.IntVar(&n.same, "same", 400, "tests of "+better+" against itself")
	flag.IntVar(&n.different, "different", 100, "tests in each series with "+worse)
	flag.IntVar(&n.realDay, "real-day", 40, "tests in a series with the default settings, on a day of 24 hours")
	flag.Float64Var(&s.TroughRate, "trough", s.TroughRate, "requests a second at night")
	flag.Float64Var(&s.PeakRate, "peak", s.PeakRate, "requests a second at the day's peak")
	out := flag.String("out", "bench/results/experiments.json", "where to store the figures")
	show := flag.String("show", "", "print a stored result, and measure nothing")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s, n, *out, *show)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "experiments:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s setup, n counts, out, show string) (err error) {
	var r *result
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	case min(n.same, n.different, n.realDay) < 0 || max(n.same, n.different, n.realDay) > maxTests:
		return fmt.Errorf("give -same, -different and -real-day from 0 to %d", maxTests)
	case !(s.TroughRate > 0 && s.TroughRate <= s.PeakRate && s.PeakRate <= 100):
		return errors.New("give -trough above 0, and -peak from that to 100")
	case show != "":
		r, err = readResult(show)
	default:
		debug.SetGCPercent(400) // runs make much short-lived garbage
		if r, err = measureAll(ctx, s, n); err == nil {
			err = r.store(out)
		}
	}
	if err == nil && !r.write(os.Stdout) {
		return errors.New("a target was missed")
	}
	return err
}

func measureAll(ctx context.Context, s setup, n counts) (*result, error) {
	r := &result{Version: resultVersion, Simulated: true}
	for i, plan := range []struct {
		series
		tests int
	}{
		{series{Setup: s, Control: better, Candidate: better}, n.same},
		{series{Setup: s, Control: worse, Candidate: worse}, n.different},
		{series{Setup: s, Control: worse, Candidate: better}, n.different},
		{series{Setup: s, Control: better, Candidate: worse}, n.different},
		{series{Setup: s.halved(), Control: worse, Candidate: better}, n.different},
		{series{Setup: s.onRealDay(), Control: better, Candidate: better}, n.realDay},
		{series{Setup: s.onRealDay().halved(), Control: worse, Candidate: better}, n.realDay},
		// A backlog of hours is slow to simulate.
		{series{Setup: s.onRealDay(), Control: worse, Candidate: better, Swamped: true}, n.realDay / 8},
	} {
		if plan.tests == 0 {
			continue
		}
		reports, err := runTests(ctx, plan.Setup, plan.Setup.settings(plan.Control, plan.Candidate), plan.tests, uint64(i*maxTests))
		if err != nil {
			return nil, err
		}
		plan.Guardrails, plan.ExcludesZero = map[string]int{}, map[string]int{}
		for i := range reports {
			plan.add(&reports[i])
		}
		r.Series = append(r.Series, plan.series)
		fmt.Fprintf(os.Stderr, "measured %s against %s (%v)\n", plan.Control, plan.Candidate, plan.Setup)
	}
	return r, nil
}

// runTests gives each test its own traffic, time of day and order.
func runTests(ctx context.Context, s setup, settings experiment.Settings, tests int, firstSeed uint64) ([]experiment.Report, error) {
	reports := make([]experiment.Report, tests)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range reports {
		group.Go(func() (err error) {
			seed := firstSeed + uint64(i) + 1
			fleet := simulate.Fleet{Workers: s.Workers, Policy: settings.Control, Stream: true, Seed: seed}
			reports[i], err = simulate.RunExperiment(ctx, s.sessions(seed), fleet, simulate.Experiment{Settings: settings, Start: s.start(), Seed: seed})
			return err
		})
	}
	return reports, group.Wait()
}
