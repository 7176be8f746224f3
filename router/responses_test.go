package router_test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

var responseID = regexp.MustCompile(`resp_\w+`)

func followUp(id string, stream bool) string {
	return fmt.Sprintf(`{"input":"And then?","previous_response_id":%q,"stream":%t}`, id, stream)
}

func TestAResponseIDStaysOnItsWorker(t *testing.T) {
	r := rt.New(t, 3, rt.Rotating)
	for _, stream := range []bool{false, true} {
		created := r.Ask(rt.ResponsesPath, fmt.Sprintf(`{"input":"a","stream":%t}`, stream))
		id, home := responseID.FindString(created.Body), r.ServedBy(created)
		r.ForgetCalls()
		counted := r.Metric("prompt_tokens_total")
		for _, action := range [][2]string{{"GET", ""}, {"GET", "/input_items"}, {"POST", "/cancel"}, {"DELETE", ""}} {
			got := r.Fetch(t.Context(), action[0], r.URL+rt.ResponsesPath+"/"+id+action[1], "").Is(t, http.StatusOK)
			rt.Equal(t, "the reply", got.Body, r.OnlyCall().Sent())
		}
		rt.Equal(t, "tokens counted for reading a stored response", r.Metric("prompt_tokens_total"), counted)
		for range 3 {
			next := r.Ask(rt.ResponsesPath, followUp(id, stream))
			rt.Equal(t, "the next turn's worker", r.ServedBy(next).URL, home.URL)
			id = r.OnlyCall().ID
		}
	}
}

func TestAResponseCanBeCancelledWhileItStreams(t *testing.T) {
	r := rt.New(t, 3, rt.Rotating)
	r.Script(func(call *workertest.Call) {
		call.Begin()
		call.Hang()
	})
	stream := r.Open(rt.ResponsesPath, `{"input":"a","stream":true}`).Stream().Until("resp_")
	id := r.OnlyCall().ID
	r.Script(nil)
	rt.Equal(t, "the cancel's worker", r.ServedBy(r.Ask(rt.ResponsesPath+"/"+id+"/cancel", "")).URL, r.ServedBy(stream.Got).URL)
	rt.Equal(t, "calls that it took", len(r.Calls()), 1)
}

func TestAResponseIDFromAnotherRouterIsSearchedForOnce(t *testing.T) {
	// More workers than attempts, so a search cannot count as retries.
	workers := rt.NewWorkers(t, 7, workertest.Options{})
	first, second := rt.Serve(t, rt.InOrder(router.Options{}), workers[6]), rt.Serve(t, rt.InOrder(router.Options{}), workers...)
	for _, use := range []func(id string) rt.Reply{
		func(id string) rt.Reply { return second.Get(rt.ResponsesPath + "/" + id) },
		func(id string) rt.Reply { return second.Post(rt.ResponsesPath, followUp(id, true)) },
	} {
		id := responseID.FindString(first.Ask(rt.ResponsesPath, `{"input":"a"}`).Body)
		for _, want := range []string{"[1 1 1 1 1 1 1]", "[0 0 0 0 0 0 1]"} {
			second.ForgetCalls()
			use(id).Is(t, http.StatusOK)
			rt.Equal(t, "calls on each worker", fmt.Sprint(second.Shares()), want)
		}
	}
	second.RequireNoFaults()
}

func TestAnUnknownResponseIDGetsTheWorkers404(t *testing.T) {
	r := rt.New(t, 3, rt.Rotating)
	rt.Contains(t, "the reply", r.Get(rt.ResponsesPath+"/resp_none").Is(t, http.StatusNotFound).Body, "'resp_none' not found")
	rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 1 1]")

	// A worker that dies during the search does not prolong it.
	r.Workers[2].Kill()
	for range 3 {
		r.ForgetCalls()
		r.Get(rt.ResponsesPath+"/resp_none").Is(t, http.StatusNotFound)
	}
}

func TestAResponseIsNotContinuedOnAnotherWorker(t *testing.T) {
	r := rt.New(t, 2, rt.Rotating)
	created := r.Ask(rt.ResponsesPath, `{"input":"a"}`)
	id, home := r.OnlyCall().ID, r.ServedBy(created)
	home.Script(rt.QueueFull)
	r.Post(rt.ResponsesPath, followUp(id, false)).Is(t, http.StatusServiceUnavailable)
	rt.Equal(t, "calls on its own worker", len(home.Calls()), len(r.Calls()))

	r.ForgetCalls()
	home.Kill()
	r.Get(rt.ResponsesPath+"/"+id).IsError(t, http.StatusBadGateway, "worker_unreachable")
	rt.Contains(t, "the message", r.Get(rt.ResponsesPath+"/"+id).IsError(t, http.StatusServiceUnavailable, "no_available_workers"), "keeps this response")
	rt.Equal(t, "calls on the other worker", len(r.Calls()), 0)
}

func TestASearchDoesNotTakeABusyWorkerForOneWithoutTheResponse(t *testing.T) {
	workers := rt.NewWorkers(t, 2, workertest.Options{})
	first, second := rt.Serve(t, router.Options{}, workers[0]), rt.Serve(t, rt.InOrder(router.Options{Retry: rt.NoBackoff}), workers...)
	id := responseID.FindString(first.Ask(rt.ResponsesPath, `{"input":"a"}`).Body)
	workers[0].Script(rt.QueueFull)
	second.Post(rt.ResponsesPath, followUp(id, false)).Is(t, http.StatusServiceUnavailable)

	workers[0].Script(func(call *workertest.Call) {
		workers[0].Script(nil)
		rt.QueueFull(call)
	})
	second.Ask(rt.ResponsesPath, followUp(id, false))
}
