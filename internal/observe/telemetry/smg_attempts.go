package telemetry

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

var branchLabels = [...]string{
	record.AffinityNoKey: "no_routing_id",
	record.AffinityNew:   "vacant",
	record.AffinityKept:  "occupied_hit",
	record.AffinityMoved: "occupied_miss",
}

// attemptMetrics has the smg_* families about attempts that name neither a worker nor a model.
// A request that goes well touches only the tables, which are quicker than the vectors.
func attemptMetrics(f factory) observer {
	responses := f.counters("router_upstream_responses_total", "Attempts by their result, and requests that found no worker.", "router_type", "status_code", "error_code")
	upstream := newResultTable(responses.MustCurryWith(prometheus.Labels{"router_type": overHTTP}))
	branches := f.countersBy("branch", len(branchLabels), "manual_policy_branch_total",
		"Sticky placements: the key was new (vacant), stayed (occupied_hit), moved (occupied_miss) or was missing (no_routing_id).")
	failed := f.counters("worker_errors_total", "Attempts with a 5xx status or a fault.", "worker_type", "connection_mode", "error_type")
	retries := f.counters("worker_retries_total", "Attempts after a request's first.", "worker_type", "endpoint")
	exhausted := f.counters("worker_retries_exhausted_total", "Requests whose last allowed attempt failed.", "worker_type", "endpoint")
	backoffs := f.with.NewSummaryVec(prometheus.SummaryOpts{
		Name: f.prefix.declare("summary", "worker_retry_backoff_seconds", backoffHelp, []string{"attempt"}), Help: backoffHelp,
		// The quantiles and the window are sglang_router's.
		Objectives: map[float64]float64{0: .001, .5: .01, .9: .01, .95: .005, .99: .001, .999: .0001, 1: .0001},
		MaxAge:     time.Minute, AgeBuckets: 3,
	}, []string{"attempt"})

	return func(request *record.Request) {
		if len(request.Attempts) == 0 && request.Failure == record.FailureNoWorkers {
			upstream.get(result{request.Status, request.Failure}).Inc()
		}
		for i := range request.Attempts {
			attempt, last := &request.Attempts[i], i == len(request.Attempts)-1
			var failure record.Failure
			if last {
				failure = request.Failure
			}
			upstream.get(attemptResult(attempt, failure)).Inc()
			if i > 0 {
				backoffs.WithLabelValues(attemptLabel(i)).Observe(attempt.Backoff.Seconds())
			}
			for leg := attempt; leg != nil; leg = leg.Prefill {
				if leg.Affinity != record.AffinityOff {
					branches.get(branchLabels[leg.Affinity]).Inc()
				}
				if legFailed(leg) {
					failed.WithLabelValues(leg.Role.String(), overHTTP, legResult(leg, failure).errorType()).Inc()
				}
				if i > 0 {
					retries.WithLabelValues(leg.Role.String(), endpointLabel(request.Route)).Inc()
				}
				if last && request.RetriesExhausted {
					exhausted.WithLabelValues(leg.Role.String(), endpointLabel(request.Route)).Inc()
				}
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
