package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// requireCountersMatch compares the router's token counters with each worker's own.
func (r *rig) requireCountersMatch() {
	r.t.Helper()
	for _, worker := range r.workers {
		var prompt, cached float64
		for _, call := range worker.Calls() {
			prompt, cached = prompt+float64(call.Usage().PromptTokens), cached+float64(call.Usage().CachedTokens)
		}
		equal(r.t, "prompt tokens", r.metric("prompt_tokens_total", worker.URL), prompt)
		equal(r.t, "cached tokens", r.metric("cached_tokens_total", worker.URL), cached)
	}
	if r.hitRate() == 0 {
		r.t.Error("no call hit the cache, so the comparison shows little")
	}
}

func TestTokenCountersEqualTheWorkers(t *testing.T) {
	eachMode(t, streamingRoutes, func(t *testing.T, route route, stream bool) {
		r := newRig(t, 2, router.Options{})
		for i := range 4 {
			r.ask(route.path, route.body(prose(1000, i/2), stream))
		}
		r.requireCountersMatch()
		equal(t, "the router's own count", r.metric("predicted_prompt_tokens_total"), r.metric("prompt_tokens_total"))
		if off := r.metric("predicted_cached_tokens_total") - r.metric("cached_tokens_total"); max(off, -off) > 128 {
			t.Errorf("the predicted cached tokens are off by %v", off)
		}
	})
}

func TestUsageIsReadHoweverItsChunkArrives(t *testing.T) {
	const usageKey = `"prompt_tokens":`
	splits := map[string]func(ending string) []string{
		"alone": func(ending string) []string { return strings.SplitAfter(ending, "\n\n") },
		"split inside a number": func(ending string) []string {
			at := strings.Index(ending, usageKey) + len(usageKey) + 1
			return []string{ending[:at], ending[at:]}
		},
		"split in a blank line": func(ending string) []string { return strings.SplitAfter(ending, "\n") },
	}
	for name, split := range splits {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, router.Options{})
			r.script(func(call *workertest.Call) {
				call.Say(workertest.Answer)
				for _, part := range split(call.Ending()) {
					// The pause keeps the parts out of one read.
					time.Sleep(2 * time.Millisecond)
					call.Send(part)
				}
			})
			conversation := newChat(prose(500))
			lacks(t, "a stream that asked for no usage", r.ask(chatPath, conversation.streamed()).body, "usage")
			asking := strings.TrimSuffix(conversation.streamed(), "}") + `,"stream_options":{"include_usage":true}}`
			equal(t, "a stream that asked for usage", r.ask(chatPath, asking).body, lastAnswer(t, r.workers[0]))
			r.requireCountersMatch()
		})
	}
}

func TestTheUsageChunkIsHiddenOnlyWhenTheRouterAskedForIt(t *testing.T) {
	tests := []struct{ options, arrives string }{
		{``, `,"stream_options":{"include_usage":true}`},
		{`,"stream_options":null`, `,"stream_options":{"include_usage":true}`},
		{`,"stream_options":{}`, `,"stream_options":{"include_usage":true}`},
		{`,"stream_options":{"z":1, "include_usage": false}`, `,"stream_options":{"z":1, "include_usage": true}`},
		{`,"stream_options":{"include_usage":true}`, `,"stream_options":{"include_usage":true}`},
	}
	r := newRig(t, 1, router.Options{})
	for path, prompt := range map[string]string{chatPath: `"messages":[{"role":"user","content":"a"}]`, "/v1/completions": `"prompt":"a"`} {
		for _, test := range tests {
			const template = `{%s,"seed":18446744073709551615,"stream":true%s}`
			got := r.ask(path, fmt.Sprintf(template, prompt, test.options))
			call := r.onlyCall()
			equal(t, "the request", call.Body, fmt.Sprintf(template, prompt, test.arrives))
			want := ""
			for event := range strings.SplitAfterSeq(call.Sent(), "\n\n") {
				if test.options == test.arrives || !strings.Contains(event, `"usage"`) {
					want += event
				}
			}
			equal(t, "the reply to "+test.options, got.body, want)
		}
	}
}

