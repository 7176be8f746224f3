package router_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func TestAFlushClearsTheIndexOfTheWorkersThatFlushed(t *testing.T) {
	meanwhile(t)
	r, gate := newRig(t, 2, rotating), make(workertest.Gate)
	body := newChat(prose(1000)).body()
	hits := func() string {
		r.forgetCalls()
		var predicted, reported [2]bool
		for range r.workers {
			got := r.ask(chatPath, body)
			at := map[*workertest.Worker]int{r.workers[1]: 1}[r.servedBy(got)]
			predicted[at], reported[at] = got.matchedTokens() > 900, r.onlyCall().Usage().CachedTokens > 900
		}
		equal(t, "the predicted hits", predicted, reported)
		return fmt.Sprint(reported)
	}
	hits()
	r.script(heldAtFirstToken(gate))
	busy := r.open(chatPath, hello.streamed()).stream()
	r.script(nil)
	equal(t, "the busy worker", r.servedBy(busy.got), r.workers[0])

	partial := r.post("/flush_cache", "").is(t, http.StatusPartialContent).body
	equal(t, "successful", jsonAt(partial, "successful"), `["`+r.workers[1].URL+`"]`)
	equal(t, "failed", jsonAt(partial, "failed", 0, "worker"), strconv.Quote(r.workers[0].URL))
	equal(t, "hits after a partial flush", hits(), "[true false]")

	gate.Open()
	busy.finish().is(t, http.StatusOK)
	r.awaitOpen(0)
	equal(t, "workers_flushed", jsonAt(r.ask("/flush_cache?timeout=1.5", "").body, "workers_flushed"), "2")
	equal(t, "hits after a whole flush", hits(), "[false false]")
	contains(t, "a bad timeout", r.post("/flush_cache?timeout=NaN", "").is(t, http.StatusBadRequest).body, "seconds")
}

func TestABadLoadReportNeitherFavoursNorStarvesItsWorker(t *testing.T) {
	for name, report := range map[string]http.HandlerFunc{"malformed": workertest.Text(`{"loads":[{"num_total_tokens":"`), "missing": http.NotFound} {
		for _, policy := range []string{"cache_aware", "power_of_two", "least_load"} {
			t.Run(name+" under "+policy, func(t *testing.T) {
				workers := newWorkers(t, 2, workertest.Options{})
				bad, good := workers[0], workers[1]
				bad.Override(report, "/v1/loads")
				good.Override(workertest.Text(`{"loads":[{"dp_rank":0,"num_total_tokens":5000}]}`), "/v1/loads")
				r := serve(t, router.Options{Policy: policy}, workers...)
				equal(t, "/get_loads", r.get("/get_loads").body, fmt.Sprintf(`{"workers":[{"load":-1,"worker":%q},{"load":5000,"worker":%q}]}`, bad.URL, good.URL))
				equal(t, "the gauge", fmt.Sprint(r.metric("worker_load_unreadable", bad.URL), r.metric("worker_load_unreadable", good.URL)), "1 0")

				var bodies []string
				for i := range 20 {
					bodies = append(bodies, newChat(prose(200, i)).streamed())
				}
				r.burst(bodies)
				if shares := r.shares(); min(shares[0], shares[1]) < 8 {
					t.Errorf("the workers served %v", shares)
				}
				r.requireBlameless()
				bad.Override(nil, "/v1/loads")
				r.reread()
				eventually(t, "the gauge has cleared", func() bool { return r.metric("worker_load_unreadable") == 0 })
			})
		}
	}
}

func TestAnOlderWorkersLoadIsRead(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	r.workers[0].Override(http.NotFound, "/v1/loads")
	r.workers[0].Override(workertest.Text(`[{"dp_rank":0,"num_tokens":30},{"dp_rank":1,"num_tokens":12}]`), "/get_load")
	equal(t, "the load", jsonAt(r.get("/get_loads").body, "workers", 0, "load"), "42")
}

