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

func (t *trial) sessionsAt(rate float64) []replay.Session {
	return t.traffic.sessions(rate, t.fleet.Workers, t.fleet.Seed)
}

func (inv *invocation) simulate(ctx context.Context) error {
	gpusPerWorker, err := inv.output.gpusPerWorker(inv.fleet.hasDefaultModel())
	if err := cmp.Or(err, inv.policy.check(inv.flags)); err != nil {
		return err
	}
	if inv.find != "" && inv.traffic.clients > 0 {
		return flags.Usagef("--find searches at a rate, and --clients have none; remove one of the two")
	}
	if inv.find == findGoodput {
		if err := refuseFlags(inv.flags, "with --find goodput, which tries rates itself; remove it", "rate"); err != nil {
			return err
		}
	}
	names := inv.policy.names
	if inv.cacheOff {
		names = append(names, cacheOffName)
	}
	if err := inv.checkBaseline(names); err != nil {
		return err
	}
	// What the router is told to keep is also what it is judged by, unless that is given.
	limits, slo := &inv.traffic.limits, inv.policy.holding.SLO
	limits.FirstToken, limits.PerToken = cmp.Or(limits.FirstToken, slo.FirstToken), cmp.Or(limits.PerToken, slo.PerToken)
	all, err := inv.traffic.load(ctx, inv.flags, false, inv.log)
	if err != nil {
		return err
	}
	for _, one := range all {
		switch _, err := inv.traffic.ratesFor(one); {
		case inv.find == findWorkers && err != nil:
			return err
		case inv.traffic.duration > 0 && inv.searchesGoodput(one):
			return flags.Usagef("--duration-secs needs a rate, and a search for goodput tries many; give --rate, or size the run with --requests")
		}
	}
	if inv.fleet.hasDefaultModel() {
		inv.results.Notes = append(inv.results.Notes, "The built-in engine model is a 32B model on two H100s; 'warmpath bench calibrate' fits it to your workers.")
	} else {
		inv.results.Notes = append(inv.results.Notes, "The engine model is "+filepath.Base(inv.fleet.modelPath)+".")
	}
	for _, one := range all {
		if err := inv.simulateTraffic(ctx, one, inv.trials(one, names, gpusPerWorker), gpusPerWorker); err != nil {
			return err
		}
	}
	return nil
}

func (inv *invocation) searchesGoodput(one *traffic) bool {
	return inv.find == findGoodput || inv.find == "" && len(inv.traffic.rates)+inv.traffic.clients == 0 && (inv.sweep || one.ownRate == 0)
}

func (inv *invocation) trials(one *traffic, names []string, gpusPerWorker int) (trials []trial) {
	for _, name := range names {
		for _, seed := range inv.traffic.seeds() {
			fleet := inv.fleet.fleetFor(one)
			fleet.Seed, fleet.Clients = seed, inv.traffic.clients
			inv.policy.configure(inv.flags, &fleet, name)
			trials = append(trials, trial{one, fleet, report.Setup{
				Name: name, Workload: one.name, Kind: report.Simulated, Workers: fleet.Workers, Clients: fleet.Clients, Seed: seed, Limits: one.limits,
				GPUs: gpusPerWorker * fleet.Workers, GPUHourCost: inv.output.options.GPUHourCost,
			}})
		}
	}
	return trials
}