func TestUsageThatAWorkerStreamsByDefaultIsKept(t *testing.T) {
	r := serve(t, router.Options{}, newWorkers(t, 1, workertest.Options{Info: map[string]any{"stream_response_default_include_usage": true}})...)
	got, call := r.ask(chatPath, hello.streamed()), r.onlyCall()
	equal(t, "the request", call.Body, hello.streamed())
	equal(t, "the reply", got.body, call.Sent())
	contains(t, "the reply", got.body, `"usage"`)
}

func TestAWorkerWithoutCacheReportsIsLeftOutWithOneWarning(t *testing.T) {
	for name, info := range map[string]map[string]any{"it is too old to be asked": {"version": "0.5.8"}, "it does not say": {"enable_cache_report": nil}} {
		t.Run(name, func(t *testing.T) {
			reporting, mute := newWorkers(t, 1, workertest.Options{})[0], newWorkers(t, 1, workertest.Options{NoCacheReport: true, Info: info})[0]
			r := serve(t, router.Options{Policy: "round_robin", DebugHeaders: true}, reporting, mute)
			for _, route := range streamingRoutes[1:4] {
				for i := range 6 {
					// Were the silence taken for a miss, the index would forget the prompt.
					if got := r.ask(route.path, route.body(prose(1000), i%3 == 0)); i >= 2 && got.matchedTokens() < 900 {
						t.Errorf("%s: a repeat matched %d tokens", route.path, got.matchedTokens())
					}
				}
			}
			mute.ForgetCalls()
			r.requireCountersMatch()
			equal(t, "warnings that name the flag", strings.Count(r.log.String(), "--enable-cache-report"), 1)

			// This route reports them whatever the flag.
			r.ask("/generate", `{"text":"`+prose(100)+`"}`)
			r.ask("/generate", `{"text":"`+prose(100)+`"}`)
			r.requireCountersMatch()
		})
	}
}

func TestLatenciesAndDecisionsAreCounted(t *testing.T) {
	const prefill, decode = 30 * time.Millisecond, 20 * time.Millisecond
	r, gate := newRig(t, 2, router.Options{}), make(workertest.Gate)
	r.script(func(call *workertest.Call) {
		time.Sleep(prefill)
		heldAtFirstToken(gate)(call)
	})
	stream := r.open(chatPath, newChat(prose(500)).streamed()).stream()
	time.Sleep(decode)
	gate.Open()
	stream.finish().is(t, http.StatusOK)
	r.ask(chatPath, newChat(prose(500)).body())

	for name, want := range map[string]float64{
		"requests_total": 2, "http_responses_total": 2, "processed_requests_total": 2, "cache_misses_total": 1, "cache_hits_total": 1,
		"active_workers": 2, "token_exact": 1, "generate_duration_seconds_count": 2, "routing_delay_seconds_count": 2,
		"time_to_first_token_seconds_count": 1, "time_per_output_token_seconds_count": 1,
	} {
		equal(t, name, r.metric(name), want)
	}
	equal(t, "decisions of the default policy", r.metric("policy_decisions_total", "cache_aware"), 2)
	if got := r.metric("time_to_first_token_seconds_sum"); got < prefill.Seconds() {
		t.Errorf("time to first token is %v s, less than the prefill", got)
	}
	if got := r.metric("time_per_output_token_seconds_sum"); got < decode.Seconds()/float64(len(workertest.Answer)) {
		t.Errorf("time per output token is %v s, less than the decoding allows", got)
	}
}

func TestABatchDoesNotBendThePredictedCounters(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	r.script(func(call *workertest.Call) {
		call.Reply(http.StatusOK, `[{"meta_info":{"prompt_tokens":1,"cached_tokens":0}},{"meta_info":{"prompt_tokens":5,"cached_tokens":4}}]`)
	})
	r.ask("/generate", `{"text":["a","bcdef"]}`)
	for name, want := range map[string]float64{"prompt_tokens_total": 6, "cached_tokens_total": 4} {
		equal(t, name, r.metric(name), want)
		equal(t, "predicted_"+name, r.metric("predicted_"+name), want)
	}
}
