package router_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func named(rid string) string { return rt.With(rt.Hello.Streamed(), `"rid":"`+rid+`"`) }

// abort returns whether the router found the request.
func abort(r *rt.Rig, rid string, headers ...string) bool {
	r.T.Helper()
	return rt.JSONAt(r.Ask("/abort_request", `{"rid":"`+rid+`"}`, headers...).Body, "found") == "true"
}

func aborts(r *rt.Rig) string {
	var told [][]string
	for _, worker := range r.Workers {
		told = append(told, worker.Aborts())
	}
	return fmt.Sprint(told)
}

func TestOnlyTheWorkerOfAnAbortedRequestIsTold(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, rt.Rotating)
	r.Script(rt.HeldAtFirstToken(nil))
	short, long := r.Open(rt.ChatPath, named("x1")).Stream(), r.Open(rt.ChatPath, named("x10")).Stream()
	rt.Equal(t, "an id that only starts theirs is found", abort(r, "x"), false)
	rt.Equal(t, "x1 is found", abort(r, "x1"), true)
	rt.Contains(t, "its stream", short.Finish().Is(t, http.StatusOK).Body, "[DONE]")
	rt.Equal(t, "x1 is found once it has ended", abort(r, "x1"), false)
	rt.Equal(t, "the aborts on each worker", aborts(r), "[[x1] []]")
	rt.Equal(t, "calls on x10's worker", r.ServedBy(long.Got).Open(), 1)

	r.RemoveWorker(r.ServedBy(long.Got))
	rt.Equal(t, "workers told to abort all", rt.JSONAt(r.Ask("/abort_request", `{"abort_all":true}`).Body, "workers_told"), "2")
	rt.Contains(t, "the stream on a draining worker", long.Finish().Is(t, http.StatusOK).Body, "[DONE]")
	r.Post("/abort_request", `{"rid":1}`).IsError(t, http.StatusBadRequest, "bad_request")
}

func TestARequestIsAbortedByAnyOfItsIDs(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	r.Script(rt.HeldAtFirstToken(nil))
	for _, route := range rt.PairRoutes {
		streaming := r.Open(route.Path, route.Body("a", true)).Stream()
		rt.Equal(t, route.Path+": the id in its events is found", abort(r, r.OnlyCall().ID), true)
		streaming.Finish().Is(t, http.StatusOK)
	}
	r.AwaitOpen(0)
	r.Open("/generate", `{"text":["a","b"],"rid":["first","second"]}`)
	r.AwaitOpen(1)
	rt.Equal(t, "an id in a batch is found", abort(r, "second"), true)

	r.Workers[0].Override(workertest.Status(http.StatusForbidden), "/abort_request")
	r.Post("/abort_request", `{"rid":"first"}`).IsError(t, http.StatusBadGateway, "worker_error")
}

func TestARequestThatWaitsInTheRouterIsAbortedThere(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1}, Retry: router.RetryOptions{InitialBackoff: time.Hour, MaxBackoff: time.Hour}})
	r.Script(rt.QueueFull)
	backingOff := r.Start(rt.ChatPath, named("a"))
	rt.Eventually(t, "the first attempt is over", func() bool { return len(r.Calls()) == 1 && r.Load() == 0 })
	queued := r.Start(rt.ChatPath, named("b"))
	awaitQueued(r, 1)
	rt.Equal(t, "the queued one is found", abort(r, "b"), true)
	rt.Receive(t, queued).IsError(t, http.StatusBadRequest, "request_aborted")
	rt.Equal(t, "the one between attempts is found", abort(r, "a"), true)
	rt.Receive(t, backingOff).IsError(t, http.StatusBadRequest, "request_aborted")
	rt.Equal(t, "calls on the worker", len(r.Calls()), 1)
}

func TestAnAbortedRequestIsNotTriedAgain(t *testing.T) {
	rt.Meanwhile(t)
	r, gate := rt.New(t, 2, rt.InOrder(router.Options{})), make(workertest.Gate)
	r.Workers[0].Override(func(http.ResponseWriter, *http.Request) { gate.Open() }, "/abort_request")
	r.Workers[0].Script(func(call *workertest.Call) {
		call.Wait(gate)
		call.Fail(http.StatusInternalServerError, "Aborted")
	})
	pending := r.Start(rt.ChatPath, named("a"))
	r.AwaitOpen(1)
	abort(r, "a")
	rt.Receive(t, pending).IsError(t, http.StatusBadRequest, "request_aborted")
	rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 0]")
	r.RequireBlameless()
}

func TestBothLegsOfAPairAreToldOfAnAbort(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 2, rt.InOrder(router.Options{}), workertest.Options{})
	r.Script((*workertest.Call).Hang)
	pending := r.Start(rt.ChatPath, named("a"))
	r.AwaitOpen(2)
	abort(r.Rig, "a")
	rt.Receive(t, pending).Is(t, http.StatusOK)
	rt.Equal(t, "the aborts on each worker", aborts(r.Rig), "[[a] [] [a] []]")
}

func TestATenantAbortsOnlyItsOwnRequests(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey, Tenants: tenants}})
	r.Script(rt.HeldAtFirstToken(nil))
	red := r.Open(rt.ChatPath, named("x1"), "Authorization: Bearer "+rt.RedKey).Stream()
	blue := r.Open(rt.ChatPath, named("x10"), "Authorization: Bearer "+rt.BlueKey).Stream()
	rt.Equal(t, "another's request is found", abort(r, "x10", rt.Bearer(rt.RedKey)...), false)
	r.Post("/abort_request", `{"abort_all":true}`, rt.Bearer(rt.RedKey)...).IsError(t, http.StatusForbidden, "invalid_api_key")

	rt.Equal(t, "its own is found", abort(r, "x1", rt.Bearer(rt.RedKey)...), true)
	endsInError(t, red.Finish(), "request_aborted")
	awaitLoads(r, 1)
	rt.Equal(t, "the aborts on the worker, which would take x10 for x1", aborts(r), "[[]]")

	own := r.Open(rt.ChatPath, named("x10"), "Authorization: Bearer "+rt.APIKey).Stream()
	abort(r, "x10", rt.Bearer(rt.APIKey)...)
	own.Finish().Is(t, http.StatusOK)
	awaitLoads(r, 1)

	rt.Equal(t, "the API key finds a tenant's", abort(r, "x10", rt.Bearer(rt.APIKey)...), true)
	endsInError(t, blue.Finish(), "request_aborted")
	r.RequireBlameless()
}

func TestAbortingAllEndsTheRequestsThatWait(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1}})
	gate := make(workertest.Gate)
	r.Script(rt.HeldAtFirstToken(gate))
	running := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	queued := r.Start(rt.ChatPath, rt.Hello.Body())
	awaitQueued(r, 1)
	r.Ask("/abort_request", `{"abort_all":true}`)
	rt.Receive(t, queued).IsError(t, http.StatusBadRequest, "request_aborted")
	gate.Open()
	running.Finish()
	rt.Equal(t, "calls on the worker", len(r.Calls()), 1)
}
