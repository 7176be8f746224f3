package router_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	simworker "github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// startEngine returns the URL of a simulated worker that publishes no events.
func startEngine(t *testing.T, poolTokens int, options simworker.Options) string {
	t.Helper()
	options.Vocabulary, options.Model, options.Speed = must(simworker.BuiltinVocabulary()), enginemodel.DefaultModel(), simworker.MaxSpeed
	options.Model.PoolTokens = poolTokens
	listener, served := listen(t), make(chan error, 1)
	ctx, stop := context.WithCancel(context.Background())
	engine := must(simworker.New(options))
	go func() { served <- engine.Serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		equal(t, "the worker's error", receive(t, served), nil)
		equal(t, "the vocabulary's error", options.Vocabulary.Close(), nil)
	})
	return "http://" + listener.Addr().String()
}

func serveEngine(t *testing.T, url string) *rig {
	t.Helper()
	r := launch(t, router.Options{WorkerURLs: []string{url}})
	r.awaitListed(url)
	r.awaitTokenizers()
	return r
}

// askNumbered sends one of many prompts of 512 tokens that share nothing.
func (r *rig) askNumbered(number int) {
	r.t.Helper()
	r.ask("/generate", fmt.Sprintf(`{"input_ids":[%d,%d%s],"sampling_params":{"max_new_tokens":1}}`, number%200+1, number/200+1, strings.Repeat(",7", 510)))
}

func (r *rig) mispredictions() float64 {
	return r.metric("predictions_total") - r.metric("accurate_predictions_total")
}

func TestASilentLossOfTheCacheCostsFewMispredictions(t *testing.T) {
	const prompts, poolTokens = 24, 1 << 16
	for _, loss := range []string{"flush", "restart"} {
		t.Run(loss, func(t *testing.T) {
			// The first process answers the info routes throughout, so only replies can tell.
			first := must(url.Parse(startEngine(t, poolTokens, simworker.Options{})))
			var serving atomic.Pointer[url.URL]
			serving.Store(first)
			transport := new(http.Transport)
			t.Cleanup(transport.CloseIdleConnections)
			front := httptest.NewServer(&httputil.ReverseProxy{Transport: transport, Rewrite: func(request *httputil.ProxyRequest) {
				if request.SetURL(first); request.In.URL.Path == "/generate" {
					request.SetURL(serving.Load())
				}
			}})
			t.Cleanup(front.Close)
			r := serveEngine(t, front.URL)
			for i := range 2 * prompts {
				r.askNumbered(i % prompts)
			}
			equal(t, "mispredictions before the loss", r.mispredictions(), 0)

			if loss == "flush" {
				r.fetch(t.Context(), http.MethodPost, first.String()+"/flush_cache", "").is(t, http.StatusOK)
			} else {
				serving.Store(must(url.Parse(startEngine(t, poolTokens, simworker.Options{}))))
			}
			for i := range 2 * prompts {
				r.askNumbered(prompts - 1 - i%prompts)
			}
			if wrong := r.mispredictions(); wrong < 1 || wrong > 3 {
				t.Errorf("%v requests were mispredicted, want 1 to 3", wrong)
			}
			if r.fleet().Workers[0].Index.Expiries == 0 || r.metric("index_expiries_total") == 0 {
				t.Error("no expiry is shown")
			}
		})
	}
}

func TestAWronglyToldCapacityIsCorrected(t *testing.T) {
	const poolTokens, prompts, learning, judged = 1 << 14, 80, 400, 100
	for _, told := range []int{poolTokens / 2, poolTokens * 2} {
		t.Run(fmt.Sprint(told), func(t *testing.T) {
			r := serveEngine(t, startEngine(t, poolTokens, simworker.Options{ReportedPoolTokens: told}))
			equal(t, "the capacity at first", r.fleet().Workers[0].CapacityTokens, told)
			random := rand.New(rand.NewPCG(1, 2))
			for range learning {
				r.askNumbered(random.IntN(prompts))
			}
			before := r.mispredictions()
			for range judged {
				r.askNumbered(random.IntN(prompts))
			}
			wrong, capacity := r.mispredictions()-before, r.fleet().Workers[0].CapacityTokens
			t.Logf("%v of %d mispredicted, at a capacity of %d", wrong, judged, capacity)
			if wrong > judged/10 || capacity < poolTokens*3/4 || capacity > poolTokens*5/4 {
				t.Errorf("want a tenth at most, and a capacity near %d", poolTokens)
			}
		})
	}
}

