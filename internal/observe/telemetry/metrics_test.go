package telemetry_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const chat = "/v1/chat/completions"

// rig is a Metrics behind a socket, with a pool that the test can change.
type rig struct {
	*telemetry.Metrics
	t        *testing.T
	server   *httptest.Server
	snapshot record.Snapshot
	log      bytes.Buffer
}

func newRig(t *testing.T, buckets ...float64) *rig {
	r := &rig{t: t, snapshot: record.Snapshot{TokenExact: true, BytesInFlight: 77, Queued: 6, StickyKeys: 12, Connections: 11, Workers: []record.Worker{
		{URL: "a", Status: record.WorkerHealthy, Open: 5, CachedTokens: 640, CapacityTokens: 4096, Model: "m", RoutingKeys: 3, Successes: 8},
		{URL: "b", Status: record.WorkerHealthy, Open: 2, Breaker: record.BreakerHalfOpen, Model: "m", LoadUnreadable: true},
		{URL: "c", Status: record.WorkerUnhealthy, Open: 9, Model: "m", Faults: 4},
		{URL: "d", Status: record.WorkerPending},
	}}}
	r.Metrics = telemetry.NewMetrics(telemetry.Options{
		DurationBuckets: buckets,
		Snapshot:        func() record.Snapshot { return r.snapshot },
		Logger:          slog.New(slog.NewTextHandler(&r.log, nil)),
	})
	r.server = httptest.NewServer(r.Handler())
	t.Cleanup(r.server.Close)
	return r
}

// Observe plays a request's first token too.
func (r *rig) Observe(request *record.Request) {
	if request.TimeToFirstToken > 0 {
		r.ObserveFirstToken(request)
	}
	r.Metrics.Observe(request)
}

func (r *rig) scrape() string {
	reply, err := r.server.Client().Get(r.server.URL + "/metrics")
	if err != nil {
		r.t.Error(err)
		return ""
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		r.t.Errorf("scrape: status %d, %v", reply.StatusCode, err)
	}
	seen := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		series := line[:strings.LastIndexByte(line, ' ')]
		if seen[series] || !utf8.ValidString(line) {
			r.t.Errorf("Prometheus would refuse this line, as a repeat or as not UTF-8: %q", line)
		}
		seen[series] = true
	}
	return string(text)
}

// expect scrapes once and looks for each line of want, to which it adds
// "sgl_router_" unless it starts with "smg_".
func (r *rig) expect(want string) {
	r.t.Helper()
	text := r.scrape()
	for line := range strings.Lines(strings.TrimSpace(want)) {
		line = strings.TrimSpace(line)
		if !strings.HasPrefix(line, "smg_") {
			line = "sgl_router_" + line
		}
		if !strings.Contains(text, "\n"+line+"\n") {
			name := line[:strings.IndexAny(line, "{ ")]
			r.t.Errorf("missing %s; have %q", line, regexp.MustCompile(`(?m)^`+name+`[{ ].*`).FindAllString(text, 8))
		}
	}
}

func served(worker string) *record.Request {
	return &record.Request{
		Method: http.MethodPost, Route: chat, Model: "m", Stream: true, Status: http.StatusOK, Policy: "cache_aware",
		Attempts:     []record.Attempt{{Worker: worker, Decision: record.DecisionCacheHit, Verdict: record.VerdictSuccess, Status: http.StatusOK}},
		PromptTokens: 1001, MatchedTokens: 768,
		Usage:       record.Usage{PromptTokens: 1000, CachedTokens: 800, OutputTokens: 9, CacheReported: true},
		RouterDelay: 250 * time.Microsecond, TimeToFirstToken: 500 * time.Millisecond, Duration: 1500 * time.Millisecond,
	}
}

func retried() *record.Request {
	request := served("b")
	request.Attempts = []record.Attempt{
		{Worker: "a", Decision: record.DecisionCacheHit, Verdict: record.VerdictFault},
		{Worker: "c", Decision: record.DecisionImbalance, Status: http.StatusServiceUnavailable},
		{Worker: "b", Decision: record.DecisionCacheMiss, Verdict: record.VerdictSuccess, Status: http.StatusOK, Backoff: 250 * time.Millisecond},
	}
	return request
}

