package telemetry

import (
	"cmp"
	"net/http"
	"path"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// The label values here are those of sglang_router 0.3.2.
const (
	// overHTTP is the only router_type and connection_mode.
	overHTTP     = "http"
	unknownModel = "unknown"
)

func modelLabel(model string) string {
	if !utf8.ValidString(model) {
		return otherLabel
	}
	return cmp.Or(model, unknownModel)
}

var methods = []string{http.MethodPost, http.MethodGet, http.MethodPut, http.MethodDelete, http.MethodPatch, http.MethodHead, http.MethodOptions}

// methodLabel returns a constant, so that no table keeps the client's text.
func methodLabel(method string) string {
	if at := slices.Index(methods, method); at >= 0 {
		return methods[at]
	}
	return "OTHER"
}

func endpointLabel(route string) string {
	switch route {
	case "/v1/chat/completions":
		return "chat"
	case "/generate", "/v1/completions", "/v1/rerank", "/v1/responses":
		return path.Base(route)
	}
	return otherLabel
}

// result is a reply's status, and its error's code if the router made the error.
type result struct {
	status int
	code   record.Failure
}

func replyResult(status int, failure record.Failure) result {
	if status < http.StatusBadRequest || failure == record.FailureWorkerError || failure == record.FailureRejected {
		failure = ""
	}
	return result{status, failure}
}

// newResultTable takes a family whose last labels are status_code and error_code.
func newResultTable(family *prometheus.CounterVec) *table[result, prometheus.Counter] {
	t := newTable(func(r result) prometheus.Counter {
		return family.WithLabelValues(statusLabel(r.status), string(r.code))
	})
	t.bound = func(r result, known int) result {
		if known >= maxResults || !utf8.ValidString(string(r.code)) {
			return result{code: otherLabel}
		}
		return r
	}
	return t
}

func (r result) errorType() string {
	switch {
	case r.code == record.FailureNoWorkers || r.status == http.StatusNotFound:
		return "no_workers"
	case r.status == http.StatusBadRequest:
		return "validation_error"
	case r.status == http.StatusRequestTimeout || r.status == http.StatusGatewayTimeout:
		return "timeout"
	case r.status >= http.StatusInternalServerError && r.code != record.FailureInternal:
		return "backend_error"
	}
	return "internal_error"
}

// unfinished stands for a reply that failure cut short or prevented.
func unfinished(failure record.Failure) result {
	switch failure {
	case record.FailureClientGone, record.FailureAborted:
		return result{record.StatusClientGone, failure}
	case record.FailureTimeout:
		return result{http.StatusGatewayTimeout, failure}
	case record.FailureShuttingDown, record.FailureOverloaded:
		return result{http.StatusServiceUnavailable, failure}
	case record.FailureInternal:
		return result{http.StatusInternalServerError, failure}
	case record.FailureStreamCut:
		return result{http.StatusBadGateway, failure}
	}
	return result{http.StatusBadGateway, record.FailureUnreachable}
}

// calledOff says whether the client itself ended the request.
func calledOff(failure record.Failure) bool {
	return failure == record.FailureClientGone || failure == record.FailureAborted
}

// untilReply is what sglang_router calls a request's duration: for a stream,
// the wait for its start.
func untilReply(request *record.Request) time.Duration {
	return cmp.Or(request.TimeToFirstToken, request.Duration)
}
