package router_test

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func newVLLM(t *testing.T, options workertest.Options) *workertest.Worker {
	worker := rt.NewWorkers(t, 1, options)[0]
	worker.PoseAsVLLM()
	return worker
}

func engineOf(r *rt.Rig, at int) string {
	return rt.JSONAt(r.Get("/workers").Body, "workers", at, "engine")
}

func TestOneFleetMixesEngines(t *testing.T) {
	rt.Meanwhile(t)
	workers := rt.NewWorkers(t, 3, workertest.Options{CapacityTokens: 4096})
	workers[1].PoseAsVLLM()
	workers[2].PoseAsOther("llamacpp")
	options := rt.Rotating
	options.ModelAliases = map[string]string{"m": workertest.Model}
	r := rt.Serve(t, options, workers...)
	body := rt.NewChat(rt.Prose(1000)).Streamed()
	for at, name := range []string{"sglang", "vllm", "openai"} {
		rt.Equal(t, "the engine", engineOf(r, at), strconv.Quote(name))
		rt.Equal(t, name+"'s pool", r.View(workers[at]).CapacityTokens, 4096)
	}
	// The model's rendering follows most of its workers, so it may change as they are found.
	rt.Eventually(t, "a hit is predicted on each", func() bool {
		r.ForgetCalls()
		least := math.MaxInt
		for range workers {
			least = min(least, r.Ask(rt.ChatPath, body).MatchedTokens())
		}
		return least > 900
	})
	rt.Equal(t, "the shares", fmt.Sprint(r.Shares()), "[1 1 1]")
	failed := rt.JSONAt(r.Post("/flush_cache", "").Is(t, http.StatusPartialContent).Body, "failed")
	rt.Contains(t, "the failures", failed, "VLLM_SERVER_DEV_MODE=1")
	rt.Contains(t, "the failures", failed, "no route that empties a cache")
}

func TestAPoolThatIsNotToldCanBeGiven(t *testing.T) {
	rt.Meanwhile(t)
	worker := rt.NewWorkers(t, 1, workertest.Options{})[0]
	worker.PoseAsOther("library")
	r := rt.Serve(t, router.Options{WorkerCacheTokens: 9000}, worker)
	rt.Equal(t, "its pool", r.View(worker).CapacityTokens, 9000)
}

func TestARestartOrAnotherEngineEmptiesTheIndex(t *testing.T) {
	rt.Meanwhile(t)
	worker := newVLLM(t, workertest.Options{})
	r := rt.Serve(t, router.Options{DebugHeaders: true}, worker)
	for _, change := range []func(){worker.Restart, func() { worker.PoseAsOther("llamacpp") }} {
		r.AwaitStatus(worker, "healthy")
		r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(1000)).Body())
		rt.Equal(t, "the prompt is indexed", r.View(worker).CachedTokens > 0, true)
		change()
		r.Reread()
		rt.Eventually(t, "the index is empty", func() bool { return r.View(worker).CachedTokens == 0 })
	}
	rt.Equal(t, "the engine", engineOf(r, 0), `"openai"`)
}

func TestVLLMsRanksAreChosenByHeaderAlone(t *testing.T) {
	rt.Meanwhile(t)
	worker := newVLLM(t, workertest.Options{Ranks: 2, CapacityTokens: 50_000})
	r := rt.Serve(t, router.Options{RouteToRanks: true, Policy: "round_robin"}, worker)
	r.AwaitListed(ranksOf(worker, 2)...)
	rt.Equal(t, "a rank's capacity", r.View(worker).CapacityTokens, 50_000)
	seen := map[string]bool{}
	for range 2 {
		r.Ask(rt.ChatPath, rt.Hello.Body())
		call := r.OnlyCall()
		rt.Equal(t, "the body", call.Body, rt.Hello.Body())
		seen[call.Request.Header.Get(rankHeader)] = true
	}
	rt.Equal(t, "the ranks", fmt.Sprint(seen), "map[0:true 1:true]")
}

func TestRequestsAreHeldInFrontOfVLLM(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.Serve(t, holdsBriefly, newVLLM(t, rt.SmallPool))
		r.Client.Timeout = 0
		r.Crowd(1)
		requireHeld(t, r.Post(rt.ChatPath, rt.Large("new").Body()), shortHold)
	})
}

func TestAnAbortClosesTheConnectionToVLLM(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{}, newVLLM(t, workertest.Options{}))
	r.Script(rt.HeldAtFirstToken(nil))
	for _, body := range []string{`{"rid":"x"}`, `{"abort_all":true}`} {
		r.Open(rt.ChatPath, named("x")).Stream()
		r.Ask("/abort_request", body)
		r.AwaitOpen(0)
	}
}

func TestTenantsAreRefusedByAServerThatCannotKeepTheirCachesApart(t *testing.T) {
	rt.Meanwhile(t)
	worker := rt.NewWorkers(t, 1, workertest.Options{})[0]
	worker.PoseAsOther("llamacpp")
	r := rt.Serve(t, tenanted, worker)
	refused := r.Post(rt.ChatPath, rt.Hello.Body(), rt.Bearer(rt.RedKey)...)
	rt.Contains(t, "the error", refused.IsError(t, http.StatusNotImplemented, "not_supported"), "--share-cache-between-tenants")
	rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
}

func TestVLLMsPrefillAndDecodeAreRefused(t *testing.T) {
	rt.Meanwhile(t)
	prefill, decode := newVLLM(t, workertest.Options{}), newVLLM(t, workertest.Options{})
	options := router.Options{Disaggregation: router.DisaggregationOptions{Prefill: []router.PrefillWorker{{URL: prefill.URL}}, DecodeURLs: []string{decode.URL}}}
	r := rt.Launch(t, options)
	rt.Eventually(t, "both have joined, and are kept out", func() bool {
		workers := r.Fleet().Workers
		return len(workers) == 2 && workers[0].Status == "unhealthy" && workers[1].Status == "unhealthy"
	})
	rt.Contains(t, "the reason", r.View(prefill).Reason, "vLLM's prefill/decode protocol is not supported")
	rt.Contains(t, "the log", r.Log.String(), "vLLM's prefill/decode protocol is not supported")
	r.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusServiceUnavailable)
	rt.Equal(t, "calls on the workers", len(prefill.Calls())+len(decode.Calls()), 0)

	options.Backend = "vllm"
	_, err := router.New(options)
	rt.Contains(t, "the error at the start", fmt.Sprint(err), "vLLM's prefill/decode protocol is not supported")
}

func TestAFlushOfVLLMNeedsNoEventToEmptyTheIndex(t *testing.T) {
	w := newEventWorker(t, workertest.WriteTokenizer(t), eventOptions{pageTokens: 16})
	w.PoseAsVLLM()
	w.Override(workertest.Text(`{"success":true}`), "/reset_prefix_cache")
	w.Override(workertest.Text(fmt.Sprintf(`{"0":{"enable_kv_cache_events":true,"publisher":"zmq","endpoint":"tcp://*:%d"}}`, w.publisher.Port())), "/kv_event_sources")
	r, text := serveEvents(t, w), rt.Prose(1000)
	matched := func() int { return r.Ask("/v1/completions", `{"prompt":`+strconv.Quote(text)+`}`).MatchedTokens() }
	publish(r, w, w.stores(text))
	rt.Equal(t, "the events show a hit", matched() > 900, true)
	r.Ask("/flush_cache", "")
	rt.Equal(t, "the match after a flush", matched(), 0)
}
