package router_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const workerAdminKey = "key-of-the-trainer"

var trains = router.Options{Keys: router.Keys{WorkerAdmin: workerAdminKey}, SSEKeepAlive: -1, DebugHeaders: true, TrainingTimeout: 90 * time.Second}

// A trainee answers a trainer as SGLang does. While it is paused, /ready fails and /health hangs.
type trainee struct {
	*workertest.Worker

	mu       sync.Mutex
	commands []string
}

func newTrainee(worker *workertest.Worker) *trainee {
	w := &trainee{Worker: worker}
	w.on("pause_generation", func() int { return w.setPaused(true) })
	w.on("continue_generation", func() int { return w.setPaused(false) })
	w.on("update_weights_from_disk", func() int {
		w.Change(func(o *workertest.Options) { o.WeightVersion = "2" })
		return http.StatusOK
	})
	for _, route := range strings.Fields("update_weights_from_distributed release_memory_occupation resume_memory_occupation flush_cache abort_request") {
		w.on(route, func() int { return http.StatusOK })
	}
	w.setPaused(false)
	return w
}

func (w *trainee) setPaused(paused bool) (status int) {
	if paused {
		w.Override(workertest.Status(http.StatusServiceUnavailable), "/ready")
		w.Override(workertest.Silence, "/health")
	} else {
		w.Override(workertest.Status(http.StatusOK), "/ready", "/health")
	}
	return http.StatusOK
}

func (w *trainee) on(route string, act func() (status int)) {
	w.Override(func(writer http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer "+workerAdminKey {
			http.Error(writer, `{"error":"Unauthorized"}`, http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(request.Body)
		w.mu.Lock()
		w.commands = append(w.commands, fmt.Sprintf("%s %.40s", request.URL.RequestURI(), body))
		w.mu.Unlock()
		status := act()
		writer.WriteHeader(status)
		fmt.Fprintf(writer, `{"success":%v,"message":"with %s"}`, status == http.StatusOK, workerAdminKey)
	}, "/"+route)
}

func (w *trainee) heard() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.commands, "; ")
}

// hang reads the body first, or the server would not notice that the caller has left.
func hang(writer http.ResponseWriter, request *http.Request) {
	_, _ = io.Copy(io.Discard, request.Body)
	workertest.Silence(writer, request)
}

func onTrainees(t *testing.T, count int, options router.Options, test func(*testing.T, *rt.Rig, []*trainee)) {
	rt.OnFakeTime(t, func(t *testing.T) {
		workers := rt.NewWorkers(t, count, workertest.Options{WeightVersion: "1", Ranks: map[bool]int{true: 2}[options.RouteToRanks]})
		var trainees []*trainee
		for _, worker := range workers {
			trainees = append(trainees, newTrainee(worker))
		}
		r := rt.Serve(t, options, workers...)
		r.Client.Timeout = 0
		test(t, r, trainees)
	})
}

func TestAStepOfTraining(t *testing.T) {
	onTrainees(t, 2, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		chat := rt.NewChat(rt.Prose(1000)).Body()
		r.Post(rt.ChatPath, chat).Is(t, http.StatusOK)
		r.ForgetCalls()
		paused := r.Post("/pause_generation", `{"mode":"in_place"}`).Is(t, http.StatusOK).Body
		rt.Equal(t, "succeeded", rt.JSONAt(paused, "succeeded"), "2")
		rt.Equal(t, "a worker's status", rt.JSONAt(paused, "results", r.View(workers[1].Worker).ID, "status"), "200")
		rt.Lacks(t, "the reply", paused, workerAdminKey)

		held := r.Start(rt.ChatPath, chat)
		probes := workers[0].Asked("/health")
		synctest.Sleep(6 * time.Minute)
		rt.Equal(t, "held", r.Metric("held_requests", "paused"), 1)
		rt.Equal(t, "paused workers", r.Metric("worker_paused"), 2)
		rt.Equal(t, "probes that would wait for the engine", workers[0].Asked("/health"), probes)
		rt.Equal(t, "status", r.View(workers[0].Worker).Status, "healthy")
		rt.Contains(t, "the reason", r.View(workers[0].Worker).Reason, "/continue_generation")
		rt.Equal(t, "ready", r.Ready(), true)

		r.Post("/update_weights_from_disk", `{"model_path":"/new"}`).Is(t, http.StatusOK)
		rt.Equal(t, "indexed tokens", r.Metric("tree_size"), 0)
		rt.Equal(t, "requests sent in the pause", len(r.Calls()), 0)
		synctest.Sleep(time.Second)
		r.Post("/continue_generation", "").Is(t, http.StatusOK)
		got := rt.Receive(t, held).Is(t, http.StatusOK)
		rt.Equal(t, "why it was held", got.Header.Get("X-Warmpath-Hold-Reason"), "paused")
		rt.Equal(t, "commands", workers[1].heard(), `/pause_generation {"mode":"in_place"}; /update_weights_from_disk {"model_path":"/new"}; /continue_generation {}`)

		synctest.Sleep(time.Minute)
		if r.Metric("tree_size") == 0 {
			t.Error("the new weights emptied the index a second time")
		}
		r.RequireNoFaults()
	})
}

