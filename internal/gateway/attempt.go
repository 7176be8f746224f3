package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

// A leg is one lease, and the exchange with its worker. An attempt has one, or
// two under disaggregation.
type leg struct {
	relay.Attempt
	lease   *pool.Lease
	request relay.Request
	reader  *engine.Reply
	// deadBefore says that the worker had died before it was sent a suspect.
	deadBefore bool
	// chosen says that the request could have gone to any worker.
	chosen bool

	// The rest is set by run.
	outcome relay.Outcome
	verdict record.Verdict
	// refused says that the worker answered with an error, for which a peer's answer may put the blame on it.
	refused bool
	// cause is set if that error is known to be about the worker.
	cause string
	// notKept says that it lacks the response or session that is being searched for.
	notKept bool
	// mayHaveDied says that the worker had the request, and failed in a way that its death would explain.
	mayHaveDied bool
	usage       record.Usage
	ended       time.Duration
}

func (l *leg) served() bool { return l.outcome.Err == nil && l.outcome.Status == http.StatusOK }

// wasTurnedAway reports whether the worker has said that it did not take the request.
func (l *leg) wasTurnedAway() bool {
	return l.neverArrived() || l.cause != "" || l.outcome.Err == nil && l.lease.Worker.Server.Engine.Refusal(l.outcome.Status, l.Reader.ErrorMessage(l.Body())).Full
}

// wasRefused reports whether the worker gave an error that another might not.
func (l *leg) wasRefused() bool {
	return l.outcome.Refused || !l.Streamed() && relay.Retryable(l.outcome.Status)
}

func (l *leg) neverArrived() bool {
	_, undialed := errors.AsType[*relay.DialError](l.outcome.Err)
	return undialed
}

// try makes one attempt, if this round has a worker left. The attempt owns
// its leases, and releases them on every way out.
func (c *call) try(ctx context.Context, state *retries) (placed, ended bool) {
	attemptCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lease, err := c.placeWithCare(ctx, state, func(cause pool.Interruption) { cancel(cause) })
	if err != nil {
		c.abort(err)
		return false, true
	}
	if lease == nil {
		return false, false
	}
	defer abandon(lease)
	c.gateway.options.Fleet.NoteTraffic()
	c.noteAttempt(state, lease)
	main := c.newLeg(ctx, state, lease)
	defer main.Release()
	c.attachClient(main)

	deciding := main
	if lease.Prefill == nil {
		c.address(main, nil)
		c.run(attemptCtx, ctx, main)
	} else {
		prefill := c.newLeg(ctx, state, lease.Prefill)
		defer prefill.Release()
		deciding = c.runPair(attemptCtx, ctx, cancel, prefill, main)
		c.note(prefill, c.lastAttempt().Prefill)
	}
	c.note(main, c.lastAttempt())
	c.learn(state, main)
	state.tried = append(state.tried, deciding.lease.Worker)
	return true, c.conclude(ctx, state, deciding)
}

// abandon has something to do only after a panic.
func abandon(lease *pool.Lease) {
	for ; lease != nil; lease = lease.Prefill {
		lease.Finish(pool.Outcome{Result: scheduler.Abandoned})
	}
}

func (c *call) lastAttempt() *record.Attempt { return &c.record.Attempts[len(c.record.Attempts)-1] }

func (c *call) noteAttempt(state *retries, lease *pool.Lease) {
	if len(c.record.Attempts) == 0 {
		c.record.RouterDelay = time.Since(c.received) - c.record.Queued
	}
	began := time.Since(c.record.Arrived)
	describe := func(lease *pool.Lease) record.Attempt {
		return record.Attempt{
			Worker: lease.Worker.URL, Role: lease.Worker.Role, Policy: c.settings.Policies[lease.Worker.Role],
			Decision: lease.Decision, Affinity: lease.Affinity, Began: began, Ended: began,
		}
	}
	attempt, computing := describe(lease), lease
	if lease.Prefill != nil {
		attempt.Prefill, computing = new(describe(lease.Prefill)), lease.Prefill
	}
	attempt.Backoff, state.backoff = state.backoff, 0
	c.record.Attempts = append(c.record.Attempts, attempt)
	c.record.Policy = c.settings.Policies[computing.Worker.Role]
	c.record.MatchedTokens, c.record.TimeToFirstToken = computing.MatchedTokens, 0
	c.record.LongestMatch, c.record.Candidates, c.record.Eligible = computing.LongestMatch, computing.Candidates, computing.Eligible
	state.hadWorkers, state.lastResort = state.hadWorkers || !lease.LastResort, lease.LastResort
	c.client.SetHeaders(c.replyHeaders(lease))
	c.running.lease.Store(lease)
}

