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
)

const fatalText = "divide by zero"

// killOnFatal has a call with fatalText kill its worker once doom returns. The other calls go to answer.
func (r *rig) killOnFatal(doom, answer func(*workertest.Call)) (deaths *atomic.Int64) {
	deaths = new(atomic.Int64)
	for _, worker := range r.workers {
		var dead atomic.Bool
		worker.Script(func(call *workertest.Call) {
			if !strings.Contains(call.Body, fatalText) {
				answer(call)
				return
			}
			doom(call)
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
			r, gate := newRig(t, 6, inOrder(router.Options{})), make(workertest.Gate)
			deaths := r.killOnFatal(func(*workertest.Call) { time.Sleep(test.delay) }, heldInPrefill(gate))
			var innocent, fatal []<-chan reply
			for i := range test.innocents {
				innocent = append(innocent, r.start(chatPath, newChat(prose(100, i)).body()))
			}
			r.awaitOpen(test.innocents)
			for range test.copies {
				fatal = append(fatal, r.start(chatPath, newChat(fatalText).body()))
			}
			for _, pending := range fatal {
				receive(t, pending).isError(t, http.StatusUnprocessableEntity, "request_kills_workers")
			}
			r.post(chatPath, newChat(fatalText).body()).isError(t, http.StatusUnprocessableEntity, "request_kills_workers")
			gate.Open()
			for _, pending := range innocent {
				receive(t, pending).is(t, http.StatusOK)
			}
			equal(t, "workers killed", deaths.Load(), 2)
			contains(t, "the log", r.log.String(), "a request has killed its workers")
		})
	}
}

func TestAFatalRequestIsKnownWhenOnlyItsClientRetries(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options router.Options
		doom    func(*workertest.Call)
	}{
		"without retries":       {router.Options{Retry: noRetries}, func(*workertest.Call) {}},
		"after its first token": {router.Options{}, func(call *workertest.Call) { call.Say("a"); time.Sleep(100 * time.Millisecond) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 5, test.options)
			deaths := r.killOnFatal(test.doom, (*workertest.Call).Answer)
			var last reply
			for range 5 {
				last = r.post("/generate", streamingRoutes[0].body(fatalText, true))
			}
			last.isError(t, http.StatusUnprocessableEntity, "request_kills_workers")
			equal(t, "workers killed", deaths.Load(), 2)
		})
	}
}

func TestAFatalRequestIsKnownWhenItsRetryOverlapsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, 6, inOrder(router.Options{}))
	deaths := r.killOnFatal(func(call *workertest.Call) {
		doom := make(workertest.Gate)
		time.AfterFunc(2*time.Second, doom.Open)
		call.Wait(doom)
	}, (*workertest.Call).Answer)
	first := r.open(chatPath, newChat(fatalText).body())
	r.awaitCalls(2)
	second := r.start(chatPath, newChat(fatalText).body())
	r.awaitCalls(3)
	first.Close()
	receive(t, second).isError(t, http.StatusUnprocessableEntity, "request_kills_workers")
	equal(t, "deaths", deaths.Load(), 2)
}

func TestARequestThatFreezesWorkersIsKnownThoughItsClientGivesUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, router.Options{Probe: health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond, FailureThreshold: 100}})
	for _, worker := range r.workers {
		worker.Script(func(call *workertest.Call) {
			worker.Freeze()
			call.Hang()
		})
	}
	for frozen := range 2 {
		client := r.open(chatPath, hello.streamed())
		r.awaitSilent(frozen + 1)
		time.Sleep(3 * time.Second) // for its peers to be heard
		client.Close()
		r.awaitLoads(0)
	}
	eventually(t, "it is known", func() bool { return strings.Contains(r.log.String(), "a request has killed its workers") })
	r.post(chatPath, hello.streamed()).isError(t, http.StatusUnprocessableEntity, "request_kills_workers")
	equal(t, "calls on the workers", len(r.calls()), 2)
}

