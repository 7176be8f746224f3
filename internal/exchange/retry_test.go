package exchange_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestWhichFailuresAreRetried(t *testing.T) {
	for _, test := range []struct {
		name     string
		script   script
		answerer int
		faults   int
	}{
		{"401", replyWith(401), 0, 0},
		{"422", replyWith(422), 0, 0},
		{"404", replyWith(404), 1, 0},
		{"413", replyWith(413), 1, 0},
		{"501", replyWith(501), 1, 0},
		{"408", replyWith(408), 1, 0},
		{"429", replyWith(429), 1, 0},
		{"503", replyWith(503), 1, 0},
		{"500", replyWith(500), 1, 2},
		{"502", replyWith(502), 1, 2},
		{"504", replyWith(504), 1, 2},
		{"an engine crash", failWith(500, "crash"), 1, 2},
		{"a broken connection", drop, 1, 2},
	} {
		t.Run(test.name, func(t *testing.T) {
			play(t, setup{workers: 2}, func(f *fixture) {
				f.workers[0].follow(test.script)
				for _, r := range []request{hello, hello.streamed()} {
					got := f.start(r).wait()
					f.equal("the worker that answered", got.worker, f.workers[test.answerer])
					f.equal("it was served", got.Status == http.StatusOK, test.answerer == 1)
				}
				f.equal("calls on each worker", f.shares(), fmt.Sprint([]int{2, 2 * test.answerer}))
				f.equal("faults", f.faults(), test.faults)
			})
		})
	}
}

func TestABusyWorkersFullQueueIsNoFault(t *testing.T) {
	playEachMode(t, setup{workers: 2}, func(f *fixture, stream bool) {
		full, free := f.workers[0], f.workers[1]
		full.follow(heldAtFirstToken(nil))
		f.start(hello.streamed())
		full.follow(queueFull)
		f.forgetCalls()
		// More refusals than the breaker would bear, if they were faults.
		for i := 0; i < 100 && len(full.calls()) < 20; i++ {
			r := chat(prose(200, i)).streamedIf(stream).with(`"stream_options":{"include_usage":true}`)
			f.equal("its worker", f.ask(r).worker, free)
			f.equal("the retried request", free.calls()[i], r.body)
		}
		f.equal("refusals", len(full.calls()), 20)
		view := f.view(full)
		f.equal("few tokens are credited to the full worker", view.CachedTokens < 100, true)
		f.equal("its state", fmt.Sprint(view.Status, ", ", view.Breaker), "healthy, closed")
		f.equal("faults", f.faults(), 0)
	})
}

func TestWhenEveryQueueIsFullTheWorkersTakeTurnsUntilTheLastAttempt(t *testing.T) {
	playEachMode(t, setup{workers: 2}, func(f *fixture, stream bool) {
		f.script(queueFull)
		got := f.start(hello.streamedIf(stream)).gets(http.StatusServiceUnavailable)
		f.equal("the message", got.message, workertest.QueueFull)
		f.equal("calls on each worker", f.shares(), "[3 2]")
		f.equal("it ran out of retries", got.RetriesExhausted, true)
	})
}

func TestADeadWorkersChatMovesOnceAndStays(t *testing.T) {
	play(t, setup{workers: 3, policy: "cache_aware"}, func(f *fixture) {
		turns := []string{prose(2000, 0)}
		warm := f.ask(chat(turns...).streamed()).worker
		warm.kill()
		moved := f.ask(chat(turns...).streamed())
		f.equal("attempts", len(moved.Attempts), 2)
		f.equal("the dead worker's status", f.view(warm).Status, record.WorkerUnhealthy)
		for turn := range 6 {
			if turn == 3 {
				warm.restart()
				f.within(2*time.Second, "it is back", func() bool { return f.view(warm).Status == record.WorkerHealthy })
			}
			turns = append(turns, prose(100, turn+1))
			got := f.ask(chat(turns...).streamed())
			f.equal("a later turn's worker", got.worker, moved.worker)
			f.equal("its attempts", len(got.Attempts), 1)
		}
	})
}

func TestARequestOutlivesMostOfTheFleet(t *testing.T) {
	play(t, setup{workers: 8}, func(f *fixture) {
		for _, w := range f.workers[:7] {
			w.kill()
		}
		f.ask(hello)
		f.equal("calls on each worker", f.shares(), "[0 0 0 0 0 0 0 1]")
	})
}

