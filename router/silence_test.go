package router_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// rareProbes leaves a silence to be found by the requests that wait. A freeze then takes about 3 s to show.
var rareProbes = health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond}

func (r *rig) awaitSilent(count int) {
	r.t.Helper()
	eventually(r.t, "the workers are found silent", func() bool { return r.metric("worker_silent") == float64(count) })
}

func TestAFrozenWorkerLosesItsRequestsWithin30SecondsByDefault(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, inOrder(router.Options{}))
	frozen, peer := r.workers[0], r.workers[1]
	frozen.Script(heldAtFirstToken(nil))
	begun := r.open(chatPath, hello.streamed()).stream()
	thaw, began := frozen.Freeze(), time.Now()
	waiting := []<-chan reply{r.start(chatPath, newChat(prose(3000)).body()), r.start("/generate", streamingRoutes[0].body("a", true))}
	r.awaitOpen(3)

	r.awaitSilent(1)
	contains(t, "its reason", r.view(frozen).Reason, "new requests avoid it")
	equal(t, "a new request's worker", r.servedBy(r.ask(chatPath, hello.body())), peer)
	equal(t, "its calls, which have yet to move", frozen.Open(), 3)

	endsInError(t, begun.finish(), "stream_cut")
	for _, pending := range waiting {
		contains(t, "a waiting request's reply", receive(t, pending).is(t, http.StatusOK).body, workertest.Opening)
	}
	if took := time.Since(began); took > 30*time.Second {
		t.Errorf("its requests left it after %v", took)
	}
	equal(t, "its status", r.view(frozen).Status, "unhealthy")
	thaw.Open()
	r.awaitStatus(frozen, "healthy")
	equal(t, "its reason afterwards", r.view(frozen).Reason, "")
}

func TestWhatOnlyTheHTTPProcessAnswersIsNoSignOfLife(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, inOrder(router.Options{Probe: rareProbes}))
	hung := r.workers[0]
	hung.Override(workertest.Silence, "/health")
	hung.Script(func(call *workertest.Call) {
		if call.Stream {
			call.Begin()
			call.Hang()
		}
		call.Answer()
	})
	eventually(t, "the worker is found silent", func() bool {
		r.ask("/tokenize", `{"prompt":"a"}`)
		r.open(responsesPath, `{"input":"a","stream":true}`)
		return r.metric("worker_silent", hung.URL) == 1
	})
}

func TestALongPrefillIsNotTakenForAFreeze(t *testing.T) {
	t.Parallel()
	r, gate := newRig(t, 2, inOrder(router.Options{Probe: rareProbes})), make(workertest.Gate)
	busy := r.workers[0]
	busy.Override(workertest.Silence, "/health")
	busy.Script(heldInPrefill(gate))
	long := r.start(chatPath, newChat(prose(100_000)).streamed())
	r.awaitOpen(1)
	behind := r.start(chatPath, hello.body())
	time.Sleep(10 * time.Second)
	equal(t, "workers found silent", r.metric("worker_silent"), 0)
	gate.Open()
	receive(t, long).is(t, http.StatusOK)
	receive(t, behind).is(t, http.StatusOK)
	equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[2 0]")
}

func TestAFirstPrefillOnACPUIsNotTakenForAFreeze(t *testing.T) {
	t.Parallel()
	workers := newWorkers(t, 2, workertest.Options{Info: map[string]any{"device": "cpu"}})
	r, gate := serve(t, inOrder(router.Options{Probe: rareProbes}), workers...), make(workertest.Gate)
	workers[0].Script(heldInPrefill(gate))
	pending := r.start(chatPath, newChat(prose(1000)).body())
	time.Sleep(2 * time.Second) // in the engine's queue
	workers[0].Override(workertest.Silence, "/health")
	time.Sleep(8 * time.Second)
	gate.Open()
	equal(t, "its worker", r.servedBy(receive(t, pending).is(t, http.StatusOK)), workers[0])
}