func TestACommandForAGroupLeavesTheRestServing(t *testing.T) {
	options := trains
	options.RouteToRanks = true
	onTrainees(t, 2, options, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		rt.Equal(t, "base_url", rt.JSONAt(r.Get("/workers").Body, "workers", 1, "base_url"), strconv.Quote(workers[0].URL))
		rt.Equal(t, "ranks", rt.JSONAt(r.Get("/v1/rl/workers").Body, "workers", 1, "dp_ranks"), "2")
		r.Operate(http.MethodPatch, "/workers/"+url.PathEscape(workers[0].URL), `{"labels":{"role":"policy"}}`).Is(t, http.StatusAccepted)
		r.Post("/v1/rl/engine/pause_generation?selector=role%3Dpolicy&x=1", "{}").Is(t, http.StatusOK)
		for i := range 4 {
			rt.Equal(t, "the worker", r.ServedBy(r.Post(rt.ChatPath, rt.NewChat(rt.Prose(200, i)).Body()).Is(t, http.StatusOK)), workers[1].Worker)
		}
		id := rt.Must(strconv.Unquote(rt.JSONAt(r.Get("/v1/rl/workers?selector=paused=true").Body, "workers", 0, "id")))
		rt.Equal(t, "its answer", rt.JSONAt(r.Post("/v1/rl/workers/"+id+"/engine/continue_generation", "").Is(t, http.StatusOK).Body, "body", "success"), "true")
		rt.Equal(t, "commands", workers[0].heard()+"|"+workers[1].heard(), "/pause_generation?x=1 {}; /continue_generation {}|")
	})
}

func TestCommandsThatReachNoWorker(t *testing.T) {
	onTrainees(t, 1, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		id := r.View(workers[0].Worker).ID
		for path, status := range map[string]int{
			"/pause_generation?selector=":                 http.StatusBadRequest,
			"/pause_generation?selector=role":             http.StatusBadRequest,
			"/pause_generation?selector=role=%zz":         http.StatusBadRequest,
			"/pause_generation?selector=role=none":        http.StatusBadRequest,
			"/v1/rl/engine/server_info":                   http.StatusMultiStatus,
			"/v1/rl/workers/" + id + "/engine/slow_down":  http.StatusUnprocessableEntity,
			"/v1/rl/workers/" + id:                        http.StatusBadRequest,
			"/v1/rl/workers/none/engine/pause_generation": http.StatusNotFound,
		} {
			rt.Equal(t, path, r.Post(path, "{}").Status, status)
		}
		r.Get("/v1/rl/engine/flush_cache").Is(t, http.StatusMethodNotAllowed)
		r.Post("/pause_generation", "{}", "X-Forwarded-For", "192.0.2.1").Is(t, http.StatusForbidden)
		rt.Equal(t, "commands", workers[0].heard(), "")
	})
}

