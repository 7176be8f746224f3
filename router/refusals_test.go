package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestRefusingWinsNoMoreThanAFairShareUnderAnyPolicy(t *testing.T) {
	rt.Meanwhile(t)
	const workers, requests = 3, 45
	statuses := []int{400, 401, 404, 422, 429, 500, 503}
	for i, policy := range append(policies.Names(), "the first") {
		status := statuses[i%len(statuses)]
		t.Run(fmt.Sprint(policy, " ", status), func(t *testing.T) {
			// Without the breaker, only the limit on its share holds the worker back.
			options := router.Options{Policy: policy, Breaker: health.BreakerOptions{Disabled: true}}
			if policy == "the first" {
				options = rt.InOrder(options)
			}
			r := rt.New(t, workers, options)
			r.Script(rt.HeldAtFirstToken(nil))
			r.Workers[0].Script(replyWith(status))
			for i := range requests {
				r.Open(rt.ChatPath, rt.NewChat(rt.Prose(300, i)).Streamed()).Stream()
			}
			// It takes two refusals to stand out.
			if got := len(r.Workers[0].Calls()); got > requests/workers+2 {
				t.Errorf("the worker that refuses got %d of %d requests", got, requests)
			}
		})
	}
}

func TestAWorkerThatRefusesWhatItsPeersServeIsNamedAndLosesItsTraffic(t *testing.T) {
	rt.Meanwhile(t)
	// The refusal is a bare 400, inside a stream too, from the worker that holds the system prompt.
	for _, stream := range []bool{false, true} {
		r, system := rt.New(t, 3, rt.Debugged), rt.Prose(3000)
		ask := func(i int) rt.Reply {
			return r.Post("/generate", rt.StreamingRoutes[0].Body(system+rt.Prose(20, i), stream))
		}
		broken := r.ServedBy(ask(0))
		broken.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "hunter2 is not allowed") })
		failed := 0
		for i := range 40 {
			if strings.Contains(ask(i+1).Body, "hunter2") {
				failed++
			}
		}
		if failed > 6 {
			t.Errorf("%d of 40 requests failed", failed)
		}
		rt.Contains(t, "its reason", r.View(broken).Reason, "it answers 400 to requests that other workers serve")
		rt.Contains(t, "the log", r.Log.String(), "worker refuses requests")
		rt.Lacks(t, "the log", r.Log.String(), "hunter2")
		rt.Equal(t, "workers shown as refusing", fmt.Sprint(r.Metric("worker_refusing", broken.URL), r.Metric("worker_refusing")), "1 1")
		rt.Equal(t, "refusals counted", r.Metric("worker_refusals_total", broken.URL, "400"), float64(len(broken.Calls())-1))
	}
}

func TestARefusingWorkersBreakerOpensAndARestartClearsItsName(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, rt.InOrder(router.Options{}))
	broken := r.Workers[0]
	broken.Script(replyWith(http.StatusTeapot))
	for i := 0; i < 100 && r.View(broken).Breaker != "open"; i++ {
		r.Post(rt.ChatPath, rt.NewChat(rt.Prose(100, i)).Body())
	}
	rt.Equal(t, "its breaker", r.View(broken).Breaker, "open")
	broken.Script(nil)
	broken.Restart()
	r.Reread()
	rt.Eventually(t, "it is trusted again", func() bool { return r.View(broken).Reason+r.View(broken).Breaker == "closed" })
	rt.Equal(t, "the next request's worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), broken)
}

func TestABadClientTakesNobodyOutAndMovesNoChat(t *testing.T) {
	rt.Meanwhile(t)
	for _, policy := range []string{policies.Default, "consistent_hashing"} {
		r := rt.New(t, 3, router.Options{Policy: policy, DebugHeaders: true})
		r.Script(func(call *workertest.Call) {
			if strings.Contains(call.Body, "temperature") {
				call.Fail(http.StatusBadRequest, "temperature must be non-negative")
				return
			}
			call.Answer()
		})
		conversation := rt.NewChat(rt.Prose(2000))
		home := r.ServedBy(r.Ask(rt.ChatPath, conversation.Body(), rt.RoutingKeyHeader, "k"))
		for turn := range 12 {
			// These have the chat's prompt and key, so they all aim at its worker.
			for range 5 {
				r.Post(rt.ChatPath, rt.With(conversation.Body(), `"temperature":-1`), rt.RoutingKeyHeader, "k").Is(t, http.StatusBadRequest)
			}
			conversation = conversation.Then(rt.Prose(50, turn))
			rt.Equal(t, policy+": the chat's worker", r.ServedBy(r.Ask(rt.ChatPath, conversation.Body(), rt.RoutingKeyHeader, "k")), home)
		}
		r.RequireNoFaults()
	}
}