// paired is served by prefill worker a and decode worker b.
func paired() *record.Request {
	request := served("a")
	prefill := request.Attempts[0]
	prefill.Role, prefill.Affinity = record.Prefill, record.AffinityKept
	request.Attempts[0] = record.Attempt{Worker: "b", Role: record.Decode, Policy: "least_requests", Verdict: record.VerdictSuccess, Status: http.StatusOK, Prefill: &prefill}
	return request
}

func failed(route string) *record.Request {
	return &record.Request{
		Route: route, Status: http.StatusBadGateway, Failure: record.FailureUnreachable, Policy: "random", RetriesExhausted: true,
		Attempts: []record.Attempt{{Worker: "c", Verdict: record.VerdictFault}}, Duration: time.Second,
	}
}

func TestServedRequest(t *testing.T) {
	r := newRig(t)
	r.Observe(served("a"))
	r.expect(`
		requests_total{route="/v1/chat/completions"} 1
		http_responses_total{status_code="200"} 1
		processed_requests_total{worker="a"} 1
		processed_requests_total{worker="b"} 0
		policy_decisions_total{policy="cache_aware",worker="a"} 1
		cache_hits_total 1
		cache_misses_total 0
		retries_total{route="/v1/chat/completions"} 0
		cb_outcomes_total{outcome="success",worker="a"} 1
		prompt_tokens_total{worker="a"} 1000
		cached_tokens_total{worker="a"} 800
		predicted_prompt_tokens_total{worker="a"} 1001
		predicted_cached_tokens_total{worker="a"} 768
		request_duration_seconds_sum{route="/v1/chat/completions"} 1.5
		generate_duration_seconds_bucket{le="1"} 0
		generate_duration_seconds_bucket{le="2.5"} 1
		time_to_first_token_seconds_sum 0.5
		time_per_output_token_seconds_sum 0.125
		routing_delay_seconds_sum 0.00025`)
}

func TestRetriesCountEachAttemptAndCreditTokensToTheLast(t *testing.T) {
	r := newRig(t)
	r.Observe(retried())
	r.expect(`
		requests_total{route="/v1/chat/completions"} 1
		retries_total{route="/v1/chat/completions"} 2
		retries_exhausted_total{route="/v1/chat/completions"} 0
		retry_backoff_duration_seconds_sum{attempt="1"} 0
		retry_backoff_duration_seconds_sum{attempt="2"} 0.25
		cache_hits_total 1
		cache_misses_total 1
		load_balancing_events_total 1
		processed_requests_total{worker="c"} 1
		cb_outcomes_total{outcome="failure",worker="a"} 1
		cb_outcomes_total{outcome="failure",worker="c"} 0
		cb_outcomes_total{outcome="success",worker="c"} 0
		prompt_tokens_total{worker="b"} 1000
		routing_delay_seconds_count 1`)
	if strings.Contains(r.scrape(), `tokens_total{worker="a"}`) {
		t.Error("the worker that failed was credited with tokens")
	}
}

func TestFailuresStayOutOfTheSpeedHistograms(t *testing.T) {
	r := newRig(t)
	r.Observe(failed(chat))
	r.Observe(&record.Request{Route: chat, Status: http.StatusRequestEntityTooLarge, Failure: record.FailureTooLarge})
	cut := served("a")
	cut.Failure = record.FailureStreamCut
	r.Observe(cut)
	r.expect(`
		requests_total{route="/v1/chat/completions"} 3
		request_errors_total{error_type="worker_unreachable",route="/v1/chat/completions"} 1
		request_errors_total{error_type="payload_too_large",route="/v1/chat/completions"} 1
		request_errors_total{error_type="stream_cut",route="/v1/chat/completions"} 1
		retries_total{route="/v1/chat/completions"} 0
		retries_exhausted_total{route="/v1/chat/completions"} 1
		http_responses_total{status_code="413"} 1
		http_responses_total{status_code="502"} 1
		generate_duration_seconds_count 0
		time_to_first_token_seconds_count 1
		time_per_output_token_seconds_count 0
		routing_delay_seconds_count 2`)
}

func TestTimePerOutputTokenNeedsAStreamOfTwoTokens(t *testing.T) {
	r := newRig(t)
	oneToken, unstreamed := served("a"), served("a")
	oneToken.Usage.OutputTokens = 1
	unstreamed.Stream, unstreamed.TimeToFirstToken = false, 0
	r.Observe(oneToken)
	r.Observe(unstreamed)
	r.expect(`
		time_to_first_token_seconds_count 1
		time_per_output_token_seconds_count 0`)
}

