package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	defaultReplayRate = 1
	defaultReplayTime = 2 * time.Minute
	// A run whose first requests all fail is set up wrong, and is stopped.
	hopelessFailures = 20
	shownFailures    = 3
)

// replayRun is one server on one traffic, rate and seed.
type replayRun struct {
	server
	traffic *traffic
	rate    float64
	seed    uint64
}

func (e *experiment) replay(ctx context.Context) error {
	servers, err := e.servers.parse(e.flags)
	if err != nil {
		return err
	}
	if e.cacheOff {
		baseline := servers[0]
		baseline.name, baseline.driver.CacheOff = cacheOffName, true
		servers = append(servers, baseline)
	}
	if err := e.checkReplay(servers); err != nil {
		return err
	}
	if e.traffic.requests == 0 {
		e.traffic.workloadTime = time.Duration(float64(defaultReplayTime) * e.servers.driver.Speed)
	}
	all, err := e.traffic.load(ctx, e.flags, true, e.log)
	if err != nil {
		return err
	}
	for i := range servers {
		if err := servers[i].greet(ctx); err != nil {
			return err
		}
	}
	if _, err := e.output.gpusPerWorker(!slices.ContainsFunc(servers, func(s server) bool { return !e.hasBuiltInModel(s) })); err != nil {
		return err
	}

	runs := e.planReplay(servers, all)
	if len(runs) > 1 && !e.flags.Given("cache-salt") {
		e.servers.cacheSalt = true
	}
	if e.servers.cacheSalt && slices.ContainsFunc(all, func(one *traffic) bool { return one.bodies != nil }) {
		e.results.Notes = append(e.results.Notes, "Each run added its own cache_salt to the request bodies. A server that ignores that field finds earlier runs cached.")
	}
	for i, run := range runs {
		if err := e.replayOne(ctx, run, fmt.Sprintf("Run %d of %d", i+1, len(runs))); err != nil {
			return err
		}
	}
	return nil
}

func (e *experiment) checkReplay(servers []server) error {
	if !e.flags.Given("workers") {
		if err := refuseFlags(e.flags, "unless the size of the fleet is known; add --workers",
			"gpu-hour-cost", "gpus-per-worker", "engine-model", "max-total-tokens"); err != nil {
			return err
		}
	}
	if e.cacheOff && e.flags.Given("cache-salt") && !e.servers.cacheSalt {
		return flags.Usagef("--cache-off works by salting each request; remove --cache-salt=false")
	}
	var names []string
	for _, s := range servers {
		names = append(names, s.name)
	}
	return e.checkBaseline(names)
}

func (e *experiment) hasBuiltInModel(s server) bool {
	return s.kind == report.SimulatedWorkers && e.fleet.modelPath == ""
}

// planReplay takes the servers in turns, so that a slow spell of the machine or
// the network does not fall on one of them.
func (e *experiment) planReplay(servers []server, all []*traffic) (runs []replayRun) {
	for _, one := range all {
		rates, err := e.traffic.ratesFor(one)
		if err != nil {
			rates = []float64{defaultReplayRate}
		}
		for _, seed := range e.traffic.seeds() {
			for _, rate := range rates {
				for _, s := range servers {
					runs = append(runs, replayRun{s, one, rate, seed})
				}
			}
		}
	}
	return runs
}

