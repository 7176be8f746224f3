package exchange

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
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

// retries is a call's progress through the workers. In one round it tries each at most once; only a new round waits.
type retries struct {
	round int
	tried []*dispatch.Worker
	// roundFailed says that a worker has failed the call in this round, and so has not said whether it has what is searched for.
	roundFailed bool
	failures    int
	// backoff is the pause before the next attempt, for its record.
	backoff time.Duration
	// aliveSince is set once the call has been taken from a frozen worker.
	aliveSince time.Time
	// hadWorkers says that some worker looked able to serve the call.
	hadWorkers bool
}

// nextRound returns the pause that comes before it.
func (r *retries) nextRound(policy Retry) time.Duration {
	r.tried, r.roundFailed, r.backoff = nil, false, policy.backoff(r.round)
	r.round++
	return r.backoff
}

// ChangesState reports whether a second delivery of the call would not be harmless.
func (c *Call) ChangesState() bool {
	d := &c.request.Directions
	return c.route.Kind == OpenSession || d.SessionID != "" || d.Background || c.route.Kind == StoredResponse && c.Record.Method != http.MethodGet
}

// PassOn implements relay.Hooks. It decides whether an error that reads as the client's goes
// to another worker all the same. It may run beside the call's goroutine, and changes only l.
func (l *Leg) PassOn(status int, message string) bool {
	c, worker := l.attempt.call, l.Lease.Worker
	refusal := l.Server.Engine.Refusal(status, message)
	if c.affinity.searching && refusal.NotKept {
		l.refusal.NotKept = true
		return c.retries.roundFailed || c.hasUntried(worker)
	}
	l.refusal.Cause, l.refusal.Unpaired = refusal.Cause, refusal.Unpaired
	if (status == http.StatusUnauthorized || status == http.StatusForbidden) && l.Server.Endpoint().Key != "" {
		l.refusal.Cause = "it refuses the router's key"
	}
	// A worker is chosen in spite of what it lacks only if every other lacks something too.
	p, lacking := c.exchange.options.Pool, l.Lease.Info.Lacks(&c.ticket.Needs)
	switch {
	case c.affinity.only != nil, refusal.TooLong && lacking&engine.FittingLength != 0:
		return false
	case l.refusal.Cause != "":
		// Metadata that is fresh, and says that no worker can serve the request, is believed.
		outdated := p.Get(func(d *dispatch.Dispatcher, now time.Time) bool { return d.Recheck(now, worker.Server) })
		if !outdated && lacking != 0 {
			return false
		}
	case c.ChangesState(), !p.Get(func(d *dispatch.Dispatcher, now time.Time) bool { return d.IsOutlier(now, worker) }):
		return false
	}
	return c.retries.failures+1 < c.exchange.options.Retry.MaxAttempts && c.hasUntried(worker)
}

// Report judges the attempt that has run. It returns the leg whose reply the client is to get, or an
// error as Next does, or neither if the call goes on. The reply is valid until Close.
func (c *Call) Report(ctx context.Context) (reply *Leg, err error) {
	a, recorded := c.attempt, &c.Record.Attempts[len(c.Record.Attempts)-1]
	if a.Prefill != nil {
		c.recordLeg(a.Prefill, recorded.Prefill)
	}
	c.recordLeg(a.Main, recorded)
	c.learn(a.Main)
	l := a.deciding()
	c.retries.tried = append(c.retries.tried, l.Lease.Worker)

	outcome := l.Outcome
	failed := outcome.Err != nil || l.wasRefused()
	poison := c.noteCrash(l)
	switch {
	case errors.Is(outcome.Err, relay.ErrClientGone):
		return nil, outcome.Err
	case failed && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case failed && c.running.aborted.Load():
		c.refusals = nil // a worker may report the abort as a server error
		return nil, errAborted
	case errors.Is(outcome.Err, memory.ErrFull):
		return nil, ErrOverloaded
	case l.refusal.Unpaired && a.Prefill != nil && c.route.Dialect == engine.Anthropic:
		return nil, errPairsUnjoined
	case failed && poison:
		return nil, errPoison
	case outcome.Err != nil && outcome.Started:
		// A retry would repeat the text that the client has had.
		return nil, errStreamCut
	case failed && (l.refusal.NotKept || c.mayRetry(l)):
		return nil, nil
	case failed:
		return c.giveUp(l)
	case c.affinity.searching && c.route.Kind == CloseSession && c.hasUntried():
		// A worker gives the same answer whether or not it had the session.
		return nil, nil
	}
	return l, nil
}

func (c *Call) recordLeg(l *Leg, attempt *record.Attempt) {
	attempt.Verdict, attempt.Status, attempt.Error, attempt.Ended = l.verdict, l.Outcome.Status, l.errorText, l.ended
	if l.refused {
		c.noteRefusal(l)
	}
	if l.verdict == record.VerdictFault || l.refused && isServerError(l.Outcome.Status) || relay.IsShortage(l.Outcome.Err) {
		c.exchange.options.Logger.Warn("attempt failed", "id", c.Record.ID, "worker", l.Lease.Worker.URL, "status", l.Outcome.Status, "error", l.Outcome.Err)
	}
}

// learn keeps what the reply says about later requests.
func (c *Call) learn(l *Leg) {
	c.Record.Usage, c.Record.Batch = l.usage, l.isBatch()
	c.Record.Usage.CacheReported = l.usage.CacheReported || l.silenceIsAMiss()
	if !l.served() {
		return
	}
	c.pin(l)
	if l.Lease.AfterCrash {
		c.do(func(d *dispatch.Dispatcher, _ time.Time) { d.NoteHarmless(l.Lease.Request) })
	}
	if !c.Record.Batch && l.usage.PromptTokens > 0 && c.reader != nil {
		c.reader.Learn(c.request, l.usage.PromptTokens)
	}
}

// mayRetry counts a failure, and reports whether the call goes on.
func (c *Call) mayRetry(l *Leg) bool {
	r, maxAttempts := &c.retries, c.exchange.options.Retry.MaxAttempts
	r.roundFailed = true
	if cause, ok := errors.AsType[dispatch.Interruption](l.Outcome.Err); ok {
		r.aliveSince = cause.AliveSince
	}
	// A worker that turns out to be dead is out from then on, so passing over it is bounded.
	// Counting it would use up every attempt when most of a fleet dies at once.
	foundDead := l.undelivered() && !relay.IsShortage(l.Outcome.Err) && !c.attempt.Main.Lease.LastResort
	if foundDead && maxAttempts > 1 && c.affinity.only == nil && c.hasUntried() {
		return true
	}
	r.failures++
	switch {
	case c.request.Directions.SessionID != "" && c.route.runsModel() && !l.undelivered():
		// A turn enters its session before the worker's queue has judged it.
		return false
	case c.ChangesState() && !l.wasNotTaken():
		return false
	}
	c.Record.RetriesExhausted = r.failures >= maxAttempts && maxAttempts > 1
	return r.failures < maxAttempts
}

// giveUp returns the worker's own error reply where there is one.
func (c *Call) giveUp(l *Leg) (*Leg, error) {
	switch outcome := l.Outcome; {
	case outcome.Refused && outcome.Streamed:
		return nil, WorkerError(outcome.Status, l.reply.Error.Message)
	case outcome.Err == nil:
		return l, nil
	case relay.IsShortage(outcome.Err):
		return nil, errNoSockets
	case c.retries.hadWorkers:
		return nil, errUnreachable
	case c.affinity.only != nil:
		return nil, errStoreDown
	}
	return nil, ErrNoWorkers
}
