package gateway

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/engine"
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
	// searching says that the call names a response or a session whose worker is not known.
	searching bool
	// roundFailed says that a worker has failed the call in this round, and
	// so has not said whether it has that.
	roundFailed bool
	failures    int
	backoff     time.Duration
	// aliveSince is set once the call has been taken from a frozen worker.
	aliveSince time.Time
	// history is set if the request has been on a worker as it died.
	history   *crashed
	suspicion pool.Suspicion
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

// changesState reports whether a second delivery of the call would not be harmless.
func (c *call) changesState() bool {
	d := &c.request.Directions
	return c.route == openSession || d.SessionID != "" || d.Background || c.route.namesResponse && c.record.Method != http.MethodGet
}

// passesOn decides whether an error that reads as the client's goes to another
// worker all the same. It may run beside the call's goroutine, and changes only l.
func (c *call) passesOn(state *retries, l *leg, status int, message string) bool {
	worker := l.lease.Worker
	refusal := worker.Server.Engine.Refusal(status, message)
	if state.searching && refusal.NotKept {
		l.notKept = true
		return state.roundFailed || c.hasUntried(state, worker)
	}
	l.cause = refusal.Cause
	if (status == http.StatusUnauthorized || status == http.StatusForbidden) && worker.Server.Client().Key != "" {
		l.cause = "it refuses the router's key"
	}
	switch {
	case state.only != nil, refusal.TooLong && l.lease.Lacking&engine.FittingLength != 0:
		return false
	case l.cause != "":
		// Metadata that is fresh, and says that no worker can serve the request, is believed.
		if !worker.Server.Recheck() && l.lease.Lacking != 0 {
			return false
		}
	case c.changesState(), !worker.RefusesMoreThanPeers():
		return false
	}
	return state.failures+1 < c.gateway.options.Retry.MaxAttempts && c.hasUntried(state, worker)
}

// conclude ends the call with an attempt's outcome, or reports false to have it tried again.
func (c *call) conclude(ctx context.Context, state *retries, l *leg) (ended bool) {
	outcome := l.outcome
	failed := outcome.Err != nil || l.wasRefused()
	fatal := c.noteDeath(ctx, l)
	switch {
	case errors.Is(outcome.Err, relay.ErrClientGone):
		c.abort(outcome.Err)
	case failed && ctx.Err() != nil:
		c.abort(context.Cause(ctx))
	case failed && c.running.aborted.Load():
		c.refusals = nil // a worker may report the abort as a server error
		c.fail(errAborted)
	case errors.Is(outcome.Err, memory.ErrFull):
		c.fail(errOverloaded)
	case fatal && failed:
		c.fail(errFatal)
	case outcome.Err != nil && outcome.Started:
		c.fail(errStreamCut)
	case failed && l.notKept:
		return false
	case failed:
		return !c.retry(ctx, state, l)
	case state.searching && c.route == closeSession && c.hasUntried(state):
		// A worker gives the same answer whether or not it had the session.
		return false
	default:
		c.deliver(ctx, &l.Attempt, outcome)
	}
	return true
}

// retry reports whether a failed call goes on. If not, it has ended the call.
func (c *call) retry(ctx context.Context, state *retries, l *leg) bool {
	outcome, maxAttempts := l.outcome, c.gateway.options.Retry.MaxAttempts
	state.roundFailed = true
	if cause, ok := errors.AsType[pool.Interruption](outcome.Err); ok {
		state.aliveSince = cause.AliveSince
	}
	// A worker that turns out to be dead is out from then on, so passing over it
	// is bounded. When most of a pool dies at once, it would use up every attempt.
	if l.neverArrived() && !relay.IsShortage(outcome.Err) && maxAttempts > 1 && !state.lastResort && state.only == nil && c.hasUntried(state) {
		return true
	}
	state.failures++
	switch {
	case c.request.Directions.SessionID != "" && c.route.runsModel && !l.neverArrived():
		// A turn enters its session before the worker's queue has judged it.
	case c.changesState() && !l.wasTurnedAway():
	case state.failures < maxAttempts:
		return true
	default:
		c.record.RetriesExhausted = maxAttempts > 1
	}
	switch {
	case outcome.Refused && l.Streamed():
		c.fail(workerError(outcome.Status, l.reader.Error.Message))
	case outcome.Err == nil:
		c.deliver(ctx, &l.Attempt, outcome)
	case relay.IsShortage(outcome.Err):
		c.fail(errNoSockets)
	case state.hadWorkers:
		c.fail(errUnreachable)
	case state.only != nil:
		c.fail(errStoreDown)
	default:
		c.fail(errNoWorkers)
	}
	return false
}