func TestNewWeightsClearTheIndexAndKeepTheLeases(t *testing.T) {
	r, gate := newRig(t, 1, debugged), make(workertest.Gate)
	worker, body := r.workers[0], newChat(prose(2000)).body()
	r.ask(chatPath, body)
	r.script(heldAtFirstToken(gate))
	running := r.open(chatPath, hello.streamed()).stream()
	r.script(nil)

	worker.Change(func(o *workertest.Options) { o.WeightVersion = "step-2" })
	r.reread()
	eventually(t, "the update is noticed", func() bool { return strings.Contains(r.log.String(), "new weights") })
	equal(t, "load", r.view(worker).Load, 1)
	equal(t, "matched tokens", r.ask(chatPath, body).matchedTokens(), 0)
	gate.Open()
	running.finish().is(t, http.StatusOK)
}

func TestANewStartTimeInALoadReportIsARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, debugged)
	body := newChat(prose(2000)).body()
	r.workers[0].Override(workertest.Text(`{"process_start_time":1790000000.5,"loads":[{"num_total_tokens":0}]}`), "/v1/loads")
	r.ask(chatPath, body)
	// The metadata is not due again for 30 s.
	within(t, patience*2/3, "the restart is noticed", func() bool { return strings.Contains(r.log.String(), "worker restarted") })
	equal(t, "matched tokens", r.ask(chatPath, body).matchedTokens(), 0)
}

func TestPromptsOutlastThePoolInHostMemory(t *testing.T) {
	const poolTokens = 4096
	for ratio, wantHit := range map[int]bool{0: false, 4: true} {
		info := map[string]any{"max_total_num_tokens": poolTokens, "enable_hierarchical_cache": ratio > 0, "hicache_ratio": ratio}
		r := serve(t, debugged, newWorkers(t, 1, workertest.Options{Info: info})...)
		for i := range 10 {
			r.ask(chatPath, newChat(prose(1000, i)).body())
		}
		equal(t, "a hit is expected", r.ask(chatPath, newChat(prose(1000, 0)).body()).matchedTokens() > 900, wantHit)
	}
}

func TestMissesThatSayNothingOfTheCacheExpireNothing(t *testing.T) {
	tests := []struct {
		name, members string
		ranks         int
		compared      float64
	}{
		{"the prompt is scored", `"return_logprob":true,"logprob_start_len":0`, 1, 0},
		{"there are several samples", `"sampling_params":{"n":2}`, 1, 0},
		{"another rank may have served it", `"stream":false`, 2, 4},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := serve(t, debugged, newWorkers(t, 1, workertest.Options{Ranks: test.ranks})...)
			older, newer := `{"text":"`+prose(2000, 1)+`"}`, `{"text":"`+prose(2000, 2)+`"}`
			r.ask("/generate", older)
			r.ask("/generate", newer)
			r.script(func(call *workertest.Call) {
				call.Reply(http.StatusOK, `{"meta_info":{"prompt_tokens":2000,"cached_tokens":0,"completion_tokens":1}}`)
			})
			for range 4 {
				r.ask("/generate", with(newer, test.members))
			}
			equal(t, "mispredictions", r.mispredictions(), test.compared)
			equal(t, "expiries", r.view(r.workers[0]).Index.Expiries, 0)
			equal(t, "the older prompt is still matched", r.ask("/generate", older).matchedTokens() > 1900, true)
		})
	}
}
