package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const fatalText = "divide by zero"

// killOnFatal has a call with fatalText kill its worker once beforeDeath returns. The other calls go to answer.
func killOnFatal(r *rt.Rig, beforeDeath, answer func(*workertest.Call)) (deaths *atomic.Int64) {
	deaths = new(atomic.Int64)
	for _, worker := range r.Workers {
		var dead atomic.Bool
		worker.Script(func(call *workertest.Call) {
			if !strings.Contains(call.Body, fatalText) {
				answer(call)
				return
			}
			beforeDeath(call)
			if !dead.Swap(true) {
				deaths.Add(1)
				go worker.Kill()
			}
			call.Hang()
		})
	}
	return deaths
}

func TestAFatalRequestKillsTwoWorkersAtMostAndThoseBesideItAreServed(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name string
		// delay is how long the request runs before it kills.
		delay             time.Duration
		copies, innocents int
	}{
		{"at its start", 50 * time.Millisecond, 1, 5},
		{"in several copies", 300 * time.Millisecond, 4, 2},
		{"after a while", 6 * time.Second, 1, 3},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			// The policy would keep them all together.
			r, gate := rt.New(t, 6, rt.InOrder(router.Options{})), make(workertest.Gate)
			deaths := killOnFatal(r, func(*workertest.Call) { time.Sleep(test.delay) }, rt.HeldInPrefill(gate))
			var innocent, fatal []<-chan rt.Reply
			for i := range test.innocents {
				innocent = append(innocent, r.Start(rt.ChatPath, rt.NewChat(rt.Prose(100, i)).Body()))
			}
			r.AwaitOpen(test.innocents)
			for range test.copies {
				fatal = append(fatal, r.Start(rt.ChatPath, rt.NewChat(fatalText).Body()))
			}
			for _, pending := range fatal {
				rt.Receive(t, pending).IsError(t, http.StatusUnprocessableEntity, "request_kills_workers")
			}
			r.Post(rt.ChatPath, rt.NewChat(fatalText).Body()).IsError(t, http.StatusUnprocessableEntity, "request_kills_workers")
			gate.Open()
			for _, pending := range innocent {
				rt.Receive(t, pending).Is(t, http.StatusOK)
			}
			rt.Equal(t, "workers killed", deaths.Load(), 2)
			rt.Contains(t, "the log", r.Log.String(), "a request has killed its workers")
		})
	}
}

func TestAFatalRequestIsKnownWhenOnlyItsClientRetries(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options     router.Options
		beforeDeath func(*workertest.Call)
	}{
		"without retries":       {router.Options{Retry: rt.NoRetries}, func(*workertest.Call) {}},
		"after its first token": {router.Options{}, func(call *workertest.Call) { call.Say("a"); time.Sleep(100 * time.Millisecond) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := rt.New(t, 5, test.options)
			deaths := killOnFatal(r, test.beforeDeath, (*workertest.Call).Answer)
			var last rt.Reply
			for range 5 {
				last = r.Post("/generate", rt.StreamingRoutes[0].Body(fatalText, true))
			}
			last.IsError(t, http.StatusUnprocessableEntity, "request_kills_workers")
			rt.Equal(t, "workers killed", deaths.Load(), 2)
		})
	}
}

func TestAFatalRequestIsKnownWhenItsRetryOverlapsIt(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 6, rt.InOrder(router.Options{}))
	deaths := killOnFatal(r, func(call *workertest.Call) {
		due := make(workertest.Gate)
		time.AfterFunc(2*time.Second, due.Open)
		call.Wait(due)
	}, (*workertest.Call).Answer)
	first := r.Open(rt.ChatPath, rt.NewChat(fatalText).Body())
	awaitCalls(r, 2)
	second := r.Start(rt.ChatPath, rt.NewChat(fatalText).Body())
	awaitCalls(r, 3)
	first.Close()
	rt.Receive(t, second).IsError(t, http.StatusUnprocessableEntity, "request_kills_workers")
	rt.Equal(t, "deaths", deaths.Load(), 2)
}

func TestARequestThatFreezesWorkersIsKnownThoughItsClientGivesUp(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 5, router.Options{Probe: health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond, FailureThreshold: 100}})
	for _, worker := range r.Workers {
		worker.Script(func(call *workertest.Call) {
			worker.Freeze()
			call.Hang()
		})
	}
	for frozen := range 2 {
		client := r.Open(rt.ChatPath, rt.Hello.Streamed())
		awaitSilent(r, frozen+1)
		time.Sleep(3 * time.Second) // for its peers to be heard
		client.Close()
		awaitLoads(r, 0)
	}
	rt.Eventually(t, "it is known", func() bool { return strings.Contains(r.Log.String(), "a request has killed its workers") })
	r.Post(rt.ChatPath, rt.Hello.Streamed()).IsError(t, http.StatusUnprocessableEntity, "request_kills_workers")
	rt.Equal(t, "calls on the workers", len(r.Calls()), 2)
}

