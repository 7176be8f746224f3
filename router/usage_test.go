package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// requireCountersMatch compares the router's token counters with each worker's own.
func requireCountersMatch(r *rt.Rig) {
	r.T.Helper()
	metrics := r.Scrape()
	for _, worker := range r.Workers {
		var prompt, cached float64
		for _, call := range worker.Calls() {
			prompt, cached = prompt+float64(call.Usage().PromptTokens), cached+float64(call.Usage().CachedTokens)
		}
		rt.Equal(r.T, "prompt tokens", metrics.Sum("prompt_tokens_total", worker.URL), prompt)
		rt.Equal(r.T, "cached tokens", metrics.Sum("cached_tokens_total", worker.URL), cached)
	}
	if r.HitRate() == 0 {
		r.T.Error("no call hit the cache, so the comparison shows little")
	}
}

func TestTokenCountersEqualTheWorkers(t *testing.T) {
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r := rt.New(t, 2, router.Options{})
		for i := range 4 {
			r.Ask(route.Path, route.Body(rt.Prose(1000, i/2), stream))
		}
		requireCountersMatch(r)
		metrics := r.Scrape()
		rt.Equal(t, "the router's own count", metrics.Sum("predicted_prompt_tokens_total"), metrics.Sum("prompt_tokens_total"))
		if off := metrics.Sum("predicted_cached_tokens_total") - metrics.Sum("cached_tokens_total"); max(off, -off) > 128 {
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
			rt.OnFakeTime(t, func(t *testing.T) {
				r := rt.New(t, 1, router.Options{})
				r.Script(func(call *workertest.Call) {
					call.Say(workertest.Answer)
					for _, part := range split(call.Ending()) {
						// The pause keeps the parts out of one read.
						time.Sleep(2 * time.Millisecond)
						call.Send(part)
					}
				})
				conversation := rt.NewChat(rt.Prose(500))
				rt.Lacks(t, "a stream that asked for no usage", r.Ask(rt.ChatPath, conversation.Streamed()).Body, "usage")
				asking := strings.TrimSuffix(conversation.Streamed(), "}") + `,"stream_options":{"include_usage":true}}`
				rt.Equal(t, "a stream that asked for usage", r.Ask(rt.ChatPath, asking).Body, lastAnswer(t, r.Workers[0]))
				requireCountersMatch(r)
			})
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
	r := rt.New(t, 1, router.Options{})
	for path, prompt := range map[string]string{rt.ChatPath: `"messages":[{"role":"user","content":"a"}]`, "/v1/completions": `"prompt":"a"`} {
		for _, test := range tests {
			const template = `{%s,"seed":18446744073709551615,"stream":true%s}`
			got := r.Ask(path, fmt.Sprintf(template, prompt, test.options))
			call := r.OnlyCall()
			rt.Equal(t, "the request", call.Body, fmt.Sprintf(template, prompt, test.arrives))
			want := ""
			for event := range strings.SplitAfterSeq(call.Sent(), "\n\n") {
				if test.options == test.arrives || !strings.Contains(event, `"usage":{`) {
					want += event
				}
			}
			rt.Equal(t, "the reply to "+test.options, got.Body, want)
		}
	}
}

func TestUsageThatAWorkerStreamsByDefaultIsKept(t *testing.T) {
	r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 1, workertest.Options{Info: map[string]any{"stream_response_default_include_usage": true}})...)
	got, call := r.Ask(rt.ChatPath, rt.Hello.Streamed()), r.OnlyCall()
	rt.Equal(t, "the request", call.Body, rt.Hello.Streamed())
	rt.Equal(t, "the reply", got.Body, call.Sent())
	rt.Contains(t, "the reply", got.Body, `"usage"`)
}

func TestAWorkerWithoutCacheReportsIsLeftOutWithOneWarning(t *testing.T) {
	for name, info := range map[string]map[string]any{"it is too old to be asked": {"version": "0.5.8"}, "it does not say": {"enable_cache_report": nil}} {
		t.Run(name, func(t *testing.T) {
			reporting, mute := rt.NewWorkers(t, 1, workertest.Options{})[0], rt.NewWorkers(t, 1, workertest.Options{NoCacheReport: true, Info: info})[0]
			r := rt.Serve(t, router.Options{Policy: "round_robin", DebugHeaders: true}, reporting, mute)
			for _, route := range rt.StreamingRoutes[1:4] {
				for i := range 6 {
					// Were the silence taken for a miss, the index would forget the prompt.
					if got := r.Ask(route.Path, route.Body(rt.Prose(1000), i%3 == 0)); i >= 2 && got.MatchedTokens() < 900 {
						t.Errorf("%s: a repeat matched %d tokens", route.Path, got.MatchedTokens())
					}
				}
			}
			mute.ForgetCalls()
			requireCountersMatch(r)
			rt.Equal(t, "warnings that name the flag", strings.Count(r.Log.String(), "--enable-cache-report"), 1)

			// This route reports them whatever the flag.
			r.Ask("/generate", `{"text":"`+rt.Prose(100)+`"}`)
			r.Ask("/generate", `{"text":"`+rt.Prose(100)+`"}`)
			requireCountersMatch(r)
		})
	}
}

func TestLatenciesAndDecisionsAreCounted(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		const prefill, decode = 30 * time.Millisecond, 20 * time.Millisecond
		r, gate := rt.New(t, 2, router.Options{}), make(workertest.Gate)
		r.Script(func(call *workertest.Call) {
			time.Sleep(prefill)
			rt.HeldAtFirstToken(gate)(call)
		})
		stream := r.Open(rt.ChatPath, rt.NewChat(rt.Prose(500)).Streamed()).Stream()
		time.Sleep(decode)
		gate.Open()
		stream.Finish().Is(t, http.StatusOK)
		r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(500)).Body())

		metrics := r.Scrape()
		for name, want := range map[string]float64{
			"requests_total": 2, "http_responses_total": 2, "processed_requests_total": 2, "cache_misses_total": 1, "cache_hits_total": 1,
			"active_workers": 2, "token_exact": 1, "generate_duration_seconds_count": 2, "routing_delay_seconds_count": 2,
			"time_to_first_token_seconds_count": 1, "time_per_output_token_seconds_count": 1,
		} {
			rt.Equal(t, name, metrics.Sum(name), want)
		}
		rt.Equal(t, "decisions of the default policy", metrics.Sum("policy_decisions_total", "cache_aware"), 2)
		if got := metrics.Sum("time_to_first_token_seconds_sum"); got < prefill.Seconds() {
			t.Errorf("time to first token is %v s, less than the prefill", got)
		}
		if got := metrics.Sum("time_per_output_token_seconds_sum"); got < decode.Seconds()/float64(len(workertest.Answer)) {
			t.Errorf("time per output token is %v s, less than the decoding allows", got)
		}
	})
}

func TestABatchDoesNotSkewThePredictedCounters(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	r.Script(func(call *workertest.Call) {
		call.Reply(http.StatusOK, `[{"meta_info":{"prompt_tokens":1,"cached_tokens":0}},{"meta_info":{"prompt_tokens":5,"cached_tokens":4}}]`)
	})
	r.Ask("/generate", `{"text":["a","bcdef"]}`)
	for name, want := range map[string]float64{"prompt_tokens_total": 6, "cached_tokens_total": 4} {
		rt.Equal(t, name, r.Metric(name), want)
		rt.Equal(t, "predicted_"+name, r.Metric("predicted_"+name), want)
	}
}
