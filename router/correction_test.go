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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// startEngine returns the URL of a simulated worker that publishes no events.
func startEngine(t *testing.T, poolTokens int, options simworker.Options) string {
	t.Helper()
	options.Vocabulary, options.Model, options.Speed = rt.Must(simworker.BuiltinVocabulary()), enginemodel.DefaultModel(), simworker.MaxSpeed
	options.Model.PoolTokens = poolTokens
	listener, served := rt.Listen(t), make(chan error, 1)
	ctx, stop := context.WithCancel(context.Background())
	engine := rt.Must(simworker.New(options))
	go func() { served <- engine.Serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		rt.Equal(t, "the worker's error", rt.Receive(t, served), nil)
		rt.Equal(t, "the vocabulary's error", options.Vocabulary.Close(), nil)
	})
	return "http://" + listener.Addr().String()
}

func serveEngine(t *testing.T, url string) *rt.Rig {
	t.Helper()
	r := rt.Launch(t, router.Options{WorkerURLs: []string{url}})
	r.AwaitListed(url)
	r.AwaitTokenizers()
	return r
}

// askNumbered sends one of many prompts of 512 tokens that share nothing.
func askNumbered(r *rt.Rig, number int) {
	r.T.Helper()
	r.Ask("/generate", fmt.Sprintf(`{"input_ids":[%d,%d%s],"sampling_params":{"max_new_tokens":1}}`, number%200+1, number/200+1, strings.Repeat(",7", 510)))
}

func mispredictions(r *rt.Rig) float64 {
	return r.Metric("predictions_total") - r.Metric("accurate_predictions_total")
}

func TestASilentLossOfTheCacheCostsFewMispredictions(t *testing.T) {
	const prompts, poolTokens = 24, 1 << 16
	for _, loss := range []string{"flush", "restart"} {
		t.Run(loss, func(t *testing.T) {
			// The first process answers the info routes throughout, so only replies can tell.
			first := rt.Must(url.Parse(startEngine(t, poolTokens, simworker.Options{})))
			var serving atomic.Pointer[url.URL]
			serving.Store(first)
			transport := new(http.Transport)
			t.Cleanup(transport.CloseIdleConnections)
			front := httptest.NewServer(&httputil.ReverseProxy{Transport: transport, Rewrite: func(request *httputil.ProxyRequest) {
				request.SetURL(first)
				if request.In.URL.Path == "/generate" {
					request.SetURL(serving.Load())
				}
			}})
			t.Cleanup(front.Close)
			r := serveEngine(t, front.URL)
			for i := range 2 * prompts {
				askNumbered(r, i%prompts)
			}
			rt.Equal(t, "mispredictions before the loss", mispredictions(r), 0)

			if loss == "flush" {
				r.Fetch(t.Context(), http.MethodPost, first.String()+"/flush_cache", "").Is(t, http.StatusOK)
			} else {
				serving.Store(rt.Must(url.Parse(startEngine(t, poolTokens, simworker.Options{}))))
			}
			for i := range 2 * prompts {
				askNumbered(r, prompts-1-i%prompts)
			}
			if wrong := mispredictions(r); wrong < 1 || wrong > 3 {
				t.Errorf("%v requests were mispredicted, want 1 to 3", wrong)
			}
			if r.Fleet().Workers[0].Index.Expiries == 0 || r.Metric("index_expiries_total") == 0 {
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
			rt.Equal(t, "the capacity at first", r.Fleet().Workers[0].CapacityTokens, told)
			random := rand.New(rand.NewPCG(1, 2))
			for range learning {
				askNumbered(r, random.IntN(prompts))
			}
			before := mispredictions(r)
			for range judged {
				askNumbered(r, random.IntN(prompts))
			}
			wrong, capacity := mispredictions(r)-before, r.Fleet().Workers[0].CapacityTokens
			t.Logf("%v of %d mispredicted, at a capacity of %d", wrong, judged, capacity)
			if wrong > judged/10 || capacity < poolTokens*3/4 || capacity > poolTokens*5/4 {
				t.Errorf("want a tenth at most, and a capacity near %d", poolTokens)
			}
		})
	}
}

func TestPromptsOutlastThePoolInHostMemory(t *testing.T) {
	const poolTokens = 4096
	for ratio, wantHit := range map[int]bool{0: false, 4: true} {
		info := map[string]any{"max_total_num_tokens": poolTokens, "enable_hierarchical_cache": ratio > 0, "hicache_ratio": ratio}
		r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 1, workertest.Options{Info: info})...)
		for i := range 10 {
			r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(1000, i)).Body())
		}
		rt.Equal(t, "a hit is expected", r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(1000, 0)).Body()).MatchedTokens() > 900, wantHit)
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
			r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 1, workertest.Options{Ranks: test.ranks})...)
			older, newer := `{"text":"`+rt.Prose(2000, 1)+`"}`, `{"text":"`+rt.Prose(2000, 2)+`"}`
			r.Ask("/generate", older)
			r.Ask("/generate", newer)
			r.Script(func(call *workertest.Call) {
				call.Reply(http.StatusOK, `{"meta_info":{"prompt_tokens":2000,"cached_tokens":0,"completion_tokens":1}}`)
			})
			for range 4 {
				r.Ask("/generate", rt.With(newer, test.members))
			}
			rt.Equal(t, "mispredictions", mispredictions(r), test.compared)
			rt.Equal(t, "expiries", r.View(r.Workers[0]).Index.Expiries, 0)
			rt.Equal(t, "the older prompt is still matched", r.Ask("/generate", older).MatchedTokens() > 1900, true)
		})
	}
}