func TestARequestThatOnlyStallsWorkersIsServedOnceTheyGoOn(t *testing.T) {
	t.Parallel()
	r, thaws := rt.New(t, 3, router.Options{Probe: rareProbes}), make(chan workertest.Gate, 3)
	for _, worker := range r.Workers {
		worker.Script(func(call *workertest.Call) {
			worker.Script(nil) // what it compiles now, it keeps
			thaws <- worker.Freeze()
			call.Hang()
		})
	}
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusUnprocessableEntity, "request_kills_workers")
	r.Script(nil)
	rt.Receive(t, thaws).Open()
	rt.Eventually(t, "it is served", func() bool { return r.Post(rt.ChatPath, rt.Hello.Body()).Status == http.StatusOK })
}

func TestWorkersThatWereDeadBehindTheirProxiesAreNotTheRequestsDoing(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 4, rt.InOrder(router.Options{}))
	for _, worker := range r.Workers[:3] {
		worker.Script(replyWith(http.StatusBadGateway))
		worker.Override(workertest.Status(http.StatusBadGateway), workertest.InfoRoutes...)
	}
	rt.Equal(t, "its worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), r.Workers[3])
}

func TestWithOneWorkerLeftQuarantinedRequestsDoNotWait(t *testing.T) {
	t.Parallel()
	const requests = 12
	r, gate := rt.New(t, 2, rt.InOrder(router.Options{})), make(workertest.Gate)
	r.Script(rt.HeldInPrefill(gate))
	var pending []<-chan rt.Reply
	for i := range requests {
		pending = append(pending, r.Start(rt.ChatPath, rt.NewChat(rt.Prose(50, i)).Streamed()))
	}
	r.AwaitOpen(requests)
	r.Workers[0].Kill()
	rt.Within(t, 8*time.Second, "all have moved", func() bool { return r.Workers[1].Open() == requests })
	gate.Open()
	for _, answer := range pending {
		rt.Receive(t, answer).Is(t, http.StatusOK)
	}
}

func TestBrokenConnectionsToLivingWorkersAreNotDeaths(t *testing.T) {
	r := rt.New(t, 4, rt.InOrder(router.Options{}))
	for _, worker := range r.Workers[:3] {
		worker.Script((*workertest.Call).Drop)
	}
	rt.Equal(t, "its worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), r.Workers[3])
}

func TestACallThatChangesStateIsDeliveredOnce(t *testing.T) {
	rt.Meanwhile(t)
	failures := map[string]func(*workertest.Call){"a reset": (*workertest.Call).Drop, "500": replyWith(500), "503": replyWith(503)}
	for _, call := range []struct{ route, body string }{
		{"POST /open_session", `{"capacity_of_str_len":1}`},
		{"POST /close_session", `{"session_id":"s"}`},
		{"POST /generate", `{"text":"a","stream":true,"session_params":{"id":"s"}}`},
		{"POST /v1/responses", `{"input":"a","background":true}`},
		{"POST /v1/responses/resp_1/cancel", ""},
		{"DELETE /v1/responses/resp_1", ""},
	} {
		for name, failure := range failures {
			r := rt.New(t, 2, router.Options{Retry: rt.NoBackoff})
			r.Script(failure)
			method, path, _ := strings.Cut(call.route, " ")
			got := r.Fetch(t.Context(), method, r.URL+path, call.body)
			rt.Equal(t, call.route+", "+name+": deliveries, and the advice to the client", fmt.Sprint(len(r.Calls()), " ", got.Header.Get("X-Should-Retry")), "1 false")
		}
	}
}

func TestACallThatChangesStateMovesOnFromAWorkerThatNeverHadIt(t *testing.T) {
	r := rt.New(t, 3, rt.InOrder(router.Options{}))
	r.Workers[0].Kill()
	r.Workers[1].Script(rt.QueueFull)
	rt.Equal(t, "its worker", r.ServedBy(r.Ask("/open_session", `{"capacity_of_str_len":1}`)), r.Workers[2])
}

func TestASessionThatAnotherRouterOpenedIsFound(t *testing.T) {
	rt.Meanwhile(t)
	for _, stream := range []bool{false, true} {
		r := rt.New(t, 7, rt.InOrder(router.Options{}))
		r.Script(func(call *workertest.Call) {
			if call.Request.URL.Path == "/generate" {
				call.Fail(http.StatusBadRequest, "Invalid request: session id s does not exist")
				return
			}
			call.Answer()
		})
		r.Workers[6].Script(nil)
		for _, want := range []string{"[1 1 1 1 1 1 1]", "[0 0 0 0 0 0 1]"} {
			r.ForgetCalls()
			got := r.Ask("/generate", fmt.Sprintf(`{"text":"a","stream":%t,"session_params":{"id":"s"}}`, stream))
			rt.Equal(t, "the reply", got.Body, lastAnswer(t, r.Workers[6]))
			rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), want)
		}
		r.ForgetCalls()
		r.Ask("/close_session", `{"session_id":"unknown"}`)
		rt.Equal(t, "workers told to close a session that is not known", fmt.Sprint(r.Shares()), "[1 1 1 1 1 1 1]")
		r.RequireNoFaults()
	}
}
