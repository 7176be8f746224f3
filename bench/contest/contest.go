//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

type contest struct {
	options
	results  *results
	deadline time.Time

	mu       sync.Mutex
	failures []error
}

func holdContest(ctx context.Context, o options) error {
	c := &contest{options: o, deadline: time.Now().Add(o.budget)}
	events, skipped, err := loadEvents(ctx, o)
	if err != nil {
		return err
	}
	if skipped != "" {
		fmt.Print(skipped, "\n\n")
	}
	if c.results, err = openResults(o, "Routers over HTTP on simulated workers"); err != nil {
		return err
	}
	c.results.note("Machine", fmt.Sprintf("%d cores, %d lanes, %d tokens a stream event.", runtime.NumCPU(), o.lanes, streamInterval))
	for _, e := range events {
		if err := e.setRate(ctx, &c.results.file); err != nil {
			return fmt.Errorf("finding the goodput on %s: %w", e.name, err)
		}
		c.results.note(e.name, fmt.Sprintf("%g requests a second, at %g times real speed%s; %.0f s measured after a warm-up of %.0f s.",
			e.rate, e.speed, when(!e.light, " (half that for "+vllmRouter.name+")"), e.measured.Seconds(), e.warmUp.Seconds()))
	}
	heats := plan(events, o)
	if len(heats) == 0 {
		return errors.New("there is nothing to run; check --only, --workloads and --trace")
	}

	c.runAll(ctx, c.missing(heats))
	// A run that did not keep up may only have met a busy moment.
	if again := c.missing(heats); len(again) > 0 && len(c.failures) == 0 && !o.quick && len(o.tries) == 0 {
		c.runAll(ctx, again)
	}
	writeTables(os.Stdout, &c.results.file, events, len(o.tries) == 0)
	if left := len(c.missing(heats)); left > 0 {
		fmt.Printf("\n%d of %d runs were not made or did not keep up; add --resume to make them.\n", left, len(heats))
	}
	logf("Results are in %s", o.output)
	return errors.Join(append(c.failures, ctx.Err())...)
}

func (c *contest) missing(heats []heat) []heat {
	return slices.DeleteFunc(slices.Clone(heats), func(h heat) bool { return c.results.has(h.contender.name, h.name, h.seed) })
}

// runAll goes on past a run that fails, so that one peer cannot spoil the rest.
func (c *contest) runAll(ctx context.Context, heats []heat) {
	var expected time.Duration
	for _, h := range heats {
		_, halfLanes := h.cost()
		expected += h.realTime() * time.Duration(halfLanes) / time.Duration(2*c.lanes)
	}
	logf("%d runs, about %v; %v of the budget is left.", len(heats), expected.Round(time.Second), time.Until(c.deadline).Round(time.Second))
	var running sync.WaitGroup
	defer running.Wait()
	lanes := semaphore.NewWeighted(int64(2 * c.lanes))
	for i, h := range heats {
		_, halfLanes := h.cost()
		if lanes.Acquire(ctx, int64(halfLanes)) != nil {
			return
		}
		running.Go(func() {
			defer lanes.Release(int64(halfLanes))
			if time.Until(c.deadline) < h.realTime() {
				return
			}
			if err := c.runOne(ctx, h, i+1); err != nil && ctx.Err() == nil {
				logf("%3d %v: %v", i+1, h, err)
				c.mu.Lock()
				defer c.mu.Unlock()
				c.failures = append(c.failures, fmt.Errorf("%v: %w", h, err))
			}
		})
	}
}

func (c *contest) runOne(ctx context.Context, h heat, number int) error {
	started := time.Now()
	run, cores, err := h.run(ctx, fmt.Sprintf("%d-%s", number, h.contender.router.name))
	if err != nil {
		return err
	}
	if settings := h.contender.settings(h.name); len(settings) > 0 && len(c.tries) == 0 {
		c.results.note(h.contender.name+" on "+h.name, strings.Join(settings, " "))
	}
	logf("%3d %v: %s within the limits, p95 %s, hit rate %s, %d failed (%.0f s, router %.2f cores, sends %s late)%s", number, h,
		percent(float64(run.WithinLimits)), seconds(float64(run.FirstToken.P95)), percent(float64(run.HitRate)), run.Failed,
		time.Since(started).Seconds(), cores, seconds(float64(run.LagP95Seconds)), when(run.Behind, "; did not keep up"))
	if err := c.results.add(run); err != nil || h.contender != ours {
		return err
	}
	if run, err = h.simulate(ctx); err != nil {
		return err
	}
	return c.results.add(run)
}
