package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// GoalShare is the part of the requests that must meet the limits.
const GoalShare = 0.9

// Errors of the searches.
var (
	ErrUnreachable = errors.New("too many requests miss the limits even on idle workers; loosen the limits, or check that the prompts fit the pool")
	ErrTooShort    = errors.New("the traffic meets the limits even if it all comes at once; use more requests, fewer workers or tighter limits")
)

const (
	// A search for a rate ends when it is known to within this factor.
	rateTolerance = 1.01

	// A longer hold shows a backlog that grows for as long as the traffic lasts. Without this bound, any rate
	// would pass if a tenth of the turns, the first of each session, took all the waiting.
	longestHold = 90 * time.Second

	// Requests a second for each worker, beyond which a search gives up.
	slowestRate, fastestRate = 1e-4, 1e5
)

// Meets reports whether GoalShare of these sessions' requests meet the limits, and none spoils the run. It stops
// as soon as that is certain. Turns lost to a failure before them count as misses.
func Meets(ctx context.Context, sessions []replay.Session, fleet Fleet, limits replay.Limits) (bool, error) {
	requests := replay.CountRequests(sessions)
	if requests == 0 {
		return false, errors.New("the traffic has no requests")
	}
	s, err := newSimulation(fleet)
	if err != nil {
		return false, err
	}
	needed := int(math.Ceil(GoalShare*float64(requests) - 1e-9))
	var met, missed int
	var spoiled bool
	s.onResult = func(c *call) {
		if limits.Met(&c.result) {
			met++
		} else {
			missed++
		}
		spoiled = spoiled || limits.Spoils(&c.result) || limits.LongestWait == 0 && c.result.Held > longestHold
		s.stopped = spoiled || met >= needed && limits.LongestWait == 0 && fleet.MaxHold() <= longestHold || missed > requests-needed
	}
	err = s.play(ctx, sessions)
	return met >= needed && !spoiled, err
}

// Goodput is the highest rate, in requests a second and to within 1%, at which
// the fleet reaches the goal. A guess near it shortens the search; zero is none.
// Near the limit chance can pass one rate and fail a lower one, so different
// guesses can give slightly different answers.
func Goodput(ctx context.Context, traffic replay.Traffic, fleet Fleet, limits replay.Limits, guess float64) (float64, error) {
	fleet.Workers = cmp.Or(fleet.Workers, replay.ReferenceWorkers)
	workers := float64(fleet.Workers)
	search := Search{Start: guess, Step: rateTolerance * rateTolerance, MaxStep: 4, Tolerance: rateTolerance}
	search.Slowest, search.Fastest = slowestRate*workers, fastestRate*workers
	if !(guess > 0) {
		search.Start, search.Step = 2*workers, 2
	}
	passed, _, err := search.Bracket(func(rate float64) (bool, error) {
		return Meets(ctx, traffic(rate, fleet.Workers, fleet.Seed), fleet, limits)
	})
	return passed, err
}

// A Search looks for the highest rate that passes a test.
type Search struct {
	// From Start, the rate changes by the factor Step, which is squared each time up to MaxStep.
	Start, Step, MaxStep float64
	// Once one rate has passed and one failed, it bisects until they are within the factor Tolerance.
	Tolerance float64
	// It gives up outside these rates.
	Slowest, Fastest float64
}

// Bracket returns the highest rate that passed and the lowest that failed.
func (s Search) Bracket(test func(rate float64) (bool, error)) (passed, failed float64, err error) {
	for rate, step := s.Start, s.Step; ; step = min(step*step, s.MaxStep) {
		ok, err := test(rate)
		if err != nil {
			return 0, 0, err
		}
		if ok {
			passed = rate
		} else {
			failed = rate
		}
		switch {
		case passed > s.Fastest:
			return 0, 0, ErrTooShort
		case failed == 0:
			rate *= step
		case failed < s.Slowest:
			return 0, 0, ErrUnreachable
		case passed == 0:
			rate /= step
		case failed/passed > s.Tolerance+1e-9:
			rate = math.Sqrt(passed * failed)
		default:
			return passed, failed, nil
		}
	}
}

// WorkersNeeded is the fewest workers that reach the goal. The search starts
// from fleet.Workers. A larger fleet must also pass on its own sessions, if
// sessionsFor gives it more: a short run ends before its load has built up.
func WorkersNeeded(ctx context.Context, sessionsFor func(workers int) []replay.Session, fleet Fleet, limits replay.Limits) (int, error) {
	fleet.Workers = cmp.Or(fleet.Workers, replay.ReferenceWorkers)
	return searchWorkers(ctx, sessionsFor, fleet, limits, fleet.Workers, MaxWorkers)
}

// WorkersNear is WorkersNeeded for a caller who expects about fleet.Workers, and has no use for over most.
func WorkersNear(ctx context.Context, sessionsFor func(workers int) []replay.Session, fleet Fleet, limits replay.Limits, most int) (int, error) {
	return searchWorkers(ctx, sessionsFor, fleet, limits, 1, min(most, MaxWorkers))
}

// searchWorkers moves by a step that doubles, until one fleet has passed and one failed.
func searchWorkers(ctx context.Context, sessionsFor func(workers int) []replay.Session, fleet Fleet, limits replay.Limits, step, bound int) (int, error) {
	sessions := sessionsFor(fleet.Workers)
	requests := replay.CountRequests(sessions)
	// With a worker for every request, more cannot help.
	most := min(bound, requests)
	for tooFew, enough := 0, 0; ; step *= 2 {
		ok, err := Meets(ctx, sessions, fleet, limits)
		if ok && err == nil {
			if longer := sessionsFor(fleet.Workers); replay.CountRequests(longer) > requests {
				most = min(bound, replay.CountRequests(longer))
				ok, err = Meets(ctx, longer, fleet, limits)
			}
		}
		if err != nil {
			return 0, err
		}
		if ok {
			enough = fleet.Workers
		} else {
			tooFew = fleet.Workers
		}
		switch {
		case enough == tooFew+1:
			return enough, nil
		case enough > 0:
			fleet.Workers = max((tooFew+enough)/2, enough-step)
		case tooFew == MaxWorkers:
			return 0, fmt.Errorf("%d workers, the most that can be simulated, are not enough; size a share of the traffic, and multiply. If that fails too, %w", tooFew, ErrUnreachable)
		case tooFew >= most:
			return 0, fmt.Errorf("%d workers are not enough: %w", tooFew, ErrUnreachable)
		default:
			fleet.Workers = min(tooFew+step, most)
		}
	}
}
