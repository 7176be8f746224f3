package vllm

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

const model = "HuggingFaceTB/SmolLM2-135M-Instruct"

// recorded returns a reply of vLLM 0.36.0's. The page of metrics has only the families that are read.
func recorded(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func serve(t *testing.T, handler http.HandlerFunc) engine.Endpoint {
	worker := httptest.NewServer(handler)
	t.Cleanup(worker.Close)
	return engine.Endpoint{URL: worker.URL}
}

// serveRecorded answers with the recorded replies, or with those that replace them. An empty one is a 404.
func serveRecorded(t *testing.T, changed map[string]string) engine.Endpoint {
	replies := map[string]string{
		"/version": `{"version":"0.36.0"}`, "/v1/models": recorded(t, "models.json"),
		"/metrics": recorded(t, "metrics.txt"), "/kv_event_sources": recorded(t, "kv_event_sources.json"),
	}
	maps.Copy(replies, changed)
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if replies[r.URL.Path] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, replies[r.URL.Path])
	})
}

func describe(t *testing.T, changed map[string]string) *engine.Info {
	t.Helper()
	info, err := Engine{}.Describe(t.Context(), serveRecorded(t, changed))
	if err != nil {
		t.Fatal(err)
	}
	return info
}

func TestDescribeReadsARealWorker(t *testing.T) {
	want := &engine.Info{
		Unable: engine.ServingNative | engine.TakingAnyName,
		Engine: Name, Owner: Name, Models: []string{model}, Version: "0.36.0", Traits: traits.Rendering{VLLM: true}, TokenizerPath: model, ModelPath: model,
		CapacityTokens: 134 * 32, Ranks: 1, PageTokens: 32, EventPageTokens: 32, PromptLimit: 4096, HasMetrics: true, StartTime: "1799059309.71",
		NoPairs: ErrNoPairs, AbortsOnClose: true, TellsFlushLate: true, Publishers: recorded(t, "kv_event_sources.json"),
	}
	if got := describe(t, nil); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v; want %+v", got, want)
	}
}

// laterRanks is a node with the third and fourth rank of a deployment.
const laterRanks = `vllm:num_requests_running{engine="3"} 1
vllm:num_requests_running{engine="2"} 4
vllm:num_requests_waiting{engine="2"} 3
vllm:num_requests_waiting{engine="3"} 0
vllm:kv_cache_usage_perc{engine="2"} 0.5
vllm:kv_cache_usage_perc{engine="3"} 0.25
vllm:prompt_tokens_total{engine="2"} 1000
vllm:prompt_tokens_cached_total{engine="2"} 600
vllm:time_to_first_token_seconds_count{engine="2"} 10
vllm:cache_config_info{engine="2",block_size="16",num_gpu_blocks="202"} 1
`

func TestDescribeReadsOtherSettings(t *testing.T) {
	config := func(labels string) map[string]string {
		return map[string]string{"/metrics": "vllm:cache_config_info{" + labels + "} 1"}
	}
	for name, test := range map[string]struct {
		changed map[string]string
		holds   func(*engine.Info) bool
	}{
		"blocks are summed over ranks": {map[string]string{"/metrics": laterRanks}, func(i *engine.Info) bool { return i.Ranks == 2 && i.CapacityTokens == 3200 }},
		"a hybrid's pool is not its blocks": {
			config(`block_size="528",num_gpu_blocks="1000",kv_cache_size_tokens="132528",prefix_match_unit="16"`),
			func(i *engine.Info) bool {
				return i.CapacityTokens == 132000 && i.PageTokens == 16 && i.EventPageTokens == 528
			},
		},
		"the cache is off": {config(`enable_prefix_caching="False"`), func(i *engine.Info) bool { return i.CacheDisabled }},
		"no statistics": {map[string]string{"/metrics": ""}, func(i *engine.Info) bool {
			return i.Ranks == 1 && i.PageTokens == 1 && i.CapacityTokens == 0 && i.LoadUnreadable && !i.HasMetrics
		}},
		"an older release": {map[string]string{"/version": `{"version":"0.9.1"}`}, func(i *engine.Info) bool { return i.Unable&engine.Salting == engine.SaltingMessages }},
		"a second name is no adapter": {
			map[string]string{"/v1/models": `{"data":[{"id":"a","parent":null},{"id":"b","parent":null},{"id":"c","parent":"a"}]}`},
			func(i *engine.Info) bool { return fmt.Sprint(i.Models, i.Adapters) == "[a b c] [c]" },
		},
		"development mode": {
			map[string]string{
				"/weight_info": `{"weight_version":"7"}`,
				"/server_info": `{"vllm_config":{"model_config":{"tokenizer":"other","tokenizer_revision":"v2","pooler_config":{}},"device_config":{"device":"cpu"}}}`,
			},
			func(i *engine.Info) bool {
				return i.TokenizerPath == "other" && i.Revision == "v2" && i.Embeds && i.OnCPU && i.WeightVersion == "7" && i.ServerInfo == ""
			},
		},
	} {
		if info := describe(t, test.changed); !test.holds(info) {
			t.Errorf("%s: got %+v", name, info)
		}
	}
}

