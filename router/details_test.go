package router_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

const askingForDetails = `"return_cached_tokens_details":true`

// addedForDetails matches a stream's chunk of details, or a whole reply's member.
var addedForDetails = regexp.MustCompile(`data: \{.*"sglext".*\n\n|,"sglext":\{"cached_tokens_details":\{[^}]*\}\}`)

func newUnflaggedRig(t *testing.T, info map[string]any) *rig {
	t.Helper()
	return serve(t, debugged, newWorkers(t, 1, workertest.Options{NoCacheReport: true, Info: info})...)
}

func TestAWorkerWithoutTheFlagIsAskedForItsHits(t *testing.T) {
	eachMode(t, streamingRoutes[1:3], func(t *testing.T, route route, stream bool) {
		r := newUnflaggedRig(t, nil)
		ask := func(name string) (call *workertest.Call) {
			body := route.body(prose(1000, name), stream)
			got, calls := r.ask(route.path, body), r.calls()
			call = calls[len(calls)-1]
			equal(t, "the request", call.Body, with(body, askingForDetails))
			equal(t, "the reply", got.body, addedForDetails.ReplaceAllString(call.Sent(), ""))
			return call
		}
		ask("a")
		equal(t, "prompt tokens, while silence may not mean a miss", r.metric("prompt_tokens_total"), 0)
		r.forgetCalls()
		contains(t, "a hit's reply from the worker", ask("a").Sent(), "sglext")
		ask("b")
		r.requireCountersMatch()
		equal(t, "predictions that held", r.metric("accurate_predictions_total"), 2)
		lacks(t, "the log", r.log.String(), "--enable-cache-report")
	})
}

func TestDetailsAreAskedForBesideUsage(t *testing.T) {
	r := newUnflaggedRig(t, nil)
	conversation := newChat(prose(1000))
	r.ask(chatPath, conversation.body())
	for _, members := range []string{
		`"stream":true`,
		`"return_cached_tokens_details":false,"stream":true,"stream_options":{}`,
		`"stream_options":null,"stream":true,"return_cached_tokens_details":false`,
	} {
		r.forgetCalls()
		cached := r.metric("cached_tokens_total")
		got, call := r.ask(chatPath, with(conversation.body(), members)), r.calls()[0]
		equal(t, "what was asked for", jsonAt(call.Body, "return_cached_tokens_details")+jsonAt(call.Body, "stream_options"), `true{"include_usage":true}`)
		lacks(t, "the reply", got.body, `"choices":[]`)
		equal(t, "cached tokens", r.metric("cached_tokens_total")-cached, float64(call.Usage().CachedTokens))
	}
}

func TestDetailsStayWithAClientThatAskedForThem(t *testing.T) {
	eachMode(t, streamingRoutes[1:2], func(t *testing.T, route route, stream bool) {
		r, body := newUnflaggedRig(t, nil), with(route.body(prose(1000), stream), askingForDetails)
		r.ask(route.path, body)
		r.forgetCalls()
		got, call := r.ask(route.path, body), r.calls()[0]
		equal(t, "the request", call.Body, body)
		equal(t, "the reply", got.body, call.Sent())
		r.requireCountersMatch()
	})
}

func TestOnlyTheDetailsLeaveAChunkThatHoldsMore(t *testing.T) {
	const before, details, after = `data: {"choices":[],"sglext":{`, `"cached_tokens_details":{"device":64,"host":0},`, `"input_ids":[1]}}` + "\n\ndata: [DONE]\n\n"
	r := newUnflaggedRig(t, nil)
	r.script(func(call *workertest.Call) { call.Send(before + details + after) })
	equal(t, "the reply", r.ask(chatPath, hello.streamed()).body, before+after)
}

func TestAReleaseThatGivesNoDetailsOnStreamsIsNotTakenToMiss(t *testing.T) {
	r := newUnflaggedRig(t, map[string]any{"version": "0.5.9"})
	conversation := newChat(prose(1000))
	r.ask(chatPath, conversation.body())
	r.ask(chatPath, conversation.body())
	r.script(func(call *workertest.Call) {
		call.Say(workertest.Answer)
		call.Send(addedForDetails.ReplaceAllString(call.Ending(), ""))
	})
	r.ask(chatPath, conversation.streamed())
	equal(t, "predictions", r.metric("predictions_total"), 1)
}

func TestResponsesAreCountedWithoutTheFlag(t *testing.T) {
	eachMode(t, streamingRoutes[4:], func(t *testing.T, route route, stream bool) {
		r := newUnflaggedRig(t, nil)
		r.ask(route.path, route.body(prose(1000), stream))
		r.forgetCalls()
		r.ask(route.path, route.body(prose(1000), stream))
		r.requireCountersMatch()
		lacks(t, "the log", r.log.String(), "--enable-cache-report")
	})
}

func TestHitsThatAnOldReleaseOmitsDespiteTheFlagAreNotTakenForMisses(t *testing.T) {
	hit := regexp.MustCompile(`"cached_tokens":\d+`)
	options := workertest.Options{NoCacheReport: true, Info: map[string]any{"version": "0.5.13", "enable_cache_report": true}}
	for _, route := range streamingRoutes[3:] {
		r := serve(t, debugged, newWorkers(t, 1, options)...)
		older := streamingRoutes[0].body(prose(1000, "older"), false)
		r.ask("/generate", older)
		r.script(func(call *workertest.Call) {
			call.Say(workertest.Answer)
			call.Send(hit.ReplaceAllString(call.Ending(), `"cached_tokens":0`))
		})
		for i := range 6 {
			r.ask(route.path, route.body(prose(1000, i%3), true))
		}
		r.script(nil)
		equal(t, route.path+": predictions", r.metric("predictions_total"), 1)
		equal(t, route.path+": an older prompt is still matched", r.ask("/generate", older).matchedTokens() > 900, true)
		lacks(t, "the log", r.log.String(), "--enable-cache-report")
	}
}

func TestOtherWorkersAreNotAskedForDetails(t *testing.T) {
	for name, options := range map[string]workertest.Options{
		"one that reports anyway": {},
		"an old release":          {NoCacheReport: true, Info: map[string]any{"version": "0.5.8"}},
		"one that does not say":   {NoCacheReport: true, Info: map[string]any{"enable_cache_report": nil}},
	} {
		r := serve(t, router.Options{}, newWorkers(t, 1, options)...)
		r.ask(chatPath, hello.body())
		equal(t, "the request to "+name, r.calls()[0].Body, hello.body())
	}
}

func TestAWorkersOwnCountersStandInForItsReplies(t *testing.T) {
	t.Parallel()
	r := newUnflaggedRig(t, map[string]any{"enable_metrics": true})
	worker := r.workers[0]
	worker.Override(workertest.Text("sglang:prompt_tokens_total{is_streaming=\"false\"} 900.0\nsglang:cached_tokens_total{cache_source=\"device\"} 400.0\n"), "/metrics")
	r.ask("/v1/messages", streamingRoutes[3].body("a", false))
	eventually(t, "the counters are read", func() bool { return r.metric("engine_prompt_tokens_total", worker.URL) == 900 })
	equal(t, "cached tokens", r.metric("engine_cached_tokens_total", worker.URL), 400)
	equal(t, "warnings that name the flag", strings.Count(r.log.String(), "--enable-cache-report"), 1)
}
