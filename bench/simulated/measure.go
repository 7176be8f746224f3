package simulated

import (
	"context"
	"errors"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// Loads are percentages of our goodput. Rivals' latency is taken at the last.
var loadPercents = []int{10, 50, 80}

// measure takes all the figures of one workload. Every set is measured on the
// held-out seed, and the main set also on more fleets and a tuning seed.
func measure(ctx context.Context, w harness.Workload) (r result, err error) {
	reference := newTrial(w, replay.ReferenceWorkers, harness.HeldOutSeed)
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

	trials := []trial{newTrial(w, 4, harness.HeldOutSeed)}
	if reference.Set == mainSet {
		trials = append(trials, newTrial(w, largeFleet, harness.HeldOutSeed), newTrial(w, replay.ReferenceWorkers, harness.TuningSeed))
	}
	for _, t := range trials {
		grid := thresholdsNear(winner)
		if t.Workers == replay.ReferenceWorkers {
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

type trial struct {
	setup
	fleet   simulate.Fleet
	traffic replay.Traffic
	limits  replay.Limits
}

func newTrial(w harness.Workload, workers int, seed uint64) trial {
	t := trial{setup{w.Name, setOf(w.Name), workers, seed}, w.Fleet(seed), w.Sessions, w.Limits}
	t.fleet.Workers, t.limits.LongestWait = workers, harness.LongestWait
	if workers == largeFleet && w.Requests > 0 {
		t.traffic = w.Traffic(w.Requests * workers / replay.ReferenceWorkers / 2) // or this fleet alone would take most of the time
	}
	return t
}

func (t trial) sessions(rate float64) []replay.Session { return t.traffic(rate, t.Workers, t.Seed) }

// goodputs also returns the best of the settings for cache_threshold. Rivals
// are measured streamed only: each either ignores first tokens or always sees them.
func (t trial) goodputs(ctx context.Context, thresholds []policy, guess float64) (goodputRow, policy, error) {
	var errs []error
	search := func(t trial, p policy, guess float64) float64 {
		rate, err := simulate.Goodput(ctx, t.traffic, p.on(t.fleet), t.limits, guess)
		errs = append(errs, err)
		return rate
	}
	// A policy gets a search only if it passes just above the best rate so far.
	challenge := func(best policy, rate float64, challengers []policy) (policy, float64) {
		const margin = 1.01
		sessions := t.sessions(margin * rate)
		for _, p := range challengers {
			passed, err := simulate.Meets(ctx, sessions, p.on(t.fleet), t.limits)
			errs = append(errs, err)
			if passed {
				best, rate = p, search(t, p, margin*rate)
				sessions = t.sessions(margin * rate)
			}
		}
		return best, rate
	}

	row := goodputRow{setup: t.setup}
	streamed := search(t, ours, guess)
	whole := t
	whole.fleet.Stream = false
	row.Streamed, row.NotStreamed = harness.Rounded(streamed), harness.Rounded(search(whole, ours, streamed))

	winner := thresholds[0]
	var rival policy
	var rivalRate float64
	if t.Workers == replay.ReferenceWorkers {
		winner, rivalRate = challenge(winner, search(t, winner, streamed), thresholds[1:])
		row.TunedThreshold, row.TunedSettings = harness.Rounded(rivalRate), winner.String()
		rival, rivalRate = challenge(winner, rivalRate, publishedRivals)
	} else {
		rival = publishedRivals[0]
		rival, rivalRate = challenge(rival, search(t, rival, streamed), slices.Concat(publishedRivals[1:], thresholds))
	}
	row.BestRival, row.BestRivalName = harness.Rounded(rivalRate), rival.String()

	if t.Workload == harness.Conversation && t.Workers == replay.ReferenceWorkers {
		row.RoundRobin, row.DefaultThreshold = harness.Rounded(search(t, roundRobin, 0)), harness.Rounded(search(t, defaultThreshold, 0))
	}
	return row, winner, errors.Join(errs...)
}

func (t trial) load(ctx context.Context, goodput float64, percent int) (loadRow, error) {
	row := loadRow{setup: t.setup, Percent: percent, P99FirstTokenSeconds: map[string]float64{}}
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
		row.P99FirstTokenSeconds[p.String()] = harness.Rounded(summary.FirstToken.Percentile(99).Seconds())
		if p == ours {
			hitRate, _ := summary.HitRate() // simulated workers always report
			row.HitRate = harness.Rounded(hitRate)
		}
	}
	pooled, err := simulate.PooledHitRate(ctx, sessions, t.fleet)
	row.PooledHitRate = harness.Rounded(pooled)
	return row, err
}