func TestEmbeddingsAndClassifyHaveFamiliesOfTheirOwn(t *testing.T) {
	r := newRig(t, 0.5, 7)
	r.Observe(&record.Request{Route: "/v1/embeddings", Status: http.StatusOK, Duration: time.Second})
	r.Observe(failed("/v1/classify"))
	r.expect(`
		embeddings_total 1
		embeddings_duration_seconds_bucket{le="0.5"} 0
		embeddings_duration_seconds_bucket{le="7"} 1
		classify_total 0
		classify_errors_total{error_type="worker_unreachable"} 1
		generate_duration_seconds_count 0`)
}

func TestGaugesReadTheSnapshot(t *testing.T) {
	r := newRig(t)
	r.ObserveBreaker(record.BreakerChange{Worker: "b", From: record.BreakerOpen, To: record.BreakerHalfOpen})
	r.expect(`
		active_workers 2
		max_load 5
		min_load 2
		token_exact 1
		in_flight_bytes 77
		running_requests{worker="c"} 9
		worker_load{worker="a"} 5
		worker_health{worker="a"} 1
		worker_health{worker="c"} 0
		worker_health{worker="d"} 0
		cb_state{worker="b"} 2
		cb_state_transitions_total{from="open",to="half_open",worker="b"} 1
		tree_size{worker="a"} 640
		worker_capacity_tokens{worker="a"} 4096
		worker_load_unreadable{worker="a"} 0
		worker_load_unreadable{worker="b"} 1
		queued_requests 6
		smg_manual_policy_cache_entries 12
		smg_http_connections_active 11
		smg_worker_health{worker="a"} 1
		smg_worker_requests_active{worker="c"} 9
		smg_worker_routing_keys_active{worker="a"} 3
		smg_worker_cb_state{worker="b"} 2
		smg_worker_cb_consecutive_failures{worker="c"} 4
		smg_worker_cb_consecutive_successes{worker="a"} 8
		smg_worker_cb_transitions_total{from="open",to="half_open",worker="b"} 1
		smg_worker_pool_size{connection_mode="http",model="m",worker_type="regular"} 3
		smg_worker_pool_size{connection_mode="http",model="unknown",worker_type="regular"} 1`)
	r.snapshot = record.Snapshot{}
	r.expect(`
		active_workers 0
		min_load 0
		token_exact 0`)
}

func TestWorkerWithoutCacheReportIsLeftOut(t *testing.T) {
	r := newRig(t)
	silent := served("a")
	silent.Usage = record.Usage{PromptTokens: 1000}
	embedding := served("b")
	embedding.Route, embedding.Usage = "/v1/embeddings", silent.Usage
	miss := served("c")
	miss.Usage.CachedTokens = 0
	for range 3 {
		r.Observe(silent)
		r.Observe(embedding)
		r.Observe(miss)
	}
	r.expect(`
		prompt_tokens_total{worker="c"} 3000
		cached_tokens_total{worker="c"} 0`)
	if series := regexp.MustCompile(`\w+_tokens_total\{worker="[abd]"`).FindString(r.scrape()); series != "" {
		t.Errorf("%s is counted, but that worker reported no cached tokens", series)
	}
}

func TestDepartedWorkerIsScrapedOnceMore(t *testing.T) {
	r := newRig(t)
	r.Observe(served("a"))
	r.snapshot.Workers = r.snapshot.Workers[1:]
	r.expect(`processed_requests_total{worker="a"} 1`)
	if strings.Contains(r.scrape(), `worker="a"`) {
		t.Error("a worker that left still has series")
	}
}

func TestForgottenWorkerStaysGone(t *testing.T) {
	r := newRig(t)
	r.Observe(served("a"))
	r.snapshot.Workers = r.snapshot.Workers[1:]
	r.ForgetWorker("a")
	if strings.Contains(r.scrape(), `worker="a"`) {
		t.Error("a forgotten worker still has series")
	}
	r.Observe(served("a"))
	r.ObserveBreaker(record.BreakerChange{Worker: "a", To: record.BreakerOpen})
	r.expect(`processed_requests_total{worker="a"} 1`)
	if strings.Contains(r.scrape(), `worker="a"`) {
		t.Error("a late record brought a worker back for good")
	}
}