func (inv *invocation) simulateTraffic(ctx context.Context, one *traffic, trials []trial, gpusPerWorker int) error {
	rates, noRate := inv.traffic.ratesFor(one)
	switch {
	case inv.find == findWorkers:
		return inv.findWorkers(ctx, atRates(trials, rates, false), gpusPerWorker)
	case !inv.searchesGoodput(one):
		inv.warnIfShort(one, trials[0].sessionsAt(slices.Max(rates)))
		return inv.simulateRuns(ctx, atRates(trials, rates, false))
	}

	goodput, err := inv.findGoodputs(ctx, trials)
	goodputIsOptional := noRate == nil && inv.sweep
	switch {
	case goodputIsOptional && (errors.Is(err, simulate.ErrTooShort) || errors.Is(err, simulate.ErrUnreachable)):
		inv.results.Warnings = append(inv.results.Warnings, fmt.Sprintf("No goodput for %v.", err))
		return inv.simulateRuns(ctx, atRates(trials, rates, false))
	case err != nil:
		return err
	case !goodputIsOptional:
		rates = []float64{replay.Significant(headlineLoad*goodput, 3)}
		inv.results.Notes = append(inv.results.Notes, fmt.Sprintf("%s is played at %.0f%% of %s's goodput.", one.name, 100*headlineLoad, trials[0].setup.Name))
	}
	inv.warnIfShort(one, trials[0].sessionsAt(max(goodput, rates[0])))
	runs := atRates(trials, rates, false)
	if inv.sweep && len(inv.output.outputs()) > 0 {
		var loads []float64
		for _, load := range append([]float64{headlineLoad}, sweepLoads...) {
			if rate := replay.Significant(load*goodput, 3); rate != rates[0] {
				loads = append(loads, rate)
			}
		}
		firstSeed := slices.DeleteFunc(slices.Clone(trials), func(t trial) bool { return t.fleet.Seed != trials[0].fleet.Seed })
		runs = append(runs, atRates(firstSeed, loads, true)...)
	}
	return inv.simulateRuns(ctx, runs)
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

// findGoodputs returns the first contender's, as a mean over the seeds.
func (inv *invocation) findGoodputs(ctx context.Context, trials []trial) (float64, error) {
	first, seeds := trials[0].setup, len(inv.traffic.seeds())
	fmt.Fprintf(inv.log, "Searching for goodput on %s...\n", first.Workload)
	found, err := inParallel(ctx, inv.log, trials, func(ctx context.Context, t trial) (report.Goodput, error) {
		rate, err := simulate.Goodput(ctx, t.traffic.sessions, t.fleet, t.traffic.limits, 0)
		if errors.Is(err, simulate.ErrUnreachable) && t.setup.Name != first.Name {
			rate, err = 0, nil
		}
		return report.NewGoodput(rate, t.setup), err
	})
	inv.results.Goodputs = append(inv.results.Goodputs, found...)
	if err != nil {
		return 0, err
	}
	mean := 0.0
	for _, goodput := range found[:seeds] {
		mean += goodput.RequestsPerSecond / float64(seeds)
	}
	return mean, nil
}

func (inv *invocation) findWorkers(ctx context.Context, trials []trial, gpusPerWorker int) error {
	fmt.Fprintf(inv.log, "Searching for the fewest workers for %s...\n", trials[0].setup.Workload)
	found, err := inParallel(ctx, inv.log, trials, func(ctx context.Context, t trial) (report.Sizing, error) {
		sessionsFor := func(workers int) []replay.Session { return inv.sizingSessions(&t, t.setup.Rate, workers) }
		workers, err := simulate.WorkersNeeded(ctx, sessionsFor, t.fleet, t.traffic.limits)
		if errors.Is(err, simulate.ErrUnreachable) && t.setup.Name != trials[0].setup.Name {
			workers, err = 0, nil
		}
		t.setup.GPUs = workers * gpusPerWorker
		return report.NewSizing(workers, t.setup), err
	})
	inv.results.Sizings = append(inv.results.Sizings, found...)
	for _, sizing := range found {
		inv.warnIfShort(trials[0].traffic, inv.sizingSessions(&trials[0], sizing.Rate, sizing.WorkersNeeded))
	}
	return err
}

// sizingSessions is a run as long as that many workers need. Its prefixes stay
// as they are. A file, or a size that was given, cannot grow.
func (inv *invocation) sizingSessions(t *trial, rate float64, workers int) []replay.Session {
	if t.traffic.workload.Requests == 0 {
		return t.sessionsAt(rate)
	}
	return inv.traffic.paced(inv.traffic.generate(t.traffic.workload, workers))(rate, t.fleet.Workers, t.fleet.Seed)
}

func (inv *invocation) simulateRuns(ctx context.Context, trials []trial) error {
	runs, err := inParallel(ctx, inv.log, trials, func(ctx context.Context, t trial) (report.Run, error) {
		t.setup.Sessions = t.sessionsAt(t.setup.Rate)
		results, err := simulate.Run(ctx, t.setup.Sessions, t.fleet)
		if err == nil && !t.setup.Sweep && !t.fleet.CacheOff {
			t.setup.PooledHitRate, err = simulate.PooledHitRate(ctx, t.setup.Sessions, t.fleet)
		}
		return report.Measure(results, t.setup), err
	})
	inv.results.Runs = append(inv.results.Runs, runs...)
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
			results[i] = &result
			if progress.Terminal {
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
