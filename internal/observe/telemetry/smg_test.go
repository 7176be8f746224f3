package telemetry_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestSMGTimesAStreamToItsFirstToken(t *testing.T) {
	r := newRig(t)
	whole := served("a")
	whole.Route, whole.Stream, whole.TimeToFirstToken, whole.Queued = "/generate", false, 0, time.Second
	r.Observe(served("a"))
	r.Observe(whole)
	r.expect(`
		smg_http_requests_total{method="POST",path="/v1/chat/completions"} 1
		smg_http_request_duration_seconds_sum{method="POST",path="/v1/chat/completions"} 0.5
		smg_http_request_duration_seconds_sum{method="POST",path="/generate"} 1.5
		smg_http_responses_total{error_code="",status_code="200"} 2
		smg_router_requests_total{backend_type="regular",connection_mode="http",endpoint="chat",model="m",router_type="http",streaming="true"} 1
		smg_router_requests_total{backend_type="regular",connection_mode="http",endpoint="generate",model="m",router_type="http",streaming="false"} 1
		smg_router_request_duration_seconds_sum{backend_type="regular",connection_mode="http",endpoint="chat",model="m",router_type="http"} 0.5
		smg_router_request_duration_seconds_sum{backend_type="regular",connection_mode="http",endpoint="generate",model="m",router_type="http"} 0.5
		smg_router_upstream_responses_total{error_code="",router_type="http",status_code="200"} 2
		smg_worker_selection_total{connection_mode="http",model="m",policy="cache_aware",worker_type="regular"} 2
		smg_worker_cb_outcomes_total{outcome="success",worker="a"} 2`)
}

func TestSMGCountsEachAttempt(t *testing.T) {
	r := newRig(t)
	r.Observe(retried())
	r.Observe(failed("/v1/completions"))
	r.expect(`
		smg_router_upstream_responses_total{error_code="worker_unreachable",router_type="http",status_code="502"} 2
		smg_router_upstream_responses_total{error_code="",router_type="http",status_code="503"} 1
		smg_worker_errors_total{connection_mode="http",error_type="backend_error",worker_type="regular"} 3
		smg_worker_retries_total{endpoint="chat",worker_type="regular"} 2
		smg_worker_retries_exhausted_total{endpoint="completions",worker_type="regular"} 1
		smg_worker_retry_backoff_seconds{attempt="2",quantile="1"} 0.25
		smg_worker_retry_backoff_seconds_count{attempt="1"} 1`)
}

func TestSMGNamesEachFailure(t *testing.T) {
	tests := []struct {
		name                 string
		status               int
		failure              record.Failure
		errorCode, errorType string
	}{
		{"a worker's refusal has no code of ours", 400, record.FailureRejected, "", "validation_error"},
		{"nor has its error", 500, record.FailureWorkerError, "", "backend_error"},
		{"no workers", 503, record.FailureNoWorkers, "no_available_workers", "no_workers"},
		{"no such model", 404, record.FailureNoModel, "model_not_found", "no_workers"},
		{"a timeout", 504, record.FailureTimeout, "request_timeout", "timeout"},
		{"a timeout in mid-stream", 200, record.FailureTimeout, "", "timeout"},
		{"a cut stream", 200, record.FailureStreamCut, "", "backend_error"},
		{"our own fault", 500, record.FailureInternal, "internal_error", "internal_error"},
		{"a client that leaves is no error", 499, record.FailureClientGone, "client_gone", ""},
		{"nor is an abort", 400, record.FailureAborted, "request_aborted", ""},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r, request := newRig(t), served("a")
			request.Status, request.Failure = test.status, test.failure
			r.Observe(request)
			r.expect(fmt.Sprintf(`smg_http_responses_total{error_code=%q,status_code="%d"} 1`, test.errorCode, test.status))
			if test.errorType != "" {
				r.expect(`smg_router_request_errors_total{backend_type="regular",connection_mode="http",endpoint="chat",error_type="` +
					test.errorType + `",model="m",router_type="http"} 1`)
			} else if strings.Contains(r.scrape(), "smg_router_request_errors_total") {
				t.Error("it was counted as an error")
			}
		})
	}
}