func TestEngineMetricsComeFromTheWorkersThatHaveThem(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 2, router.Options{})
	r.workers[0].Override(http.NotFound, "/metrics")
	page := r.get("/engine_metrics").is(t, http.StatusOK).body
	contains(t, "the page", page, `worker_addr="`+r.workers[1].URL+`"`)
	lacks(t, "the page", page, r.workers[0].URL)
	r.workers[1].Kill()
	contains(t, "the error", r.get("/engine_metrics").is(t, http.StatusInternalServerError).body, "--enable-metrics")
}

func TestTheRoutersOwnCallsCarryTheKey(t *testing.T) {
	const key = "shared-key"
	worker := newWorkers(t, 1, workertest.Options{Key: key, CapacityTokens: 12_345})[0]
	r := serve(t, router.Options{Keys: router.Keys{API: key, Admin: []string{"admin-key"}}}, worker)
	equal(t, "its capacity", r.view(worker).CapacityTokens, 12_345)
	equal(t, "its load", jsonAt(r.operate(http.MethodGet, "/get_loads", "").body, "workers", 0, "load"), "0")
	r.operate(http.MethodGet, "/engine_metrics", "").is(t, http.StatusOK)
	r.operate(http.MethodPost, "/flush_cache", "").is(t, http.StatusOK)
	r.operate(http.MethodPost, "/abort_request", `{"abort_all":true}`).is(t, http.StatusOK)
	for _, path := range []string{"/health", "/server_info", "/model_info", "/v1/models", "/v1/loads", "/metrics", "/flush_cache", "/abort_request"} {
		equal(t, path+" was asked", worker.Asked(path) > 0, true)
	}
	equal(t, "keys on the worker", fmt.Sprint(worker.Keys()), "[Bearer shared-key]")
}

func TestAWrongKeyIsNamedAndCanBePutRight(t *testing.T) {
	t.Parallel()
	good, worker := newWorkers(t, 1, workertest.Options{})[0], newWorkers(t, 1, workertest.Options{Key: "first-hunter2"})[0]
	r := launch(t, router.Options{Policy: "round_robin", Keys: router.Keys{API: "router-hunter2"}}, good, worker)
	r.awaitStatus(good, "healthy")
	requireRefusal := func(status string) {
		t.Helper()
		eventually(t, "the key is named", func() bool { return strings.Contains(r.view(worker).Reason, "refuses the router's API key") })
		equal(t, "its status", r.view(worker).Status, status)
		for range 2 {
			r.ask(chatPath, hello.body(), bearer("router-hunter2")...)
		}
	}
	putRight := func(key string) {
		r.operate(http.MethodPut, "/workers/"+r.view(worker).ID, `{"api_key":"`+key+`"}`).is(t, http.StatusAccepted)
		r.awaitStatus(worker, "healthy")
	}
	requireRefusal("pending")
	putRight("first-hunter2")

	worker.Change(func(options *workertest.Options) { options.Key = "second-hunter2" })
	r.reread()
	requireRefusal("unhealthy")
	putRight("second-hunter2")
	lacks(t, "the log and GET /workers", r.log.String()+r.operate(http.MethodGet, "/workers", "").body, "hunter2")
}

func TestAClientsKeyOpensTheInfoOfWorkersThatTheRouterHasNoKeyFor(t *testing.T) {
	meanwhile(t)
	worker := newWorkers(t, 1, workertest.Options{Key: "worker-hunter2", Info: map[string]any{"api_key": "worker-hunter2"}})[0]
	r := serve(t, router.Options{}, worker)
	r.get("/model_info").isError(t, http.StatusServiceUnavailable, "no_available_workers")
	r.get("/model_info", bearer("wrong")...).isError(t, http.StatusServiceUnavailable, "no_available_workers")
	contains(t, "the model's info", r.get("/model_info", bearer("worker-hunter2")...).is(t, http.StatusOK).body, workertest.Model)
	info := r.get("/server_info", bearer("worker-hunter2")...).body
	contains(t, "the server's info", info, "redacted")
	lacks(t, "the server's info", info, "hunter2")
}