func TestAFailureIsNotTakenForAMissingRoute(t *testing.T) {
	for path, fails := range map[string]bool{"/metrics": true, "/kv_event_sources": true, "/server_info": false} {
		worker := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == path {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
		if _, err := (Engine{}).Describe(t.Context(), worker); err != nil != fails {
			t.Errorf("got %v for a 500 on %s", err, path)
		}
	}
}

func TestLoadsAreByTheRanksOfTheHeader(t *testing.T) {
	report, err := Engine{}.Loads(t.Context(), serveRecorded(t, map[string]string{"/metrics": laterRanks}))
	want := map[int]engine.Load{0: {Requests: 7, RunningTokens: 800, QueuedTokens: 120, TotalTokens: 1100}, 1: {Requests: 1, RunningTokens: 400, TotalTokens: 400}}
	if err != nil || !maps.Equal(report.ByRank, want) {
		t.Errorf("got %+v, %v; want %+v", report, err, want)
	}
	if _, err := readLoads([]byte("<html>")); !errors.Is(err, engine.ErrNoLoads) {
		t.Errorf("got %v for a page without gauges", err)
	}
}

func TestTokenCountersAreReadFromOldAndNewReleases(t *testing.T) {
	page := recorded(t, "metrics.txt")
	for _, page := range []string{page, strings.ReplaceAll(page, cachedTokens, "gone")} {
		got, err := Engine{}.TokenCounters(t.Context(), serveRecorded(t, map[string]string{"/metrics": page}))
		if want := (engine.TokenCounters{Prompt: 1382, Cached: 640}); err != nil || got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func FuzzMetrics(f *testing.F) {
	f.Add(recorded(f, "metrics.txt"))
	f.Add(laterRanks)
	f.Add(strings.NewReplacer(" 3\n", " 9e15\n", "0.5", "NaN", `"202"`, `"2147483647"`).Replace(laterRanks))
	f.Fuzz(func(t *testing.T, page string) {
		var info engine.Info
		readCache(&info, []byte(page))
		report, _ := readLoads([]byte(page))
		sum := report.Sum()
		if info.Ranks < 1 || info.Ranks > engine.MaxRanks || info.PageTokens < 1 || min(info.CapacityTokens, sum.Requests, sum.RunningTokens, sum.QueuedTokens, sum.TotalTokens) < 0 {
			t.Errorf("got %+v and %+v", info, sum)
		}
	})
}

func TestEventSource(t *testing.T) {
	rank := func(number int, endpoint, replay string) string {
		return fmt.Sprintf(`"%d":{"enable_kv_cache_events":true,"publisher":"zmq","endpoint":%q,"replay_endpoint":%q,"topic":"kv"}`, number, endpoint, replay)
	}
	for publishers, want := range map[string]string{
		recorded(t, "kv_event_sources.json"): "worker 31111 31211  1",
		"{" + rank(3, "tcp://*:5560", "tcp://*:6003") + "," + rank(2, "tcp://*:5559", "tcp://*:6002") + "}": "worker 5559 6002 kv 2",
		"{" + rank(0, "tcp://elsewhere:5557", "") + "}":                                                     "worker 5557 0 kv 1",
		"{" + rank(0, "tcp://h:40001", "") + "," + rank(1, "tcp://h:38000", "") + "}":                       "not consecutive",
		"{" + rank(0, "ipc:///tmp/events:1", "") + "}":                                                      "not on a TCP port",
		`{"0":{"enable_kv_cache_events":false,"publisher":"zmq","endpoint":"tcp://*:5557"}}`:                engine.ErrNoEvents.Error(),
		"": engine.ErrNoEvents.Error(),
	} {
		s, err := Engine{}.EventSource("http://worker:8000", &engine.Info{Publishers: publishers, EventPageTokens: 32})
		got := fmt.Sprintln(s.Host, s.Port, s.ReplayPort, s.Topic, s.Ranks, err)
		if !strings.Contains(got, want) || err == nil && (s.Dialect != engine.VLLMEvents || s.PageTokens != 32) {
			t.Errorf("%s: got %+v, %v; want %q", publishers, s, err, want)
		}
	}
}

func TestCallsAreSpelledAsTheWorkerWantsThem(t *testing.T) {
	calls, busy := make(chan string, 8), make(chan struct{}, 2)
	worker := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		calls <- r.URL.Path + string(body)
		select {
		case <-busy:
			_, _ = io.WriteString(w, `{"success":false}`)
		default:
			_, _ = io.WriteString(w, `{"success":true,"tokens":[7]}`)
		}
	})
	require := func(err error, want ...string) {
		t.Helper()
		var got []string
		for len(calls) > 0 {
			got = append(got, <-calls)
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	_, err := Engine{}.TokenIDs(t.Context(), worker, []byte(`{"model":"default","prompt":"a"}`))
	require(err, `/tokenize{"prompt":"a"}`)
	require(Engine{}.Abort(t.Context(), worker, []byte(`{"abort_all":true}`)), `/abort_requests{"request_ids":[]}`)
	require(Engine{}.Abort(t.Context(), worker, []byte(`{}`)), `/abort_requests{"request_ids":[""]}`)

	busy <- struct{}{}
	busy <- struct{}{}
	if err := (Engine{}).Flush(t.Context(), worker, ""); err == nil {
		t.Error("a busy worker counts as flushed")
	}
	require(Engine{}.Flush(t.Context(), worker, "60"), "/reset_prefix_cache", "/reset_prefix_cache", "/reset_prefix_cache")
	if err := (Engine{}).Flush(t.Context(), serve(t, http.NotFound), ""); err == nil || !strings.Contains(err.Error(), "VLLM_SERVER_DEV_MODE=1") {
		t.Errorf("got %v; want the setting that gives the route", err)
	}
}

func TestRefusalsInTheWorkersWords(t *testing.T) {
	for _, test := range []struct {
		status                int
		message               string
		blames, tooLong, full bool
	}{
		{400, "This model's maximum context length is 4096 tokens. However, your prompt contains 5000 input tokens", true, true, false},
		{400, "max_tokens=5000 cannot be greater than max_model_len=4096. Please request fewer output tokens.", true, true, false},
		{400, "m is not a multimodal model", true, false, false},
		{400, "temperature must be non-negative", false, false, false},
		{404, "The model `x` does not exist.", true, false, false},
		{503, "The engine is currently busy and cannot accept new requests. Please try again later or on a different instance.", false, false, true},
		{503, "upstream connect error", false, false, false},
	} {
		if got := (Engine{}).Refusal(test.status, test.message); got.Cause != "" != test.blames || got.TooLong != test.tooLong || got.Full != test.full {
			t.Errorf("got %+v for %+v", got, test)
		}
	}
}