func TestAnUpdateThatFailsOnOneWorker(t *testing.T) {
	onTrainees(t, 3, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		r.Post("/pause_generation", "{}").Is(t, http.StatusOK)
		workers[1].on("update_weights_from_disk", func() int { return http.StatusBadRequest })
		workers[2].Override(hang, "/update_weights_from_disk")
		got := r.Post("/update_weights_from_disk", "{}").Is(t, http.StatusBadGateway).Body
		rt.Equal(t, "failures", rt.JSONAt(got, "failed", 0, "error")+" "+rt.JSONAt(got, "failed", 1, "error"), `"upstream_error" "upstream_timeout"`)
		rt.Equal(t, "success", rt.JSONAt(got, "success"), "false")

		rt.Equal(t, "continued", rt.JSONAt(r.Post("/continue_generation?selector=weight_version=2", "").Body, "total"), "1")
		for i := range 3 {
			rt.Equal(t, "the worker", r.ServedBy(r.Post(rt.ChatPath, rt.NewChat(rt.Prose(200, i)).Body())), workers[0].Worker)
		}
	})
}

func TestAnUpdateWithoutAPauseHoldsUntilEveryWorkerHasAnswered(t *testing.T) {
	onTrainees(t, 2, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		workers[1].on("update_weights_from_distributed", func() int {
			time.Sleep(time.Minute)
			return http.StatusOK
		})
		// The trainer dies in its call, whose body is far over that of the other operator's routes.
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r.Fetch(ctx, http.MethodPost, r.URL+"/update_weights_from_distributed", `{"names":"`+strings.Repeat("a", 1<<20)+`"}`)
		requireHeld(t, r.Post(rt.ChatPath, rt.NewChat("a").Body()), 59*time.Second)
	})
}

func TestWorkersContinueTogetherButWaitForNoStraggler(t *testing.T) {
	onTrainees(t, 3, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		r.Post("/pause_generation", "{}").Is(t, http.StatusOK)
		workers[1].on("continue_generation", func() int {
			time.Sleep(time.Second)
			return workers[1].setPaused(false)
		})
		workers[2].Override(hang, "/continue_generation")
		var held []<-chan rt.Reply
		for i := range 4 {
			held = append(held, r.Start(rt.ChatPath, rt.NewChat(rt.Prose(200, i)).Body()))
		}
		r.AwaitHeld(4)
		continued := r.Start("/v1/rl/engine/continue_generation", "")
		for _, reply := range held {
			requireHeld(t, rt.Receive(t, reply), 2*time.Second)
		}
		rt.Equal(t, "shares", fmt.Sprint(r.Shares()), "[2 2 0]")
		(<-continued).Is(t, http.StatusMultiStatus)
	})
}

func TestWhenTheTrainerDiesInAPause(t *testing.T) {
	onTrainees(t, 1, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		r.Post("/pause_generation", "{}").Is(t, http.StatusOK)
		began := time.Now()
		got := r.Post(rt.ChatPath, rt.NewChat("a").Body(), "x-stainless-timeout", "600")
		got.IsError(t, http.StatusServiceUnavailable, "workers_paused")
		rt.Equal(t, "its wait", time.Since(began).Round(time.Second), 300*time.Second)
		rt.Equal(t, "Retry-After", got.Header.Get("Retry-After"), "1")
		rt.Equal(t, "commands", workers[0].heard(), "/pause_generation {}")

		workers[0].setPaused(false) // at its own address
		if held := heldFor(r.Post(rt.ChatPath, rt.NewChat("a").Body()).Is(t, http.StatusOK)); held > 2*time.Second {
			t.Errorf("a request was held for %v after the worker went on", held)
		}

		r.Post("/pause_generation", "{}").Is(t, http.StatusOK)
		workers[0].Kill()
		rt.Within(t, time.Minute, "a dead worker is found out", func() bool { return r.View(workers[0].Worker).Status == "unhealthy" })
	})
}

