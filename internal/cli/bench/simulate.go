package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	findGoodput = "goodput"
	findWorkers = "workers"

	// headlineLoad is the share of goodput at which an operator would run a fleet.
	headlineLoad = 0.8
	// Each simulation holds its own results, so more would take much memory.
	maxParallelSimulations = 16
)

// sweepLoads are the other shares of goodput that the plots show.
var sweepLoads = []float64{0.1, 0.3, 0.5, 0.65, 1}

// trial is one contender on one traffic and seed.
type trial struct {
	traffic *traffic
	fleet   simulate.Fleet
	setup   report.Setup
}

func (t *trial) goal() simulate.Goal { return simulate.Goal{Limits: t.traffic.limits} }

func (t *trial) sessionsAt(rate float64) []replay.Session {
	return t.traffic.sessions(rate, t.fleet.Workers, t.fleet.Seed)
}

func (e *experiment) simulate(ctx context.Context) error {
	gpusPerWorker, err := e.output.gpusPerWorker(e.fleet.modelPath == "")
	if err = cmp.Or(err, e.policy.check(e.flags)); err != nil {
		return err
	}
	if e.find == findGoodput {
		if err := refuseFlags(e.flags, "with --find goodput, which tries rates itself; remove it", "rate"); err != nil {
			return err
		}
	}
	names := e.policy.names
	if e.cacheOff {
		names = append(names, cacheOffName)
	}
	if err := e.checkBaseline(names); err != nil {
		return err
	}
	all, err := e.traffic.load(ctx, e.flags, false, e.log)
	if err != nil {
		return err
	}
	for _, one := range all {
		switch _, err := e.traffic.ratesFor(one); {
		case e.find == findWorkers && err != nil:
			return err
		case e.traffic.duration > 0 && e.searchesGoodput(one):
			return flags.Usagef("--duration-secs needs a rate, and a search for goodput tries many; give --rate, or size the run with --requests")
		}
	}
	if e.fleet.modelPath == "" {
		e.results.Notes = append(e.results.Notes, "The built-in engine model is a 32B model on two H100s; 'warmpath bench calibrate' fits it to your workers.")
	} else {
		e.results.Notes = append(e.results.Notes, "The engine model is "+filepath.Base(e.fleet.modelPath)+".")
	}
	for _, one := range all {
		if err := e.simulateTraffic(ctx, one, e.trials(one, names, gpusPerWorker), gpusPerWorker); err != nil {
			return err
		}
	}
	return nil
}

func (e *experiment) searchesGoodput(one *traffic) bool {
	return e.find == findGoodput || e.find == "" && len(e.traffic.rates) == 0 && (e.sweep || one.ownRate == 0)
}

func (e *experiment) trials(one *traffic, names []string, gpusPerWorker int) (trials []trial) {
	for _, name := range names {
		for _, seed := range e.traffic.seeds() {
			fleet := e.fleet.fleetFor(one)
			fleet.Policy, fleet.PolicyOptions, fleet.Stream, fleet.Seed = name, e.policy.options, !e.policy.noStream, seed
			if name == cacheOffName { // Nothing is gained by chasing a cache that is not there.
				fleet.Policy, fleet.CacheOff = "least_requests", true
			}
			trials = append(trials, trial{one, fleet, report.Setup{
				Name: name, Workload: one.name, Kind: report.Simulated, Workers: fleet.Workers, Seed: seed, Limits: one.limits,
				GPUs: gpusPerWorker * fleet.Workers, GPUHourCost: e.output.options.GPUHourCost,
			}})
		}
	}
	return trials
}

func (e *experiment) simulateTraffic(ctx context.Context, one *traffic, trials []trial, gpusPerWorker int) error {
	rates, noRate := e.traffic.ratesFor(one)
	switch {
	case e.find == findWorkers:
		return e.findWorkers(ctx, atRates(trials, rates, false), gpusPerWorker)
	case !e.searchesGoodput(one):
		e.warnIfShort(one, trials[0].sessionsAt(slices.Max(rates)))
		return e.simulateRuns(ctx, atRates(trials, rates, false))
	}

	goodput, err := e.findGoodputs(ctx, trials)
	canDoWithout := noRate == nil && e.sweep
	switch {
	case canDoWithout && (errors.Is(err, simulate.ErrTooShort) || errors.Is(err, simulate.ErrUnreachable)):
		e.results.Warnings = append(e.results.Warnings, fmt.Sprintf("No goodput for %v.", err))
		return e.simulateRuns(ctx, atRates(trials, rates, false))
	case err != nil:
		return err
	case !canDoWithout:
		rates = []float64{threeDigits(headlineLoad * goodput)}
		e.results.Notes = append(e.results.Notes, fmt.Sprintf("%s is played at %.0f%% of %s's goodput.", one.name, 100*headlineLoad, trials[0].setup.Name))
	}
	e.warnIfShort(one, trials[0].sessionsAt(max(goodput, rates[0])))
	runs := atRates(trials, rates, false)
	if e.sweep && len(e.output.outputs()) > 0 {
		var loads []float64
		for _, load := range append([]float64{headlineLoad}, sweepLoads...) {
			if rate := threeDigits(load * goodput); rate != rates[0] {
				loads = append(loads, rate)
			}
		}
		firstSeed := slices.DeleteFunc(slices.Clone(trials), func(t trial) bool { return t.fleet.Seed != trials[0].fleet.Seed })
		runs = append(runs, atRates(firstSeed, loads, true)...)
	}
	return e.simulateRuns(ctx, runs)
}

