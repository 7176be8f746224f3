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
	"github.com/warmpath/warmpath/internal/lab/steady"
)

const (
	findGoodput = "goodput"
	findWorkers = "workers"

	// headlineLoad is the share of goodput at which an operator would run a fleet.
	headlineLoad = 0.8
	// Each simulation holds its own results, so more would take much memory.
	maxParallelSimulations = 16
)

// sweepLoads are the shares of the best goodput that the plots show.
var sweepLoads = []float64{0.1, 0.3, 0.5, 0.65, 0.8, 0.9, 1, 1.15}

// trial is one contender on one traffic and seed.
type trial struct {
	traffic *traffic
	fleet   simulate.Fleet
	setup   report.Setup
}

func (t *trial) sessionsAt(rate float64) []replay.Session {
	return t.traffic.sessions(rate, t.fleet.Workers, t.fleet.Seed)
}

func (t *trial) explain(err error) error {
	if errors.Is(err, steady.ErrShort) { // That is no contender's doing.
		return fmt.Errorf("%s: %w", t.setup.Workload, err)
	}
	return fmt.Errorf("%s on %s: %w", t.setup.Name, t.setup.Workload, err)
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
	if inv.sizes && !slices.ContainsFunc(append(sglangFlags, "policy"), inv.flags.Given) {
		names = append(names, report.TunedRivalName)
		inv.results.Notes = append(inv.results.Notes, tunedNote)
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
		if err := inv.simulateTraffic(ctx, one, inv.trials(one, names, gpusPerWorker)); err != nil {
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
				GPUs: gpusPerWorker * fleet.Workers, GPUHourCost: inv.output.options.GPUHourCost, NoPrefixes: one.file != nil && one.file.NoPrefixes,
			}})
		}
	}
	return trials
}

func (inv *invocation) simulateTraffic(ctx context.Context, one *traffic, trials []trial) error {
	rates, noRate := inv.traffic.ratesFor(one)
	switch {
	case inv.find == findWorkers:
		return inv.findWorkers(ctx, inv.extended(trials), rates)
	case !inv.searchesGoodput(one):
		inv.warnIfShort(one, trials[0].sessionsAt(slices.Max(rates)))
		return inv.simulateRuns(ctx, atRates(trials, rates, false))
	}

	searched := inv.extended(trials)
	goodputs, err := inv.findGoodputs(ctx, searched, 0)
	goodputIsOptional := noRate == nil && inv.sweep
	switch {
	case goodputIsOptional && (errors.Is(err, steady.ErrShort) || errors.Is(err, simulate.ErrTooShort) || errors.Is(err, simulate.ErrUnreachable)):
		inv.results.Warnings = append(inv.results.Warnings, fmt.Sprintf("No goodput for %v.", err))
		return inv.simulateRuns(ctx, atRates(trials, rates, false))
	case err != nil:
		return err
	case !goodputIsOptional:
		rates = []float64{replay.Significant(headlineLoad*goodputs[0], 3)}
		inv.results.Notes = append(inv.results.Notes, fmt.Sprintf("%s is played at %.0f%% of %s's goodput.", one.name, 100*headlineLoad, trials[0].setup.Name))
	}
	inv.warnIfShort(one, searched[0].sessionsAt(max(goodputs[0], rates[0])))
	runs := atRates(searched, rates, false)
	if inv.sweep && len(inv.output.outputs()) > 0 {
		runs = append(runs, sweep(searched, slices.Max(goodputs), rates[0])...)
	}
	return inv.simulateRuns(ctx, runs)
}

// sweep is the first seed's runs for the plots against load, less those at a rate that is played anyway.
func sweep(trials []trial, goodput, played float64) []trial {
	var loads []float64
	for _, load := range sweepLoads {
		if rate := replay.Significant(load*goodput, 3); rate != played {
			loads = append(loads, rate)
		}
	}
	return atRates(firstSeed(trials), loads, true)
}

func firstSeed(trials []trial) []trial {
	return slices.DeleteFunc(slices.Clone(trials), func(t trial) bool { return t.fleet.Seed != trials[0].fleet.Seed })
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
				return t.explain(err)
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
