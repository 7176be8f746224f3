package router_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func replyWith(status int) func(*workertest.Call) {
	return func(call *workertest.Call) { call.Reply(status, `{"object":"error","message":"no"}`) }
}

// lastAnswer returns what a worker sent for its latest call.
func lastAnswer(t *testing.T, worker *workertest.Worker) string {
	t.Helper()
	calls := worker.Calls()
	if len(calls) == 0 {
		t.Fatalf("%s has had no call", worker.URL)
	}
	return calls[len(calls)-1].Sent()
}

func TestClientErrorsAreRelayedWholeAndEjectNobody(t *testing.T) {
	r := rt.New(t, 2, router.Options{})
	refusal := `{"object":"error","message":"` + rt.Prose(20_000) + `","code":400}`
	r.Script(func(call *workertest.Call) { call.Reply(http.StatusBadRequest, refusal) })
	for i := range 100 {
		route := rt.AllRoutes[i%len(rt.AllRoutes)]
		rt.Equal(t, "the reply", r.Post(route.Path, route.Body("a", i < 50)).Is(t, http.StatusBadRequest).Body, refusal)
	}
	rt.Equal(t, "calls on the workers", len(r.Calls()), 100)
	r.Script(nil)
	r.Ask(rt.ChatPath, rt.Hello.Body())
	r.RequireBlameless()
}

func TestAClientErrorInsideAStreamIsRelayedAndNotRetried(t *testing.T) {
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r := rt.New(t, 2, router.Options{})
		r.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "The prompt is too long.") })
		rt.Equal(t, "the reply", r.Ask(route.Path, route.Body(rt.Prose(500), true)).Body, r.OnlyCall().Sent())
		rt.Equal(t, "errors counted", r.Metric("request_errors_total", "worker_rejected"), 1)
		rt.Equal(t, "tokens in the index", r.Metric("tree_size"), 0)
		r.RequireBlameless()
	})
}

func TestAFullQueueIsRetriedUnseen(t *testing.T) {
	r := rt.New(t, 2, rt.InOrder(router.Options{}))
	full, free := r.Workers[0], r.Workers[1]
	full.Script(rt.HeldAtFirstToken(nil))
	r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	full.Script(rt.QueueFull)
	// In all there are more refusals than the breaker would bear, if they were faults.
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r.ForgetCalls()
		for i := 0; i < 20 && len(full.Calls()) < 2; i++ {
			body := route.Body(rt.Prose(200, t.Name(), i), stream)
			got := r.Post(route.Path, body).Is(t, http.StatusOK)
			rt.Equal(t, "the reply", got.Body, lastAnswer(t, free))
			rt.Equal(t, "the worker named", r.ServedBy(got).URL, free.URL)
			rt.Equal(t, "the retried request", free.Calls()[i].Body, body)
		}
		rt.Equal(t, "refusals", len(full.Calls()), 2)
	})
	rt.Equal(t, "tokens credited to the full worker", r.View(full).CachedTokens < 100, true)
	rt.Equal(t, "faults counted", r.Metric("cb_outcomes_total", "failure"), 0)
	rt.Equal(t, "its state", r.View(full).Status+", "+r.View(full).Breaker, "healthy, closed")
}

func TestAFullQueueIsRetriedAfterTheOpeningEvents(t *testing.T) {
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r := rt.New(t, 2, rt.InOrder(router.Options{}))
		r.Workers[0].Script(func(call *workertest.Call) {
			call.Begin()
			r.Ready() // meanwhile the router reads the opening events alone
			rt.QueueFull(call)
		})
		// Opening events are held only briefly, and a stalled machine can outlast that.
		for range 10 {
			r.ForgetCalls()
			got := r.Ask(route.Path, route.Body("a", true))
			// After two refusals some requests pass the worker by.
			if len(r.Workers[0].Calls()) > 0 && !strings.Contains(got.Body, workertest.QueueFull) {
				rt.Equal(t, "the reply", got.Body, lastAnswer(t, r.Workers[1]))
				return
			}
		}
		t.Error("the client saw the full queue every time")
	})
}

func TestWhenEveryQueueIsFullTheClientGets503(t *testing.T) {
	r := rt.New(t, 2, router.Options{Retry: rt.NoBackoff})
	r.Script(rt.QueueFull)
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r.ForgetCalls()
		rt.Contains(t, "the reply", r.Post(route.Path, route.Body("a", stream)).Is(t, http.StatusServiceUnavailable).Body, workertest.QueueFull)
		rt.Equal(t, "calls on each worker", fmt.Sprint(slices.Sorted(slices.Values(r.Shares()))), "[2 3]")
	})
	for _, route := range rt.StreamingRoutes {
		rt.Equal(t, "requests out of retries on "+route.Path, r.Metric("retries_exhausted_total", route.Path), 2)
	}
}

