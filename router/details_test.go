package router_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const askingForDetails = `"return_cached_tokens_details":true`

// addedForDetails matches a stream's chunk of details, or a whole reply's member.
var addedForDetails = regexp.MustCompile(`data: \{.*"sglext".*\n\n|,"sglext":\{"cached_tokens_details":\{[^}]*\}\}`)

func newUnflaggedRig(t *testing.T, info map[string]any) *rt.Rig {
	t.Helper()
	return rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 1, workertest.Options{NoCacheReport: true, Info: info})...)
}

func TestAWorkerWithoutTheFlagIsAskedForItsHits(t *testing.T) {
	rt.EachMode(t, rt.StreamingRoutes[1:3], func(t *testing.T, route rt.Route, stream bool) {
		r := newUnflaggedRig(t, nil)
		ask := func(name string) (call *workertest.Call) {
			body := route.Body(rt.Prose(1000, name), stream)
			got, calls := r.Ask(route.Path, body), r.Calls()
			call = calls[len(calls)-1]
			rt.Equal(t, "the request", call.Body, rt.With(body, askingForDetails))
			rt.Equal(t, "the reply", got.Body, addedForDetails.ReplaceAllString(call.Sent(), ""))
			return call
		}
		ask("a")
		rt.Contains(t, "a hit's reply from the worker", ask("a").Sent(), "sglext")
		ask("b")
		requireCountersMatch(r)
		rt.Equal(t, "predictions that held", r.Metric("accurate_predictions_total"), 3)
		rt.Lacks(t, "the log", r.Log.String(), "--enable-cache-report")
	})
}

func TestDetailsAreAskedForBesideUsage(t *testing.T) {
	r := newUnflaggedRig(t, nil)
	conversation := rt.NewChat(rt.Prose(1000))
	r.Ask(rt.ChatPath, conversation.Body())
	for _, members := range []string{
		`"stream":true`,
		`"return_cached_tokens_details":false,"stream":true,"stream_options":{}`,
		`"stream_options":null,"stream":true,"return_cached_tokens_details":false`,
	} {
		r.ForgetCalls()
		cached := r.Metric("cached_tokens_total")
		got, call := r.Ask(rt.ChatPath, rt.With(conversation.Body(), members)), r.Calls()[0]
		rt.Equal(t, "what was asked for", rt.JSONAt(call.Body, "return_cached_tokens_details")+rt.JSONAt(call.Body, "stream_options"), `true{"include_usage":true}`)
		rt.Lacks(t, "the reply", got.Body, `"choices":[]`)
		rt.Equal(t, "cached tokens", r.Metric("cached_tokens_total")-cached, float64(call.Usage().CachedTokens))
	}
}

func TestDetailsStayWithAClientThatAskedForThem(t *testing.T) {
	rt.EachMode(t, rt.StreamingRoutes[1:2], func(t *testing.T, route rt.Route, stream bool) {
		r, body := newUnflaggedRig(t, nil), rt.With(route.Body(rt.Prose(1000), stream), askingForDetails)
		r.Ask(route.Path, body)
		got, call := r.Ask(route.Path, body), r.Calls()[1]
		rt.Equal(t, "the request", call.Body, body)
		rt.Equal(t, "the reply", got.Body, call.Sent())
		requireCountersMatch(r)
	})
}

func TestOnlyTheDetailsLeaveAChunkThatHoldsMore(t *testing.T) {
	const before, details, after = `data: {"choices":[],"sglext":{`, `"cached_tokens_details":{"device":64,"host":0},`, `"input_ids":[1]}}` + "\n\ndata: [DONE]\n\n"
	r := newUnflaggedRig(t, nil)
	r.Script(func(call *workertest.Call) { call.Send(before + details + after) })
	rt.Equal(t, "the reply", r.Ask(rt.ChatPath, rt.Hello.Streamed()).Body, before+after)
}

