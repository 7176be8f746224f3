package router_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// quickProbes scales the default 5 s timeout down to a tenth.
var quickProbes = health.ProbeOptions{Interval: 20 * time.Millisecond, Timeout: 500 * time.Millisecond}

func (r *rig) ready() bool { return r.get("/readiness").status == http.StatusOK }

func TestSlowProbesEjectOnlyAWorkerThatIsWhollySilent(t *testing.T) {
	t.Parallel()
	r, silence := newRig(t, 1, router.Options{Probe: quickProbes}), make(workertest.Gate)
	worker := r.workers[0]
	worker.Script(func(call *workertest.Call) {
		for {
			select {
			case <-silence:
				call.Hang()
			case <-call.Request.Context().Done():
				return
			case <-time.After(20 * time.Millisecond):
				call.Say("a")
			}
		}
	})
	r.open(chatPath, hello.streamed()).stream()
	worker.Override(workertest.Silence, "/health")
	probes := worker.Asked("/health")
	eventually(t, "eight probes have timed out", func() bool { return worker.Asked("/health") > probes+8 })
	lacks(t, "the log", r.log.String(), "unhealthy")
	equal(t, "ready while tokens flow", r.ready(), true)

	silence.Open()
	r.awaitStatus(worker, "unhealthy")
	contains(t, "the reason", r.view(worker).Reason, "/health")
	equal(t, "ready with a silent worker", r.ready(), false)
	worker.Override(nil, "/health")
	r.awaitStatus(worker, "healthy")
}

func TestADrainingWorkerFinishesItsStreamAndGetsNoMore(t *testing.T) {
	r := newRig(t, 2, inOrder(router.Options{Probe: health.ProbeOptions{Interval: 5 * time.Millisecond}}))
	draining, gate := r.workers[0], make(workertest.Gate)
	draining.Script(heldInPrefill(gate))
	pending := r.start(chatPath, hello.streamed())
	r.awaitOpen(1)
	draining.Override(workertest.Status(http.StatusServiceUnavailable), "/health")
	r.awaitStatus(draining, "unhealthy")
	equal(t, "a new request's worker", r.servedBy(r.ask(chatPath, hello.body())).URL, r.workers[1].URL)
	gate.Open()
	equal(t, "the old request's worker", r.servedBy(receive(t, pending).is(t, http.StatusOK)).URL, draining.URL)
}

func TestWorkersThatAllLookDownAreStillTried(t *testing.T) {
	r := newRig(t, 2, router.Options{Probe: health.ProbeOptions{Interval: 5 * time.Millisecond, Endpoint: "/ready"}})
	for _, worker := range r.workers {
		worker.Override(workertest.Status(http.StatusInternalServerError), "/ready")
		r.awaitStatus(worker, "unhealthy")
	}
	equal(t, "ready", r.ready(), false)
	r.ask(chatPath, hello.body())
}

func TestDisabledProbesAreNotSent(t *testing.T) {
	r := newRig(t, 1, router.Options{Probe: health.ProbeOptions{Disabled: true, Interval: time.Millisecond}})
	r.ask(chatPath, hello.body())
	equal(t, "probes", r.workers[0].Asked("/health"), 0)
}

func TestTheBreakerTripsAndRecovers(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, inOrder(router.Options{Breaker: health.BreakerOptions{FailureThreshold: 3, SuccessThreshold: 2, Pause: 4 * time.Second}}))
	failing := r.workers[0]
	send := func(calls int, wantShares, wantBreaker string) {
		t.Helper()
		for range calls {
			r.ask(chatPath, hello.body())
		}
		equal(t, "calls on each worker", fmt.Sprint(r.shares()), wantShares)
		equal(t, "the breaker", r.view(failing).Breaker, wantBreaker)
		r.forgetCalls()
	}
	awaitTrial := func() {
		eventually(t, "the pause is over", func() bool { return r.view(failing).Breaker == "half_open" })
	}
	failing.Script(replyWith(http.StatusInternalServerError))
	send(2, "[2 2]", "closed")
	send(3, "[1 3]", "open")
	awaitTrial()
	send(2, "[1 2]", "open")
	failing.Script(nil)
	awaitTrial()
	send(1, "[1 0]", "half_open")
	// Its recent refusals still hold it to its share.
	send(3, "[1 2]", "closed")
	equal(t, "changes of state counted", r.metric("cb_state_transitions_total", failing.URL), 5)
}