// Package exchange tests every status.
func TestWhichFailuresAreRetried(t *testing.T) {
	tests := []struct {
		name           string
		script         func(*workertest.Call)
		retried, fault bool
	}{
		{"422", replyWith(422), false, false},
		{"a limit of the worker's own", func(call *workertest.Call) { call.Fail(400, tooLong) }, true, false},
		{"502", replyWith(502), true, true},
		{"an engine crash", func(call *workertest.Call) { call.Fail(500, "crash") }, true, true},
		{"no reply", (*workertest.Call).Drop, true, true},
		{"headers alone", func(call *workertest.Call) { call.Send(""); call.Drop() }, true, true},
		{"half an event or body", func(call *workertest.Call) { call.Send(`data: {"choi`); call.Drop() }, true, true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := rt.New(t, 2, rt.InOrder(router.Options{}))
			r.Workers[0].Script(test.script)
			answering, faults := r.Workers[0], 0.0
			if test.retried {
				answering = r.Workers[1]
			}
			if test.fault {
				faults = 2
			}
			for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
				got := r.Post(rt.ChatPath, body)
				rt.Equal(t, "the worker that answered", r.ServedBy(got).URL, answering.URL)
				rt.Equal(t, "answers in the reply", strings.Count(got.Body, workertest.Opening), min(1, len(r.Workers[1].Calls())))
			}
			rt.Equal(t, "faults counted", r.Metric("cb_outcomes_total", "failure"), faults)
		})
	}
}

func TestAWorkerThatRefusesTheConnectionIsOutAtOnce(t *testing.T) {
	r := rt.New(t, 2, rt.InOrder(router.Options{}))
	r.Workers[0].Kill()
	for range 2 {
		rt.Equal(t, "its worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Streamed())), r.Workers[1])
	}
	rt.Equal(t, "the dead worker's status", r.View(r.Workers[0]).Status, "unhealthy")
	rt.Equal(t, "attempts", r.Metric("processed_requests_total"), 3)
	rt.Equal(t, "retries", r.Metric("retries_total"), 1)
}

func TestTheRetryOptionsSetThePausesAndTheLastReplyIsRelayed(t *testing.T) {
	r := rt.New(t, 1, router.Options{Retry: router.RetryOptions{
		MaxAttempts: 4, InitialBackoff: 2 * time.Millisecond, Multiplier: 2, MaxBackoff: 5 * time.Millisecond, Jitter: -1,
	}})
	r.Script(replyWith(http.StatusInternalServerError))
	rt.Equal(t, "the reply", r.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusInternalServerError).Body, lastAnswer(t, r.Workers[0]))
	rt.Equal(t, "attempts", len(r.Calls()), 4)
	for i, want := range []float64{0.002, 0.004, 0.005} {
		rt.Equal(t, fmt.Sprint("the pause before retry ", i+1), r.Metric("retry_backoff_duration_seconds_sum", fmt.Sprint(i+1)), want)
	}
}

func TestAConnectionThatTheWorkerClosedEarlyIsNotUsed(t *testing.T) {
	for _, secure := range []bool{false, true} {
		worker := rt.NewWorkers(t, 1, workertest.Options{IdleTimeout: time.Millisecond, TLS: secure})[0]
		options := router.Options{Retry: rt.NoRetries}
		if secure {
			options.WorkerTLS = worker.ClientTLS()
		}
		r := rt.Serve(t, options, worker)
		for range 5 {
			r.Ask(rt.ChatPath, rt.Hello.Body())
			rt.Eventually(t, "the worker has closed its connections", func() bool { return worker.Connections() == 0 })
		}
		r.RequireBlameless()
	}
}

func TestConnectionsToAWorkerAreReused(t *testing.T) {
	const calls = 20
	r := rt.New(t, 1, router.Options{})
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		ports := map[string]bool{}
		for range calls {
			r.Post(route.Path, route.Body("a", stream)).Is(t, http.StatusOK)
			ports[r.OnlyCall().Request.RemoteAddr] = true
		}
		if len(ports) > calls/4 {
			t.Errorf("%d calls in a row took %d connections", calls, len(ports))
		}
	})
}