func TestReleasedMemoryHaltsUntilAllIsResumedOrTheWorkerRestarts(t *testing.T) {
	onTrainees(t, 1, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		for _, step := range []struct {
			path, body string
			paused     float64
		}{
			{"/release_memory_occupation", "{}", 1},
			{"/resume_memory_occupation", `{"tags":["weights"]}`, 1},
			{"/continue_generation", "{}", 1},
			{"/resume_memory_occupation", `{"tags":["kv_cache"]}`, 0},
			{"/release_memory_occupation", `{"tags":["kv_cache"]}`, 1},
		} {
			r.Post(step.path, step.body).Is(t, http.StatusOK)
			synctest.Sleep(time.Minute)
			rt.Equal(t, "paused after "+step.path+step.body, r.Metric("worker_paused"), step.paused)
		}
		workers[0].Restart()
		r.Post(rt.ChatPath, rt.NewChat("a").Body()).Is(t, http.StatusOK)
	})
}

func TestTheWorkersSecondKey(t *testing.T) {
	var log rt.LogBuffer
	onTrainees(t, 1, router.Options{Logger: rt.DebugLogger(&log)}, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		worker := workers[0].Worker
		requireOpens := func() {
			t.Helper()
			r.Post("/flush_cache", "").Is(t, http.StatusOK)
			r.Post("/abort_request", `{"abort_all":true}`).Is(t, http.StatusOK)
			r.Post("/continue_generation", "").Is(t, http.StatusOK)
		}
		r.Post(rt.ChatPath, rt.NewChat(rt.Prose(1000)).Body()).Is(t, http.StatusOK)
		for _, path := range []string{"/flush_cache", "/pause_generation", "/update_weights_from_disk"} {
			rt.Contains(t, "the error of "+path, r.Post(path, "{}").Body, "--worker-admin-api-key")
		}
		if r.Metric("tree_size") == 0 || r.Metric("worker_paused") != 0 {
			t.Error("commands that the worker refused had an effect")
		}
		r.Post("/continue_generation", "", rt.Bearer(workerAdminKey)...).Is(t, http.StatusOK) // a router without keys passes the caller's on

		r.Reload(func(o *router.Options) { o.Keys.WorkerAdmin = workerAdminKey })
		requireOpens()
		r.Reload(func(o *router.Options) { o.Keys.WorkerAdmin = "another" })
		r.Operate(http.MethodPatch, "/workers/"+r.View(worker).ID, `{"admin_api_key":"`+workerAdminKey+`"}`).Is(t, http.StatusAccepted)
		requireOpens()

		worker.Override(func(_ http.ResponseWriter, request *http.Request) {
			rt.Equal(t, "the key on another route", request.Header.Get("Authorization"), "")
		}, "/health", "/v1/loads")
		r.ForgetCalls()
		r.Post(rt.ChatPath, rt.NewChat("a").Body()).Is(t, http.StatusOK)
		rt.Equal(t, "the key of a request", r.OnlyCall().Request.Header.Get("Authorization"), "")
		synctest.Sleep(2 * time.Minute)
		rt.Lacks(t, "what is shown", r.Get("/workers").Body+r.Get("/v1/rl/workers").Body+log.String(), workerAdminKey)
	})
}

func TestASessionIDWaitsForNoPausedWorkerWhileAnotherServes(t *testing.T) {
	onTrainees(t, 2, trains, func(t *testing.T, r *rt.Rig, _ []*trainee) {
		turn := rt.With(rt.Hello.Body(), `"session_id":"s"`)
		home := r.ServedBy(r.Ask(rt.ChatPath, turn))
		r.Post("/v1/rl/workers/"+r.View(home).ID+"/engine/pause_generation", "{}").Is(t, http.StatusOK)
		rt.Equal(t, "it has moved", r.ServedBy(r.Ask(rt.ChatPath, turn)) != home, true)
	})
}

func TestAPauseThatOutlastsARequestIsToldInEachDialect(t *testing.T) {
	options := trains
	options.SSEKeepAlive = time.Second
	onTrainees(t, 1, options, func(t *testing.T, r *rt.Rig, _ []*trainee) {
		r.Post("/pause_generation", "{}").Is(t, http.StatusOK)
		message := r.Post("/v1/messages", rt.Hello.Body()).Is(t, http.StatusServiceUnavailable)
		rt.Equal(t, "the error", rt.JSONAt(message.Body, "error", "type")+rt.JSONAt(message.Body, "error", "code"), `"overloaded_error""workers_paused"`)
		rt.Contains(t, "a stream that was kept alive", r.Post(rt.ChatPath, rt.Hello.Streamed()).Is(t, http.StatusOK).Body, `"code":"workers_paused"}}`+"\n\n")
		rt.Equal(t, "requests sent in the pause", len(r.Calls()), 0)
	})
}

