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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// quickProbes scales the default 5 s timeout down to a tenth.
var quickProbes = health.ProbeOptions{Interval: 20 * time.Millisecond, Timeout: 500 * time.Millisecond}

func TestSlowProbesEjectOnlyAWorkerThatIsWhollySilent(t *testing.T) {
	t.Parallel()
	r, silence := rt.New(t, 1, router.Options{Probe: quickProbes}), make(workertest.Gate)
	worker := r.Workers[0]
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
	r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	worker.Override(workertest.Silence, "/health")
	probes := worker.Asked("/health")
	rt.Eventually(t, "eight probes have timed out", func() bool { return worker.Asked("/health") > probes+8 })
	rt.Lacks(t, "the log", r.Log.String(), "unhealthy")
	rt.Equal(t, "ready while tokens flow", r.Ready(), true)

	silence.Open()
	r.AwaitStatus(worker, "unhealthy")
	rt.Contains(t, "the reason", r.View(worker).Reason, "/health")
	rt.Equal(t, "ready with a silent worker", r.Ready(), false)
	worker.Override(nil, "/health")
	r.AwaitStatus(worker, "healthy")
}

func TestADrainingWorkerFinishesItsStreamAndGetsNoMore(t *testing.T) {
	r := rt.New(t, 2, rt.InOrder(router.Options{Probe: health.ProbeOptions{Interval: 5 * time.Millisecond}}))
	draining, gate := r.Workers[0], make(workertest.Gate)
	draining.Script(rt.HeldInPrefill(gate))
	pending := r.Start(rt.ChatPath, rt.Hello.Streamed())
	r.AwaitOpen(1)
	draining.Override(workertest.Status(http.StatusServiceUnavailable), "/health")
	r.AwaitStatus(draining, "unhealthy")
	rt.Equal(t, "a new request's worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())).URL, r.Workers[1].URL)
	gate.Open()
	rt.Equal(t, "the old request's worker", r.ServedBy(rt.Receive(t, pending).Is(t, http.StatusOK)).URL, draining.URL)
}

func TestWorkersThatAllLookDownAreStillTried(t *testing.T) {
	r := rt.New(t, 2, router.Options{Probe: health.ProbeOptions{Interval: 5 * time.Millisecond, Endpoint: "/ready"}})
	for _, worker := range r.Workers {
		worker.Override(workertest.Status(http.StatusInternalServerError), "/ready")
		r.AwaitStatus(worker, "unhealthy")
	}
	rt.Equal(t, "ready", r.Ready(), false)
	r.Ask(rt.ChatPath, rt.Hello.Body())
}

func TestDisabledProbesAreNotSent(t *testing.T) {
	r := rt.New(t, 1, router.Options{Probe: health.ProbeOptions{Disabled: true, Interval: time.Millisecond}})
	r.Ask(rt.ChatPath, rt.Hello.Body())
	rt.Equal(t, "probes", r.Workers[0].Asked("/health"), 0)
}

func TestTheBreakerTripsAndRecovers(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 2, rt.InOrder(router.Options{Breaker: health.BreakerOptions{FailureThreshold: 3, SuccessThreshold: 2, Pause: 4 * time.Second}}))
	failing := r.Workers[0]
	send := func(calls int, wantShares, wantBreaker string) {
		t.Helper()
		for range calls {
			r.Ask(rt.ChatPath, rt.Hello.Body())
		}
		rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), wantShares)
		rt.Equal(t, "the breaker", r.View(failing).Breaker, wantBreaker)
		r.ForgetCalls()
	}
	awaitTrial := func() {
		rt.Eventually(t, "the pause is over", func() bool { return r.View(failing).Breaker == "half_open" })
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
	rt.Equal(t, "changes of state counted", r.Metric("cb_state_transitions_total", failing.URL), 5)
}

func TestARestartEmptiesTheIndex(t *testing.T) {
	t.Parallel()
	// The router reads a worker's metadata every 30 s, and at once when a connection fails.
	tests := []struct {
		name    string
		limit   time.Duration
		restart func(*rt.Rig)
	}{
		{"seen as a refused connection", 20 * time.Second, func(r *rt.Rig) {
			r.Workers[0].Kill()
			r.Post(rt.ChatPath, rt.Hello.Body())
			r.Workers[0].Restart()
		}},
		{"seen as a cut stream", 20 * time.Second, func(r *rt.Rig) {
			r.Script(rt.HeldAtFirstToken(nil))
			r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
			r.Workers[0].Restart()
			r.Script(nil)
		}},
		{"with no request to see it", time.Minute, func(r *rt.Rig) { r.Workers[0].Restart() }},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			r, body := rt.New(t, 1, rt.Debugged), rt.NewChat(rt.Prose(1000)).Body()
			r.Ask(rt.ChatPath, body)
			rt.Equal(t, "the prompt matches before", r.Ask(rt.ChatPath, body).MatchedTokens() > 900, true)
			test.restart(r)
			rt.Within(t, test.limit, "the index is empty", func() bool { return r.View(r.Workers[0]).CachedTokens == 0 })
			rt.Equal(t, "tokens matched after", r.Ask(rt.ChatPath, body).MatchedTokens(), 0)
		})
	}
}

func TestABrokenConnectionAloneKeepsTheIndex(t *testing.T) {
	r, body := rt.New(t, 1, router.Options{DebugHeaders: true, Retry: rt.NoRetries}), rt.NewChat(rt.Prose(1000)).Body()
	r.Ask(rt.ChatPath, body)
	for range 2 {
		asked := r.Workers[0].Asked("/server_info")
		r.Script((*workertest.Call).Drop)
		r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusBadGateway, "worker_unreachable")
		rt.Eventually(t, "the worker has been asked about itself", func() bool { return r.Workers[0].Asked("/server_info") > asked })
	}
	r.Script(nil)
	rt.Equal(t, "the prompt still matches", r.Ask(rt.ChatPath, body).MatchedTokens() > 900, true)
}