func TestWorkerAddedAgainWhileItDrains(t *testing.T) {
	r := newRig(t)
	old, fresh := record.Worker{URL: "a", Status: record.WorkerDraining, Open: 2}, record.Worker{URL: "a", Status: record.WorkerHealthy, Open: 1}
	for _, r.snapshot.Workers = range [][]record.Worker{{old, fresh}, {fresh, old}} {
		r.expect(`
			running_requests{worker="a"} 3
			worker_health{worker="a"} 1
			smg_worker_pool_size{connection_mode="http",model="unknown",worker_type="regular"} 1`)
	}
	if r.log.Len() > 0 {
		t.Errorf("the scrape logged: %s", &r.log)
	}
}

func TestPairedRequests(t *testing.T) {
	r := newRig(t)
	cut, orphaned := paired(), paired()
	cut.Failure, cut.Attempts[0].Status, cut.Attempts[0].Verdict = record.FailureStreamCut, 0, record.VerdictFault
	orphaned.Status, orphaned.Failure, orphaned.Usage = http.StatusInternalServerError, record.FailureWorkerError, record.Usage{}
	decode := &orphaned.Attempts[0]
	decode.Status, decode.Verdict, decode.Prefill.Status = 0, record.VerdictNeutral, http.StatusInternalServerError
	for _, request := range []*record.Request{paired(), cut, orphaned} {
		r.Observe(request)
	}
	r.expect(`
		pd_requests_total{route="/v1/chat/completions"} 1
		pd_request_duration_seconds_sum{route="/v1/chat/completions"} 1.5
		pd_errors_total{error_type="stream_cut"} 1
		pd_errors_total{error_type="worker_error"} 1
		pd_prefill_requests_total{worker="a"} 3
		pd_decode_requests_total{worker="b"} 3
		pd_prefill_errors_total{worker="a"} 1
		pd_decode_errors_total{worker="b"} 1
		pd_stream_errors_total{worker="b"} 1
		cache_hits_total 3
		policy_decisions_total{policy="least_requests",worker="b"} 3
		smg_manual_policy_branch_total{branch="occupied_hit"} 3
		cached_tokens_total{worker="a"} 1600
		smg_router_requests_total{backend_type="pd",connection_mode="http",endpoint="chat",model="m",router_type="http",streaming="true"} 3
		smg_router_upstream_responses_total{error_code="",router_type="http",status_code="500"} 1
		smg_worker_errors_total{connection_mode="http",error_type="backend_error",worker_type="prefill"} 1
		smg_worker_errors_total{connection_mode="http",error_type="backend_error",worker_type="decode"} 1
		smg_worker_selection_total{connection_mode="http",model="m",policy="cache_aware",worker_type="prefill"} 3`)
	if strings.Contains(r.scrape(), `cached_tokens_total{worker="b"}`) {
		t.Error("the decode worker was credited with the prefill worker's cache")
	}
}

func TestLabelsAreBounded(t *testing.T) {
	const requests = 5000
	r := newRig(t, 1)
	for i := range requests {
		unique := strconv.Itoa(i)
		request := failed("/" + unique)
		request.Status, request.Policy, request.Failure = (100+i)%700, unique, record.Failure(unique)
		request.Model, request.Method = unique, unique
		request.Attempts = append(request.Attempts, record.Attempt{Worker: unique})
		r.Observe(request)
	}
	r.Observe(&record.Request{Route: "\xff", Model: "\xff", Attempts: slices.Repeat([]record.Attempt{{Worker: "\xff"}}, 50)})
	text := r.scrape()
	for series, want := range map[string]int{
		`requests_total\{`:                               65,
		`processed_requests_total\{`:                     4097,
		`http_responses_total\{`:                         501,
		`policy_decisions_total\{.*worker="c"`:           33,
		`request_errors_total\{.*route="other"`:          33,
		`retry_backoff_duration_seconds_count\{attempt=`: 10,
	} {
		if got := len(regexp.MustCompile(`\nsgl_router_`+series).FindAllStringIndex(text, -1)); got != want {
			t.Errorf("%s has %d series, want %d", series, got, want)
		}
	}
	for name, want := range map[string]int{"http_requests_total": 129, "http_responses_total": 257, "router_requests_total": 257} {
		if got := strings.Count(text, "\nsmg_"+name+"{"); got != want {
			t.Errorf("smg_%s has %d series, want %d", name, got, want)
		}
	}
	r.expect(fmt.Sprintf(`requests_total{route="other"} %d`, requests+1-64))
}

