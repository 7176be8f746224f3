package telemetry

import (
	"cmp"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// modelMetrics collects the families that have a model label. Each model has
// unregistered vectors of its own, so that a departed one's series go in one step.
type modelMetrics struct{ models *labelTable[*modelSeries] }

type modelSeries struct {
	vectors []prometheus.Collector
	observe observer
	// used says that a request has come since the last scrape.
	used atomic.Bool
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

	type kind struct {
		backend, endpoint string
		streaming         bool
	}
	type series struct {
		requests prometheus.Counter
		// duration has no series until the first good reply.
		duration func() prometheus.Observer
	}
	kinds := newTable(func(k kind) series {
		return series{
			requests.WithLabelValues(overHTTP, k.backend, k.endpoint, strconv.FormatBool(k.streaming)),
			sync.OnceValue(func() prometheus.Observer { return durations.WithLabelValues(overHTTP, k.backend, k.endpoint) }),
		}
	})
	var selectionsOf [record.Decode + 1]*labelTable[prometheus.Counter] // by role, then policy
	for role := range record.Decode + 1 {
		selectionsOf[role] = newLabelTable(maxPolicies, func(policy string) prometheus.Counter { return selections.WithLabelValues(role.String(), policy) })
	}

	observe := func(request *record.Request) {
		k := kind{"regular", endpointLabel(request.Route), request.Stream}
		if disaggregated(request) {
			k.backend = "pd"
		}
		s := kinds.get(k)
		s.requests.Inc()
		for i := range request.Attempts {
			for leg := &request.Attempts[i]; leg != nil; leg = leg.Prefill {
				selectionsOf[leg.Role].get(cmp.Or(leg.Policy, request.Policy)).Inc()
			}
		}
		reply := replyResult(request.Status, request.Failure)
		if reply.status < http.StatusBadRequest {
			s.duration().Observe((untilReply(request) - request.Queued).Seconds())
			reply = unfinished(request.Failure) // A stream can fail after its status has gone out.
		}
		if request.Failure != "" && !calledOff(request.Failure) {
			failed.WithLabelValues(overHTTP, k.backend, k.endpoint, reply.errorType()).Inc()
		}
	}
	return &modelSeries{vectors: []prometheus.Collector{requests, durations, failed, selections}, observe: observe}
}

func (m modelMetrics) observe(request *record.Request) {
	if len(request.Attempts) > 0 || request.Failure == record.FailureNoWorkers || request.Failure == record.FailureNoModel {
		s := m.models.get(modelLabel(request.Model))
		s.used.Store(true)
		s.observe(request)
	}
}

func (m modelMetrics) collect(out chan<- prometheus.Metric) {
	for _, s := range m.models.all() {
		for _, vector := range s.vectors {
			vector.Collect(out)
		}
	}
}

// prune follows a scrape. It drops the series of a model that has no worker and has had no request since the last one.
func (m modelMetrics) prune(workers []record.Worker) {
	keep := map[string]bool{otherLabel: true, unknownModel: true}
	for _, worker := range workers {
		keep[worker.Model] = true
	}
	for model, s := range m.models.all() {
		if used := s.used.Swap(false); !used && !keep[model] {
			m.models.remove(model)
		}
	}
}