func TestARestartEmptiesTheIndex(t *testing.T) {
	t.Parallel()
	// The router reads a worker's metadata every 30 s, and at once when a connection fails.
	tests := []struct {
		name    string
		limit   time.Duration
		restart func(*rig)
	}{
		{"seen as a refused connection", 20 * time.Second, func(r *rig) {
			r.workers[0].Kill()
			r.post(chatPath, hello.body())
			r.workers[0].Restart()
		}},
		{"seen as a cut stream", 20 * time.Second, func(r *rig) {
			r.script(heldAtFirstToken(nil))
			r.open(chatPath, hello.streamed()).stream()
			r.workers[0].Restart()
			r.script(nil)
		}},
		{"with no request to see it", time.Minute, func(r *rig) { r.workers[0].Restart() }},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			r, body := newRig(t, 1, debugged), newChat(prose(1000)).body()
			r.ask(chatPath, body)
			equal(t, "the prompt matches before", r.ask(chatPath, body).matchedTokens() > 900, true)
			test.restart(r)
			within(t, test.limit, "the index is empty", func() bool { return r.view(r.workers[0]).CachedTokens == 0 })
			equal(t, "tokens matched after", r.ask(chatPath, body).matchedTokens(), 0)
		})
	}
}

func TestABrokenConnectionAloneKeepsTheIndex(t *testing.T) {
	r, body := newRig(t, 1, router.Options{DebugHeaders: true, Retry: noRetries}), newChat(prose(1000)).body()
	r.ask(chatPath, body)
	for range 2 {
		asked := r.workers[0].Asked("/server_info")
		r.script((*workertest.Call).Drop)
		r.post(chatPath, hello.body()).isError(t, http.StatusBadGateway, "worker_unreachable")
		eventually(t, "the worker has been asked about itself", func() bool { return r.workers[0].Asked("/server_info") > asked })
	}
	r.script(nil)
	equal(t, "the prompt still matches", r.ask(chatPath, body).matchedTokens() > 900, true)
}

func TestStartUpDoesNotWaitForAWorkerThatIsDown(t *testing.T) {
	t.Parallel()
	var untilReady, untilJoined []time.Duration
	for range 3 {
		down, up := newWorkers(t, 1, workertest.Options{Down: true})[0], newWorkers(t, 1, workertest.Options{})[0]
		for _, worker := range []*workertest.Worker{down, up} {
			// A real worker takes a second to pass.
			worker.Override(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }, "/health")
		}
		began := time.Now()
		r := launch(t, router.Options{}, down, up)
		eventually(t, "the router is ready", r.ready)
		untilReady = append(untilReady, time.Since(began))
		for i := range 4 {
			r.ask(chatPath, newChat(prose(100, i)).body())
		}
		equal(t, "attempts on the worker that is down", r.metric("processed_requests_total", down.URL), 0)
		equal(t, "its status", r.view(down).Status, "pending")

		time.Sleep(3 * time.Second)
		down.Restart()
		began = time.Now()
		r.awaitStatus(down, "healthy")
		untilJoined = append(untilJoined, time.Since(began))
	}
	if median(untilReady) > 2*time.Second || median(untilJoined) > 5*time.Second {
		t.Errorf("ready after %v and joined after %v, want 2 s and 5 s at most", untilReady, untilJoined)
	}
}

func TestWithNoWorkerUpTheRouterIsLiveAndNotReady(t *testing.T) {
	r := launch(t, router.Options{Retry: noBackoff}, newWorkers(t, 2, workertest.Options{Down: true})...)
	equal(t, "/health", r.get("/health").is(t, http.StatusOK).body, "OK")
	equal(t, "/liveness", r.get("/liveness").is(t, http.StatusOK).body, "OK")
	contains(t, "/readiness", r.get("/readiness").is(t, http.StatusServiceUnavailable).body, `"status":"not ready"`)
	r.get("/v1/models").isError(t, http.StatusServiceUnavailable, "no_available_workers")
	for _, body := range []string{hello.body(), hello.streamed()} {
		got := r.post(chatPath, body)
		got.isError(t, http.StatusServiceUnavailable, "no_available_workers")
		equal(t, "Retry-After", got.header.Get("Retry-After"), "1")
	}
	contains(t, "a worker's reason", r.view(r.workers[0]).Reason, "refused")
}

