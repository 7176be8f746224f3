package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// Goal is the service that a fleet must give.
type Goal struct {
	Limits replay.Limits
	// Share is the part of the requests that must meet the limits, up to 1.
	// Zero means 0.9.
	Share float64
}

// Errors of the searches.
var (
	ErrUnreachable = errors.New("too many requests miss the limits even on idle workers; loosen the limits, or check that the prompts fit the pool")
	ErrTooShort    = errors.New("the traffic meets the limits even if it all comes at once; use more requests, fewer workers or tighter limits")
)

const (
	// A search for a rate ends when it is known to within this factor.
	rateTolerance = 1.01

	// Requests a second for each worker, beyond which a search gives up.
	slowestRate, fastestRate = 1e-4, 1e5
)

// Meets reports whether the fleet reaches the goal on these sessions. It stops
// as soon as that is certain. Turns lost to a failure before them count as misses.
func Meets(ctx context.Context, sessions []replay.Session, fleet Fleet, goal Goal) (bool, error) {
	share, requests := cmp.Or(goal.Share, 0.9), replay.CountRequests(sessions)
	if !(share > 0 && share <= 1) {
		return false, fmt.Errorf("%v is not a share of the requests; use a number above 0, up to 1", share)
	}
	if requests == 0 {
		return false, errors.New("the traffic has no requests")
	}
	s, err := newSimulation(fleet)
	if err != nil {
		return false, err
	}
	needed := int(math.Ceil(share*float64(requests) - 1e-9))
	var met, missed int
	s.onResult = func(c *call) {
		if goal.Limits.Met(&c.result) {
			met++
		} else {
			missed++
		}
		s.stopped = met >= needed || missed > requests-needed
	}
	err = s.play(ctx, sessions)
	return met >= needed, err
}

// Goodput is the highest rate, in requests a second and to within 1%, at which
// the fleet reaches the goal. A guess near it shortens the search; zero is none.
// Near the limit chance can pass one rate and fail a lower one, so different
// guesses can give slightly different answers.
func Goodput(ctx context.Context, traffic replay.Traffic, fleet Fleet, goal Goal, guess float64) (float64, error) {
	fleet, err := fleet.checked()
	if err != nil {
		return 0, err
	}
	workers := float64(fleet.Workers)
	rate, step := guess, rateTolerance*rateTolerance
	if !(guess > 0) {
		rate, step = 2*workers, 2
	}
	for passed, failed := 0.0, 0.0; ; step = min(step*step, 4) {
		ok, err := Meets(ctx, traffic(rate, fleet.Workers, fleet.Seed), fleet, goal)
		if err != nil {
			return 0, err
		}
		if ok {
			passed = rate
		} else {
			failed = rate
		}
		switch {
		case passed > fastestRate*workers:
			return 0, ErrTooShort
		case failed == 0:
			rate *= step
		case failed < slowestRate*workers:
			return 0, ErrUnreachable
		case passed == 0:
			rate /= step
		case failed/passed > rateTolerance+1e-9:
			rate = math.Sqrt(passed * failed)
		default:
			return passed, nil
		}
	}
}

// WorkersNeeded is the fewest workers that reach the goal. The search starts
// from fleet.Workers. A larger fleet must also pass on its own sessions, if
// sessionsFor gives it more: a short run ends before its load has built up.
func WorkersNeeded(ctx context.Context, sessionsFor func(workers int) []replay.Session, fleet Fleet, goal Goal) (int, error) {
	fleet, err := fleet.checked()
	if err != nil {
		return 0, err
	}
	sessions := sessionsFor(fleet.Workers)
	requests := replay.CountRequests(sessions)
	// With a worker for every request, more cannot help.
	most := min(MaxWorkers, requests)
	for tooFew, enough := 0, 0; ; {
		ok, err := Meets(ctx, sessions, fleet, goal)
		if ok && err == nil {
			if longer := sessionsFor(fleet.Workers); replay.CountRequests(longer) > requests {
				most = min(MaxWorkers, replay.CountRequests(longer))
				ok, err = Meets(ctx, longer, fleet, goal)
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
			fleet.Workers = (tooFew + enough) / 2
		case tooFew >= most:
			return 0, fmt.Errorf("%d workers are not enough: %w", tooFew, ErrUnreachable)
		default:
			fleet.Workers = min(2*tooFew, most)
		}
	}
}