func TestAReleaseThatGivesNoDetailsOnStreamsIsNotTakenToMiss(t *testing.T) {
	r := newUnflaggedRig(t, map[string]any{"version": "0.5.9"})
	conversation := rt.NewChat(rt.Prose(1000))
	r.Ask(rt.ChatPath, conversation.Body())
	r.Ask(rt.ChatPath, conversation.Body())
	r.Script(func(call *workertest.Call) {
		call.Say(workertest.Answer)
		call.Send(addedForDetails.ReplaceAllString(call.Ending(), ""))
	})
	r.Ask(rt.ChatPath, conversation.Streamed())
	rt.Equal(t, "predictions", r.Metric("predictions_total"), 2)
}

func TestResponsesAreCountedWithoutTheFlag(t *testing.T) {
	rt.EachMode(t, rt.StreamingRoutes[4:], func(t *testing.T, route rt.Route, stream bool) {
		r := newUnflaggedRig(t, nil)
		r.Ask(route.Path, route.Body(rt.Prose(1000), stream))
		r.Ask(route.Path, route.Body(rt.Prose(1000), stream))
		requireCountersMatch(r)
		rt.Lacks(t, "the log", r.Log.String(), "--enable-cache-report")
	})
}

func TestHitsThatAnOldReleaseOmitsDespiteTheFlagAreNotTakenForMisses(t *testing.T) {
	hit := regexp.MustCompile(`"cached_tokens":\d+`)
	options := workertest.Options{NoCacheReport: true, Info: map[string]any{"version": "0.5.13", "enable_cache_report": true}}
	for _, route := range rt.StreamingRoutes[3:] {
		r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 1, options)...)
		older := rt.StreamingRoutes[0].Body(rt.Prose(1000, "older"), false)
		r.Ask("/generate", older)
		r.Script(func(call *workertest.Call) {
			call.Say(workertest.Answer)
			call.Send(hit.ReplaceAllString(call.Ending(), `"cached_tokens":0`))
		})
		for i := range 6 {
			r.Ask(route.Path, route.Body(rt.Prose(1000, i%3), true))
		}
		r.Script(nil)
		rt.Equal(t, route.Path+": predictions", r.Metric("predictions_total"), 1)
		rt.Equal(t, route.Path+": an older prompt is still matched", r.Ask("/generate", older).MatchedTokens() > 900, true)
		rt.Lacks(t, "the log", r.Log.String(), "--enable-cache-report")
	}
}

func TestOtherWorkersAreNotAskedForDetails(t *testing.T) {
	for name, options := range map[string]workertest.Options{
		"one that reports anyway": {},
		"an old release":          {NoCacheReport: true, Info: map[string]any{"version": "0.5.8"}},
		"one that does not say":   {NoCacheReport: true, Info: map[string]any{"enable_cache_report": nil}},
	} {
		r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 1, options)...)
		r.Ask(rt.ChatPath, rt.Hello.Body())
		rt.Equal(t, "the request to "+name, r.Calls()[0].Body, rt.Hello.Body())
	}
}

func TestAWorkersOwnCountersStandInForItsReplies(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := newUnflaggedRig(t, map[string]any{"enable_metrics": true})
		worker := r.Workers[0]
		worker.Override(workertest.Text("sglang:prompt_tokens_total{is_streaming=\"false\"} 900.0\nsglang:cached_tokens_total{cache_source=\"device\"} 400.0\n"), "/metrics")
		r.Ask("/v1/messages", rt.StreamingRoutes[3].Body("a", false))
		rt.Eventually(t, "the counters are read", func() bool { return r.Metric("engine_prompt_tokens_total", worker.URL) == 900 })
		rt.Equal(t, "cached tokens", r.Metric("engine_cached_tokens_total", worker.URL), 400)
		rt.Equal(t, "warnings that name the flag", strings.Count(r.Log.String(), "--enable-cache-report"), 1)
	})
}
