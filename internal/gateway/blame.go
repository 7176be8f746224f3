package gateway

import (
	"errors"
	"net/http"
	"slices"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

// verdictOf says what an outcome shows of the worker. It was silent if it
// sent no output, to anyone, during the attempt.
func verdictOf(outcome relay.Outcome, silent bool) record.Verdict {
	switch {
	case errors.Is(outcome.Err, relay.ErrClientGone), errors.Is(outcome.Err, errShuttingDown), relay.IsShortage(outcome.Err),
		errors.Is(outcome.Err, memory.ErrFull), errors.Is(outcome.Err, errAborted), errors.Is(outcome.Err, errPeerFailed):
		return record.VerdictNeutral
	case errors.Is(outcome.Err, errTimeout) && !silent:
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

// refusals are the errors with which workers have answered one call. SGLang
// answers 500 to some bad requests, and a broken worker 400 to good ones, so
// whose fault it was shows only when another worker has had its turn.
type refusals []refusal

type refusal struct {
	pool.Refusal
	lease   *pool.Lease
	attempt int // in the call's record
	// busy says that a worker with requests had no room, which is no fault.
	busy bool
}

// add lists a worker once, however often it is tried.
func (r *refusals) add(l *leg, attempt int) {
	worker := l.lease.Worker
	if slices.ContainsFunc(*r, func(earlier refusal) bool { return earlier.lease.Worker == worker }) {
		return
	}
	status := l.outcome.Status
	busy := relay.Retryable(status) && !isServerError(status) && !worker.IsIdle()
	*r = append(*r, refusal{pool.Refusal{Status: status, Cause: l.cause}, l.lease, attempt, busy})
}

// judge takes the lease of the last attempt, and how the call has ended.
func (r *refusals) judge(attempts []record.Attempt, last *pool.Lease, failure record.Failure) {
	for _, refused := range *r {
		worker := refused.lease.Worker
		var guilty bool
		switch {
		case failure == "" && last.Leg(worker) == nil:
			guilty = worker.NoteServedElsewhere(refused.Refusal) && !refused.busy
		case failure == record.FailureRejected && !relay.Retryable(refused.Status) && last != nil && last.Worker.Server != worker.Server:
			worker.NoteRefusedElsewhere()
		}
		if isServerError(refused.Status) {
			// Only several workers that fail a call which none can answer are not to blame.
			guilty = failure == "" || failure == record.FailureRejected || len(*r) == 1
		}
		if !guilty {
			continue
		}
		refused.lease.Blame()
		attempt := &attempts[refused.attempt]
		if attempt.Prefill != nil && worker.Role == record.Prefill {
			attempt = attempt.Prefill
		}
		attempt.Verdict = record.VerdictFault
	}
	*r = nil
}
