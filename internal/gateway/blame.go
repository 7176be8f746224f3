package gateway

import (
	"errors"
	"net/http"
	"slices"

	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/relay"
)

// verdictOf says what an outcome shows of the worker. It was silent if it
// sent no output, to anyone, during the attempt.
func verdictOf(outcome relay.Outcome, silent bool) record.Verdict {
	switch {
	case errors.Is(outcome.Err, relay.ErrClientGone), errors.Is(outcome.Err, errShuttingDown), relay.IsShortage(outcome.Err),
		errors.Is(outcome.Err, errAborted), errors.Is(outcome.Err, errPeerFailed):
		return record.VerdictNeutral
	case errors.Is(outcome.Err, errTimeout) && !silent:
		return record.VerdictNeutral
	case outcome.Err != nil:
		return record.VerdictFault
	case outcome.Status < http.StatusBadRequest:
		return record.VerdictSuccess
	case outcome.Status != http.StatusServiceUnavailable && outcome.Status >= http.StatusInternalServerError && relay.Retryable(outcome.Status):
		return record.VerdictFault
	default:
		return record.VerdictNeutral
	}
}

// suspects are the workers that have answered one call with a server error.
// SGLang also answers 500 to some bad requests, so whose fault it was shows
// only when another worker has had its turn.
type suspects []suspect

type suspect struct {
	lease   *pool.Lease
	attempt int // in the call's record
}

// add lists a worker once, however often it is tried.
func (s *suspects) add(lease *pool.Lease, attempt int) {
	if !slices.ContainsFunc(*s, func(earlier suspect) bool { return earlier.lease.Worker == lease.Worker }) {
		*s = append(*s, suspect{lease, attempt})
	}
}

// judge blames them all, unless several failed a call that none could answer.
func (s *suspects) judge(attempts []record.Attempt, answered bool) {
	if answered || len(*s) == 1 {
		for _, guilty := range *s {
			guilty.lease.Blame()
			attempt := &attempts[guilty.attempt]
			if attempt.Prefill != nil && guilty.lease.Worker.Role == record.Prefill {
				attempt = attempt.Prefill
			}
			attempt.Verdict = record.VerdictFault
		}
	}
	*s = nil
}