func (e *experiment) replayOne(ctx context.Context, run replayRun, heading string) error {
	sessions := run.traffic.sessions(run.rate, e.fleet.workers, run.seed)
	setup, err := e.replaySetup(ctx, run, sessions)
	if err != nil {
		return err
	}
	e.warnIfShort(run.traffic, sessions)
	driver := run.driver
	// Made-up prompts change their words with the salt, and keep their shape.
	if driver.Bodies = run.traffic.bodies; driver.Bodies == nil || e.servers.cacheSalt {
		driver.Salt = rand.Uint64() | 1
	}
	requests := replay.CountRequests(sessions)
	fmt.Fprintf(e.log, "%s: %d requests of %s to %s at %.3g a second, seed %d; the last session starts in %v.\n", heading, requests,
		run.traffic.name, run.name, run.rate, run.seed, time.Duration(float64(sessions[len(sessions)-1].Start)/driver.Speed).Round(time.Second))

	results, err := e.playWatched(ctx, driver, sessions)
	if ctx.Err() != nil {
		setup.Sessions, setup.PooledHitRate = nil, 0 // What was never sent has not failed.
	} else if err != nil {
		return fmt.Errorf("%s: %w", run.name, err)
	}
	if len(results) > 0 {
		e.results.Runs = append(e.results.Runs, report.Measure(results, setup))
		e.logFailures(results)
	}
	return err
}

func (e *experiment) replaySetup(ctx context.Context, run replayRun, sessions []replay.Session) (setup report.Setup, err error) {
	setup = report.Setup{
		Name: run.name, Workload: run.traffic.name, Kind: run.kind, Rate: run.rate, Seed: run.seed,
		Limits: run.traffic.limits, Sessions: sessions, GPUHourCost: e.output.options.GPUHourCost,
	}
	if !e.flags.Given("workers") {
		return setup, nil
	}
	gpusPerWorker, err := e.output.gpusPerWorker(e.hasBuiltInModel(run.server))
	setup.Workers, setup.GPUs = e.fleet.workers, e.fleet.workers*gpusPerWorker
	poolKnown := run.kind == report.SimulatedWorkers || e.fleet.modelPath != "" || e.fleet.poolTokens > 0
	if err == nil && poolKnown && !run.driver.CacheOff {
		fleet := e.fleet.fleetFor(new(traffic)) // A workload cannot set the pools or speeds of running workers.
		fleet.Seed = run.seed
		setup.PooledHitRate, err = simulate.PooledHitRate(ctx, sessions, fleet)
	}
	return setup, err
}

// playWatched shows progress, and fails if no request succeeds.
func (e *experiment) playWatched(ctx context.Context, driver replay.Driver, sessions []replay.Session) ([]replay.Result, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	progress := command.NewProgress(e.log, replay.CountRequests(sessions))
	progress.Begin()
	defer progress.End()

	var mu sync.Mutex
	var answered, failed int
	var firstFailure error
	var hopeless bool
	driver.OnResult = func(result replay.Result) {
		progress.Step()
		mu.Lock()
		defer mu.Unlock()
		if result.Err == nil {
			answered++
			return
		}
		failed, firstFailure = failed+1, cmp.Or(firstFailure, result.Err)
		// An overloaded server refuses at once and answers later, so its refusals come first.
		if answered == 0 && failed >= hopelessFailures && isSetUpWrong(result.Err) {
			hopeless = true
			stop()
		}
	}
	results, err := driver.Run(ctx, sessions)
	switch {
	case !hopeless && (err != nil || answered > 0):
		return results, err
	case refusesKey(firstFailure):
		return nil, fmt.Errorf("no request succeeded: %w; give the server's key with --api-key or $%s", firstFailure, apiKeyVariable)
	}
	return nil, fmt.Errorf("no request succeeded, of %d; the first failure was %w", failed, firstFailure)
}

func isSetUpWrong(err error) bool {
	status, ok := errors.AsType[*replay.StatusError](err)
	return ok && status.Status < http.StatusInternalServerError && status.Status != http.StatusTooManyRequests || errors.Is(err, syscall.ECONNREFUSED)
}

// logFailures shows the server's own words, which saved results leave out.
func (e *experiment) logFailures(results []replay.Result) {
	counts := replay.Summarize(results).Errors
	messages := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for _, message := range messages[:min(len(messages), shownFailures)] {
		fmt.Fprintf(e.log, "%d failed: %s\n", counts[message], message)
	}
}