func TestNothingIsLostWhileScraping(t *testing.T) {
	r := newRig(t)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 250 {
				r.Observe(retried())
			}
		})
		wg.Go(func() { r.scrape() })
	}
	wg.Wait()
	r.expect(`
		requests_total{route="/v1/chat/completions"} 1000
		cached_tokens_total{worker="b"} 800000`)
}

func everyFamily(t *testing.T) string {
	r := newRig(t)
	r.snapshot.Replicas, r.snapshot.Demands = new(record.Replicas), make([]record.Demand, 1)
	r.ObserveEngineTokens("a", 10, 5)
	r.WatchAccessLog(telemetry.NewAccessLog(io.Discard, nil))
	cut := paired()
	cut.Failure, cut.Admitted, cut.Group, r.snapshot.Workers[0].Group = record.FailureStreamCut, true, "new", "new"
	for _, request := range []*record.Request{retried(), cut, failed("/v1/embeddings"), failed("/v1/classify")} {
		r.Observe(request)
	}
	r.ObserveProbe(record.Probe{})
	r.ObserveMembership(record.MembershipChange{Source: record.SourceFile, Added: 1})
	r.ObserveBreaker(record.BreakerChange{Worker: "c", To: record.BreakerOpen})
	text := r.scrape()
	if r.log.Len() > 0 {
		t.Errorf("the scrape logged: %s", &r.log)
	}
	return text
}

func TestExpositionPassesTheLinter(t *testing.T) {
	text := everyFamily(t)
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("lint: %v %v", problems, err)
	}
	for _, name := range []string{"go_goroutines", "process_start_time_seconds"} {
		if !strings.Contains(text, "\n"+name+" ") {
			t.Errorf("%s is missing", name)
		}
	}
}

func TestDashboardAndRulesNameOnlyExportedFamilies(t *testing.T) {
	exported := everyFamily(t)
	for _, path := range []string{"deploy/grafana/dashboards/warmpath.json", "deploy/prometheus/alerts.yaml", "docs/reference/metrics.md"} {
		text, err := os.ReadFile("../../../" + path)
		names := regexp.MustCompile(`\b(sgl_router|smg)_\w*[a-z]\b`).FindAllString(string(text), -1)
		if err != nil || len(names) == 0 {
			t.Fatalf("%s names no metric (%v)", path, err)
		}
		for _, name := range names {
			if !strings.Contains(exported, "# TYPE "+name+" ") && !strings.Contains(exported, "\n"+name+"{") {
				t.Errorf("%s names %s, which is not exported", path, name)
			}
		}
	}
}

func TestObserveDoesNotAllocate(t *testing.T) {
	metrics := telemetry.NewMetrics(telemetry.Options{})
	for _, request := range []*record.Request{served("a"), retried(), paired(), failed("/v1/embeddings"), shared("team", record.ClassBulk, "new")} {
		if allocations := testing.AllocsPerRun(100, func() { metrics.ObserveFirstToken(request); metrics.Observe(request) }); allocations > 0 {
			t.Errorf("%v allocations for %+v", allocations, request)
		}
	}
}

func BenchmarkObserve(b *testing.B) {
	metrics, request := telemetry.NewMetrics(telemetry.Options{}), served("http://10.0.0.1:30000")
	b.ReportAllocs()
	request.Tenant, request.Group = "team", "new"
	for b.Loop() {
		metrics.ObserveFirstToken(request)
		metrics.Observe(request)
	}
}

func BenchmarkScrapeOf1000Workers(b *testing.B) {
	var snapshot record.Snapshot
	metrics := telemetry.NewMetrics(telemetry.Options{Snapshot: func() record.Snapshot { return snapshot }})
	for i := range 1000 {
		url := fmt.Sprintf("http://10.0.%d.%d:30000", i/250, i%250)
		snapshot.Workers = append(snapshot.Workers, record.Worker{URL: url, Status: record.WorkerHealthy, CachedTokens: 64 * i, CapacityTokens: 307_000})
		metrics.Observe(served(url))
	}
	request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	request.Header.Set("Accept-Encoding", "gzip")
	b.ReportAllocs()
	for b.Loop() {
		metrics.Handler().ServeHTTP(httptest.NewRecorder(), request)
	}
}
