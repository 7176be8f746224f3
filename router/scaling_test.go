package router_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestTheNeedForWorkersRisesWithWaitingWorkAndFallsAfterIt(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 27, QueueSize: 10}, Hold: router.HoldOptions{Max: -1}})
		r.Client.Timeout = 0
		needed := func() float64 { return r.Metric("workers_needed", workertest.Model, "regular") }
		rt.Contains(t, "an idle router's metrics", string(r.Scrape()), `sgl_router_workers_needed{model="`+workertest.Model+`",role="regular"} 0`+"\n")

		gate := r.Crowd(27)
		metrics, crowded := r.Scrape(), needed()
		rt.Equal(t, "waiting on the worker", metrics.Sum("waiting_requests", "workers"), 27)
		rt.Equal(t, "waiting in the router", metrics.Sum("waiting_requests", "router")+metrics.Sum("waiting_prefill_seconds", "router"), 0)
		if seconds := metrics.Sum("waiting_prefill_seconds", "workers"); seconds < 5 || crowded <= 1 {
			t.Errorf("27 long prompts are %.1f s of prefill, and need %.2f workers", seconds, crowded)
		}

		queued := r.Start(rt.ChatPath, rt.Large("queued").Body())
		rt.Eventually(t, "one waits in the router", func() bool { return r.Metric("waiting_requests", "router") == 1 })
		if r.Metric("waiting_prefill_seconds", "router") <= 0 {
			t.Error("a queued request is no work")
		}
		reply := r.Get("/warmpath/scaling").Is(t, http.StatusOK).Body
		rt.Equal(t, "the reply's waiting requests", rt.JSONAt(reply, "models", 0, "waiting", "workers", "requests"), "27")
		rt.Equal(t, "the reply's figure", rt.Must(strconv.ParseFloat(rt.JSONAt(reply, "models", 0, "workers_needed"), 64)), needed())

		gate.Open()
		rt.Receive(t, queued).Is(t, http.StatusOK)
		time.Sleep(30 * time.Minute)
		rt.Equal(t, "later", needed()+r.Metric("waiting_requests"), 0)
	})
}

func TestAHeldRequestIsWaitingWork(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, gate := crowded(t, router.Options{})
		held := r.Start(rt.ChatPath, rt.Large("new").Body())
		r.AwaitHeld(1)
		if metrics := r.Scrape(); metrics.Sum("waiting_requests", "router") != 1 || metrics.Sum("waiting_prefill_seconds", "router") <= 0 {
			t.Errorf("the held request does not show: %s", r.Get("/warmpath/scaling").Body)
		}
		gate.Open()
		rt.Receive(t, held).Is(t, http.StatusOK)
	})
}

func TestTheIdleWorkerIsTheCheapestToRemove(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		workers := rt.NewWorkers(t, 2, workertest.Options{})
		r := rt.Serve(t, router.Options{}, workers...)
		defer r.Crowd(1).Open()
		busy, idle := workers[0], workers[1]
		if r.Metric("running_requests", idle.URL) > 0 {
			busy, idle = idle, busy
		}
		if r.Metric("worker_removal_cost_seconds", busy.URL) <= r.Metric("worker_removal_cost_seconds", idle.URL) {
			t.Error("the busy worker costs no more than the idle one")
		}
		rt.Contains(t, "the cheapest", rt.JSONAt(r.Get("/warmpath/scaling").Body, "models", 0, "cheapest_to_remove"), idle.URL+`"`)
	})
}

func TestAModelWithoutWorkersNeedsOneWhileItIsAskedFor(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.Launch(t, router.Options{})
		ask := func() {
			r.Post(rt.ChatPath, rt.NewChat("Hello").Body()).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
		}
		ask()
		rt.Equal(t, "before any worker", r.Metric("workers_needed", "unknown"), 1)

		worker := rt.NewWorkers(t, 1, workertest.Options{})[0]
		r.AddWorker(worker)
		r.AwaitStatus(worker, "healthy")
		r.RemoveWorker(worker)
		r.AwaitListed()
		time.Sleep(time.Minute)
		rt.Equal(t, "while nobody asks", r.Metric("workers_needed"), 0)
		ask()
		rt.Equal(t, "under its old name", r.Metric("workers_needed", workertest.Model), 1)
		rt.Equal(t, "under any name", r.Metric("workers_needed"), 1)
	})
}

func TestRequestsForASplitAliasBringItsModelsBack(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		options := router.Options{Split: router.Split{Alias: "chat", Weights: map[string]float64{"a": 0, "b": 1}}}
		r := rt.Serve(t, options, newModels(t, "a", "b", "c")...)
		r.RemoveWorker(r.Workers[0])
		r.RemoveWorker(r.Workers[1])
		r.Post("/v1/completions", forModel("chat")).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
		rt.Equal(t, "for the model that has the share", r.Metric("workers_needed", "b"), 1)
		rt.Equal(t, "for all", r.Metric("workers_needed"), 1)
	})
}

func TestAModelThatHasGivenItsShareAwayStillNeedsAWorker(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		options := router.Options{Split: router.Split{Alias: "chat", Weights: map[string]float64{"a": 1, "b": 9}}}
		r := rt.Serve(t, options, newModels(t, "a", "b")...)
		r.RemoveWorker(r.Workers[1])
		rt.Equal(t, "while nobody asks", r.Metric("workers_needed", "b"), 0)
		for session := range 5 {
			r.Ask("/v1/completions", forModel("chat"), "X-Session-Id", strconv.Itoa(session))
		}
		rt.Equal(t, "after requests", r.Metric("workers_needed", "b"), 1)
	})
}

func TestTheLastWorkerOfAGroupIsNotTheCheapestToRemove(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := withVersions(rt.New(t, 3, router.Options{}), "old", "old", "new")
		cheapest := func() string {
			return rt.JSONAt(r.Get("/warmpath/scaling").Body, "models", 0, "cheapest_to_remove", "url")
		}
		canary := strconv.Quote(r.Workers[2].URL)
		splitVersions(r, 1, 0)
		defer r.Crowd(2).Open()
		rt.Equal(t, "with no share", cheapest(), canary)
		splitVersions(r, 9, 1)
		rt.Lacks(t, "with a share", cheapest(), canary)
	})
}
