package telemetry

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// httpMetrics has the smg_http_* families, which cover every route: those that are relayed, and the router's own.
func httpMetrics(f factory) (relayed observer, local func(record.LocalRequest)) {
	requests := f.counters("http_requests_total", "Requests on any route.", "method", "path")
	durations := f.histograms("http_request_duration_seconds", "Time to a whole reply, or to a stream's first token.", f.durationBuckets, "method", "path")
	admission := f.countersBy("result", maxResults, "http_rate_limit_total", "Requests that admission allowed or rejected.")
	responses := newResultTable(f.counters("http_responses_total", "Replies on any route. The code is empty unless the router made the error.", "status_code", "error_code"))
	type series struct {
		requests prometheus.Counter
		duration prometheus.Observer
	}
	paths := newLabelTable(maxPaths, func(path string) *table[string, series] {
		return newTable(func(method string) series {
			return series{requests.WithLabelValues(method, path), durations.WithLabelValues(method, path)}
		})
	})

	local = func(request record.LocalRequest) {
		s := paths.get(cmp.Or(request.Route, otherLabel)).get(methodLabel(request.Method))
		s.requests.Inc()
		s.duration.Observe(request.Duration.Seconds())
		responses.get(replyResult(request.Status, request.Failure)).Inc()
	}
	return func(request *record.Request) {
		local(record.LocalRequest{Method: request.Method, Route: request.Route, Status: request.Status, Failure: request.Failure, Duration: untilReply(request)})
		switch {
		case request.Admitted:
			admission.get("allowed").Inc()
		case request.Failure == record.FailureQueueFull || request.Failure == record.FailureQueueTimeout:
			admission.get("rejected").Inc()
		}
	}, local
}
