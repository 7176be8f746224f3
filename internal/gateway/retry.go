package gateway

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

// Retry says how often a request is tried, and how long it pauses between rounds.
type Retry struct {
	MaxAttempts                int
	InitialBackoff, MaxBackoff time.Duration
	Multiplier, Jitter         float64
}

func (r Retry) backoff(round int) time.Duration {
	if r.InitialBackoff == 0 {
		return 0
	}
	pause := min(float64(r.InitialBackoff)*math.Pow(r.Multiplier, float64(round)), float64(r.MaxBackoff))
	return time.Duration(pause * (1 + r.Jitter*(2*rand.Float64()-1)))
}

// retries is a call's progress through the pool. In one round it tries each
// worker at most once; only a new round waits.
type retries struct {
	only  *pool.Worker
	tried []*pool.Worker
	// searching says that the call names a response whose worker is not known.
	searching bool
	// roundFailed says that a worker has failed the call in this round, and
	// so has not said whether it has the response.
	roundFailed bool
	failures    int
	backoff     time.Duration
	// hadWorkers says that some worker looked able to serve the call.
	hadWorkers bool
	// lastResort says that the latest attempt's worker did not.
	lastResort bool
}

// dispatch tries workers until the call has ended.
func (c *call) dispatch(ctx context.Context) {
	var state retries
	if refusal := c.aim(&state); refusal != nil {
		c.fail(refusal)
		return
	}
	for round := 0; ; round++ {
		for {
			placed, ended := c.try(ctx, &state)
			if ended {
				return
			}
			if !placed {
				break
			}
		}
		if len(state.tried) == 0 {
			c.fail(c.whyUnplaced(&state))
			return
		}
		c.running.lease.Store(nil)
		state.tried, state.roundFailed, state.backoff = nil, false, c.gateway.options.Retry.backoff(round)
		select {
		case <-time.After(state.backoff):
		case <-ctx.Done():
			c.abort(context.Cause(ctx))
			return
		}
	}
}

// conclude ends the call with an attempt's outcome, or reports false to have it tried again.
func (c *call) conclude(ctx context.Context, state *retries, attempt *relay.Attempt, outcome relay.Outcome) (ended bool) {
	failed := outcome.Err != nil || outcome.Refused || (!attempt.Streamed() && relay.Retryable(outcome.Status))
	switch {
	case errors.Is(outcome.Err, relay.ErrClientGone):
		c.abort(outcome.Err)
		return true
	case failed && ctx.Err() != nil:
		c.abort(context.Cause(ctx))
		return true
	case failed && c.running.aborted.Load():
		c.suspects = nil // a worker may report the abort as a server error
		c.fail(errAborted)
		return true
	case outcome.Err != nil && outcome.Started:
		c.fail(errStreamCut)
		return true
	case state.searching && outcome.Status == http.StatusNotFound && !outcome.Started &&
		(state.roundFailed || c.hasUntried(state)):
		return false
	case !failed:
		c.deliver(attempt, outcome)
		return true
	}

	maxAttempts := c.gateway.options.Retry.MaxAttempts
	state.roundFailed = true
	// A worker that turns out to be dead is out from then on, so passing over it
	// is bounded. When most of a pool dies at once, it would use up every attempt.
	if _, dead := errors.AsType[*relay.DialError](outcome.Err); dead && !relay.IsShortage(outcome.Err) &&
		maxAttempts > 1 && !state.lastResort && state.only == nil && c.hasUntried(state) {
		return false
	}
	if state.failures++; state.failures < maxAttempts {
		return false
	}
	c.record.RetriesExhausted = maxAttempts > 1
	switch {
	case outcome.Refused:
		c.fail(workerError(outcome.Status, attempt.Reader.Error.Message))
	case outcome.Err == nil:
		c.deliver(attempt, outcome)
	case relay.IsShortage(outcome.Err):
		c.fail(errNoSockets)
	case state.hadWorkers:
		c.fail(errUnreachable)
	case state.only != nil:
		c.fail(errStoreDown)
	default:
		c.fail(errNoWorkers)
	}
	return true
}
