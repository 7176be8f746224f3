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
)

func queueFull(call *workertest.Call) { call.Fail(http.StatusServiceUnavailable, workertest.QueueFull) }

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
	r := newRig(t, 2, router.Options{})
	refusal := `{"object":"error","message":"` + prose(20_000) + `","code":400}`
	r.script(func(call *workertest.Call) { call.Reply(http.StatusBadRequest, refusal) })
	for i := range 100 {
		route := allRoutes[i%len(allRoutes)]
		equal(t, "the reply", r.post(route.path, route.body("a", i < 50)).is(t, http.StatusBadRequest).body, refusal)
	}
	equal(t, "calls on the workers", len(r.calls()), 100)
	r.script(nil)
	r.ask(chatPath, hello.body())
	r.requireBlameless()
}

func TestAClientErrorInsideAStreamIsRelayedAndNotRetried(t *testing.T) {
	eachStream(t, func(t *testing.T, route route) {
		r := newRig(t, 2, router.Options{})
		r.script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "The prompt is too long.") })
		equal(t, "the reply", r.ask(route.path, route.body(prose(500), true)).body, r.onlyCall().Sent())
		equal(t, "errors counted", r.metric("request_errors_total", "worker_rejected"), 1)
		equal(t, "tokens in the index", r.metric("tree_size"), 0)
		r.requireBlameless()
	})
}

func TestAFullQueueIsRetriedUnseen(t *testing.T) {
	eachMode(t, streamingRoutes, func(t *testing.T, route route, stream bool) {
		r := newRig(t, 2, inOrder(router.Options{}))
		full, free := r.workers[0], r.workers[1]
		full.Script(heldAtFirstToken(nil))
		r.open(chatPath, hello.streamed()).stream()
		full.Script(queueFull)
		r.forgetCalls()
		// More refusals than the breaker would bear, if they were faults.
		for i := 0; len(full.Calls()) < 20; i++ {
			body := route.body(prose(200, i), stream)
			got := r.ask(route.path, body)
			equal(t, "the reply", got.body, lastAnswer(t, free))
			equal(t, "the worker named", r.servedBy(got).URL, free.URL)
			equal(t, "the retried request", free.Calls()[i].Body, body)
		}
		equal(t, "tokens credited to the full worker", r.view(full).CachedTokens < 100, true)
		equal(t, "faults counted", r.metric("cb_outcomes_total", "failure"), 0)
		equal(t, "its state", r.view(full).Status+", "+r.view(full).Breaker, "healthy, closed")
	})
}

func TestAFullQueueIsRetriedAfterTheOpeningEvents(t *testing.T) {
	eachStream(t, func(t *testing.T, route route) {
		r := newRig(t, 2, inOrder(router.Options{}))
		r.workers[0].Script(func(call *workertest.Call) {
			call.Begin()
			time.Sleep(10 * time.Millisecond)
			queueFull(call)
		})
		// Opening events are held only briefly, and a stalled machine can outlast that.
		for range 5 {
			if got := r.ask(route.path, route.body("a", true)); !strings.Contains(got.body, workertest.QueueFull) {
				equal(t, "the reply", got.body, lastAnswer(t, r.workers[1]))
				return
			}
		}
		t.Error("the client saw the full queue every time")
	})
}

func TestWhenEveryQueueIsFullTheClientGets503(t *testing.T) {
	eachMode(t, streamingRoutes, func(t *testing.T, route route, stream bool) {
		r := newRig(t, 2, router.Options{Retry: noBackoff})
		r.script(queueFull)
		contains(t, "the reply", r.post(route.path, route.body("a", stream)).is(t, http.StatusServiceUnavailable).body, workertest.QueueFull)
		equal(t, "calls on each worker", fmt.Sprint(slices.Sorted(slices.Values(r.shares()))), "[2 3]")
		equal(t, "requests out of retries", r.metric("retries_exhausted_total"), 1)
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
			r := newRig(t, 2, inOrder(router.Options{}))
			r.workers[0].Script(test.script)
			answering, faults := r.workers[0], 0.0
			if test.retried {
				answering = r.workers[1]
			}
			if test.fault {
				faults = 2
			}
			for _, body := range []string{hello.body(), hello.streamed()} {
				got := r.post(chatPath, body)
				equal(t, "the worker that answered", r.servedBy(got).URL, answering.URL)
				equal(t, "answers in the reply", strings.Count(got.body, workertest.Opening), min(1, len(r.workers[1].Calls())))
			}
			equal(t, "faults counted", r.metric("cb_outcomes_total", "failure"), faults)
		})
	}
}

