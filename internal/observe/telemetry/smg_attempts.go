package telemetry

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// attemptMetrics holds the smg_* families about attempts that name neither a
// worker nor a model. The vectors are off the path of a request that goes well.
type attemptMetrics struct {
	upstream                   *table[result, prometheus.Counter]
	branches                   *table[record.Affinity, prometheus.Counter]
	errors, retries, exhausted *prometheus.CounterVec
	backoffs                   *prometheus.SummaryVec
}

var branchLabels = [...]string{
	record.AffinityNoKey: "no_routing_id",
	record.AffinityNew:   "vacant",
	record.AffinityKept:  "occupied_hit",
	record.AffinityMoved: "occupied_miss",
}

func newAttemptMetrics(f factory) *attemptMetrics {
	upstream := f.counters("router_upstream_responses_total", "Attempts, by their result.", "router_type", "status_code", "error_code")
	branches := f.counters("manual_policy_branch_total", "Placements where routing keys stick, by what the key did.", "branch")
	return &attemptMetrics{
		branches:  newTable(func(a record.Affinity) prometheus.Counter { return branches.WithLabelValues(branchLabels[a]) }),
		upstream:  newResultTable(upstream.MustCurryWith(prometheus.Labels{"router_type": overHTTP})),
		errors:    f.counters("worker_errors_total", "Attempts that ended in a server error or a fault.", "worker_type", "connection_mode", "error_type"),
		retries:   f.counters("worker_retries_total", "Attempts after a request's first.", "worker_type", "endpoint"),
		exhausted: f.counters("worker_retries_exhausted_total", "Requests whose last allowed attempt failed.", "worker_type", "endpoint"),
		backoffs: f.with.NewSummaryVec(prometheus.SummaryOpts{
			Name: string(f.prefix) + "worker_retry_backoff_seconds", Help: "Pause before a retry, by the retry's number.",
			// The quantiles and the window are sglang_router's.
			Objectives: map[float64]float64{0: .001, .5: .01, .9: .01, .95: .005, .99: .001, .999: .0001, 1: .0001},
			MaxAge:     time.Minute, AgeBuckets: 3,
		}, []string{"attempt"}),
	}
}

func (m *attemptMetrics) observe(request *record.Request) {
	if len(request.Attempts) == 0 && request.Failure == record.FailureNoWorkers {
		m.upstream.get(result{request.Status, request.Failure}).Inc()
	}
	for i := range request.Attempts {
		attempt, last := &request.Attempts[i], i == len(request.Attempts)-1
		var failure record.Failure
		if last {
			failure = request.Failure
		}
		m.upstream.get(attemptResult(attempt, failure)).Inc()
		if i > 0 {
			m.backoffs.WithLabelValues(strconv.Itoa(min(i, maxAttemptLabel))).Observe(attempt.Backoff.Seconds())
		}
		for leg := attempt; leg != nil; leg = leg.Prefill {
			if leg.Affinity != record.AffinityOff {
				m.branches.get(leg.Affinity).Inc()
			}
			if legFailed(leg) {
				m.errors.WithLabelValues(leg.Role.String(), overHTTP, legResult(leg, failure).errorType()).Inc()
			}
			if i > 0 {
				m.retries.WithLabelValues(leg.Role.String(), endpointLabel(request.Route)).Inc()
			}
			if last && request.RetriesExhausted {
				m.exhausted.WithLabelValues(leg.Role.String(), endpointLabel(request.Route)).Inc()
			}
		}
	}
}

// legFailed leaves out a leg that was closed because its client or its peer had gone.
func legFailed(leg *record.Attempt) bool {
	return leg.Verdict == record.VerdictFault || leg.Status >= http.StatusInternalServerError
}

// legResult takes the request's failure if this was its last attempt.
func legResult(leg *record.Attempt, failure record.Failure) result {
	if leg.Status == 0 {
		return unfinished(failure)
	}
	return result{status: leg.Status}
}

func attemptResult(attempt *record.Attempt, failure record.Failure) result {
	if prefill := attempt.Prefill; attempt.Status == 0 && prefill != nil && prefill.Status >= http.StatusBadRequest {
		return legResult(prefill, failure)
	}
	return legResult(attempt, failure)
}
