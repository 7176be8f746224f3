package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/trace"
)

const (
	traceName = "conv"

	// Goodput is the rate at which this share of the requests meets the limits.
	goalShare = 0.9
	// It is interpolated between two rates at most this far apart.
	bracket = 1.04
	// A search takes some 5 runs, and twice that from a bad guess.
	maxSearchRuns = 30
)

// A subject is a workload being measured, one seed after another.
type subject struct {
	name    string
	traffic replay.Traffic
	limits  replay.Limits
	seeds   int
	// repeating is set after the first seed. Costly figures that need no more precision are then skipped.
	repeating bool

	// fleet is one router that streams, is told the right capacity and has no events.
	fleet simulate.Fleet
	// goodput is that fleet's.
	goodput float64
	// warmUp, if set, is served before the traffic of a search, and does not count.
	warmUp []replay.Session
	// lastRatio is each variant's goodput over it on the last seed: the next one's guess.
	lastRatio map[simulate.Fleet]float64

	samples
}

func newSubject(ctx context.Context, name string, o options) (*subject, error) {
	s := &subject{name: name, seeds: o.seeds, lastRatio: map[simulate.Fleet]float64{}}
	var workload replay.Workload
	if name == traceName {
		conversation, err := trace.Read(ctx, o.trace, trace.Options{})
		if err != nil {
			return nil, err
		}
		s.traffic, s.limits = replay.Scaled(conversation.Sessions), replay.LongPromptLimits()
	} else {
		var err error
		if workload, err = replay.Lookup(name); err != nil {
			return nil, fmt.Errorf("-workloads: %w, or %s", err, traceName)
		}
		s.traffic, s.limits = workload.Traffic(workload.Requests), workload.Limits
	}
	s.fleet = simulate.Fleet{Workers: replay.ReferenceWorkers, Stream: true, Seed: o.seed}.For(workload)
	return s, nil
}

func (s *subject) measure(ctx context.Context, sections []string) (err error) {
	s.goodput = replay.ReferenceWorkers
	for range s.seeds {
		if s.goodput, err = s.search(ctx, s.fleet, s.goodput); err != nil {
			return err
		}
		for _, name := range sections {
			if err := measurements[name](s, ctx); err != nil {
				return err
			}
		}
		s.fleet.Seed++
		s.repeating = true
	}
	return nil
}

// sessions is the traffic at a percentage of the goodput.
func (s *subject) sessions(percent int) []replay.Session {
	return s.traffic(s.goodput*float64(percent)/100, s.fleet.Workers, s.fleet.Seed)
}

// relativeGoodput compares a variant with the plain fleet, on the same seed.
func (s *subject) relativeGoodput(ctx context.Context, variant simulate.Fleet) (float64, error) {
	anySeed := variant
	anySeed.Seed = 0
	guess := s.goodput
	if ratio := s.lastRatio[anySeed]; ratio > 0 {
		guess *= ratio
	}
	rate, err := s.search(ctx, variant, guess)
	s.lastRatio[anySeed] = rate / s.goodput
	return rate / s.goodput, err
}

func (s *subject) search(ctx context.Context, fleet simulate.Fleet, guess float64) (float64, error) {
	return crossing(guess, func(rate float64) (float64, error) {
		sessions := s.traffic(rate, fleet.Workers, fleet.Seed)
		all, from := following(s.warmUp, sessions)
		results, err := simulate.Run(ctx, all, fleet)
		met := 0
		for i := range results {
			if results[i].Due >= from && s.limits.Met(&results[i]) {
				met++
			}
		}
		return float64(met) / float64(replay.CountRequests(sessions)), err
	})
}

// following puts sessions after earlier ones, and returns when they start.
func following(earlier, sessions []replay.Session) (all []replay.Session, from time.Duration) {
	if len(earlier) == 0 {
		return sessions, 0
	}
	// This is ample for the last of them to end.
	from = earlier[len(earlier)-1].Start + time.Hour
	all = slices.Concat(earlier, sessions)
	for i := len(earlier); i < len(all); i++ {
		all[i].Start += from
	}
	return all, from
}

// crossing finds the rate at which a falling share passes goalShare. Unlike a
// search on pass or fail, whose answers come in steps, it can show a small difference.
func crossing(guess float64, shareAt func(rate float64) (float64, error)) (float64, error) {
	var passed, failed struct{ rate, share float64 }
	rate, step := guess/math.Sqrt(bracket), bracket
	for range maxSearchRuns {
		share, err := shareAt(rate)
		if err != nil {
			return 0, err
		}
		if share >= goalShare {
			passed.rate, passed.share = rate, share
		} else {
			failed.rate, failed.share = rate, share
		}
		switch {
		case failed.rate == 0:
			rate *= step
		case passed.rate == 0:
			rate /= step
		case failed.rate/passed.rate > bracket+1e-9:
			rate = math.Sqrt(passed.rate * failed.rate)
		default:
			return passed.rate + (failed.rate-passed.rate)*(passed.share-goalShare)/(passed.share-failed.share), nil
		}
		step = min(step*step, 2)
		if rate < guess/1000 {
			return 0, simulate.ErrUnreachable
		}
	}
	return 0, simulate.ErrTooShort
}
