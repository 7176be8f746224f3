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
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r := rt.New(t, 2, rt.InOrder(router.Options{}))
		full, free := r.Workers[0], r.Workers[1]
		full.Script(rt.HeldAtFirstToken(nil))
		r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
		full.Script(rt.QueueFull)
		r.ForgetCalls()
		// More refusals than the breaker would bear, if they were faults.
		for i := 0; len(full.Calls()) < 20; i++ {
			body := route.Body(rt.Prose(200, i), stream)
			got := r.Ask(route.Path, body)
			rt.Equal(t, "the reply", got.Body, lastAnswer(t, free))
			rt.Equal(t, "the worker named", r.ServedBy(got).URL, free.URL)
			rt.Equal(t, "the retried request", free.Calls()[i].Body, body)
		}
		rt.Equal(t, "tokens credited to the full worker", r.View(full).CachedTokens < 100, true)
		rt.Equal(t, "faults counted", r.Metric("cb_outcomes_total", "failure"), 0)
		rt.Equal(t, "its state", r.View(full).Status+", "+r.View(full).Breaker, "healthy, closed")
	})
}

func TestAFullQueueIsRetriedAfterTheOpeningEvents(t *testing.T) {
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r := rt.New(t, 2, rt.InOrder(router.Options{}))
		r.Workers[0].Script(func(call *workertest.Call) {
			call.Begin()
			time.Sleep(10 * time.Millisecond)
			rt.QueueFull(call)
		})
		// Opening events are held only briefly, and a stalled machine can outlast that.
		for range 5 {
			if got := r.Ask(route.Path, route.Body("a", true)); !strings.Contains(got.Body, workertest.QueueFull) {
				rt.Equal(t, "the reply", got.Body, lastAnswer(t, r.Workers[1]))
				return
			}
		}
		t.Error("the client saw the full queue every time")
	})
}

func TestWhenEveryQueueIsFullTheClientGets503(t *testing.T) {
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r := rt.New(t, 2, router.Options{Retry: rt.NoBackoff})
		r.Script(rt.QueueFull)
		rt.Contains(t, "the reply", r.Post(route.Path, route.Body("a", stream)).Is(t, http.StatusServiceUnavailable).Body, workertest.QueueFull)
		rt.Equal(t, "calls on each worker", fmt.Sprint(slices.Sorted(slices.Values(r.Shares()))), "[2 3]")
		rt.Equal(t, "requests out of retries", r.Metric("retries_exhausted_total"), 1)
	})
}

func TestWhichFailuresAreRetried(t *testing.T) {
	tests := []struct {
		name           string
		script         func(*workertest.Call)
		retried, fault bool
	}{
		{"401", replyWith(401), false, false},
		{"422", replyWith(422), false, false},
		{"404", replyWith(404), true, false},
		{"413", replyWith(413), true, false},
		{"501", replyWith(501), true, false},
		{"408", replyWith(408), true, false},
		{"429", replyWith(429), true, false},
		{"503", replyWith(503), true, false},
		{"500", replyWith(500), true, true},
		{"502", replyWith(502), true, true},
		{"504", replyWith(504), true, true},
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

func TestADeadWorkersChatMovesOnceAndStays(t *testing.T) {
	r := rt.New(t, 3, rt.Debugged)
	conversation := rt.NewChat(rt.Prose(2000))
	warm := r.ServedBy(r.Ask(rt.ChatPath, conversation.Streamed()))
	warm.Kill()

	heir := r.ServedBy(r.Ask(rt.ChatPath, conversation.Streamed()))
	rt.Equal(t, "attempts on the dead worker and its heir", r.Metric("processed_requests_total"), 3)
	rt.Equal(t, "the dead worker's status", r.View(warm).Status, "unhealthy")
	for turn := range 6 {
		if turn == 3 {
			warm.Restart()
			r.AwaitStatus(warm, "healthy")
		}
		conversation = conversation.Then(rt.Prose(100, turn))
		rt.Equal(t, "a later turn's worker", r.ServedBy(r.Ask(rt.ChatPath, conversation.Streamed())).URL, heir.URL)
	}
	rt.Equal(t, "retries", r.Metric("retries_total"), 1)
}

func TestBackoffComesOnlyBeforeAWorkerIsTriedAgain(t *testing.T) {
	r := rt.New(t, 2, router.Options{Retry: router.RetryOptions{
		MaxAttempts: 7, InitialBackoff: 20 * time.Millisecond, Multiplier: 2, MaxBackoff: 50 * time.Millisecond, Jitter: -1,
	}})
	r.Script(replyWith(http.StatusTooManyRequests))
	began := time.Now()
	r.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusTooManyRequests)
	if took := time.Since(began); took < 110*time.Millisecond {
		t.Errorf("seven attempts took %v, less than their pauses", took)
	}
	for i, want := range []float64{0, 0.02, 0, 0.04, 0, 0.05} {
		rt.Equal(t, fmt.Sprint("the pause before retry ", i+1), r.Metric("retry_backoff_duration_seconds_sum", fmt.Sprint(i+1)), want)
	}
}

func TestOneAttemptTurnsRetriesOff(t *testing.T) {
	r := rt.New(t, 2, router.Options{Retry: rt.NoRetries})
	r.Script(replyWith(http.StatusInternalServerError))
	rt.Equal(t, "the reply", r.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusInternalServerError).Body, r.OnlyCall().Sent())
}

func TestNoCallMeetsAConnectionThatTheWorkerIsClosing(t *testing.T) {
	t.Parallel()
	for gap := 4900 * time.Millisecond; gap <= 5100*time.Millisecond; gap += 25 * time.Millisecond {
		t.Run(gap.String(), func(t *testing.T) {
			t.Parallel()
			// The worker closes at 5 s, and no retry may hide a failure.
			r := rt.New(t, 1, router.Options{Retry: rt.NoRetries})
			r.Ask(rt.ChatPath, rt.Hello.Body())
			for range 4 {
				time.Sleep(gap)
				r.Ask(rt.ChatPath, rt.Hello.Body())
			}
		})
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
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r := rt.New(t, 1, router.Options{})
		ports := map[string]bool{}
		for range calls {
			r.Ask(route.Path, route.Body("a", stream))
			ports[r.OnlyCall().Request.RemoteAddr] = true
		}
		if len(ports) > calls/4 {
			t.Errorf("%d calls in a row took %d connections", calls, len(ports))
		}
	})
}