func TestWhatAWorkerSaysItCannotDoRulesItOut(t *testing.T) {
	rt.Meanwhile(t)
	const image = `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}}]}]}`
	for _, test := range []struct {
		name, path, body, fitting string
		server                    map[string]any
		model                     string
	}{
		{name: "a long chat", server: map[string]any{"max_req_input_len": 500}, path: rt.ChatPath, body: rt.NewChat(rt.Prose(600)).Streamed(), fitting: rt.Hello.Body()},
		{
			name: "a long answer", server: map[string]any{"max_req_len": 500}, path: "/v1/completions",
			body: `{"prompt":"a","max_tokens":500}`, fitting: `{"prompt":"a","max_tokens":499}`,
		},
		{
			name: "a long native answer", server: map[string]any{"max_req_len": 500}, path: "/generate",
			body: `{"text":"a","sampling_params":{"max_new_tokens":1000}}`, fitting: `{"text":"a"}`,
		},
		{
			name: "a stored response", server: map[string]any{"enable_response_store": false}, path: rt.ResponsesPath,
			body: `{"input":"a","background":true}`, fitting: `{"input":"a"}`,
		},
		{name: "an image", model: `"has_image_understanding":false`, path: rt.ChatPath, body: image, fitting: rt.Hello.Body()},
		{name: "generating", model: `"is_generation":false`, path: rt.ChatPath, body: rt.Hello.Body()},
	} {
		t.Run(test.name, func(t *testing.T) {
			unable, able := rt.NewWorkers(t, 1, workertest.Options{Info: test.server})[0], rt.NewWorkers(t, 1, workertest.Options{})[0]
			if test.model != "" {
				unable.Override(workertest.Text("{"+test.model+"}"), "/model_info")
			}
			r := rt.Serve(t, rt.InOrder(router.Options{}), unable, able)
			rt.Equal(t, "its worker", r.ServedBy(r.Ask(test.path, test.body)), able)
			rt.Equal(t, "calls on the other", len(unable.Calls()), 0)
			if test.fitting != "" {
				rt.Equal(t, "the worker of one that fits", r.ServedBy(r.Ask(test.path, test.fitting)), unable)
			}
			// It is not the client's fault that the only able worker is down.
			able.Kill()
			rt.Equal(t, "the status is one to retry", r.Post(test.path, test.body).Status >= http.StatusInternalServerError, true)
		})
	}
}

const tooLong = "Input length (900 tokens) exceeds the maximum allowed length (500 tokens)."

func TestAPromptThatNoWorkerCanTakeIsJudgedOnce(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 3, workertest.Options{Info: map[string]any{"max_req_input_len": 500}})...)
	r.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, tooLong) })
	for range 20 {
		rt.Equal(t, "the reply", r.Post(rt.ChatPath, rt.NewChat(rt.Prose(900)).Body()).Is(t, http.StatusBadRequest).Body, r.OnlyCall().Sent())
	}
	r.RequireBlameless()
}

func TestARefusalAboutTheWorkerIsTriedElsewhereAndItsMetadataRead(t *testing.T) {
	rt.Meanwhile(t)
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r := rt.New(t, 2, rt.InOrder(router.Options{}))
		shrunk := r.Workers[0]
		shrunk.Change(func(options *workertest.Options) {
			options.Info = map[string]any{"max_req_input_len": 500, "version": "1.0.2"}
		})
		shrunk.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, tooLong) })
		rt.Equal(t, "the reply", r.Ask(route.Path, route.Body(rt.Prose(900), stream)).Body, lastAnswer(t, r.Workers[1]))
		// The usual reading is 30 s away.
		rt.Within(t, rt.Patience/2, "its metadata has been read", func() bool { return strings.Contains(r.Get("/workers").Body, "1.0.2") })
		r.Ask(route.Path, route.Body(rt.Prose(900, "another"), stream))
		rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 2]")
	})
}

func TestARefusalThatEveryWorkerGivesIsRelayedWhole(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 3, router.Options{})
	r.Script(func(call *workertest.Call) { call.Fail(http.StatusNotFound, "The model 'x' does not exist.") })
	for range 15 {
		r.ForgetCalls()
		rt.Contains(t, "the reply", r.Post(rt.ResponsesPath, `{"input":"a"}`).Is(t, http.StatusNotFound).Body, "The model 'x' does not exist.")
		rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 1 1]")
	}
	r.RequireNoFaults()
}

func TestARefusalOfOneRankIsTriedOnAnotherServer(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, rt.InOrder(router.Options{RouteToRanks: true}), rt.NewWorkers(t, 2, workertest.Options{Ranks: 8})...)
	r.Workers[0].Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "Please set `--enable-something`.") })
	for i := range 30 {
		r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(100, i)).Body())
	}
}

func TestAnAdapterThatNoWorkerListsIsSoughtOnlyWhileTheMetadataIsOld(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 3, router.Options{})
	r.Script(func(call *workertest.Call) {
		call.Fail(http.StatusBadRequest, "Got LoRA adapter that has never been loaded: typo")
	})
	for range 30 {
		r.Post(rt.ChatPath, rt.With(rt.Hello.Body(), `"lora_path":"typo"`)).Is(t, http.StatusBadRequest)
	}
	if calls := len(r.Calls()); calls < 32 || calls > 45 {
		t.Errorf("30 requests made %d calls", calls)
	}
}