func TestARequestThatOnlyStallsWorkersIsServedOnceTheyGoOn(t *testing.T) {
	t.Parallel()
	r, thaws := newRig(t, 3, router.Options{Probe: rareProbes}), make(chan workertest.Gate, 3)
	for _, worker := range r.workers {
		worker.Script(func(call *workertest.Call) {
			worker.Script(nil) // what it compiles now, it keeps
			thaws <- worker.Freeze()
			call.Hang()
		})
	}
	r.post(chatPath, hello.body()).isError(t, http.StatusUnprocessableEntity, "request_kills_workers")
	r.script(nil)
	receive(t, thaws).Open()
	eventually(t, "it is served", func() bool { return r.post(chatPath, hello.body()).status == http.StatusOK })
}

func TestWorkersThatWereDeadBehindTheirProxiesAreNotTheRequestsDoing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4, inOrder(router.Options{}))
	for _, worker := range r.workers[:3] {
		worker.Script(replyWith(http.StatusBadGateway))
		worker.Override(workertest.Status(http.StatusBadGateway), workertest.InfoRoutes...)
	}
	equal(t, "its worker", r.servedBy(r.ask(chatPath, hello.body())), r.workers[3])
}

func TestWithOneWorkerLeftSuspectsDoNotWait(t *testing.T) {
	t.Parallel()
	const requests = 12
	r, gate := newRig(t, 2, inOrder(router.Options{})), make(workertest.Gate)
	r.script(heldInPrefill(gate))
	var pending []<-chan reply
	for i := range requests {
		pending = append(pending, r.start(chatPath, newChat(prose(50, i)).streamed()))
	}
	r.awaitOpen(requests)
	r.workers[0].Kill()
	within(t, 8*time.Second, "all have moved", func() bool { return r.workers[1].Open() == requests })
	gate.Open()
	for _, answer := range pending {
		receive(t, answer).is(t, http.StatusOK)
	}
}

func TestBrokenConnectionsToLivingWorkersAreNotDeaths(t *testing.T) {
	r := newRig(t, 4, inOrder(router.Options{}))
	for _, worker := range r.workers[:3] {
		worker.Script((*workertest.Call).Drop)
	}
	equal(t, "its worker", r.servedBy(r.ask(chatPath, hello.body())), r.workers[3])
}

func TestACallThatChangesStateIsDeliveredOnce(t *testing.T) {
	meanwhile(t)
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
			r := newRig(t, 2, router.Options{Retry: noBackoff})
			r.script(failure)
			method, path, _ := strings.Cut(call.route, " ")
			got := r.fetch(t.Context(), method, r.url+path, call.body)
			equal(t, call.route+", "+name+": deliveries, and the advice to the client", fmt.Sprint(len(r.calls()), " ", got.header.Get("X-Should-Retry")), "1 false")
		}
	}
}

func TestACallThatChangesStateMovesOnFromAWorkerThatNeverHadIt(t *testing.T) {
	r := newRig(t, 3, inOrder(router.Options{}))
	r.workers[0].Kill()
	r.workers[1].Script(queueFull)
	equal(t, "its worker", r.servedBy(r.ask("/open_session", `{"capacity_of_str_len":1}`)), r.workers[2])
}

func TestASessionThatAnotherRouterOpenedIsFound(t *testing.T) {
	meanwhile(t)
	for _, stream := range []bool{false, true} {
		r := newRig(t, 7, inOrder(router.Options{}))
		r.script(func(call *workertest.Call) {
			if call.Request.URL.Path == "/generate" {
				call.Fail(http.StatusBadRequest, "Invalid request: session id s does not exist")
				return
			}
			call.Answer()
		})
		r.workers[6].Script(nil)
		for _, want := range []string{"[1 1 1 1 1 1 1]", "[0 0 0 0 0 0 1]"} {
			r.forgetCalls()
			got := r.ask("/generate", fmt.Sprintf(`{"text":"a","stream":%t,"session_params":{"id":"s"}}`, stream))
			equal(t, "the reply", got.body, lastAnswer(t, r.workers[6]))
			equal(t, "calls on each worker", fmt.Sprint(r.shares()), want)
		}
		r.forgetCalls()
		r.ask("/close_session", `{"session_id":"unknown"}`)
		equal(t, "workers told to close a session that is not known", fmt.Sprint(r.shares()), "[1 1 1 1 1 1 1]")
		r.requireNoFaults()
	}
}