func TestAWorkerWithLateMetadataIsPendingThenServes(t *testing.T) {
	t.Parallel()
	late := newWorkers(t, 1, workertest.Options{CapacityTokens: 12_345})[0]
	late.Override(workertest.Status(http.StatusInternalServerError), workertest.InfoRoutes...)
	r := launch(t, router.Options{}, late)
	eventually(t, "the reason is shown", func() bool { return strings.Contains(r.view(late).Reason, "/server_info: 500") })
	for began := time.Now(); time.Since(began) < 30*time.Second; time.Sleep(time.Second) {
		equal(t, "status", r.view(late).Status, "pending")
	}
	late.Override(nil, workertest.InfoRoutes...)
	eventually(t, "the worker has joined, with its tokenizer", func() bool { return r.ready() && r.metric("token_exact") == 1 })
	equal(t, "capacity", r.view(late).CapacityTokens, 12_345)
	equal(t, "reason", r.view(late).Reason, "")
	r.ask(chatPath, hello.body())
}

func TestOlderAndLockedInfoRoutesStillLetAWorkerServe(t *testing.T) {
	workers := newWorkers(t, 2, workertest.Options{CapacityTokens: 12_345})
	older, locked := workers[0], workers[1]
	older.Override(http.NotFound, "/server_info", "/model_info", "/v1/loads")
	locked.Override(workertest.Status(http.StatusUnauthorized), workertest.InfoRoutes...)
	r := serve(t, router.Options{Policy: "round_robin"}, workers...)
	equal(t, "the older worker's capacity", r.view(older).CapacityTokens, 12_345)
	contains(t, "the locked worker's reason", r.view(locked).Reason, "401")
	r.ask(chatPath, hello.body())
	r.ask(chatPath, hello.body())
	equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[1 1]")
}

func TestEveryFormOfAddressWorks(t *testing.T) {
	tests := []struct {
		name    string
		options workertest.Options
		suffix  string
	}{
		{"IPv6", workertest.Options{Host: "::1"}, ""},
		{"a trailing slash", workertest.Options{}, "/"},
		{"https", workertest.Options{TLS: true}, ""},
		{"a path", workertest.Options{PathPrefix: "/pool/a"}, "/"},
		{"all at once", workertest.Options{Host: "::1", TLS: true, PathPrefix: "/a"}, "//"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if test.options.Host != "" {
				listener, err := net.Listen("tcp", "[::1]:0")
				if err != nil {
					t.Skip("this machine has no IPv6 loopback")
				}
				listener.Close()
			}
			worker := newWorkers(t, 1, test.options)[0]
			options := router.Options{WorkerURLs: []string{worker.URL + test.suffix}}
			if test.options.TLS {
				options.WorkerTLS = worker.ClientTLS()
			}
			r := serve(t, options, worker)
			for _, route := range streamingRoutes {
				equal(t, "a reply", r.ask(route.path, route.body("a", false)).body, r.onlyCall().Sent())
				equal(t, "a stream", r.ask(route.path, route.body("a", true)).body, r.onlyCall().Sent())
			}
			r.requireBlameless()
		})
	}
}

func TestAnUntrustedCertificateIsNamed(t *testing.T) {
	r := launch(t, router.Options{Retry: noRetries}, newWorkers(t, 1, workertest.Options{TLS: true})...)
	eventually(t, "the reason is shown", func() bool { return strings.Contains(r.view(r.workers[0]).Reason, "certificate") })
	r.post(chatPath, hello.body()).isError(t, http.StatusServiceUnavailable, "no_available_workers")
	equal(t, "calls on the worker", len(r.calls()), 0)
}
