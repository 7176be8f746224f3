package telemetry

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// httpMetrics holds the smg_http_* counters, which cover every route.
type httpMetrics struct {
	paths     *labelTable[*table[string, pathSeries]] // and then by method
	responses *table[result, prometheus.Counter]
	admission *table[string, prometheus.Counter]
}

type pathSeries struct {
	requests prometheus.Counter
	duration prometheus.Observer
}

func newHTTPMetrics(f factory) *httpMetrics {
	requests := f.counters("http_requests_total", "Requests on any route.", "method", "path")
	durations := f.histograms("http_request_duration_seconds", "Time to a whole reply, or to a stream's first token.", f.durationBuckets, "method", "path")
	admission := f.counters("http_rate_limit_total", "Requests that admission allowed or rejected.", "result")
	return &httpMetrics{
		paths: newLabelTable(maxPaths, func(path string) *table[string, pathSeries] {
			return newTable(func(method string) pathSeries {
				return pathSeries{requests.WithLabelValues(method, path), durations.WithLabelValues(method, path)}
			})
		}),
		responses: newResultTable(f.counters("http_responses_total", "Replies on any route. The code is empty unless the router made the error.", "status_code", "error_code")),
		admission: newTable(func(result string) prometheus.Counter { return admission.WithLabelValues(result) }),
	}
}

func (m *httpMetrics) observe(request *record.Request) {
	m.count(request.Method, request.Route, replyResult(request.Status, request.Failure), untilReply(request))
	switch {
	case request.Admitted:
		m.admission.get("allowed").Inc()
	case request.Failure == record.FailureQueueFull || request.Failure == record.FailureQueueTimeout:
		m.admission.get("rejected").Inc()
	}
}

func (m *httpMetrics) count(method, route string, reply result, duration time.Duration) {
	series := m.paths.get(cmp.Or(route, otherLabel)).get(methodLabel(method))
	series.requests.Inc()
	series.duration.Observe(duration.Seconds())
	m.responses.get(reply).Inc()
}
