package router_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestAFlushClearsTheIndexOfTheWorkersThatFlushed(t *testing.T) {
	rt.Meanwhile(t)
	r, gate := rt.New(t, 2, rt.Rotating), make(workertest.Gate)
	body := rt.NewChat(rt.Prose(1000)).Body()
	hits := func() string {
		r.ForgetCalls()
		var predicted, reported [2]bool
		for range r.Workers {
			got := r.Ask(rt.ChatPath, body)
			at := map[*workertest.Worker]int{r.Workers[1]: 1}[r.ServedBy(got)]
			predicted[at], reported[at] = got.MatchedTokens() > 900, r.OnlyCall().Usage().CachedTokens > 900
		}
		rt.Equal(t, "the predicted hits", predicted, reported)
		return fmt.Sprint(reported)
	}
	hits()
	r.Script(rt.HeldAtFirstToken(gate))
	busy := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	r.Script(nil)
	rt.Equal(t, "the busy worker", r.ServedBy(busy.Got), r.Workers[0])

	partial := r.Post("/flush_cache", "").Is(t, http.StatusPartialContent).Body
	rt.Equal(t, "successful", rt.JSONAt(partial, "successful"), `["`+r.Workers[1].URL+`"]`)
	rt.Equal(t, "failed", rt.JSONAt(partial, "failed", 0, "worker"), strconv.Quote(r.Workers[0].URL))
	rt.Equal(t, "hits after a partial flush", hits(), "[true false]")

	gate.Open()
	busy.Finish().Is(t, http.StatusOK)
	r.AwaitOpen(0)
	rt.Equal(t, "workers_flushed", rt.JSONAt(r.Ask("/flush_cache?timeout=1.5", "").Body, "workers_flushed"), "2")
	rt.Equal(t, "hits after a whole flush", hits(), "[false false]")
	rt.Contains(t, "a bad timeout", r.Post("/flush_cache?timeout=NaN", "").Is(t, http.StatusBadRequest).Body, "seconds")
}

func TestABadLoadReportNeitherFavoursNorStarvesItsWorker(t *testing.T) {
	for name, report := range map[string]http.HandlerFunc{"malformed": workertest.Text(`{"loads":[{"num_total_tokens":"`), "missing": http.NotFound} {
		for _, policy := range []string{"cache_aware", "power_of_two", "least_load"} {
			t.Run(name+" under "+policy, func(t *testing.T) {
				workers := rt.NewWorkers(t, 2, workertest.Options{})
				bad, good := workers[0], workers[1]
				bad.Override(report, "/v1/loads")
				good.Override(workertest.Text(`{"loads":[{"dp_rank":0,"num_total_tokens":5000}]}`), "/v1/loads")
				r := rt.Serve(t, router.Options{Policy: policy}, workers...)
				rt.Equal(t, "/get_loads", r.Get("/get_loads").Body, fmt.Sprintf(`{"workers":[{"load":-1,"worker":%q},{"load":5000,"worker":%q}]}`, bad.URL, good.URL))
				rt.Equal(t, "the gauge", fmt.Sprint(r.Metric("worker_load_unreadable", bad.URL), r.Metric("worker_load_unreadable", good.URL)), "1 0")

				var bodies []string
				for i := range 20 {
					bodies = append(bodies, rt.NewChat(rt.Prose(200, i)).Streamed())
				}
				burst(r, bodies)
				if shares := r.Shares(); min(shares[0], shares[1]) < 8 {
					t.Errorf("the workers served %v", shares)
				}
				r.RequireBlameless()
				bad.Override(nil, "/v1/loads")
				r.Reread()
				rt.Eventually(t, "the gauge has cleared", func() bool { return r.Metric("worker_load_unreadable") == 0 })
			})
		}
	}
}

func TestAnOlderWorkersLoadIsRead(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	r.Workers[0].Override(http.NotFound, "/v1/loads")
	r.Workers[0].Override(workertest.Text(`[{"dp_rank":0,"num_tokens":30},{"dp_rank":1,"num_tokens":12}]`), "/get_load")
	rt.Equal(t, "the load", rt.JSONAt(r.Get("/get_loads").Body, "workers", 0, "load"), "42")
}

