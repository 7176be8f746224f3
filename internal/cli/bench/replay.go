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

	"github.com/warmpath/warmpath/internal/base/text"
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
	failuresToGiveUp = 20
	shownFailures    = 3
)

// replayRun is one server on one traffic, rate and seed.
type replayRun struct {
	server
	traffic *traffic
	rate    float64
	seed    uint64
}

func (inv *invocation) replay(ctx context.Context) error {
	servers, err := inv.servers.parse(inv.flags)
	if err != nil {
		return err
	}
	if inv.cacheOff {
		baseline := servers[0]
		baseline.name, baseline.driver.CacheOff = cacheOffName, true
		servers = append(servers, baseline)
	}
	if err := inv.checkReplay(servers); err != nil {
		return err
	}
	if inv.traffic.requests == 0 {
		inv.traffic.workloadTime = time.Duration(float64(defaultReplayTime) * inv.servers.driver.Speed)
	}
	all, err := inv.traffic.load(ctx, inv.flags, true, inv.log)
	if err != nil {
		return err
	}
	for i := range servers {
		if err := servers[i].probe(ctx); err != nil {
			return err
		}
	}
	if _, err := inv.output.gpusPerWorker(!slices.ContainsFunc(servers, func(s server) bool { return !inv.hasBuiltInModel(s) })); err != nil {
		return err
	}

	runs := inv.planReplay(servers, all)
	if len(runs) > 1 && !inv.flags.Given("cache-salt") {
		inv.servers.cacheSalt = true
	}
	if inv.servers.cacheSalt && slices.ContainsFunc(all, func(one *traffic) bool { return one.bodies != nil }) {
		inv.results.Notes = append(inv.results.Notes, "Each run added its own cache_salt to the request bodies. A server that ignores that field finds earlier runs cached.")
	}
	for i, run := range runs {
		if err := inv.replayOne(ctx, run, fmt.Sprintf("Run %d of %d", i+1, len(runs))); err != nil {
			return err
		}
	}
	return nil
}

func (inv *invocation) checkReplay(servers []server) error {
	if !inv.flags.Given("workers") {
		if err := refuseFlags(inv.flags, "unless the size of the fleet is known; add --workers",
			"gpu-hour-cost", "gpus-per-worker", "engine-model", "max-total-tokens"); err != nil {
			return err
		}
	}
	if inv.cacheOff && inv.flags.Given("cache-salt") && !inv.servers.cacheSalt {
		return flags.Usagef("--cache-off works by salting each request; remove --cache-salt=false")
	}
	var names []string
	for _, s := range servers {
		names = append(names, s.name)
	}
	return inv.checkBaseline(names)
}

func (inv *invocation) hasBuiltInModel(s server) bool {
	return s.kind == report.SimulatedWorkers && inv.fleet.hasDefaultModel()
}

// planReplay takes the servers in turns, so that a slow period of the machine or
// the network affects them all.
func (inv *invocation) planReplay(servers []server, all []*traffic) (runs []replayRun) {
	for _, one := range all {
		rates, err := inv.traffic.ratesFor(one)
		if err != nil {
			rates = []float64{defaultReplayRate}
		}
		for _, seed := range inv.traffic.seeds() {
			for _, rate := range rates {
				for _, s := range servers {
					runs = append(runs, replayRun{s, one, rate, seed})
				}
			}
		}
	}
	return runs
}

func (inv *invocation) replayOne(ctx context.Context, run replayRun, heading string) error {
	sessions := run.traffic.sessions(run.rate, inv.fleet.workers, run.seed)
	setup, err := inv.replaySetup(ctx, run, sessions)
	if err != nil {
		return err
	}
	inv.warnIfShort(run.traffic, sessions)
	driver := run.driver
	// Made-up prompts change their words with the salt, and keep their shape.
	driver.Bodies, driver.Clients = run.traffic.bodies, inv.traffic.clients
	if driver.Bodies == nil || inv.servers.cacheSalt {
		driver.Salt = rand.Uint64() | 1
	}
	requests := replay.CountRequests(sessions)
	pace := fmt.Sprintf("at %.3g a second, seed %d; the last session starts in %v", run.rate, run.seed,
		time.Duration(float64(sessions[len(sessions)-1].Start)/driver.Speed).Round(time.Second))
	if driver.Clients > 0 {
		pace = fmt.Sprintf("in %d sessions, %d at once, seed %d", len(sessions), driver.Clients, run.seed)
	}
	fmt.Fprintf(inv.log, "%s: %d requests of %s to %s %s.\n", heading, requests, text.Printable(run.traffic.name), run.name, pace)

	results, err := inv.playWithProgress(ctx, driver, sessions)
	if ctx.Err() != nil {
		setup.Sessions, setup.PooledHitRate = nil, 0 // What was never sent has not failed.
	} else if err != nil {
		return fmt.Errorf("%s: %w", run.name, err)
	}
	if len(results) > 0 {
		inv.results.Runs = append(inv.results.Runs, report.Measure(results, setup))
		inv.logFailures(results)
	}
	return err
}

func (inv *invocation) replaySetup(ctx context.Context, run replayRun, sessions []replay.Session) (setup report.Setup, err error) {
	setup = report.Setup{
		Name: run.name, Workload: run.traffic.name, Kind: run.kind, Rate: run.rate, Clients: inv.traffic.clients, Seed: run.seed,
		Limits: run.traffic.limits, Sessions: sessions, GPUHourCost: inv.output.options.GPUHourCost,
	}
	if !inv.flags.Given("workers") {
		return setup, nil
	}
	gpusPerWorker, err := inv.output.gpusPerWorker(inv.hasBuiltInModel(run.server))
	setup.Workers, setup.GPUs = inv.fleet.workers, inv.fleet.workers*gpusPerWorker
	poolKnown := run.kind == report.SimulatedWorkers || inv.flags.Given("engine-model") || inv.fleet.poolTokens > 0
	if err == nil && poolKnown && !run.driver.CacheOff {
		fleet := inv.fleet.fleetFor(new(traffic)) // A workload cannot set the pools or speeds of running workers.
		fleet.Seed, fleet.Clients = run.seed, inv.traffic.clients
		setup.PooledHitRate, err = simulate.PooledHitRate(ctx, sessions, fleet)
	}
	return setup, err
}

// playWithProgress shows progress, and fails if no request succeeds.
func (inv *invocation) playWithProgress(ctx context.Context, driver replay.Driver, sessions []replay.Session) ([]replay.Result, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	progress := command.NewProgress(inv.log, replay.CountRequests(sessions))
	progress.Begin()
	defer progress.End()

	var mu sync.Mutex
	var answered, failed int
	var firstFailure error
	var gaveUp bool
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
		if answered == 0 && failed >= failuresToGiveUp && isSetUpWrong(result.Err) {
			gaveUp = true
			stop()
		}
	}
	results, err := driver.Run(ctx, sessions)
	switch {
	case !gaveUp && (err != nil || answered > 0):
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
func (inv *invocation) logFailures(results []replay.Result) {
	counts := replay.Summarize(results).Errors
	messages := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for _, message := range messages[:min(len(messages), shownFailures)] {
		fmt.Fprintf(inv.log, "%d failed: %s\n", counts[message], text.Printable(message))
	}
}
