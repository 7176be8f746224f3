package router_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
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
		if call.Say(workertest.Opening); !call.Stream {
			call.Send(`{"text":`)
		}
		call.Hang()
	}},
}

// awaitLoads waits until GET /workers shows the calls that each worker has open, and total in all.
func (r *rig) awaitLoads(total int) {
	r.t.Helper()
	r.awaitOpen(total)
	eventually(r.t, "each load equals the worker's open calls", func() bool {
		for i, view := range r.fleet().Workers {
			if view.Load != r.workers[i].Open() {
				return false
			}
		}
		return true
	})
}

func TestLoadEqualsTheCallsInFlightThroughCancels(t *testing.T) {
	const calls, wave = 500, 100
	routes := append([]route{{"/v1/responses/resp_1/cancel", `"reason":%q`, false}}, allRoutes...)
	for _, policy := range policies.Names() {
		t.Run(policy, func(t *testing.T) {
			r := newRig(t, 3, router.Options{Policy: policy})
			for round := range calls / wave {
				r.script(stalls[round%len(stalls)].script)
				clients := make([]*wire, wave)
				for i := range clients {
					route := routes[i%len(routes)]
					clients[i] = r.open(route.path, route.body(prose(100, i%7), i%2 == 0))
				}
				r.awaitLoads(wave)
				for i, client := range clients {
					if client.Close(); i == wave/2 {
						r.awaitLoads(wave - 1 - i)
					}
				}
				r.awaitLoads(0)
			}
			equal(t, "calls on the workers", len(r.calls()), calls)
			eventually(t, "each cancel is counted", func() bool { return r.metric("request_errors_total", "client_gone") == calls })
			r.requireBlameless()
		})
	}
}

func TestLoadOutlastsProbeRounds(t *testing.T) {
	for _, policy := range policies.Names() {
		t.Run(policy, func(t *testing.T) {
			r := newRig(t, 2, router.Options{Policy: policy, Probe: health.ProbeOptions{Interval: 2 * time.Millisecond}})
			gate := make(workertest.Gate)
			r.script(heldAtFirstToken(gate))
			var replies []<-chan reply
			for _, route := range allRoutes {
				replies = append(replies, r.start(route.path, route.body("a", true)))
			}
			r.awaitOpen(len(replies))
			for _, worker := range r.workers {
				probes := worker.Asked("/health")
				eventually(t, "20 probes have passed", func() bool { return worker.Asked("/health") >= probes+20 })
				equal(t, "load", r.view(worker).Load, worker.Open())
				equal(t, "the load gauge", r.metric("running_requests", worker.URL), float64(worker.Open()))
			}
			gate.Open()
			for _, pending := range replies {
				receive(t, pending).is(t, http.StatusOK)
			}
			equal(t, "load once the replies are in", r.load(), 0)
		})
	}
}

func TestWorkEndsWhenTheClientLeaves(t *testing.T) {
	const samples = 7
	r := newRig(t, 2, router.Options{Breaker: health.BreakerOptions{FailureThreshold: 1}})
	for _, stall := range stalls {
		for _, body := range []string{hello.body(), hello.streamed()} {
			arrived, closed := make(chan struct{}, samples), make(chan time.Time, samples)
			r.script(func(call *workertest.Call) {
				defer func() { closed <- time.Now() }()
				arrived <- struct{}{}
				stall.script(call)
			})
			var delays []time.Duration
			for range samples {
				client := r.open(chatPath, body)
				receive(t, arrived)
				left := time.Now()
				client.Close()
				delays = append(delays, receive(t, closed).Sub(left))
			}
			if median(delays) > 100*time.Millisecond {
				t.Errorf("a worker silent %s was let go after %v, want 100ms at most", stall.name, delays)
			}
		}
	}
	eventually(t, "each call is counted", func() bool { return r.metric("requests_total") == float64(2*samples*len(stalls)) })
	equal(t, "calls on the workers", len(r.calls()), 2*samples*len(stalls))
	r.requireBlameless()
}

func TestAClientThatLeavesDuringBackoffIsNotRetried(t *testing.T) {
	r := newRig(t, 1, router.Options{Retry: router.RetryOptions{InitialBackoff: time.Hour, MaxBackoff: time.Hour}})
	r.script(queueFull)
	client := r.open(chatPath, hello.body())
	eventually(t, "the first attempt is over", func() bool { return len(r.calls()) == 1 && r.load() == 0 })
	client.Close()
	eventually(t, "the request has ended", func() bool { return r.metric("request_errors_total", "client_gone") == 1 })
	equal(t, "calls on the worker", len(r.calls()), 1)
}
