package scaling

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	hours = 24
	swing = 3
	// The peak is where the hour of this number begins.
	peakHour = hours / 2

	startup     = 3 * time.Minute
	mostWorkers = 64
)

// A day is traffic whose rate is a sine, lowest at its start and end.
type day struct {
	workload harness.Workload
	seed     uint64
	hour     time.Duration
	sessions []replay.Session
}

func newDay(workload harness.Workload, peakRate float64, hour time.Duration, seed uint64) *day {
	length, meanRate := hours*hour.Seconds(), peakRate*(swing+1)/(2*swing)
	sessions := workload.Traffic(int(meanRate*length))(meanRate, replay.ReferenceWorkers, seed)
	var steady time.Duration
	var at float64
	for i := range sessions {
		gap := (sessions[i].Start - steady).Seconds()
		at += gap / (1 - (swing-1.0)/(swing+1)*math.Cos(2*math.Pi*at/length))
		steady, sessions[i].Start = sessions[i].Start, time.Duration(at*float64(time.Second))
	}
	return &day{workload, seed, hour, sessions}
}

// An outcome is one day under one scaler.
type outcome struct {
	// Within is each hour's share of requests within the limits, and Workers its mean of those that start, serve or drain.
	Within  []float64 `json:"within"`
	Workers []float64 `json:"workers"`
	// Starts counts the workers that were added.
	Starts int `json:"starts"`
}

func (o *outcome) worstHour() float64 { return slices.Min(o.Within) }

func (o *outcome) hoursMissed() (missed int) {
	for _, share := range o.Within {
		if share < simulate.GoalShare {
			missed++
		}
	}
	return missed
}

// play judges the hours from first to last, after half an hour to warm up. An overloaded fleet is
// slow to simulate, so with givesUp it ends at an hour that misses the goal, whose outcome is then the last.
func (d *day) play(ctx context.Context, workers int, scaler simulate.Scaler, first, last int, givesUp bool) (o outcome, err error) {
	from, until := time.Duration(first)*d.hour, time.Duration(last+1)*d.hour
	startingAt := func(at time.Duration) int {
		return sort.Search(len(d.sessions), func(i int) bool { return d.sessions[i].Start >= at })
	}
	sessions := d.sessions[startingAt(from-d.hour/2):startingAt(until)]
	var expected, requests, missed, steps, paid [hours]float64
	for i := range sessions {
		expected[sessions[i].Start/d.hour] += float64(len(sessions[i].Turns))
	}

	fleet, limits := d.workload.Fleet(d.seed), d.workload.Limits
	fleet.Workers, fleet.Holding.SLO, scaler.Startup = workers, dispatch.SLO{FirstToken: limits.FirstToken, PerToken: limits.PerToken}, startup
	running, stop := context.WithCancel(ctx)
	defer stop()
	history, err := simulate.RunScaled(running, sessions, fleet, scaler, func(r *replay.Result) {
		if r.Due < from || r.Due >= until {
			return
		}
		hour := int(r.Due / d.hour)
		requests[hour]++
		if !limits.Met(r) {
			missed[hour]++
		}
		const allowed = 1 - simulate.GoalShare
		switch {
		case !givesUp || hour > last:
		case hour > first && r.Due%d.hour > d.hour/4 && missed[hour-1] > allowed*requests[hour-1]:
			last = hour - 1
			stop()
		case missed[hour] > 1.5*allowed*expected[hour]:
			last = hour
			stop()
		}
	})
	if errors.Is(err, context.Canceled) {
		err = ctx.Err()
	}
	for i, step := range history {
		if step.At < until {
			steps[step.At/d.hour]++
			paid[step.At/d.hour] += float64(step.Paid)
			o.Starts += max(0, step.Paid-history[max(0, i-1)].Paid)
		}
	}
	for hour := first; hour <= last; hour++ {
		o.Within = append(o.Within, harness.Rounded(1-missed[hour]/max(1, requests[hour])))
		o.Workers = append(o.Workers, harness.Rounded(paid[hour]/max(1, steps[hour])))
	}
	return o, err
}

// peakFleet is the fewest workers that reach the goal in both hours around the peak.
func (d *day) peakFleet(ctx context.Context) (int, error) {
	tooFew, enough := 0, 0
	for workers := replay.ReferenceWorkers; enough != tooFew+1; {
		if workers > mostWorkers {
			return 0, fmt.Errorf("%d workers are not enough for the peak; lower --peak", mostWorkers)
		}
		o, err := d.play(ctx, workers, simulate.Scaler{Threshold: 1, Min: workers, Max: workers}, peakHour-1, peakHour, true)
		if err != nil {
			return 0, err
		}
		if o.hoursMissed() == 0 {
			enough, workers = workers, workers-1
		} else {
			tooFew, workers = workers, workers+1
		}
	}
	return enough, nil
}
