package sglang

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

const details = `"cached_tokens_details":{"device":5,"host":20,"storage":100,"storage_backend":"file"}`

var detailedReplies = []struct{ name, reply, want string }{
	{"the last member", `{"id":"a","metadata":null,"sglext":{` + details + `}}`, `{"id":"a","metadata":null}`},
	{"the first member", `{"sglext":{` + details + `} ,"id":"a"}`, `{"id":"a"}`},
	{"with spaces", `{"id": "a", "sglext": {` + details + `}, "n": 1.0}`, `{"id": "a", "n": 1.0}`},
	{"before the client's own", `{"sglext":{` + details + `,"input_ids":[1]}}`, `{"sglext":{"input_ids":[1]}}`},
	{"after the client's own", `{"sglext":{"routed_experts":"AA",` + details + `}}`, `{"sglext":{"routed_experts":"AA"}}`},
	{"an event", `data: {"choices":[],"sglext":{` + details + `,"output_ids":[]}}` + "\n\n", `data: {"choices":[],"sglext":{"output_ids":[]}}` + "\n\n"},
	{"deeper down", `{"choices":[{"sglext":{` + details + `}}]}`, ""},
	{"cut short", `{"sglext":{` + details + `}`, ""},
	{"the end", "data: [DONE]\n\n", ""},
}

func TestWithoutCacheDetails(t *testing.T) {
	for _, test := range detailedReplies {
		if test.want == "" {
			test.want = test.reply
		}
		if got := string(new(replyReader).WithoutCacheDetails([]byte(test.reply))); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func FuzzWithoutCacheDetails(f *testing.F) {
	for _, test := range detailedReplies {
		f.Add([]byte(test.reply))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		if got := new(replyReader).WithoutCacheDetails(bytes.Clone(reply)); json.Valid(reply) && !json.Valid(got) {
			t.Fatalf("%s became %s", reply, got)
		}
	})
}

func TestDetailsAreReadFromAllTiers(t *testing.T) {
	for event, want := range map[string]engine.EventKind{
		`{"choices":[],"usage":null,"sglext":{` + details + `}}`:    engine.DetailsOnly,
		`{"choices":[],"sglext":{` + details + `,"input_ids":[1]}}`: engine.Output,
		`{"choices":[{"text":"a"}],"sglext":{` + details + `}}`:     engine.Output,
	} {
		streamed, whole := replyReader{wire.ReaderOf(engine.OpenAI)}, replyReader{wire.ReaderOf(engine.OpenAI)}
		whole.Body([]byte(event))
		if kind := streamed.Event([]byte(event)); kind != want || streamed.DetailedTokens != 125 || whole.DetailedTokens != 125 {
			t.Errorf("%s: kind %d, with %d and %d tokens", event, kind, streamed.DetailedTokens, whole.DetailedTokens)
		}
	}
}

func TestWhoIsAskedForDetails(t *testing.T) {
	for worker, want := range map[string]bool{"0.5.8": false, "0.4.10.post2": false, "0.5.9rc0": true, "1.0": true, "0.0.0": true, "main": true, "1.0.1 UnlimitedOCRForCausalLM": false} {
		text, architecture, _ := strings.Cut(worker, " ")
		if version, _ := ParseVersion(text); givesCacheDetails(version, architecture) != want {
			t.Errorf("%s: want %v", worker, want)
		}
	}
}

func TestHostRatio(t *testing.T) {
	const on = `"enable_hierarchical_cache":true`
	for settings, want := range map[string]float64{
		`"hicache_ratio":3`:                              0,
		on + `,"hicache_ratio":3,"hicache_size":0`:       3,
		on + `,"hicache_ratio":null`:                     2,
		on + `,"hicache_ratio":1e300`:                    maxHostRatio,
		on + `,"hicache_host_memory_mode":"buffer_only"`: 0,
		on + `,"hicache_ratio":2,"hicache_size":100,"internal_states":[{"memory_usage":{"kvcache":16}}]`: 100e9 / (16 << 30),
	} {
		if got := hostRatio(objectOf("{" + settings + "}")); got != want {
			t.Errorf("%s: got %v, want %v", settings, got, want)
		}
	}
}

const metricsPage = `# TYPE sglang:prompt_tokens_total counter
sglang:prompt_tokens_total{is_streaming="true",model_name="a} 7"} 1.2e+03
sglang:prompt_tokens_total{is_streaming="false"} 34.0 1700000000000
sglang:prompt_tokens_total_other 9
sglang:cached_tokens_total{cache_source="device"} 500
sglang:cached_tokens_total{cache_source="host"} NaN
sglang:cached_tokens_total 60`

func TestTokenCountersSumTheirSeries(t *testing.T) {
	if got, err := readTokenCounters([]byte(metricsPage)); err != nil || got != (engine.TokenCounters{Prompt: 1234, Cached: 560}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := readTokenCounters([]byte("<html>")); err == nil {
		t.Error("a page without counters was taken for zeros")
	}
}

func FuzzTokenCounters(f *testing.F) {
	f.Add([]byte(metricsPage))
	f.Fuzz(func(t *testing.T, page []byte) {
		if got, _ := readTokenCounters(page); max(got.Prompt, got.Cached) > 1<<53 {
			t.Fatalf("got %+v", got)
		}
	})
}