// It needs real sockets, on which a refusal can overtake the rest of the body.
func TestOnlyATrainersBodyMayHaveEightMebibytes(t *testing.T) {
	rt.Meanwhile(t)
	const path = "/update_weights_from_distributed"
	worker := newTrainee(rt.NewWorkers(t, 1, workertest.Options{WeightVersion: "1"})[0])
	r := rt.Serve(t, trains, worker.Worker)
	for route, limit := range map[string]int{path: 8 * mebibyte, "/flush_cache": 64 << 10} {
		refusal := r.Post(route, bodyOfSize(limit+1)).IsError(t, http.StatusRequestEntityTooLarge, "payload_too_large")
		rt.Contains(t, "the refusal", refusal, fmt.Sprint(limit>>10, " KiB"))
	}
	rt.Equal(t, "commands", worker.heard(), "")
	r.Post(path, bodyOfSize(8*mebibyte)).Is(t, http.StatusOK)
	rt.Contains(t, "commands", worker.heard(), path)
}

func TestAnAdapterThatATrainerLoadsIsKnownAtOnce(t *testing.T) {
	onTrainees(t, 1, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		workers[0].on("load_lora_adapter", func() int {
			workers[0].Override(workertest.Text(`{"data":[{"id":"base"},{"id":"step-7","parent":"base"}]}`), "/v1/models")
			return http.StatusOK
		})
		r.Post("/v1/rl/engine/load_lora_adapter", "{}").Is(t, http.StatusOK)
		synctest.Sleep(time.Second)
		rt.Contains(t, "the models", r.Get("/v1/models").Body, "step-7")
	})
}

func TestAWorkersAnswerShowsNeitherKey(t *testing.T) {
	const key = "key-for-inference"
	onTrainees(t, 1, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		r.Operate(http.MethodPatch, "/workers/"+r.View(workers[0].Worker).ID, `{"api_key":"`+key+`"}`).Is(t, http.StatusAccepted)
		workers[0].Override(workertest.Text(key+" and "+workerAdminKey), "/weights_checker")
		rt.Contains(t, "the reply", r.Post("/v1/rl/engine/weights_checker", "{}").Body, `redacted\u003e and \u003credacted`)
	})
}

func TestLargeCommandsForSingleWorkersRunTogether(t *testing.T) {
	onTrainees(t, 6, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		var replies []<-chan rt.Reply
		for _, worker := range workers {
			worker.on("update_weights_from_distributed", func() int {
				time.Sleep(time.Second)
				return http.StatusOK
			})
			path := "/v1/rl/workers/" + r.View(worker.Worker).ID + "/engine/update_weights_from_distributed"
			replies = append(replies, r.Start(path, `{"names":"`+strings.Repeat("a", 3<<20)+`"}`))
		}
		for _, reply := range replies {
			(<-reply).Is(t, http.StatusOK)
		}
	})
}

func TestARequestThatChangesItsGroupInALongPauseWaitsOn(t *testing.T) {
	onTrainees(t, 2, trains, func(t *testing.T, r *rt.Rig, workers []*trainee) {
		splitVersions(withVersions(r, "old", "new"), 100, 0)
		r.Post("/pause_generation", "{}").Is(t, http.StatusOK)
		held := r.Start(rt.ChatPath, rt.NewChat("a").Body())
		synctest.Sleep(6 * time.Minute)
		splitVersions(r, 0, 100)
		synctest.Sleep(5 * time.Second)
		r.Post("/continue_generation", "{}").Is(t, http.StatusOK)
		rt.Equal(t, "the worker", r.ServedBy((<-held).Is(t, http.StatusOK)), workers[1].Worker)
	})
}