func TestStartUpDoesNotWaitForAWorkerThatIsDown(t *testing.T) {
	t.Parallel()
	var untilReady, untilJoined []time.Duration
	for range 3 {
		down, up := rt.NewWorkers(t, 1, workertest.Options{Down: true})[0], rt.NewWorkers(t, 1, workertest.Options{})[0]
		for _, worker := range []*workertest.Worker{down, up} {
			// A real worker takes a second to pass.
			worker.Override(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }, "/health")
		}
		began := time.Now()
		r := rt.Launch(t, router.Options{}, down, up)
		rt.Eventually(t, "the router is ready", r.Ready)
		untilReady = append(untilReady, time.Since(began))
		for i := range 4 {
			r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(100, i)).Body())
		}
		rt.Equal(t, "attempts on the worker that is down", r.Metric("processed_requests_total", down.URL), 0)
		rt.Equal(t, "its status", r.View(down).Status, "pending")

		time.Sleep(3 * time.Second)
		down.Restart()
		began = time.Now()
		r.AwaitStatus(down, "healthy")
		untilJoined = append(untilJoined, time.Since(began))
	}
	if rt.Median(untilReady) > 2*time.Second || rt.Median(untilJoined) > 5*time.Second {
		t.Errorf("ready after %v and joined after %v, want 2 s and 5 s at most", untilReady, untilJoined)
	}
}

func TestWithNoWorkerUpTheRouterIsLiveAndNotReady(t *testing.T) {
	r := rt.Launch(t, router.Options{Retry: rt.NoBackoff}, rt.NewWorkers(t, 2, workertest.Options{Down: true})...)
	rt.Equal(t, "/health", r.Get("/health").Is(t, http.StatusOK).Body, "OK")
	rt.Equal(t, "/liveness", r.Get("/liveness").Is(t, http.StatusOK).Body, "OK")
	rt.Contains(t, "/readiness", r.Get("/readiness").Is(t, http.StatusServiceUnavailable).Body, `"status":"not ready"`)
	r.Get("/v1/models").IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
		got := r.Post(rt.ChatPath, body)
		got.IsError(t, http.StatusServiceUnavailable, "no_available_workers")
		rt.Equal(t, "Retry-After", got.Header.Get("Retry-After"), "1")
	}
	rt.Contains(t, "a worker's reason", r.View(r.Workers[0]).Reason, "refused")
}

func TestAWorkerWithLateMetadataIsPendingThenServes(t *testing.T) {
	t.Parallel()
	late := rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: 12_345})[0]
	late.Override(workertest.Status(http.StatusInternalServerError), workertest.InfoRoutes...)
	r := rt.Launch(t, router.Options{}, late)
	rt.Eventually(t, "the reason is shown", func() bool { return strings.Contains(r.View(late).Reason, "/server_info: 500") })
	for began := time.Now(); time.Since(began) < 30*time.Second; time.Sleep(time.Second) {
		rt.Equal(t, "status", r.View(late).Status, "pending")
	}
	late.Override(nil, workertest.InfoRoutes...)
	rt.Eventually(t, "the worker has joined, with its tokenizer", func() bool { return r.Ready() && r.Metric("token_exact") == 1 })
	rt.Equal(t, "capacity", r.View(late).CapacityTokens, 12_345)
	rt.Equal(t, "reason", r.View(late).Reason, "")
	r.Ask(rt.ChatPath, rt.Hello.Body())
}

func TestOlderAndLockedInfoRoutesStillLetAWorkerServe(t *testing.T) {
	workers := rt.NewWorkers(t, 2, workertest.Options{CapacityTokens: 12_345})
	older, locked := workers[0], workers[1]
	older.Override(http.NotFound, "/server_info", "/model_info", "/v1/loads")
	locked.Override(workertest.Status(http.StatusUnauthorized), workertest.InfoRoutes...)
	r := rt.Serve(t, router.Options{Policy: "round_robin"}, workers...)
	rt.Equal(t, "the older worker's capacity", r.View(older).CapacityTokens, 12_345)
	rt.Contains(t, "the locked worker's reason", r.View(locked).Reason, "401")
	r.Ask(rt.ChatPath, rt.Hello.Body())
	r.Ask(rt.ChatPath, rt.Hello.Body())
	rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 1]")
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
			worker := rt.NewWorkers(t, 1, test.options)[0]
			options := router.Options{WorkerURLs: []string{worker.URL + test.suffix}}
			if test.options.TLS {
				options.WorkerTLS = worker.ClientTLS()
			}
			r := rt.Serve(t, options, worker)
			for _, route := range rt.StreamingRoutes {
				rt.Equal(t, "a reply", r.Ask(route.Path, route.Body("a", false)).Body, r.OnlyCall().Sent())
				rt.Equal(t, "a stream", r.Ask(route.Path, route.Body("a", true)).Body, r.OnlyCall().Sent())
			}
			r.RequireBlameless()
		})
	}
}

func TestAnUntrustedCertificateIsNamed(t *testing.T) {
	r := rt.Launch(t, router.Options{Retry: rt.NoRetries}, rt.NewWorkers(t, 1, workertest.Options{TLS: true})...)
	rt.Eventually(t, "the reason is shown", func() bool { return strings.Contains(r.View(r.Workers[0]).Reason, "certificate") })
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
}
