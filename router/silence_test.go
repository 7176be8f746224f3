package router_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// rareProbes leaves a silence to be found by the requests that wait. A freeze then takes under 2 s to show.
var rareProbes = health.ProbeOptions{Interval: time.Hour, Timeout: 200 * time.Millisecond, FailureThreshold: 2}

func TestAFrozenWorkersStreamsAreCutAndItsOtherRequestsMoved(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 2, rt.InOrder(router.Options{Probe: rareProbes}))
	frozen := r.Workers[0]
	frozen.Script(rt.HeldAtFirstToken(nil))
	begun, waiting := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream(), r.Start(rt.ChatPath, rt.Hello.Body())
	r.AwaitOpen(2)
	frozen.Freeze()
	endsInError(t, begun.Finish(), "stream_cut")
	rt.Contains(t, "the waiting request's reply", rt.Receive(t, waiting).Is(t, http.StatusOK).Body, workertest.Opening)
	rt.Equal(t, "its status", r.View(frozen).Status, "unhealthy")
	rt.Equal(t, "it is shown as silent", r.Metric("worker_silent", frozen.URL), 1)
	rt.Eventually(t, "its connections are closed", func() bool { return frozen.Open() == 0 })
}

func TestWhatOnlyTheHTTPProcessAnswersIsNoSignOfLife(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 2, rt.InOrder(router.Options{Probe: rareProbes}))
	hung := r.Workers[0]
	hung.Override(workertest.Silence, "/health")
	hung.Script(func(call *workertest.Call) {
		if call.Stream {
			call.Begin()
			call.Hang()
		}
		call.Answer()
	})
	rt.Eventually(t, "the worker is found silent", func() bool {
		r.Ask("/tokenize", `{"prompt":"a"}`)
		r.Open(rt.ResponsesPath, `{"input":"a","stream":true}`)
		return r.Metric("worker_silent", hung.URL) == 1
	})
}
