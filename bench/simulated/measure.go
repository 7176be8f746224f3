package main

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// Loads are percentages of our goodput. Rivals' latency is taken at the last.
var loadPercents = []int{10, 50, 80}

// measure takes all the figures of one subject. Every set is measured on the
// held-out seed, and the main set also on more fleets and a tuning seed.
func (s subject) measure(ctx context.Context) (r result, err error) {
	reference := s.trial(replay.ReferenceWorkers, heldOutSeed)
	first, winner, err := reference.goodputs(ctx, thresholdGrid(), 0)
	if err != nil {
		return r, err
	}
	r.Goodputs = append(r.Goodputs, first)
	for _, percent := range loadPercents {
		load, err := reference.load(ctx, first.Streamed, percent)
		if err != nil {
			return r, err
		}
		r.Loads = append(r.Loads, load)
	}

	trials := []trial{s.trial(4, heldOutSeed)}
	if s.set == mainSet {
		trials = append(trials, s.trial(largeFleet, heldOutSeed), s.trial(replay.ReferenceWorkers, tuningSeed))
	}
	for _, t := range trials {
		grid := thresholdsNear(winner)
		if t.fleet.Workers == replay.ReferenceWorkers {
			grid = slices.Insert(thresholdGrid(), 0, winner)
		}
		row, _, err := t.goodputs(ctx, grid, first.Streamed*float64(t.fleet.Workers)/replay.ReferenceWorkers)
		if err != nil {
			return r, err
		}
		r.Goodputs = append(r.Goodputs, row)
	}
	return r, nil
}

// A trial is a subject on one fleet with one seed.
type trial struct{ subject }

func (s subject) trial(workers int, seed uint64) trial {
	s.fleet.Workers, s.fleet.Seed, s.fleet.Stream = workers, seed, true
	return trial{s}
}

func (t trial) sessions(rate float64) []replay.Session {
	return t.traffic(rate, t.fleet.Workers, t.fleet.Seed)
}

// goodputs also returns the best of the settings for cache_threshold. Rivals
// are measured streamed only: each either ignores first tokens or always sees them.
func (t trial) goodputs(ctx context.Context, thresholds []policy, guess float64) (goodputRow, policy, error) {
	var errs []error
	search := func(t trial, p policy, guess float64) float64 {
		rate, err := simulate.Goodput(ctx, t.traffic, p.on(t.fleet), simulate.Goal{Limits: t.limits}, guess)
		errs = append(errs, err)
		return rate
	}
	// A policy gets a search only if it passes just above the best rate so far.
	challenge := func(best policy, rate float64, challengers []policy) (policy, float64) {
		const margin = 1.01
		sessions := t.sessions(margin * rate)
		for _, p := range challengers {
			passed, err := simulate.Meets(ctx, sessions, p.on(t.fleet), simulate.Goal{Limits: t.limits})
			if errs = append(errs, err); passed {
				best, rate = p, search(t, p, margin*rate)
				sessions = t.sessions(margin * rate)
			}
		}
		return best, rate
	}

	row := goodputRow{Workload: t.name, Set: t.set, Workers: t.fleet.Workers, Seed: t.fleet.Seed}
	streamed := search(t, ours, guess)
	whole := t
	whole.fleet.Stream = false
	row.Streamed, row.NotStreamed = rounded(streamed), rounded(search(whole, ours, streamed))

	winner := thresholds[0]
	var rival policy
	var rivalRate float64
	if t.fleet.Workers == replay.ReferenceWorkers {
		winner, rivalRate = challenge(winner, search(t, winner, streamed), thresholds[1:])
		row.TunedThreshold, row.TunedSettings = rounded(rivalRate), winner.String()
		rival, rivalRate = challenge(winner, rivalRate, publishedRivals)
	} else {
		rival = publishedRivals[0]
		rival, rivalRate = challenge(rival, search(t, rival, streamed), slices.Concat(publishedRivals[1:], thresholds))
	}
	row.BestRival, row.BestRivalName = rounded(rivalRate), rival.String()

	if t.name == traceName && t.fleet.Workers == replay.ReferenceWorkers {
		row.RoundRobin, row.DefaultThreshold = rounded(search(t, roundRobin, 0)), rounded(search(t, defaultThreshold, 0))
	}
	return row, winner, errors.Join(errs...)
}

func (t trial) load(ctx context.Context, goodput float64, percent int) (loadRow, error) {
	row := loadRow{Workload: t.name, Set: t.set, Workers: t.fleet.Workers, Seed: t.fleet.Seed, Percent: percent, P99FirstTokenSeconds: map[string]float64{}}
	sessions := t.sessions(goodput * float64(percent) / 100)
	contestants := []policy{ours}
	if percent == slices.Max(loadPercents) {
		contestants = append(contestants, latencyRivals...)
	}
	for _, p := range contestants {
		results, err := simulate.Run(ctx, sessions, p.on(t.fleet))
		if err != nil {
			return row, err
		}
		summary := replay.Summarize(results)
		row.P99FirstTokenSeconds[p.String()] = rounded(summary.FirstToken.Percentile(99).Seconds())
		if p == ours {
			hitRate, _ := summary.HitRate() // simulated workers always report
			row.HitRate = rounded(hitRate)
		}
	}
	pooled, err := simulate.PooledHitRate(ctx, sessions, t.fleet)
	row.PooledHitRate = rounded(pooled)
	return row, err
}

func rounded(x float64) float64 { return math.Round(x*1e4) / 1e4 }
