package experiment

import (
	"net/http"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// Outcome is what has become of a request.
type Outcome uint8

const (
	// Answered requests have ended well, or are streams that have had their first token.
	Answered Outcome = iota
	// Waiting requests are in flight, and have had nothing yet.
	Waiting
	// Abandoned requests had nothing when their client left.
	Abandoned
	// Failed requests ended in an error that was not the client's.
	Failed
	// Unserved requests failed for want of any worker, which is no policy's doing.
	Unserved
)

// A Sample is what an experiment needs to know of one request.
type Sample struct {
	Arrived time.Time
	// Worker is the one that the policy first chose, if any.
	Worker string
	// Group took it, under a split. Session is the same for the requests that the split keeps together.
	Group   string
	Session uint64
	Stream  bool
	Outcome Outcome
	// Wait runs to a stream's first token, to another reply's end, or for as long as there has been neither.
	Wait         time.Duration
	OutputTokens int
	// PromptTokens is zero unless the worker reported CachedTokens.
	PromptTokens, CachedTokens int
}

// late reports whether the request is known to be outside the limit.
func (s *Sample) late(settings *Settings) bool {
	switch {
	case s.Outcome == Waiting:
		// An unstreamed reply's allowance is known only at its end.
		return s.Stream && s.Wait > settings.limit()
	case s.Outcome != Answered:
		return true
	case s.Stream:
		return s.Wait > settings.limit()
	}
	return s.Wait.Seconds() > settings.TTFTSLOSecs+settings.TokenAllowanceSecs*float64(s.OutputTokens)
}

// A client that leaves sooner has changed its mind; later, it has run out of patience.
const minPatience = time.Second

// sampleOf returns false for a request that says nothing about the policy.
func sampleOf(r *record.Request) (Sample, bool) {
	if r.Class == record.ClassBulk { // it is meant to wait
		return Sample{}, false
	}
	s := Sample{Arrived: r.Arrived, Group: r.Group, Session: r.Session, Stream: r.Stream, Wait: r.Duration, OutputTokens: r.Usage.OutputTokens}
	if r.TimeToFirstToken > 0 {
		s.Wait = r.TimeToFirstToken
	}
	if r.Usage.CacheReported {
		s.PromptTokens, s.CachedTokens = r.Usage.PromptTokens, min(r.Usage.CachedTokens, r.Usage.PromptTokens)
	}
	if len(r.Attempts) > 0 {
		s.Worker = r.Attempts[0].Worker
		if r.Attempts[0].Prefill != nil {
			s.Worker = r.Attempts[0].Prefill.Worker
		}
	}
	switch r.Failure {
	case "":
	case record.FailureClientGone, record.FailureAborted:
		if r.TimeToFirstToken == 0 {
			s.Outcome = Abandoned
			return s, runsModel(r.Route) && s.Wait-r.Receiving >= minPatience && r.Receiving > 0
		}
	case record.FailureRejected:
		if r.Status != http.StatusTooManyRequests {
			return s, false
		}
		s.Outcome = Failed
	case record.FailureBadRequest, record.FailureUnauthorized, record.FailureNoModel, record.FailureUnsupported,
		record.FailureTooLarge, record.FailureFatal, record.FailureShuttingDown, record.FailureTenantLimit:
		return s, false
	case record.FailureNoWorkers:
		s.Outcome = Unserved
	default:
		s.Outcome = Failed
	}
	return s, runsModel(r.Route)
}

// InFlight returns the sample of a request that has not finished, or false if
// it is not one to count. firstToken is zero until it has had one.
func InFlight(now, arrived time.Time, route, worker string, stream bool, firstToken time.Duration) (Sample, bool) {
	s := Sample{Arrived: arrived, Worker: worker, Stream: stream, Wait: firstToken}
	if firstToken == 0 {
		s.Outcome, s.Wait = Waiting, now.Sub(arrived)
	}
	return s, runsModel(route)
}

// runsModel is false for tokenizing, sessions and stored responses, which take no time under any policy.
func runsModel(route string) bool {
	return !strings.HasSuffix(route, "tokenize") && !strings.HasSuffix(route, "_session") &&
		!strings.HasSuffix(route, "count_tokens") && !strings.Contains(route, "{id}")
}
