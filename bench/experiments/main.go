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

	"github.com/warmpath/warmpath/internal/bench/simulate"
	"github.com/warmpath/warmpath/internal/experiment"
)

const (
	better = "cache_aware"
	worse  = "round_robin"

	maxTests = 10_000
)

func main() {
	s := defaultSetup()
	same := flag.Int("same", 400, "tests of "+better+" against itself")
	different := flag.Int("different", 100, "tests of "+worse+" against "+better+" each way round, and against itself")
	flag.Float64Var(&s.TroughRate, "trough", s.TroughRate, "requests a second at night")
	flag.Float64Var(&s.PeakRate, "peak", s.PeakRate, "requests a second at the day's peak")
	out := flag.String("out", "bench/results/experiments.json", "where to store the figures")
	show := flag.String("show", "", "print a stored result, and measure nothing")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s, *same, *different, *out, *show)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "experiments:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s setup, same, different int, out, show string) (err error) {
	var r *result
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	case min(same, different) < 0 || max(same, different) > maxTests:
		return fmt.Errorf("give -same and -different from 0 to %d", maxTests)
	case !(s.TroughRate > 0 && s.TroughRate <= s.PeakRate && s.PeakRate <= 100):
		return errors.New("give -trough above 0, and -peak from that to 100")
	case show != "":
		r, err = readResult(show)
	default:
		debug.SetGCPercent(400) // runs make much short-lived garbage
		if r, err = measureAll(ctx, s, same, different); err == nil {
			err = r.store(out)
		}
	}
	if err == nil && !r.write(os.Stdout) {
		return errors.New("a target was missed")
	}
	return err
}

func measureAll(ctx context.Context, s setup, same, different int) (*result, error) {
	r := &result{Version: resultVersion, Simulated: true, Setup: s}
	for i, plan := range []struct {
		control, candidate string
		tests              int
	}{{better, better, same}, {worse, worse, different}, {worse, better, different}, {better, worse, different}} {
		if plan.tests == 0 {
			continue
		}
		reports, err := runTests(ctx, s, s.settings(plan.control, plan.candidate), plan.tests, uint64(i*maxTests))
		if err != nil {
			return nil, err
		}
		ends := series{Control: plan.control, Candidate: plan.candidate, Guardrails: map[string]int{}, ExcludesZero: map[string]int{}}
		for i := range reports {
			ends.add(&reports[i])
		}
		r.Series = append(r.Series, ends)
		fmt.Fprintf(os.Stderr, "measured %s against %s\n", plan.control, plan.candidate)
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
