package router_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// stalls are the points at which a worker can fall silent.
var stalls = []struct {
	name   string
	script func(*workertest.Call)
}{
	{"before its headers", (*workertest.Call).Hang},
	{"after its headers", func(call *workertest.Call) {
		call.Send("")
		call.Hang()
	}},
	{"in its answer", func(call *workertest.Call) {
		call.Say(workertest.Opening)
		if !call.Stream {
			call.Send(`{"text":`)
		}
		call.Hang()
	}},
}

// awaitLoads waits until GET /workers shows the calls that each worker has open, and total in all.
func awaitLoads(r *rt.Rig, total int) {
	r.T.Helper()
	r.AwaitOpen(total)
	rt.Eventually(r.T, "each load equals the worker's open calls", func() bool {
		for i, view := range r.Fleet().Workers {
			if view.Load != r.Workers[i].Open() {
				return false
			}
		}
		return true
	})
}

func TestLoadEqualsTheCallsInFlightThroughCancels(t *testing.T) {
	routes := append([]rt.Route{{Path: "/v1/responses/resp_1/cancel", Fields: `"reason":%q`}}, rt.AllRoutes...)
	for _, policy := range policies.Names() {
		t.Run(policy, func(t *testing.T) {
			// Each policy meets every route, streamed and not, at every stall. The default also meets a crowd.
			rounds, wave := len(stalls), 2*len(routes)
			if policy == policies.Default {
				rounds, wave = 5, 100
			}
			r, calls := rt.New(t, 3, router.Options{Policy: policy}), rounds*wave
			for round := range rounds {
				r.Script(stalls[round%len(stalls)].script)
				clients := make([]*rt.Wire, wave)
				for i := range clients {
					route := routes[i%len(routes)]
					clients[i] = r.Open(route.Path, route.Body(rt.Prose(100, i%7), i%2 == 0))
				}
				awaitLoads(r, wave)
				for i, client := range clients {
					client.Close()
					if i == wave/2 {
						awaitLoads(r, wave-1-i)
					}
				}
				awaitLoads(r, 0)
			}
			rt.Equal(t, "calls on the workers", len(r.Calls()), calls)
			rt.Eventually(t, "each cancel is counted", func() bool { return r.Metric("request_errors_total", "client_gone") == float64(calls) })
			r.RequireBlameless()
		})
	}
}

func TestLoadOutlastsProbeRounds(t *testing.T) {
	for _, policy := range policies.Names() {
		t.Run(policy, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r := rt.New(t, 2, router.Options{Policy: policy, Probe: health.ProbeOptions{Interval: 2 * time.Millisecond}})
				gate := make(workertest.Gate)
				r.Script(rt.HeldAtFirstToken(gate))
				var replies []<-chan rt.Reply
				for _, route := range rt.AllRoutes {
					replies = append(replies, r.Start(route.Path, route.Body("a", true)))
				}
				r.AwaitOpen(len(replies))
				probes := []int{r.Workers[0].Asked("/health"), r.Workers[1].Asked("/health")}
				for i, worker := range r.Workers {
					rt.Eventually(t, "20 probes have passed", func() bool { return worker.Asked("/health") >= probes[i]+20 })
					rt.Equal(t, "load", r.View(worker).Load, worker.Open())
					rt.Equal(t, "the load gauge", r.Metric("running_requests", worker.URL), float64(worker.Open()))
				}
				gate.Open()
				for _, pending := range replies {
					rt.Receive(t, pending).Is(t, http.StatusOK)
				}
				rt.Equal(t, "load once the replies are in", r.Load(), 0)
			})
		})
	}
}

func TestWorkEndsWhenTheClientLeaves(t *testing.T) {
	const samples = 7
	r := rt.New(t, 2, router.Options{Breaker: health.BreakerOptions{FailureThreshold: 1}})
	for _, stall := range stalls {
		for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
			arrived, closed := make(chan struct{}, samples), make(chan time.Time, samples)
			r.Script(func(call *workertest.Call) {
				defer func() { closed <- time.Now() }()
				arrived <- struct{}{}
				stall.script(call)
			})
			var delays []time.Duration
			for range samples {
				client := r.Open(rt.ChatPath, body)
				rt.Receive(t, arrived)
				left := time.Now()
				client.Close()
				delays = append(delays, rt.Receive(t, closed).Sub(left))
			}
			if rt.Median(delays) > 100*time.Millisecond {
				t.Errorf("a worker silent %s was let go after %v, want 100ms at most", stall.name, delays)
			}
		}
	}
	rt.Eventually(t, "each call is counted", func() bool { return r.Metric("requests_total") == float64(2*samples*len(stalls)) })
	rt.Equal(t, "calls on the workers", len(r.Calls()), 2*samples*len(stalls))
	r.RequireBlameless()
}

func TestAClientThatLeavesDuringBackoffIsNotRetried(t *testing.T) {
	r := rt.New(t, 1, router.Options{Retry: router.RetryOptions{InitialBackoff: time.Hour, MaxBackoff: time.Hour}})
	r.Script(rt.QueueFull)
	client := r.Open(rt.ChatPath, rt.Hello.Body())
	rt.Eventually(t, "the first attempt is over", func() bool { return len(r.Calls()) == 1 && r.Load() == 0 })
	client.Close()
	rt.Eventually(t, "the request has ended", func() bool { return r.Metric("request_errors_total", "client_gone") == 1 })
	rt.Equal(t, "calls on the worker", len(r.Calls()), 1)
}
