package accuracy

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// Goodput is interpolated between two rates at most this factor apart.
const bracket = 1.04

// atLoad is the traffic at a percentage of the goodput.
func (s *study) atLoad(percent int) []replay.Session {
	return s.Sessions(s.goodput*float64(percent)/100, s.fleet.Workers, s.fleet.Seed)
}

// relativeGoodput compares a variant with the plain fleet, on the same seed.
func (s *study) relativeGoodput(ctx context.Context, variant simulate.Fleet) float64 {
	anySeed := variant
	anySeed.Seed = 0
	guess := s.goodput
	if ratio := s.lastRatio[anySeed]; ratio > 0 {
		guess *= ratio
	}
	s.lastRatio[anySeed] = s.search(ctx, variant, guess) / s.goodput
	return s.lastRatio[anySeed]
}

func (s *study) search(ctx context.Context, fleet simulate.Fleet, guess float64) (goodput float64) {
	if s.err != nil {
		return 0
	}
	goodput, s.err = crossing(guess, func(rate float64) (float64, error) {
		sessions := s.Sessions(rate, fleet.Workers, fleet.Seed)
		all, from := following(s.warmUp, sessions)
		results, err := simulate.Run(ctx, all, fleet)
		met := 0
		for i := range results {
			if results[i].Due >= from && s.Limits.Met(&results[i]) {
				met++
			}
		}
		return float64(met) / float64(replay.CountRequests(sessions)), err
	})
	return goodput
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

// crossing finds the rate at which a falling share passes the goal's. Unlike a
// search on pass or fail, whose answers come in steps, it can show a small difference.
func crossing(guess float64, shareAt func(rate float64) (float64, error)) (float64, error) {
	search := simulate.Search{Start: guess / math.Sqrt(bracket), Step: bracket, MaxStep: 2, Tolerance: bracket, Slowest: guess / 1000, Fastest: guess * 1e6}
	shares := map[float64]float64{}
	passed, failed, err := search.Bracket(func(rate float64) (_ bool, err error) {
		shares[rate], err = shareAt(rate)
		return shares[rate] >= simulate.GoalShare, err
	})
	return passed + (failed-passed)*(shares[passed]-simulate.GoalShare)/(shares[passed]-shares[failed]), err
}
