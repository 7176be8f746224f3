package exchange

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

// verdictOf says what an outcome shows of the worker. It was silent if it
// sent no output, to anyone, during the attempt.
func verdictOf(outcome relay.Outcome, silent bool) record.Verdict {
	switch {
	case errors.Is(outcome.Err, relay.ErrClientGone), errors.Is(outcome.Err, ErrShuttingDown), relay.IsShortage(outcome.Err),
		errors.Is(outcome.Err, memory.ErrFull), errors.Is(outcome.Err, errAborted), errors.Is(outcome.Err, errPeerFailed):
		return record.VerdictNeutral
	case errors.Is(outcome.Err, ErrTimeout) && !silent:
		return record.VerdictNeutral
	case outcome.Err != nil:
		return record.VerdictFault
	case outcome.Status < http.StatusBadRequest:
		return record.VerdictSuccess
	case isServerError(outcome.Status):
		return record.VerdictFault
	default:
		return record.VerdictNeutral
	}
}

func isServerError(status int) bool {
	return status != http.StatusServiceUnavailable && status >= http.StatusInternalServerError && relay.Retryable(status)
}

// A refusal is an error with which a worker has answered the call. An engine answers 500 to some bad
// requests, and a broken worker 400 to good ones, so whose fault it was shows only when another has had its turn.
type refusal struct {
	engine.Refusal
	lease   *dispatch.Lease
	attempt int // in the call's record
	// busy says that a worker with requests had no room, which is no fault.
	busy bool
}

// noteRefusal lists a worker once, however often it is tried.
func (c *Call) noteRefusal(l *Leg) {
	worker, status := l.Lease.Worker, l.Outcome.Status
	if slices.ContainsFunc(c.refusals, func(earlier refusal) bool { return earlier.lease.Worker == worker }) {
		return
	}
	refused := refusal{Refusal: engine.Refusal{Status: status, Cause: l.refusal.Cause}, lease: l.Lease, attempt: len(c.Record.Attempts) - 1}
	if relay.Retryable(status) && !isServerError(status) {
		c.do(func(d *dispatch.Dispatcher, _ time.Time) { refused.busy = !d.IsIdle(worker) })
	}
	c.refusals = append(c.refusals, refused)
}

// blame judges the refusals so far. It takes the lease of the last attempt, and how the call has ended.
func (c *Call) blame(last *dispatch.Lease, failure record.Failure) {
	for _, refused := range c.refusals {
		c.do(func(d *dispatch.Dispatcher, now time.Time) {
			if !c.isAtFault(d, now, refused, last, failure) {
				return
			}
			d.Blame(now, refused.lease)
			attempt := &c.Record.Attempts[refused.attempt]
			if attempt.Prefill != nil && refused.lease.Worker.Role == record.Prefill {
				attempt = attempt.Prefill
			}
			attempt.Verdict = record.VerdictFault
		})
	}
	c.refusals = nil
}

// isAtFault also tells the dispatcher what a peer has made of the same request.
func (c *Call) isAtFault(d *dispatch.Dispatcher, now time.Time, refused refusal, last *dispatch.Lease, failure record.Failure) (atFault bool) {
	worker := refused.lease.Worker
	switch {
	case failure == "" && last.Leg(worker) == nil:
		atFault = d.NoteServedElsewhere(now, worker, refused.Refusal) && !refused.busy
	case failure == record.FailureRejected && !relay.Retryable(refused.Status) && last != nil && last.Worker.Server != worker.Server:
		d.NoteRefusedElsewhere(worker)
	}
	if isServerError(refused.Status) {
		// Only several workers that fail a call which none can answer are not to blame.
		return failure == "" || failure == record.FailureRejected || len(c.refusals) == 1
	}
	return atFault
}

const deathCheckTimeout = time.Second

// noteCrash tells the dispatcher if the leg saw its worker die or freeze. It reports whether the request must then go to no other.
func (c *Call) noteCrash(l *Leg) (poison bool) {
	_, froze := errors.AsType[dispatch.Interruption](l.Outcome.Err)
	if !froze && l.Outcome.Err != nil {
		// A client may give up on a worker that its request has frozen, and send that again.
		c.do(func(d *dispatch.Dispatcher, _ time.Time) { froze = d.IsSilentAlone(l.Lease.Worker) })
	}
	if l.Lease.LastResort || l.deadBefore || !froze && (!l.mayHaveDied || !l.hasDied()) {
		return false
	}
	c.do(func(d *dispatch.Dispatcher, now time.Time) {
		poison = d.NoteCrash(now, l.Lease, c.request.Stream && l.reply.Outputs == 0)
	})
	if poison {
		c.exchange.options.Logger.Error("a request has killed its workers, and is refused from now on", "id", c.Record.ID, "worker", l.Lease.Worker.URL)
	}
	return poison
}

// hasDied tells a crash from a broken connection to a worker that lives on.
func (l *Leg) hasDied() bool {
	ctx, cancel := context.WithTimeout(l.attempt.callCtx, deathCheckTimeout)
	defer cancel()
	return l.Server.Endpoint().HasDied(ctx, relay.IsShortage)
}