func TestALongAnswerWithoutAStreamIsNotTakenForAFreeze(t *testing.T) {
	t.Parallel()
	for name, probe := range map[string]http.HandlerFunc{
		"its probes are slow": func(http.ResponseWriter, *http.Request) { time.Sleep(2 * rareProbes.Timeout) },
		"it is draining":      workertest.Status(http.StatusServiceUnavailable),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, gate := newRig(t, 2, inOrder(router.Options{Probe: health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond, FailureThreshold: 10}})), make(workertest.Gate)
			r.workers[0].Override(probe, "/health")
			r.workers[0].Script(heldInPrefill(gate))
			pending := r.start(chatPath, hello.body())
			time.Sleep(10 * time.Second)
			gate.Open()
			equal(t, "its worker", r.servedBy(receive(t, pending).is(t, http.StatusOK)), r.workers[0])
		})
	}
}

func TestAPausedFleetKeepsItsWork(t *testing.T) {
	t.Parallel()
	// Two of the workers are idle, so only asking shows that they are paused too.
	probes := health.ProbeOptions{Interval: time.Hour, Timeout: 500 * time.Millisecond, FailureThreshold: 8}
	r, gate := newRig(t, 3, inOrder(router.Options{Probe: probes})), make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	begun, waiting := r.open(chatPath, hello.streamed()).stream(), r.start(chatPath, newChat("Another?").body())
	r.awaitOpen(2)
	var thaws []workertest.Gate
	for _, worker := range r.workers {
		thaws = append(thaws, worker.Freeze())
	}
	r.awaitSilent(3)
	time.Sleep(6 * time.Second)
	equal(t, "ready", r.ready(), true)

	// The others go on first.
	thaws[1].Open()
	thaws[2].Open()
	r.awaitSilent(1)
	time.Sleep(time.Second)
	thaws[0].Open()
	gate.Open()
	contains(t, "the stream", begun.finish().is(t, http.StatusOK).body, "[DONE]")
	receive(t, waiting).is(t, http.StatusOK)
	equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[2 0 0]")
}

func TestWorkMovesOnlyToAWorkerThatHasShownLife(t *testing.T) {
	t.Parallel()
	// With many peers, not all are asked. The policy would take the last, which is frozen too.
	options := router.Options{Probe: rareProbes, NewPolicy: lastCandidate}
	r := newRig(t, 12, options)
	defer r.workers[11].Freeze().Open()
	defer r.workers[10].Freeze().Open()
	// They outnumber the peers that are asked, so they cannot be kept apart as suspects.
	gate := make(workertest.Gate)
	r.script(heldInPrefill(gate))
	var pending []<-chan reply
	for i := range 10 {
		pending = append(pending, r.start(chatPath, newChat(prose(10, i)).body()))
	}
	r.awaitCalls(20)
	gate.Open()
	for _, moved := range pending {
		receive(t, moved).is(t, http.StatusOK)
	}
	equal(t, "calls on the two frozen workers", fmt.Sprint(r.shares()[10:]), "[0 10]")
}

func TestWithoutHealthChecksSilenceMovesAndEndsNothing(t *testing.T) {
	t.Parallel()
	probes := rareProbes
	probes.Disabled = true
	r, gate := newRig(t, 2, inOrder(router.Options{Probe: probes})), make(workertest.Gate)
	silent := r.workers[0]
	silent.Script(heldAtFirstToken(gate))
	begun := r.open(chatPath, hello.streamed()).stream()
	thaw, waiting := silent.Freeze(), r.start(chatPath, hello.body())
	r.awaitOpen(2)
	r.removeWorker(silent)
	for began := time.Now(); time.Since(began) < 6*time.Second; time.Sleep(100 * time.Millisecond) {
		r.ask(chatPath, hello.body())
	}
	thaw.Open()
	gate.Open()
	contains(t, "the stream", begun.finish().is(t, http.StatusOK).body, "[DONE]")
	equal(t, "the waiting request's worker", r.servedBy(receive(t, waiting).is(t, http.StatusOK)), silent)
	equal(t, "probes", silent.Asked("/health"), 0)
}