func TestEngineMetricsComeFromTheWorkersThatHaveThem(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, router.Options{})
	r.Workers[0].Override(http.NotFound, "/metrics")
	page := r.Get("/engine_metrics").Is(t, http.StatusOK).Body
	rt.Contains(t, "the page", page, `worker_addr="`+r.Workers[1].URL+`"`)
	rt.Lacks(t, "the page", page, r.Workers[0].URL)
	r.Workers[1].Kill()
	rt.Contains(t, "the error", r.Get("/engine_metrics").Is(t, http.StatusInternalServerError).Body, "--enable-metrics")
}

func TestTheRoutersOwnCallsCarryTheKey(t *testing.T) {
	const key = "shared-key"
	worker := rt.NewWorkers(t, 1, workertest.Options{Key: key, CapacityTokens: 12_345})[0]
	r := rt.Serve(t, router.Options{Keys: router.Keys{API: key, Admin: []string{"admin-key"}}}, worker)
	rt.Equal(t, "its capacity", r.View(worker).CapacityTokens, 12_345)
	rt.Equal(t, "its load", rt.JSONAt(r.Operate(http.MethodGet, "/get_loads", "").Body, "workers", 0, "load"), "0")
	r.Operate(http.MethodGet, "/engine_metrics", "").Is(t, http.StatusOK)
	r.Operate(http.MethodPost, "/flush_cache", "").Is(t, http.StatusOK)
	r.Operate(http.MethodPost, "/abort_request", `{"abort_all":true}`).Is(t, http.StatusOK)
	for _, path := range []string{"/health", "/server_info", "/model_info", "/v1/models", "/v1/loads", "/metrics", "/flush_cache", "/abort_request"} {
		rt.Equal(t, path+" was asked", worker.Asked(path) > 0, true)
	}
	rt.Equal(t, "keys on the worker", fmt.Sprint(worker.Keys()), "[Bearer shared-key]")
}

func TestAWrongKeyIsNamedAndCanBePutRight(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		good, worker := rt.NewWorkers(t, 1, workertest.Options{})[0], rt.NewWorkers(t, 1, workertest.Options{Key: "first-hunter2"})[0]
		r := rt.Launch(t, router.Options{Policy: "round_robin", Keys: router.Keys{API: "router-hunter2"}}, good, worker)
		r.AwaitStatus(good, "healthy")
		requireRefusal := func(status string) {
			t.Helper()
			rt.Eventually(t, "the key is named", func() bool { return strings.Contains(r.View(worker).Reason, "refuses the router's API key") })
			rt.Equal(t, "its status", r.View(worker).Status, status)
			for range 2 {
				r.Ask(rt.ChatPath, rt.Hello.Body(), rt.Bearer("router-hunter2")...)
			}
		}
		putRight := func(key string) {
			r.Operate(http.MethodPut, "/workers/"+r.View(worker).ID, `{"api_key":"`+key+`"}`).Is(t, http.StatusAccepted)
			r.AwaitStatus(worker, "healthy")
		}
		requireRefusal("pending")
		putRight("first-hunter2")

		worker.Change(func(options *workertest.Options) { options.Key = "second-hunter2" })
		r.Reread()
		requireRefusal("unhealthy")
		putRight("second-hunter2")
		rt.Lacks(t, "the log and GET /workers", r.Log.String()+r.Operate(http.MethodGet, "/workers", "").Body, "hunter2")
	})
}

func TestAClientsKeyOpensTheInfoOfWorkersThatTheRouterHasNoKeyFor(t *testing.T) {
	rt.Meanwhile(t)
	worker := rt.NewWorkers(t, 1, workertest.Options{Key: "worker-hunter2", Info: map[string]any{"api_key": "worker-hunter2"}})[0]
	r := rt.Serve(t, router.Options{}, worker)
	r.Get("/model_info").IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	r.Get("/model_info", rt.Bearer("wrong")...).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	rt.Contains(t, "the model's info", r.Get("/model_info", rt.Bearer("worker-hunter2")...).Is(t, http.StatusOK).Body, workertest.Model)
	info := r.Get("/server_info", rt.Bearer("worker-hunter2")...).Body
	rt.Contains(t, "the server's info", info, "redacted")
	rt.Lacks(t, "the server's info", info, "hunter2")
}
