package telemetry_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"maps"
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

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/telemetry"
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
	r := &rig{t: t, snapshot: record.Snapshot{TokenExact: true, BytesInFlight: 77, Workers: []record.Worker{
		{URL: "a", Status: record.WorkerHealthy, Open: 5, CachedTokens: 640, CapacityTokens: 4096},
		{URL: "b", Status: record.WorkerHealthy, Open: 2, Breaker: record.BreakerHalfOpen},
		{URL: "c", Status: record.WorkerUnhealthy, Open: 9},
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
	return string(text)
}

// expect scrapes once and looks for each line of want, given without the prefix.
func (r *rig) expect(want string) {
	r.t.Helper()
	text := r.scrape()
	for line := range strings.Lines(strings.TrimSpace(want)) {
		if line = "sgl_router_" + strings.TrimSpace(line); !strings.Contains(text, "\n"+line+"\n") {
			name := line[:strings.IndexAny(line, "{ ")]
			r.t.Errorf("missing %s; have %q", line, regexp.MustCompile(`(?m)^`+name+`[{ ].*`).FindAllString(text, 8))
		}
	}
}

func served(worker string) *record.Request {
	return &record.Request{
		Route: chat, Stream: true, Status: http.StatusOK, Policy: "cache_aware",
		Attempts:     []record.Attempt{{Worker: worker, Decision: record.DecisionCacheHit, Verdict: record.VerdictSuccess}},
		PromptTokens: 1001, MatchedTokens: 768,
		Usage:       record.Usage{PromptTokens: 1000, CachedTokens: 800, OutputTokens: 9, CacheReported: true},
		RouterDelay: 250 * time.Microsecond, TimeToFirstToken: 500 * time.Millisecond, Duration: 1500 * time.Millisecond,
	}
}

func retried() *record.Request {
	request := served("b")
	request.Attempts = []record.Attempt{
		{Worker: "a", Decision: record.DecisionCacheHit, Verdict: record.VerdictFault},
		{Worker: "c", Decision: record.DecisionImbalance},
		{Worker: "b", Decision: record.DecisionCacheMiss, Verdict: record.VerdictSuccess, Backoff: 250 * time.Millisecond},
	}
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
		worker_capacity_tokens{worker="a"} 4096`)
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

func TestLabelsAreBounded(t *testing.T) {
	const requests = 5000
	r := newRig(t, 1)
	for i := range requests {
		unique := strconv.Itoa(i)
		request := failed("/" + unique)
		request.Status, request.Policy, request.Failure = i, unique, record.Failure(unique)
		request.Attempts = append(request.Attempts, record.Attempt{Worker: unique})
		r.Observe(request)
	}
	r.Observe(&record.Request{Route: "\xff", Attempts: slices.Repeat([]record.Attempt{{Worker: "\xff"}}, 50)})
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
	for _, request := range []*record.Request{retried(), failed("/v1/embeddings"), failed("/v1/classify")} {
		r.Observe(request)
	}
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

func TestManualListsEveryFamilyWithItsTypeAndLabels(t *testing.T) {
	page, err := os.ReadFile("../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	words := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			if match[1] != "le" {
				found = append(found, match[1])
			}
		}
		return slices.Sorted(slices.Values(found))
	}
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(sgl_router_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		documented[row[1]] = fmt.Sprint(row[2], words("`(\\w+)`", row[3]))
	}
	for _, family := range regexp.MustCompile(`# TYPE (sgl_router_\w+) (\w+)\n(.*)`).FindAllStringSubmatch(everyFamily(t), -1) {
		name, want := family[1], fmt.Sprint(family[2], words(`(\w+)="`, family[3]))
		if documented[name] != want {
			t.Errorf("docs/metrics.md has %q for %s, want %q", documented[name], name, want)
		}
		delete(documented, name)
	}
	for name := range maps.Keys(documented) {
		t.Errorf("docs/metrics.md lists %s, which is not exported", name)
	}
}

func TestObserveDoesNotAllocate(t *testing.T) {
	metrics := telemetry.NewMetrics(telemetry.Options{})
	for _, request := range []*record.Request{served("a"), retried(), failed("/v1/embeddings")} {
		if allocations := testing.AllocsPerRun(100, func() { metrics.Observe(request) }); allocations > 0 {
			t.Errorf("%v allocations for %+v", allocations, request)
		}
	}
}

func BenchmarkObserve(b *testing.B) {
	metrics, request := telemetry.NewMetrics(telemetry.Options{}), served("http://10.0.0.1:30000")
	b.ReportAllocs()
	for b.Loop() {
		metrics.Observe(request)
	}
}