func (c *call) newLeg(ctx context.Context, state *retries, lease *pool.Lease) *leg {
	l := &leg{lease: lease, request: c.forward}
	l.Target, l.Request, l.Reader = lease.Worker.Server.Target, &l.request, lease.Worker.Server.Engine.NewReplyReader(c.route.dialect)
	l.reader = l.Reader.Reply()
	l.Account, l.Omit, l.Generates = &c.account, string(c.tag), c.route.runsModel && !c.request.Directions.Background
	l.PassOn = func(status int, message string) bool { return c.passesOn(state, l, status, message) }
	l.deadBefore = state.history != nil && hasDied(ctx, lease.Worker.Server)
	l.chosen = c.route.runsModel && state.only == nil && !state.searching
	return l
}

// attachClient makes l the leg whose reply the client gets.
func (c *call) attachClient(l *leg) {
	g, lease := c.gateway, l.lease
	l.Client = c.client
	l.OnStart = func() {
		if l.reader.Error == nil {
			c.refusals.judge(c.record.Attempts, lease, "")
		}
		g.responses.Add(c.ownName(l.reader.ResponseID), lease.Worker)
		g.running.add(&c.running, l.reader.RequestID)
		c.client.KeepAlive(g.options.KeepAlive)
	}
	l.OnSent = func() {
		c.forward, l.request, c.request.IDs = relay.Request{}, relay.Request{}, nil
		c.body.Release()
	}
	l.OnFirstToken = func() {
		lease.FirstToken()
		c.record.TimeToFirstToken = time.Since(c.record.Arrived)
		c.running.firstToken.Store(int64(c.record.TimeToFirstToken))
	}
}

// run exchanges the leg's bytes and releases its lease. It changes nothing of
// the call's but through the leg's hooks, so a leg without any can run aside.
func (c *call) run(ctx, lifetime context.Context, l *leg) {
	activity := l.Target.Activity()
	l.outcome = l.Run(ctx)
	if l.outcome.Err != nil {
		l.Close()
	}
	if cause, ok := errors.AsType[pool.Interruption](l.outcome.Err); ok && cause.Role != l.lease.Worker.Role {
		l.outcome.Err = errPeerFailed
	}
	l.ended = time.Since(c.record.Arrived)
	l.verdict = verdictOf(l.outcome, l.Target.Activity() == activity)

	settled := c.outcomeOf(l)
	brokeOff := l.outcome.Err != nil && l.verdict == record.VerdictFault && lifetime.Err() == nil
	switch {
	case !c.route.runsModel:
	case l.served():
		settled.Result = scheduler.Served
	case l.reader.Outputs > 0 || (l.outcome.Err != nil && !brokeOff):
		settled.Result = scheduler.Abandoned
	}
	if brokeOff {
		settled.ConnectionErr = l.outcome.Err
	}
	if l.outcome.Err == nil && l.reader.Outputs == 0 && (l.verdict == record.VerdictFault || l.chosen && l.wasRefused()) {
		settled.Verdict, l.refused = record.VerdictNeutral, true
	}
	l.mayHaveDied = l.verdict == record.VerdictFault && lifetime.Err() == nil && !l.neverArrived()
	settled.MayHaveDied = l.mayHaveDied
	l.usage = l.lease.Finish(settled)
}

// outcomeOf returns that of a refusal.
func (c *call) outcomeOf(l *leg) pool.Outcome {
	directions := &c.request.Directions
	outcome := pool.Outcome{
		Result: scheduler.Refused, Verdict: l.verdict, Chosen: l.chosen, Reply: l.reader, Batch: c.isBatch(l), CacheBypassed: directions.BypassesCache,
		Form: pool.ReplyForm{Route: c.route.path, Stream: c.request.Stream, Detailed: l.HideCacheDetails || directions.WantsCacheDetails},
	}
	if c.request.Exact {
		outcome.ExactTokens = c.request.Prompt.Tokens()
	}
	return outcome
}

// isBatch includes n above 1: the engine prefills first, and its samples then report that as a hit.
func (c *call) isBatch(l *leg) bool {
	return c.request.Batch > 1 || c.request.Directions.ManySamples || l.reader.Results > 1
}

func (c *call) note(l *leg, attempt *record.Attempt) {
	attempt.Verdict, attempt.Status, attempt.Ended = l.verdict, l.outcome.Status, l.ended
	if l.refused {
		attempt.Verdict = record.VerdictNeutral
		c.refusals.add(l, len(c.record.Attempts)-1)
	}
	if l.verdict == record.VerdictFault || relay.IsShortage(l.outcome.Err) {
		c.gateway.options.Logger.Warn("attempt failed", "id", c.record.ID, "worker", l.lease.Worker.URL, "status", l.outcome.Status, "error", l.outcome.Err)
	}
}

// learn keeps what the reply says about later requests.
func (c *call) learn(state *retries, l *leg) {
	c.record.Usage, c.record.Batch = l.usage, c.isBatch(l)
	if !l.served() {
		return
	}
	c.pin(l)
	if state.history != nil {
		state.history.forget()
		c.gateway.crashes.byRequest.Remove(c.fingerprint)
	}
	if !c.record.Batch && l.usage.PromptTokens > 0 && c.reader != nil {
		c.reader.Learn(c.request, l.usage.PromptTokens)
	}
}
