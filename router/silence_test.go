package router_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// rareProbes leaves a silence to be found by the requests that wait. A freeze then takes about 3 s to show.
var rareProbes = health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond}

func awaitSilent(r *rt.Rig, count int) {
	r.T.Helper()
	rt.Eventually(r.T, "the workers are found silent", func() bool { return r.Metric("worker_silent") == float64(count) })
}

func TestAFrozenWorkerLosesItsRequestsWithin30SecondsByDefault(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 2, rt.InOrder(router.Options{}))
	frozen, peer := r.Workers[0], r.Workers[1]
	frozen.Script(rt.HeldAtFirstToken(nil))
	begun := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	thaw, began := frozen.Freeze(), time.Now()
	waiting := []<-chan rt.Reply{r.Start(rt.ChatPath, rt.NewChat(rt.Prose(3000)).Body()), r.Start("/generate", rt.StreamingRoutes[0].Body("a", true))}
	r.AwaitOpen(3)

	awaitSilent(r, 1)
	rt.Contains(t, "its reason", r.View(frozen).Reason, "new requests avoid it")
	rt.Equal(t, "a new request's worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), peer)
	rt.Equal(t, "its calls, which have yet to move", frozen.Open(), 3)

	endsInError(t, begun.Finish(), "stream_cut")
	for _, pending := range waiting {
		rt.Contains(t, "a waiting request's reply", rt.Receive(t, pending).Is(t, http.StatusOK).Body, workertest.Opening)
	}
	if took := time.Since(began); took > 30*time.Second {
		t.Errorf("its requests left it after %v", took)
	}
	rt.Equal(t, "its status", r.View(frozen).Status, "unhealthy")
	thaw.Open()
	r.AwaitStatus(frozen, "healthy")
	rt.Equal(t, "its reason afterwards", r.View(frozen).Reason, "")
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

func TestALongPrefillIsNotTakenForAFreeze(t *testing.T) {
	t.Parallel()
	r, gate := rt.New(t, 2, rt.InOrder(router.Options{Probe: rareProbes})), make(workertest.Gate)
	busy := r.Workers[0]
	busy.Override(workertest.Silence, "/health")
	busy.Script(rt.HeldInPrefill(gate))
	long := r.Start(rt.ChatPath, rt.NewChat(rt.Prose(100_000)).Streamed())
	r.AwaitOpen(1)
	behind := r.Start(rt.ChatPath, rt.Hello.Body())
	time.Sleep(10 * time.Second)
	rt.Equal(t, "workers found silent", r.Metric("worker_silent"), 0)
	gate.Open()
	rt.Receive(t, long).Is(t, http.StatusOK)
	rt.Receive(t, behind).Is(t, http.StatusOK)
	rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[2 0]")
}

func TestAFirstPrefillOnACPUIsNotTakenForAFreeze(t *testing.T) {
	t.Parallel()
	workers := rt.NewWorkers(t, 2, workertest.Options{Info: map[string]any{"device": "cpu"}})
	r, gate := rt.Serve(t, rt.InOrder(router.Options{Probe: rareProbes}), workers...), make(workertest.Gate)
	workers[0].Script(rt.HeldInPrefill(gate))
	pending := r.Start(rt.ChatPath, rt.NewChat(rt.Prose(1000)).Body())
	time.Sleep(2 * time.Second) // in the engine's queue
	workers[0].Override(workertest.Silence, "/health")
	time.Sleep(8 * time.Second)
	gate.Open()
	rt.Equal(t, "its worker", r.ServedBy(rt.Receive(t, pending).Is(t, http.StatusOK)), workers[0])
}

func TestALongAnswerWithoutAStreamIsNotTakenForAFreeze(t *testing.T) {
	t.Parallel()
	for name, probe := range map[string]http.HandlerFunc{
		"its probes are slow": func(http.ResponseWriter, *http.Request) { time.Sleep(2 * rareProbes.Timeout) },
		"it is draining":      workertest.Status(http.StatusServiceUnavailable),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, gate := rt.New(t, 2, rt.InOrder(router.Options{Probe: health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond, FailureThreshold: 10}})), make(workertest.Gate)
			r.Workers[0].Override(probe, "/health")
			r.Workers[0].Script(rt.HeldInPrefill(gate))
			pending := r.Start(rt.ChatPath, rt.Hello.Body())
			time.Sleep(10 * time.Second)
			gate.Open()
			rt.Equal(t, "its worker", r.ServedBy(rt.Receive(t, pending).Is(t, http.StatusOK)), r.Workers[0])
		})
	}
}

