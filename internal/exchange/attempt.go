package exchange

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/policies"
)

// A prefill ends before its decoding does, so one that has not gets only this much longer.
const prefillGrace = time.Second

// Each leg would wait five minutes for the other.
var errPeerFailed = errors.New("the other worker of the pair has failed")

// An Attempt is one try: on one worker, or on a prefill and a decode worker at once.
type Attempt struct {
	// Main is the leg whose reply the client gets. Prefill is nil unless the attempt is a pair's.
	Main, Prefill *Leg

	call *Call
	// callCtx ends with the call, and ctx also when the attempt is interrupted.
	callCtx, ctx context.Context
	cancel       context.CancelCauseFunc

	// decided runs once: either decoding starts, or a failed prefill cancels it.
	decided sync.Once
	// prefilled is closed when the prefill leg has ended.
	prefilled chan struct{}
}

func (c *Call) newAttempt(callCtx, ctx context.Context, cancel context.CancelCauseFunc, lease *dispatch.Lease) *Attempt {
	a := &Attempt{call: c, callCtx: callCtx, ctx: ctx, cancel: cancel}
	c.attempt, a.Main = a, a.newLeg(lease)
	if lease.Prefill != nil {
		a.Prefill, a.prefilled = a.newLeg(lease.Prefill), make(chan struct{})
	}
	c.recordAttempt(lease)
	c.retries.hadWorkers = c.retries.hadWorkers || !lease.LastResort
	c.running.lease.Store(lease)

	if a.Prefill == nil {
		a.Main.prepare(nil)
	} else {
		a.preparePair()
	}
	c.pinCacheSession(lease)
	return a
}

var decisions = map[policies.Reason]record.Decision{
	policies.ReasonCacheHit:  record.DecisionCacheHit,
	policies.ReasonCacheMiss: record.DecisionCacheMiss,
	policies.ReasonImbalance: record.DecisionImbalance,
}

func (c *Call) recordAttempt(lease *dispatch.Lease) {
	r, policyOf := &c.Record, &c.arrival.Settings.Policies
	if len(r.Attempts) == 0 {
		r.RouterDelay = time.Since(c.received) - r.Queued - r.Hold.Duration
	}
	began := time.Since(r.Arrived)
	describe := func(lease *dispatch.Lease) record.Attempt {
		return record.Attempt{
			Worker: lease.Worker.URL, Role: lease.Worker.Role, Policy: policyOf[lease.Worker.Role],
			Decision: decisions[lease.Reason], Affinity: lease.Affinity, Began: began, Ended: began,
		}
	}
	attempt, computing := describe(lease), lease
	if lease.Prefill != nil {
		attempt.Prefill, computing = new(describe(lease.Prefill)), lease.Prefill
	}
	attempt.Backoff, c.retries.backoff = c.retries.backoff, 0
	r.Attempts, r.Policy = append(r.Attempts, attempt), policyOf[computing.Worker.Role]
	r.MatchedTokens, r.TimeToFirstToken = computing.MatchedTokens, 0
	if c.attempt.Main.onAnyRank {
		r.MatchedTokens = 0
	}
	r.LongestMatch, r.Candidates, r.Eligible, r.LeftOut = computing.LongestMatch, computing.Candidates, computing.Eligible, computing.LeftOut
}

// A Sender relays one leg until ctx ends. A prefill leg's runs in a goroutine of its own.
type Sender func(ctx context.Context, leg *Leg) relay.Outcome

// Run has the legs sent, and releases each lease as its leg ends. A leg that fails cancels the other.
func (a *Attempt) Run(send Sender) {
	if a.Prefill == nil {
		a.Main.run(a.ctx, send)
		return
	}
	prefillCtx, stopPrefill := context.WithCancelCause(a.ctx)
	defer func() {
		stopPrefill(errPeerFailed)
		<-a.prefilled
	}()
	go a.runPrefill(prefillCtx, send)
	a.Main.run(a.ctx, send)
	a.decided.Do(func() {})
	if a.Main.served() {
		select {
		case <-a.prefilled:
		case <-time.After(prefillGrace):
		}
	}
}

func (a *Attempt) runPrefill(ctx context.Context, send Sender) {
	defer close(a.prefilled)
	defer func() {
		if cause := recover(); cause != nil {
			LogPanic(a.call.exchange.options.Logger, cause)
			a.Prefill.Outcome.Err = ErrInternal
		}
		if !a.Prefill.served() {
			a.decided.Do(func() { a.cancel(errPeerFailed) })
		}
	}()
	a.Prefill.run(ctx, send)
}

// deciding returns the leg whose outcome is the attempt's.
func (a *Attempt) deciding() *Leg {
	main, prefill := a.Main, a.Prefill
	if prefill == nil || main.served() || main.Outcome.Started || prefill.served() || errors.Is(prefill.Outcome.Err, errPeerFailed) {
		return main
	}
	return prefill
}

// release may be called more than once, and on a nil attempt.
func (a *Attempt) release() {
	if a == nil {
		return
	}
	a.Main.release()
	a.Prefill.release()
	a.cancel(nil)
}
