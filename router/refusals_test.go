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
)

func TestRefusingWinsNoMoreThanAFairShareUnderAnyPolicy(t *testing.T) {
	meanwhile(t)
	const workers, requests = 3, 45
	statuses := []int{400, 401, 404, 422, 429, 500, 503}
	for i, policy := range append(policies.Names(), "the first") {
		status := statuses[i%len(statuses)]
		t.Run(fmt.Sprint(policy, " ", status), func(t *testing.T) {
			// Without the breaker, only the limit on its share holds the worker back.
			options := router.Options{Policy: policy, Breaker: health.BreakerOptions{Disabled: true}}
			if policy == "the first" {
				options = inOrder(options)
			}
			r := newRig(t, workers, options)
			r.script(heldAtFirstToken(nil))
			r.workers[0].Script(replyWith(status))
			for i := range requests {
				r.open(chatPath, newChat(prose(300, i)).streamed()).stream()
			}
			// It takes two refusals to stand out.
			if got := len(r.workers[0].Calls()); got > requests/workers+2 {
				t.Errorf("the worker that refuses got %d of %d requests", got, requests)
			}
		})
	}
}

func TestAWorkerThatRefusesWhatItsPeersServeIsNamedAndLosesItsTraffic(t *testing.T) {
	meanwhile(t)
	// The refusal is a bare 400, inside a stream too, from the worker that holds the system prompt.
	for _, stream := range []bool{false, true} {
		r, system := newRig(t, 3, debugged), prose(3000)
		ask := func(i int) reply { return r.post("/generate", streamingRoutes[0].body(system+prose(20, i), stream)) }
		broken := r.servedBy(ask(0))
		broken.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "hunter2 is not allowed") })
		failed := 0
		for i := range 40 {
			if strings.Contains(ask(i+1).body, "hunter2") {
				failed++
			}
		}
		if failed > 6 {
			t.Errorf("%d of 40 requests failed", failed)
		}
		contains(t, "its reason", r.view(broken).Reason, "it answers 400 to requests that other workers serve")
		contains(t, "the log", r.log.String(), "worker refuses requests")
		lacks(t, "the log", r.log.String(), "hunter2")
		equal(t, "workers shown as refusing", fmt.Sprint(r.metric("worker_refusing", broken.URL), r.metric("worker_refusing")), "1 1")
		equal(t, "refusals counted", r.metric("worker_refusals_total", broken.URL, "400"), float64(len(broken.Calls())-1))
	}
}

func TestARefusingWorkersBreakerOpensAndARestartClearsItsName(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 2, inOrder(router.Options{}))
	broken := r.workers[0]
	broken.Script(replyWith(http.StatusTeapot))
	for i := 0; i < 100 && r.view(broken).Breaker != "open"; i++ {
		r.post(chatPath, newChat(prose(100, i)).body())
	}
	equal(t, "its breaker", r.view(broken).Breaker, "open")
	broken.Script(nil)
	broken.Restart()
	r.reread()
	eventually(t, "it is trusted again", func() bool { return r.view(broken).Reason+r.view(broken).Breaker == "closed" })
	equal(t, "the next request's worker", r.servedBy(r.ask(chatPath, hello.body())), broken)
}

func TestABadClientTakesNobodyOutAndMovesNoChat(t *testing.T) {
	meanwhile(t)
	for _, policy := range []string{policies.Default, "consistent_hashing"} {
		r := newRig(t, 3, router.Options{Policy: policy, DebugHeaders: true})
		r.script(func(call *workertest.Call) {
			if strings.Contains(call.Body, "temperature") {
				call.Fail(http.StatusBadRequest, "temperature must be non-negative")
				return
			}
			call.Answer()
		})
		conversation := newChat(prose(2000))
		home := r.servedBy(r.ask(chatPath, conversation.body(), routingKeyHeader, "k"))
		for turn := range 12 {
			// These have the chat's prompt and key, so they all aim at its worker.
			for range 5 {
				r.post(chatPath, with(conversation.body(), `"temperature":-1`), routingKeyHeader, "k").is(t, http.StatusBadRequest)
			}
			conversation = conversation.then(prose(50, turn))
			equal(t, policy+": the chat's worker", r.servedBy(r.ask(chatPath, conversation.body(), routingKeyHeader, "k")), home)
		}
		r.requireNoFaults()
	}
}