func TestAPausedFleetKeepsItsWork(t *testing.T) {
	t.Parallel()
	// Two of the workers are idle, so only asking shows that they are paused too.
	probes := health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond, FailureThreshold: 8}
	r, gate := rt.New(t, 3, rt.InOrder(router.Options{Probe: probes})), make(workertest.Gate)
	r.Script(rt.HeldAtFirstToken(gate))
	begun, waiting := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream(), r.Start(rt.ChatPath, rt.NewChat("Another?").Body())
	r.AwaitOpen(2)
	var thaws []workertest.Gate
	for _, worker := range r.Workers {
		thaws = append(thaws, worker.Freeze())
	}
	awaitSilent(r, 3)
	time.Sleep(6 * time.Second)
	rt.Equal(t, "ready", r.Ready(), true)

	// The others go on first.
	thaws[1].Open()
	thaws[2].Open()
	awaitSilent(r, 1)
	time.Sleep(time.Second)
	thaws[0].Open()
	gate.Open()
	rt.Contains(t, "the stream", begun.Finish().Is(t, http.StatusOK).Body, "[DONE]")
	rt.Receive(t, waiting).Is(t, http.StatusOK)
	rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[2 0 0]")
}

func TestWorkMovesOnlyToAWorkerThatHasShownLife(t *testing.T) {
	t.Parallel()
	// With many peers, not all are asked. The policy would take the last, which is frozen too.
	options := router.Options{Probe: rareProbes, NewPolicy: rt.LastCandidate}
	r := rt.New(t, 12, options)
	defer r.Workers[11].Freeze().Open()
	defer r.Workers[10].Freeze().Open()
	// They outnumber the peers that are asked, so they cannot be quarantined on separate workers.
	gate := make(workertest.Gate)
	r.Script(rt.HeldInPrefill(gate))
	var pending []<-chan rt.Reply
	for i := range 10 {
		pending = append(pending, r.Start(rt.ChatPath, rt.NewChat(rt.Prose(10, i)).Body()))
	}
	awaitCalls(r, 20)
	gate.Open()
	for _, moved := range pending {
		rt.Receive(t, moved).Is(t, http.StatusOK)
	}
	rt.Equal(t, "calls on the two frozen workers", fmt.Sprint(r.Shares()[10:]), "[0 10]")
}

func TestWithoutHealthChecksSilenceMovesAndEndsNothing(t *testing.T) {
	t.Parallel()
	probes := rareProbes
	probes.Disabled = true
	r, gate := rt.New(t, 2, rt.InOrder(router.Options{Probe: probes})), make(workertest.Gate)
	silent := r.Workers[0]
	silent.Script(rt.HeldAtFirstToken(gate))
	begun := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	thaw, waiting := silent.Freeze(), r.Start(rt.ChatPath, rt.Hello.Body())
	r.AwaitOpen(2)
	r.RemoveWorker(silent)
	for began := time.Now(); time.Since(began) < 6*time.Second; time.Sleep(100 * time.Millisecond) {
		r.Ask(rt.ChatPath, rt.Hello.Body())
	}
	thaw.Open()
	gate.Open()
	rt.Contains(t, "the stream", begun.Finish().Is(t, http.StatusOK).Body, "[DONE]")
	rt.Equal(t, "the waiting request's worker", r.ServedBy(rt.Receive(t, waiting).Is(t, http.StatusOK)), silent)
	rt.Equal(t, "probes", silent.Asked("/health"), 0)
}
