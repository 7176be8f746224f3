//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	// simulatedName is warmpath in virtual time, on the same requests.
	simulatedName = "warmpath simulated"
	// streamInterval saves most of the CPU that a run would take. First and
	// last tokens never wait for it, so it changes no figure.
	streamInterval = 64
	// grace is ample for the longest answer of a fleet that is not overloaded.
	grace = 200 * time.Second
)

func (h heat) String() string {
	return fmt.Sprintf("%s on %s, seed %d", h.contender.name, h.name, h.seed)
}

func (h heat) setup(name string, kind report.Kind) report.Setup {
	return report.Setup{Name: name, Workload: h.name, Kind: kind, Workers: workers, Rate: h.rate, Seed: h.seed, Limits: h.limits}
}

// run starts a router and workers of its own, so no cache outlives it. It also
// returns the share of a core that the router used.
func (h heat) run(ctx context.Context, logName string) (run report.Run, cores float64, err error) {
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		return run, 0, err
	}
	defer vocabulary.Close()
	speed, _ := h.cost()
	settings := h.contender.settings(h.name)
	fleet, err := startFleet(vocabulary, speed, slices.Contains(settings, "kv_aware"))
	if err != nil {
		return run, 0, err
	}
	defer fleet.stop()
	started := time.Now()
	router, err := launch(ctx, h.contender.router.arguments(append(settings, fleet.eventFlags...), speed, vocabulary.Dir()), fleet.urls, logName)
	if err != nil {
		return run, 0, err
	}
	defer router.stop()

	driver := replay.Driver{URL: router.url, Model: worker.DefaultModelName, Speed: speed}
	results, err := playUntil(ctx, driver, h.excerpt(h.rate, h.length(), h.seed), h.length(), grace)
	if err != nil {
		return run, 0, err
	}
	if !router.running() {
		return run, 0, fmt.Errorf("%w; see %s", errExited, router.logPath)
	}
	cores = router.stop().Seconds() / time.Since(started).Seconds()
	results = dueBetween(results, h.warmUp, h.length())
	if err := checkReplies(results); err != nil {
		return run, 0, fmt.Errorf("%w; see %s", err, router.logPath)
	}
	run = report.Measure(results, h.setup(h.contender.name, report.SimulatedWorkers))
	run.Behind = float64(run.LagP95Seconds) > h.maxLag.Seconds()
	return run, cores, nil
}

// checkReplies finds a router that is set up wrong, whose figures would mean nothing.
func checkReplies(results []replay.Result) error {
	failure := errors.New("no request was due after the warm-up")
	for _, result := range results {
		switch {
		case result.Err != nil:
			failure = fmt.Errorf("every request failed, the last with %w", result.Err)
		case result.PromptTokens == 0:
			return errors.New("the router dropped a reply's usage")
		default:
			return nil
		}
	}
	return failure
}

// simulate plays the same requests through warmpath's scheduler in virtual time.
func (h heat) simulate(ctx context.Context) (report.Run, error) {
	results, err := simulate.Run(ctx, h.excerpt(h.rate, h.length(), h.seed), simulatedFleet(h.seed))
	return report.Measure(dueBetween(results, h.warmUp, h.length()), h.setup(simulatedName, report.Simulated)), err
}
