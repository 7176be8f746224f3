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
	rt.OnFakeTime(t, func(t *testing.T) {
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
	})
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

func TestTheBreakerTripsAndRecovers(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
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
	})
}

func TestARestartThatARequestMeetsEmptiesTheIndex(t *testing.T) {
	t.Parallel()
	tests := []struct {
		name    string
		restart func(*rt.Rig)
	}{
		{"seen as a refused connection", func(r *rt.Rig) {
			r.Workers[0].Kill()
			r.Post(rt.ChatPath, rt.Hello.Body())
			r.Workers[0].Restart()
		}},
		{"seen as a cut stream", func(r *rt.Rig) {
			r.Script(rt.HeldAtFirstToken(nil))
			r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
			r.Workers[0].Restart()
			r.Script(nil)
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			r, body := rt.New(t, 1, rt.Debugged), rt.NewChat(rt.Prose(1000)).Body()
			r.Ask(rt.ChatPath, body)
			rt.Equal(t, "the prompt matches before", r.Ask(rt.ChatPath, body).MatchedTokens() > 900, true)
			test.restart(r)
			// The metadata is not due again for 30 s.
			rt.Within(t, 20*time.Second, "the index is empty", func() bool { return r.View(r.Workers[0]).CachedTokens == 0 })
			rt.Equal(t, "tokens matched after", r.Ask(rt.ChatPath, body).MatchedTokens(), 0)
		})
	}
}

func TestABrokenConnectionAloneKeepsTheIndex(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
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
	})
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