func TestAdmission(t *testing.T) {
	r := newRig(t)
	direct, waited := served("a"), served("a")
	direct.Admitted, waited.Admitted, waited.Queued = true, true, 250*time.Millisecond
	r.Observe(direct)
	r.Observe(waited)
	r.Observe(&record.Request{Route: chat, Status: http.StatusTooManyRequests, Failure: record.FailureQueueFull})
	r.Observe(&record.Request{Route: chat, Status: http.StatusTooManyRequests, Failure: record.FailureQueueTimeout, Queued: time.Minute})
	r.expect(`
		smg_http_rate_limit_total{result="allowed"} 2
		smg_http_rate_limit_total{result="rejected"} 2
		queue_wait_seconds_bucket{le="0"} 1
		queue_wait_seconds_count 3
		queue_wait_seconds_sum 60.25`)
	if strings.Contains(r.scrape(), `streaming="false"`) {
		t.Error("a request that was turned away counts as routed")
	}
}

func TestLocalRequestsKeepTheClientsTextOutOfLabels(t *testing.T) {
	r := newRig(t)
	r.ObserveLocal(record.LocalRequest{Method: "GET", Route: "/workers/{id}", Status: http.StatusUnauthorized, Failure: record.FailureUnauthorized})
	r.ObserveLocal(record.LocalRequest{Method: "BREW", Status: http.StatusNotFound, Duration: time.Second})
	r.expect(`
		smg_http_requests_total{method="GET",path="/workers/{id}"} 1
		smg_http_request_duration_seconds_sum{method="OTHER",path="other"} 1
		smg_http_responses_total{error_code="invalid_api_key",status_code="401"} 1
		smg_http_responses_total{error_code="",status_code="404"} 1`)
}

func TestProbesAndMembership(t *testing.T) {
	r := newRig(t)
	r.ObserveProbe(record.Probe{Passed: true})
	r.ObserveProbe(record.Probe{Role: record.Decode})
	r.ObserveMembership(record.MembershipChange{Source: record.SourceKubernetes, Added: 3, Refused: 1, Total: 3})
	r.ObserveMembership(record.MembershipChange{Source: record.SourceKubernetes, Added: 1, Removed: 2, Total: 2})
	r.ObserveMembership(record.MembershipChange{Source: record.SourceKubernetes, Total: 2})
	r.ObserveMembership(record.MembershipChange{Source: record.SourceAPI, Removed: 1})
	r.expect(`
		smg_worker_health_checks_total{result="success",worker_type="regular"} 1
		smg_worker_health_checks_total{result="failure",worker_type="decode"} 1
		smg_discovery_registrations_total{result="success",source="kubernetes"} 4
		smg_discovery_registrations_total{result="failed",source="kubernetes"} 1
		smg_discovery_deregistrations_total{reason="pod_deleted",source="kubernetes"} 2
		smg_discovery_deregistrations_total{reason="removed",source="api"} 1
		smg_discovery_workers_discovered{source="kubernetes"} 2
		discovery_updates_total 2
		discovery_workers_added 1
		discovery_workers_removed 2`)
}

func TestDepartedModelLosesItsSeries(t *testing.T) {
	r := newRig(t)
	departed := served("a")
	departed.Model = "departed"
	r.Observe(served("a"))
	r.Observe(departed)
	for scrape, want := range []bool{true, true, false} {
		text := r.scrape()
		if got := strings.Contains(text, `model="departed"`); got != want {
			t.Errorf("scrape %d has the model: %v, want %v", scrape, got, want)
		}
		if !strings.Contains(text, `model="m",policy=`) {
			t.Errorf("scrape %d lacks a model that is idle but has workers", scrape)
		}
	}
}