func TestWhatAWorkerSaysItCannotDoRulesItOut(t *testing.T) {
	meanwhile(t)
	const image = `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}}]}]}`
	for _, test := range []struct {
		name, path, body, fitting string
		server                    map[string]any
		model                     string
	}{
		{name: "a long chat", server: map[string]any{"max_req_input_len": 500}, path: chatPath, body: newChat(prose(600)).streamed(), fitting: hello.body()},
		{
			name: "a long answer", server: map[string]any{"max_req_len": 500}, path: "/v1/completions",
			body: `{"prompt":"a","max_tokens":500}`, fitting: `{"prompt":"a","max_tokens":499}`,
		},
		{
			name: "a long native answer", server: map[string]any{"max_req_len": 500}, path: "/generate",
			body: `{"text":"a","sampling_params":{"max_new_tokens":1000}}`, fitting: `{"text":"a"}`,
		},
		{
			name: "a stored response", server: map[string]any{"enable_response_store": false}, path: responsesPath,
			body: `{"input":"a","background":true}`, fitting: `{"input":"a"}`,
		},
		{name: "an image", model: `"has_image_understanding":false`, path: chatPath, body: image, fitting: hello.body()},
		{name: "generating", model: `"is_generation":false`, path: chatPath, body: hello.body()},
	} {
		t.Run(test.name, func(t *testing.T) {
			unable, able := newWorkers(t, 1, workertest.Options{Info: test.server})[0], newWorkers(t, 1, workertest.Options{})[0]
			if test.model != "" {
				unable.Override(workertest.Text("{"+test.model+"}"), "/model_info")
			}
			r := serve(t, inOrder(router.Options{}), unable, able)
			equal(t, "its worker", r.servedBy(r.ask(test.path, test.body)), able)
			equal(t, "calls on the other", len(unable.Calls()), 0)
			if test.fitting != "" {
				equal(t, "the worker of one that fits", r.servedBy(r.ask(test.path, test.fitting)), unable)
			}
			// It is not the client's fault that the only able worker is down.
			able.Kill()
			equal(t, "the status is one to retry", r.post(test.path, test.body).status >= http.StatusInternalServerError, true)
		})
	}
}

const tooLong = "Input length (900 tokens) exceeds the maximum allowed length (500 tokens)."

func TestAPromptThatNoWorkerCanTakeIsJudgedOnce(t *testing.T) {
	meanwhile(t)
	r := serve(t, router.Options{}, newWorkers(t, 3, workertest.Options{Info: map[string]any{"max_req_input_len": 500}})...)
	r.script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, tooLong) })
	for range 20 {
		equal(t, "the reply", r.post(chatPath, newChat(prose(900)).body()).is(t, http.StatusBadRequest).body, r.onlyCall().Sent())
	}
	r.requireBlameless()
}

func TestARefusalAboutTheWorkerIsTriedElsewhereAndItsMetadataRead(t *testing.T) {
	meanwhile(t)
	eachMode(t, streamingRoutes, func(t *testing.T, route route, stream bool) {
		r := newRig(t, 2, inOrder(router.Options{}))
		shrunk := r.workers[0]
		shrunk.Change(func(options *workertest.Options) {
			options.Info = map[string]any{"max_req_input_len": 500, "version": "1.0.2"}
		})
		shrunk.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, tooLong) })
		equal(t, "the reply", r.ask(route.path, route.body(prose(900), stream)).body, lastAnswer(t, r.workers[1]))
		// The usual reading is 30 s away.
		within(t, patience/2, "its metadata has been read", func() bool { return strings.Contains(r.get("/workers").body, "1.0.2") })
		r.ask(route.path, route.body(prose(900, "another"), stream))
		equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[1 2]")
	})
}

func TestARefusalThatEveryWorkerGivesIsRelayedWhole(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 3, router.Options{})
	r.script(func(call *workertest.Call) { call.Fail(http.StatusNotFound, "The model 'x' does not exist.") })
	for range 15 {
		r.forgetCalls()
		contains(t, "the reply", r.post(responsesPath, `{"input":"a"}`).is(t, http.StatusNotFound).body, "The model 'x' does not exist.")
		equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[1 1 1]")
	}
	r.requireNoFaults()
}

func TestARefusalOfOneRankIsTriedOnAnotherServer(t *testing.T) {
	meanwhile(t)
	r := serve(t, inOrder(router.Options{RouteToRanks: true}), newWorkers(t, 2, workertest.Options{Ranks: 8})...)
	r.workers[0].Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "Please set `--enable-something`.") })
	for i := range 30 {
		r.ask(chatPath, newChat(prose(100, i)).body())
	}
}

func TestAnAdapterThatNoWorkerListsIsSoughtOnlyWhileTheMetadataIsOld(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 3, router.Options{})
	r.script(func(call *workertest.Call) {
		call.Fail(http.StatusBadRequest, "Got LoRA adapter that has never been loaded: typo")
	})
	for range 30 {
		r.post(chatPath, with(hello.body(), `"lora_path":"typo"`)).is(t, http.StatusBadRequest)
	}
	if calls := len(r.calls()); calls < 32 || calls > 45 {
		t.Errorf("30 requests made %d calls", calls)
	}
}