func atRates(trials []trial, rates []float64, sweep bool) (runs []trial) {
	for _, rate := range rates {
		for _, t := range trials {
			t.setup.Rate, t.setup.Sweep = rate, sweep
			runs = append(runs, t)
		}
	}
	return runs
}

func threeDigits(x float64) float64 {
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64) // FormatFloat's output always parses
	return x
}

// findGoodputs returns the first contender's, as a mean over the seeds.
func (e *experiment) findGoodputs(ctx context.Context, trials []trial) (float64, error) {
	first, seeds := trials[0].setup, len(e.traffic.seeds())
	fmt.Fprintf(e.log, "Searching for goodput on %s...\n", first.Workload)
	found, err := inParallel(ctx, e.log, trials, func(ctx context.Context, t trial) (report.Goodput, error) {
		rate, err := simulate.Goodput(ctx, t.traffic.sessions, t.fleet, t.goal(), 0)
		if errors.Is(err, simulate.ErrUnreachable) && t.setup.Name != first.Name {
			rate, err = 0, nil
		}
		return report.NewGoodput(rate, t.setup), err
	})
	e.results.Goodputs = append(e.results.Goodputs, found...)
	if err != nil {
		return 0, err
	}
	mean := 0.0
	for _, goodput := range found[:seeds] {
		mean += goodput.RequestsPerSecond / float64(seeds)
	}
	return mean, nil
}

func (e *experiment) findWorkers(ctx context.Context, trials []trial, gpusPerWorker int) error {
	fmt.Fprintf(e.log, "Searching for the fewest workers for %s...\n", trials[0].setup.Workload)
	found, err := inParallel(ctx, e.log, trials, func(ctx context.Context, t trial) (report.Sizing, error) {
		sessionsFor := func(workers int) []replay.Session { return e.sizingSessions(&t, t.setup.Rate, workers) }
		workers, err := simulate.WorkersNeeded(ctx, sessionsFor, t.fleet, t.goal())
		if errors.Is(err, simulate.ErrUnreachable) && t.setup.Name != trials[0].setup.Name {
			workers, err = 0, nil
		}
		t.setup.GPUs = workers * gpusPerWorker
		return report.NewSizing(workers, t.setup), err
	})
	e.results.Sizings = append(e.results.Sizings, found...)
	for _, sizing := range found {
		e.warnIfShort(trials[0].traffic, e.sizingSessions(&trials[0], sizing.Rate, sizing.WorkersNeeded))
	}
	return err
}

func (e *experiment) sizingSessions(t *trial, rate float64, workers int) []replay.Session {
	return e.traffic.lasting(t.traffic, workers)(rate, t.fleet.Workers, t.fleet.Seed)
}

func (e *experiment) simulateRuns(ctx context.Context, trials []trial) error {
	runs, err := inParallel(ctx, e.log, trials, func(ctx context.Context, t trial) (report.Run, error) {
		t.setup.Sessions = t.sessionsAt(t.setup.Rate)
		results, err := simulate.Run(ctx, t.setup.Sessions, t.fleet)
		if err == nil && !t.setup.Sweep && !t.fleet.CacheOff {
			t.setup.PooledHitRate, err = simulate.PooledHitRate(ctx, t.setup.Sessions, t.fleet)
		}
		return report.Measure(results, t.setup), err
	})
	e.results.Runs = append(e.results.Runs, runs...)
	return err
}

// inParallel returns the results of the trials that finished, in their order.
func inParallel[T any](ctx context.Context, log io.Writer, trials []trial, measure func(context.Context, trial) (T, error)) (finished []T, err error) {
	progress := command.NewProgress(log, len(trials))
	if progress.Terminal {
		progress.Begin()
		defer progress.End()
	}
	results := make([]*T, len(trials))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxParallelSimulations))
	for i, t := range trials {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			result, err := measure(ctx, t)
			if err != nil {
				return fmt.Errorf("%s on %s: %w", t.setup.Name, t.setup.Workload, err)
			}
			if results[i] = &result; progress.Terminal {
				progress.Step()
			}
			return nil
		})
	}
	err = group.Wait()
	for _, result := range results {
		if result != nil {
			finished = append(finished, *result)
		}
	}
	return finished, err
}
