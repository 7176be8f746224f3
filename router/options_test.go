package router_test

import (
	"crypto/tls"
	"math"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/warmpath/warmpath/health"
	rt "github.com/warmpath/warmpath/internal/lab/routertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

func TestNewNamesTheOptionThatIsWrong(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	urls := func(urls ...string) router.Options { return router.Options{WorkerURLs: append([]string{}, urls...)} }
	tests := []struct {
		options router.Options
		want    string
	}{
		{urls("w1:30000"), "write http://w1:30000"},
		{urls("grpc://w1"), "http or https"},
		{urls("http://w1,http://w2"), "no commas"},
		{urls("http://"), "http://host:port"},
		{urls("http://::1:30000"), "[address]"},
		{urls("http://w1:70000"), "1 to 65535"},
		{urls("http://w1/v1/"), "write http://w1"},
		{urls("http://w1?key=hunter2"), "query"},
		{urls("w1?key=hunter2"), "query"},
		{urls("http://user:hunter2@w1"), "password"},
		{router.Options{Policy: "fastest"}, "cache_aware"},
		{router.Options{PolicyOptions: policies.Options{CacheThreshold: 2}}, "from 0 to 1"},
		{router.Options{NewPolicy: func() policies.Policy { return nil }}, "NewPolicy"},
		{router.Options{TokenizerPath: absent}, "--tokenizer-path"},
		{router.Options{ChatTemplate: absent}, "--chat-template"},
		{router.Options{MaxBodyBytes: -1}, "MaxBodyBytes"},
		{router.Options{MaxBodyBytes: 2, MaxBytesInFlight: 1}, "MaxBytesInFlight"},
		{router.Options{RequestTimeout: -1}, "RequestTimeout"},
		{router.Options{Retry: router.RetryOptions{MaxAttempts: -1}}, "Retry.MaxAttempts"},
		{router.Options{Retry: router.RetryOptions{Multiplier: 0.5}}, "Retry.Multiplier"},
		{router.Options{Retry: router.RetryOptions{Jitter: math.NaN()}}, "Retry.Jitter"},
		{router.Options{Probe: health.ProbeOptions{Endpoint: "ready"}}, "write /ready"},
		{router.Options{Probe: health.ProbeOptions{Interval: -1}}, "Probe.Interval"},
		{router.Options{Breaker: health.BreakerOptions{Pause: -1}}, "Breaker.Pause"},
		{router.Options{Admission: router.AdmissionOptions{MaxOpen: -1}}, "Admission.MaxOpen"},
		{router.Options{Admission: router.AdmissionOptions{RequestsPerSecond: math.NaN()}}, "Admission.RequestsPerSecond"},
		{router.Options{Keys: router.Keys{API: "hunter2\n"}}, "line break"},
		{router.Options{Keys: router.Keys{API: "hunter2", Tenants: map[string]string{"hunter2": "red"}}}, `"red"`},
		{router.Options{TLS: new(tls.Config)}, "no certificate"},
		{router.Options{Disaggregation: router.DisaggregationOptions{DecodeURLs: []string{"http://w1:30000/"}}}, "one role"},
		{router.Options{Disaggregation: router.DisaggregationOptions{Prefill: []router.PrefillWorker{{URL: "http://p", BootstrapPort: 70000}}}}, "1 to 65535"},
		{router.Options{Disaggregation: router.DisaggregationOptions{DecodePolicy: "fastest"}}, "cache_aware"},
		{router.Options{TraceEndpoint: "http://user:hunter2@collector"}, "OTEL_EXPORTER_OTLP_HEADERS"},
		{router.Options{DurationBuckets: []float64{1, 1}}, "DurationBuckets"},
	}
	for _, test := range tests {
		if test.options.WorkerURLs == nil {
			test.options.WorkerURLs = []string{"http://w1:30000"}
		}
		_, err := router.New(test.options)
		if err == nil {
			t.Errorf("New gave no error, want one with %q", test.want)
			continue
		}
		rt.Contains(t, "the error", err.Error(), test.want)
		rt.Lacks(t, "the error", err.Error(), "\n")
		rt.Lacks(t, "the error", err.Error(), "hunter2")
	}
}

func TestAPolicyThatPanicsFailsOnlyItsRequest(t *testing.T) {
	var picks atomic.Int32
	r := rt.New(t, 2, router.Options{NewPolicy: func() policies.Policy {
		return rt.PolicyFunc(func(*policies.Request, []policies.Candidate) policies.Choice {
			// The third pick is the second request's retry.
			if pick := picks.Add(1); pick == 1 || pick == 3 {
				panic("a bug")
			}
			return policies.Choice{}
		})
	}})
	r.Workers[0].Script(rt.QueueFull)
	for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
		r.Post(rt.ChatPath, body).IsError(t, http.StatusInternalServerError, "internal_error")
		rt.Equal(t, "load", r.Load(), 0)
	}
	r.Ask(rt.ChatPath, rt.Hello.Body())
	rt.Contains(t, "the log", r.Log.String(), "options_test.go")
	rt.Equal(t, "failures counted", r.Metric("request_errors_total", "internal_error"), 2)
	rt.Equal(t, "decisions counted", r.Metric("policy_decisions_total", "custom"), 3)
}

func TestARouterWithoutNATSReportsNoReplicas(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	r.Ask(rt.ChatPath, rt.Hello.Body())
	rt.Lacks(t, "the metrics", r.Operate(http.MethodGet, "/metrics", "").Is(t, http.StatusOK).Body, "nats_connected")
}
