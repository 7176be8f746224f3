package telemetry

import (
	"cmp"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// modelMetrics collects the families that have a model label. Each model has
// unregistered vectors of its own, so that a departed one's series go in one step.
type modelMetrics struct {
	models *labelTable[*modelSeries]
}

type modelSeries struct {
	vectors    []prometheus.Collector
	requests   *table[requestKind, prometheus.Counter]
	durations  *table[routeKind, prometheus.Observer]
	errors     *prometheus.CounterVec
	selections [record.Decode + 1]*labelTable[prometheus.Counter] // by role, then policy
	// used says that a request has come since the last scrape.
	used atomic.Bool
}

type routeKind struct{ backend, endpoint string }

type requestKind struct {
	routeKind
	streaming bool
}

func newModelMetrics(buckets []float64) *modelMetrics {
	return &modelMetrics{newLabelTable(maxModels, func(model string) *modelSeries { return newModelSeries(model, buckets) })}
}

func newModelSeries(model string, buckets []float64) *modelSeries {
	f := factory{prefix: smg, shared: prometheus.Labels{"connection_mode": overHTTP, "model": model}}
	requests := f.counters("router_requests_total", "Requests for which a worker was sought.",
		"router_type", "backend_type", "endpoint", "streaming")
	durations := f.histograms("router_request_duration_seconds", "Time to a good reply, or to a stream's first token, less the wait for admission.",
		buckets, "router_type", "backend_type", "endpoint")
	failed := f.counters("router_request_errors_total", "Failed requests for which a worker was sought, unless the client ended them.",
		"router_type", "backend_type", "endpoint", "error_type")
	selections := f.counters("worker_selection_total", "Times that a worker was chosen.", "worker_type", "policy")

	s := &modelSeries{
		vectors: []prometheus.Collector{requests, durations, failed, selections},
		requests: newTable(func(kind requestKind) prometheus.Counter {
			return requests.WithLabelValues(overHTTP, kind.backend, kind.endpoint, strconv.FormatBool(kind.streaming))
		}),
		durations: newTable(func(kind routeKind) prometheus.Observer {
			return durations.WithLabelValues(overHTTP, kind.backend, kind.endpoint)
		}),
		errors: failed,
	}
	for role := range s.selections {
		s.selections[role] = newLabelTable(maxPolicies, func(policy string) prometheus.Counter {
			return selections.WithLabelValues(record.Role(role).String(), policy)
		})
	}
	return s
}

func (m *modelMetrics) observe(request *record.Request) {
	if len(request.Attempts) == 0 && request.Failure != record.FailureNoWorkers && request.Failure != record.FailureNoModel {
		return
	}
	s := m.models.get(modelLabel(request.Model))
	s.used.Store(true)

	kind := routeKind{"regular", endpointLabel(request.Route)}
	if disaggregated(request) {
		kind.backend = "pd"
	}
	s.requests.get(requestKind{kind, request.Stream}).Inc()
	for i := range request.Attempts {
		for leg := &request.Attempts[i]; leg != nil; leg = leg.Prefill {
			s.selections[leg.Role].get(cmp.Or(leg.Policy, request.Policy)).Inc()
		}
	}

	reply := replyResult(request.Status, request.Failure)
	if reply.status < http.StatusBadRequest {
		s.durations.get(kind).Observe((untilReply(request) - request.Queued).Seconds())
		reply = unfinished(request.Failure) // A stream can fail after its status has gone out.
	}
	if request.Failure != "" && !calledOff(request.Failure) {
		s.errors.WithLabelValues(overHTTP, kind.backend, kind.endpoint, reply.errorType()).Inc()
	}
}

// collect sends every model's series, and then drops those of a model that has
// no worker and has had no request since the last scrape.
func (m *modelMetrics) collect(out chan<- prometheus.Metric, workers []record.Worker) {
	keep := map[string]bool{otherLabel: true, unknownModel: true}
	for _, worker := range workers {
		keep[worker.Model] = true
	}
	for model, s := range m.models.all() {
		for _, vector := range s.vectors {
			vector.Collect(out)
		}
		if used := s.used.Swap(false); !used && !keep[model] {
			m.models.remove(model)
		}
	}
}
