//go:build linux

package main

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/trace"
)

const (
	conversation, agents, rag = "conv", "agents", "rag"

	workers = replay.ReferenceWorkers
	// loadShare is the offered rate over warmpath's simulated goodput.
	loadShare = 0.8
	// Neither warmpath nor the peers were tuned on the seeds from this one on.
	firstSeed = 101
	// Tries have seeds of their own, for that reason.
	firstTrySeed = 1
)

// An event is one workload of the contest. Its times are on the workers' clock.
type event struct {
	name   string
	limits replay.Limits
	// whole is the traffic on which goodput is found.
	whole replay.Traffic
	// excerpt returns the sessions that start within a run.
	excerpt func(rate float64, length time.Duration, seed uint64) []replay.Session
	// Requests that are due during the warm-up fill the caches and are not measured.
	warmUp, measured time.Duration
	// speed is lower where prompts come thicker and first tokens sooner, because
	// it multiplies every real delay.
	speed float64
	// light means that two runs fit in a lane.
	light bool
	// maxLag is how late one send in twenty may be in a run that keeps up.
	maxLag time.Duration
	// targetRatio bounds our p95 time to first token over the baseline's.
	targetRatio float64

	rate float64
}

func (e *event) length() time.Duration { return e.warmUp + e.measured }

func loadEvents(ctx context.Context, o options) (events []*event, skipped string, err error) {
	events = []*event{
		generated(replay.Agents(), event{
			warmUp: 200 * time.Second, measured: 200 * time.Second, speed: 10, maxLag: 50 * time.Millisecond, targetRatio: 0.1,
		}),
		generated(replay.RAG(), event{
			warmUp: 50 * time.Second, measured: 80 * time.Second, speed: 5, maxLag: 50 * time.Millisecond, targetRatio: 0.8,
		}),
	}
	if slices.Contains(o.workloads, conversation) {
		switch recorded, err := trace.Read(ctx, o.trace, trace.Options{}); {
		case o.trace == "":
			skipped = "The conversation trace was skipped; give its path with --trace."
		case errors.Is(err, fs.ErrNotExist):
			skipped = "The conversation trace was skipped: --trace names no file."
		case err != nil:
			return nil, "", err
		default:
			events = slices.Insert(events, 0, replayed(recorded.Sessions, event{
				warmUp: 150 * time.Second, measured: 350 * time.Second, speed: 10, light: true, maxLag: 150 * time.Millisecond, targetRatio: 0.5,
			}))
		}
	}
	events = slices.DeleteFunc(events, func(e *event) bool { return !slices.Contains(o.workloads, e.name) })
	for _, e := range events {
		e.speed *= o.speedFactor
		if o.quick {
			e.warmUp, e.measured = e.warmUp/8, e.measured/8
		}
	}
	return events, skipped, nil
}

func generated(workload replay.Workload, e event) *event {
	e.name, e.limits, e.whole = workload.Name, workload.Limits, workload.Traffic(0)
	e.excerpt = func(rate float64, length time.Duration, seed uint64) []replay.Session {
		enough := int(2*rate*length.Seconds()) + 1000
		return startingWithin(workload.Traffic(enough)(rate, workers, seed), 0, length)
	}
	return &e
}

// replayed gives successive seeds successive stretches of a trace.
func replayed(recorded []replay.Session, e event) *event {
	e.name, e.limits, e.whole = conversation, replay.LongPromptLimits(), replay.Scaled(recorded)
	e.excerpt = func(rate float64, length time.Duration, seed uint64) []replay.Session {
		sessions := e.whole(rate, workers, seed)
		stretches := max(1, uint64(sessions[len(sessions)-1].Start/length))
		stretch := (seed - firstSeed) % stretches
		if seed < firstSeed { // a try's: count from the end
			stretch = stretches - 1 - (seed-firstTrySeed)%stretches
		}
		return startingWithin(sessions, time.Duration(stretch)*length, length)
	}
	return &e
}

func startingWithin(sessions []replay.Session, from, length time.Duration) (kept []replay.Session) {
	for _, session := range sessions {
		if session.Start -= from; session.Start >= 0 && session.Start < length {
			kept = append(kept, session)
		}
	}
	return kept
}

func simulatedFleet(seed uint64) simulate.Fleet {
	return simulate.Fleet{Workers: workers, Stream: true, Seed: seed}
}

// setRate searches for warmpath's goodput, unless the results have it already.
func (e *event) setRate(ctx context.Context, results *report.File) error {
	i := slices.IndexFunc(results.Goodputs, func(g report.Goodput) bool { return g.Workload == e.name })
	if i < 0 {
		goodput, err := simulate.Goodput(ctx, e.whole, simulatedFleet(firstSeed), simulate.Goal{Limits: e.limits}, 0)
		if err != nil {
			return err
		}
		i = len(results.Goodputs)
		results.Goodputs = append(results.Goodputs, report.NewGoodput(math.Round(goodput*100)/100, report.Setup{
			Name: simulatedName, Workload: e.name, Kind: report.Simulated, Workers: workers, Seed: firstSeed, Limits: e.limits,
		}))
	}
	e.rate = math.Round(loadShare*results.Goodputs[i].RequestsPerSecond*100) / 100
	return nil
}

// A heat is one run: a contender on an event with one seed.
type heat struct {
	*event
	contender *contender
	seed      uint64
}

// cost returns a run's speed, and the halves of a lane that it takes. A router
// that has every worker tokenize every prompt gets twice the CPU, one way or the other.
func (h heat) cost() (speed float64, halfLanes int) {
	asksAll := h.contender.router.asksAllWorkers
	switch {
	case h.light && !asksAll:
		return h.speed, 1
	case !h.light && asksAll:
		return h.speed / 2, 2
	}
	return h.speed, 2
}

// realTime is how long a run usually takes, with its start and its last answers.
func (h heat) realTime() time.Duration {
	speed, _ := h.cost()
	return 2*time.Second + time.Duration(float64(h.length()+30*time.Second)/speed)
}

// plan puts first what the targets need, seed by seed. The contenders that are
// only there for scale get one seed, after the second of the others.
func plan(events []*event, o options) (heats []heat) {
	only := regexp.MustCompile(o.only) // the flag has checked it
	add := func(seed int, contenders ...*contender) {
		for _, e := range events {
			for _, c := range contenders {
				if only.MatchString(c.name) {
					heats = append(heats, heat{e, c, uint64(seed)})
				}
			}
		}
	}
	var tries []*contender
	for _, text := range o.tries {
		try, _ := parseTry(text) // the flag has checked it
		tries = append(tries, try)
	}
	for i := range o.seeds {
		if len(tries) > 0 {
			add(firstTrySeed+i, tries...)
			continue
		}
		add(firstSeed+i, append([]*contender{ours, baseline, kvAware}, tunedPeers...)...)
		if i == min(1, o.seeds-1) {
			add(firstSeed, append([]*contender{roundRobin}, peerDefaults[1:]...)...)
		}
	}
	return heats
}