func TestADeadWorkersChatMovesOnceAndStays(t *testing.T) {
	r := newRig(t, 3, debugged)
	conversation := newChat(prose(2000))
	warm := r.servedBy(r.ask(chatPath, conversation.streamed()))
	warm.Kill()

	heir := r.servedBy(r.ask(chatPath, conversation.streamed()))
	equal(t, "attempts on the dead worker and its heir", r.metric("processed_requests_total"), 3)
	equal(t, "the dead worker's status", r.view(warm).Status, "unhealthy")
	for turn := range 6 {
		if turn == 3 {
			warm.Restart()
			r.awaitStatus(warm, "healthy")
		}
		conversation = conversation.then(prose(100, turn))
		equal(t, "a later turn's worker", r.servedBy(r.ask(chatPath, conversation.streamed())).URL, heir.URL)
	}
	equal(t, "retries", r.metric("retries_total"), 1)
}

func TestBackoffComesOnlyBeforeAWorkerIsTriedAgain(t *testing.T) {
	r := newRig(t, 2, router.Options{Retry: router.RetryOptions{
		MaxAttempts: 7, InitialBackoff: 20 * time.Millisecond, Multiplier: 2, MaxBackoff: 50 * time.Millisecond, Jitter: -1,
	}})
	r.script(replyWith(http.StatusTooManyRequests))
	began := time.Now()
	r.post(chatPath, hello.body()).is(t, http.StatusTooManyRequests)
	if took := time.Since(began); took < 110*time.Millisecond {
		t.Errorf("seven attempts took %v, less than their pauses", took)
	}
	for i, want := range []float64{0, 0.02, 0, 0.04, 0, 0.05} {
		equal(t, fmt.Sprint("the pause before retry ", i+1), r.metric("retry_backoff_duration_seconds_sum", fmt.Sprint(i+1)), want)
	}
}

func TestOneAttemptTurnsRetriesOff(t *testing.T) {
	r := newRig(t, 2, router.Options{Retry: noRetries})
	r.script(replyWith(http.StatusInternalServerError))
	equal(t, "the reply", r.post(chatPath, hello.body()).is(t, http.StatusInternalServerError).body, r.onlyCall().Sent())
}

func TestNoCallMeetsAConnectionThatTheWorkerIsClosing(t *testing.T) {
	t.Parallel()
	for gap := 4900 * time.Millisecond; gap <= 5100*time.Millisecond; gap += 25 * time.Millisecond {
		t.Run(gap.String(), func(t *testing.T) {
			t.Parallel()
			// The worker closes at 5 s, and no retry may hide a failure.
			r := newRig(t, 1, router.Options{Retry: noRetries})
			r.ask(chatPath, hello.body())
			for range 4 {
				time.Sleep(gap)
				r.ask(chatPath, hello.body())
			}
		})
	}
}

func TestAConnectionThatTheWorkerClosedEarlyIsNotUsed(t *testing.T) {
	for _, secure := range []bool{false, true} {
		worker := newWorkers(t, 1, workertest.Options{IdleTimeout: time.Millisecond, TLS: secure})[0]
		options := router.Options{Retry: noRetries}
		if secure {
			options.WorkerTLS = worker.ClientTLS()
		}
		r := serve(t, options, worker)
		for range 5 {
			r.ask(chatPath, hello.body())
			eventually(t, "the worker has closed its connections", func() bool { return worker.Connections() == 0 })
		}
		r.requireBlameless()
	}
}

func TestConnectionsToAWorkerAreReused(t *testing.T) {
	const calls = 20
	eachMode(t, streamingRoutes, func(t *testing.T, route route, stream bool) {
		r := newRig(t, 1, router.Options{})
		ports := map[string]bool{}
		for range calls {
			r.ask(route.path, route.body("a", stream))
			ports[r.onlyCall().Request.RemoteAddr] = true
		}
		if len(ports) > calls/4 {
			t.Errorf("%d calls in a row took %d connections", calls, len(ports))
		}
	})
}