func TestBackoffComesOnlyBeforeAWorkerIsTriedAgain(t *testing.T) {
	retry := exchange.Retry{MaxAttempts: 7, InitialBackoff: 20 * time.Second, Multiplier: 2, MaxBackoff: 50 * time.Second}
	play(t, setup{workers: 2, retry: retry}, func(f *fixture) {
		f.script(replyWith(http.StatusTooManyRequests))
		got := f.start(hello).gets(http.StatusTooManyRequests)
		var pauses, starts []float64
		for _, attempt := range got.Attempts {
			pauses, starts = append(pauses, attempt.Backoff.Seconds()), append(starts, attempt.Began.Seconds())
		}
		f.equal("the pause before each attempt", fmt.Sprint(pauses), "[0 0 20 0 40 0 50]")
		f.equal("its start", fmt.Sprint(starts), "[0 0 20 20 60 60 110]")
		f.equal("the time in all", got.Duration, 110*time.Second)
	})
}

func TestOneAttemptTurnsRetriesOff(t *testing.T) {
	play(t, setup{workers: 2, retry: noRetries}, func(f *fixture) {
		f.script(replyWith(http.StatusInternalServerError))
		got := f.start(hello).gets(http.StatusInternalServerError)
		f.equal("the worker whose reply it is", got.worker, f.workers[0])
		f.equal("the message", got.message, "no")
		f.equal("calls on each worker", f.shares(), "[1 0]")
		f.equal("it ran out of retries", got.RetriesExhausted, false)
	})
}

func TestNoCallUsesAConnectionThatTheWorkerMayBeClosing(t *testing.T) {
	ports := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ports <- r.RemoteAddr }))
	defer server.Close()
	play(t, setup{listed: []*worker{{url: server.URL, script: overSocket}}, retry: noRetries}, func(f *fixture) {
		connectionAfter := func(gap time.Duration) string {
			synctest.Sleep(gap)
			f.ask(hello)
			return <-ports
		}
		// SGLang closes a connection that has been idle for 5 s.
		for gap := 4900 * time.Millisecond; gap <= 5100*time.Millisecond; gap += 25 * time.Millisecond {
			earlier := connectionAfter(time.Minute)
			f.equal("the connection is used again after a second", connectionAfter(time.Second) == earlier, true)
			f.equal(fmt.Sprint("it is used again after ", gap), connectionAfter(gap) == earlier, false)
		}
	})
}

func TestACallThatChangesStateIsDeliveredOnce(t *testing.T) {
	for name, r := range map[string]request{
		"opening a session":     post(openRoute, `{"capacity_of_str_len":1}`),
		"closing one":           post(closeRoute, `{"session_id":"s"}`),
		"a turn in one":         post(generateRoute, `{"text":"a","stream":true,"session_params":{"id":"s"}}`),
		"a background response": post(responsesRoute, `{"input":"a","background":true}`),
		"cancelling one":        {route: storedRoute, storedID: "resp_1"},
		"deleting one":          {route: storedRoute, storedID: "resp_1", method: http.MethodDelete},
	} {
		for failure, script := range map[string]script{"a reset": drop, "500": replyWith(500), "503": replyWith(503)} {
			t.Run(name+", "+failure, func(t *testing.T) {
				play(t, setup{workers: 2}, func(f *fixture) {
					f.script(script)
					f.equal("the client is to be told not to retry", f.start(r).wait().changesState, true)
					f.equal("deliveries", f.calls(), 1)
				})
			})
		}
	}
}

func TestACallThatChangesStateMovesOnFromAWorkerThatNeverHadIt(t *testing.T) {
	play(t, setup{workers: 3}, func(f *fixture) {
		f.workers[0].kill()
		f.workers[1].follow(queueFull)
		f.equal("its worker", f.ask(post(openRoute, `{"capacity_of_str_len":1}`)).worker, f.workers[2])
	})
}

func TestASessionThatAnotherRouterOpenedIsFound(t *testing.T) {
	playEachMode(t, setup{workers: 7}, func(f *fixture, stream bool) {
		f.script(failWith(http.StatusBadRequest, "Invalid request: session id s does not exist"))
		f.workers[6].follow(nil)
		for _, want := range []string{"[1 1 1 1 1 1 1]", "[0 0 0 0 0 0 1]"} {
			f.equal("its worker", f.ask(post(generateRoute, `{"text":"a","session_params":{"id":"s"}}`).streamedIf(stream)).worker, f.workers[6])
			f.equal("calls on each worker", f.shares(), want)
			f.forgetCalls()
		}
		f.script(nil)
		f.ask(post(closeRoute, `{"session_id":"unknown"}`))
		f.equal("workers told to close a session that is not known", f.shares(), "[1 1 1 1 1 1 1]")
		f.requireNoFaults()
	})
}
