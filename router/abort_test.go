package router_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func named(rid string) string { return with(hello.streamed(), `"rid":"`+rid+`"`) }

// abort returns whether the router found the request.
func (r *rig) abort(rid string, headers ...string) bool {
	r.t.Helper()
	return jsonAt(r.ask("/abort_request", `{"rid":"`+rid+`"}`, headers...).body, "found") == "true"
}

func (r *rig) aborts() string {
	var told [][]string
	for _, worker := range r.workers {
		told = append(told, worker.Aborts())
	}
	return fmt.Sprint(told)
}

func TestOnlyTheWorkerOfAnAbortedRequestIsTold(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 2, rotating)
	r.script(heldAtFirstToken(nil))
	short, long := r.open(chatPath, named("x1")).stream(), r.open(chatPath, named("x10")).stream()
	equal(t, "an id that only starts theirs is found", r.abort("x"), false)
	equal(t, "x1 is found", r.abort("x1"), true)
	contains(t, "its stream", short.finish().is(t, http.StatusOK).body, "[DONE]")
	equal(t, "x1 is found once it has ended", r.abort("x1"), false)
	equal(t, "the aborts on each worker", r.aborts(), "[[x1] []]")
	equal(t, "calls on x10's worker", r.servedBy(long.got).Open(), 1)

	r.removeWorker(r.servedBy(long.got))
	equal(t, "workers told to abort all", jsonAt(r.ask("/abort_request", `{"abort_all":true}`).body, "workers_told"), "2")
	contains(t, "the stream on a draining worker", long.finish().is(t, http.StatusOK).body, "[DONE]")
	r.post("/abort_request", `{"rid":1}`).isError(t, http.StatusBadRequest, "bad_request")
}

func TestARequestIsAbortedByAnyOfItsIDs(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	r.script(heldAtFirstToken(nil))
	for _, route := range pairRoutes {
		streaming := r.open(route.path, route.body("a", true)).stream()
		equal(t, route.path+": the id in its events is found", r.abort(r.onlyCall().ID), true)
		streaming.finish().is(t, http.StatusOK)
	}
	r.awaitOpen(0)
	r.open("/generate", `{"text":["a","b"],"rid":["first","second"]}`)
	r.awaitOpen(1)
	equal(t, "an id in a batch is found", r.abort("second"), true)

	r.workers[0].Override(workertest.Status(http.StatusForbidden), "/abort_request")
	r.post("/abort_request", `{"rid":"first"}`).isError(t, http.StatusBadGateway, "worker_error")
}

func TestARequestThatWaitsInTheRouterIsAbortedThere(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1}, Retry: router.RetryOptions{InitialBackoff: time.Hour, MaxBackoff: time.Hour}})
	r.script(queueFull)
	backingOff := r.start(chatPath, named("a"))
	eventually(t, "the first attempt is over", func() bool { return len(r.calls()) == 1 && r.load() == 0 })
	queued := r.start(chatPath, named("b"))
	r.awaitQueued(1)
	equal(t, "the queued one is found", r.abort("b"), true)
	receive(t, queued).isError(t, http.StatusBadRequest, "request_aborted")
	equal(t, "the one between attempts is found", r.abort("a"), true)
	receive(t, backingOff).isError(t, http.StatusBadRequest, "request_aborted")
	equal(t, "calls on the worker", len(r.calls()), 1)
}

func TestAnAbortedRequestIsNotTriedAgain(t *testing.T) {
	meanwhile(t)
	r, gate := newRig(t, 2, inOrder(router.Options{})), make(workertest.Gate)
	r.workers[0].Override(func(http.ResponseWriter, *http.Request) { gate.Open() }, "/abort_request")
	r.workers[0].Script(func(call *workertest.Call) {
		call.Wait(gate)
		call.Fail(http.StatusInternalServerError, "Aborted")
	})
	pending := r.start(chatPath, named("a"))
	r.awaitOpen(1)
	r.abort("a")
	receive(t, pending).isError(t, http.StatusBadRequest, "request_aborted")
	equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[1 0]")
	r.requireBlameless()
}

func TestBothLegsOfAPairAreToldOfAnAbort(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 2, inOrder(router.Options{}), workertest.Options{})
	r.script((*workertest.Call).Hang)
	pending := r.start(chatPath, named("a"))
	r.awaitOpen(2)
	r.abort("a")
	receive(t, pending).is(t, http.StatusOK)
	equal(t, "the aborts on each worker", r.aborts(), "[[a] [] [a] []]")
}

func TestATenantAbortsOnlyItsOwnRequests(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Keys: router.Keys{API: apiKey, Tenants: tenants}})
	r.script(heldAtFirstToken(nil))
	red := r.open(chatPath, named("x1"), "Authorization: Bearer "+redKey).stream()
	blue := r.open(chatPath, named("x10"), "Authorization: Bearer "+blueKey).stream()
	equal(t, "another's request is found", r.abort("x10", bearer(redKey)...), false)
	r.post("/abort_request", `{"abort_all":true}`, bearer(redKey)...).isError(t, http.StatusForbidden, "invalid_api_key")

	equal(t, "its own is found", r.abort("x1", bearer(redKey)...), true)
	endsInError(t, red.finish(), "request_aborted")
	r.awaitLoads(1)
	equal(t, "the aborts on the worker, which would take x10 for x1", r.aborts(), "[[]]")

	own := r.open(chatPath, named("x10"), "Authorization: Bearer "+apiKey).stream()
	r.abort("x10", bearer(apiKey)...)
	own.finish().is(t, http.StatusOK)
	r.awaitLoads(1)

	equal(t, "the API key finds a tenant's", r.abort("x10", bearer(apiKey)...), true)
	endsInError(t, blue.finish(), "request_aborted")
	r.requireBlameless()
}

func TestAbortingAllEndsTheRequestsThatWait(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1}})
	gate := make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	running := r.open(chatPath, hello.streamed()).stream()
	queued := r.start(chatPath, hello.body())
	r.awaitQueued(1)
	r.ask("/abort_request", `{"abort_all":true}`)
	receive(t, queued).isError(t, http.StatusBadRequest, "request_aborted")
	gate.Open()
	running.finish()
	equal(t, "calls on the worker", len(r.calls()), 1)
}
