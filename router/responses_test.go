package router_test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

var (
	responseID = regexp.MustCompile(`resp_\w+`)
	// Under this policy only a pin brings a request back to its worker.
	rotating = router.Options{Policy: "round_robin", DebugHeaders: true, Retry: noBackoff}
)

func followUp(id string, stream bool) string {
	return fmt.Sprintf(`{"input":"And then?","previous_response_id":%q,"stream":%t}`, id, stream)
}

func TestAResponseIDStaysOnItsWorker(t *testing.T) {
	r := newRig(t, 3, rotating)
	for _, stream := range []bool{false, true} {
		created := r.ask(responsesPath, fmt.Sprintf(`{"input":"a","stream":%t}`, stream))
		id, home := responseID.FindString(created.body), r.servedBy(created)
		r.forgetCalls()
		counted := r.metric("prompt_tokens_total")
		for _, action := range [][2]string{{"GET", ""}, {"GET", "/input_items"}, {"POST", "/cancel"}, {"DELETE", ""}} {
			got := r.fetch(t.Context(), action[0], r.url+responsesPath+"/"+id+action[1], "").is(t, http.StatusOK)
			equal(t, "the reply", got.body, r.onlyCall().Sent())
		}
		equal(t, "tokens counted for reading a stored response", r.metric("prompt_tokens_total"), counted)
		for range 3 {
			next := r.ask(responsesPath, followUp(id, stream))
			equal(t, "the next turn's worker", r.servedBy(next).URL, home.URL)
			id = r.onlyCall().ID
		}
	}
}

func TestAResponseCanBeCancelledWhileItStreams(t *testing.T) {
	r := newRig(t, 3, rotating)
	r.script(func(call *workertest.Call) {
		call.Begin()
		call.Hang()
	})
	stream := r.open(responsesPath, `{"input":"a","stream":true}`).stream().until("resp_")
	id := r.onlyCall().ID
	r.script(nil)
	equal(t, "the cancel's worker", r.servedBy(r.ask(responsesPath+"/"+id+"/cancel", "")).URL, r.servedBy(stream.got).URL)
	equal(t, "calls that it took", len(r.calls()), 1)
}

func TestAResponseIDFromAnotherRouterIsSearchedForOnce(t *testing.T) {
	// More workers than attempts, so a search cannot count as retries.
	workers := newWorkers(t, 7, workertest.Options{})
	first, second := serve(t, inOrder(router.Options{}), workers[6]), serve(t, inOrder(router.Options{}), workers...)
	for _, use := range []func(id string) reply{
		func(id string) reply { return second.get(responsesPath + "/" + id) },
		func(id string) reply { return second.post(responsesPath, followUp(id, true)) },
	} {
		id := responseID.FindString(first.ask(responsesPath, `{"input":"a"}`).body)
		for _, want := range []string{"[1 1 1 1 1 1 1]", "[0 0 0 0 0 0 1]"} {
			second.forgetCalls()
			use(id).is(t, http.StatusOK)
			equal(t, "calls on each worker", fmt.Sprint(second.shares()), want)
		}
	}
	second.requireNoFaults()
}

func TestAnUnknownResponseIDGetsTheWorkers404(t *testing.T) {
	r := newRig(t, 3, rotating)
	contains(t, "the reply", r.get(responsesPath+"/resp_none").is(t, http.StatusNotFound).body, "'resp_none' not found")
	equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[1 1 1]")

	// A worker that dies during the search does not prolong it.
	r.workers[2].Kill()
	for range 3 {
		r.forgetCalls()
		r.get(responsesPath+"/resp_none").is(t, http.StatusNotFound)
	}
}

func TestAResponseIsNotContinuedOnAnotherWorker(t *testing.T) {
	r := newRig(t, 2, rotating)
	created := r.ask(responsesPath, `{"input":"a"}`)
	id, home := r.onlyCall().ID, r.servedBy(created)
	home.Script(queueFull)
	r.post(responsesPath, followUp(id, false)).is(t, http.StatusServiceUnavailable)
	equal(t, "calls on its own worker", len(home.Calls()), len(r.calls()))

	r.forgetCalls()
	home.Kill()
	r.get(responsesPath+"/"+id).isError(t, http.StatusBadGateway, "worker_unreachable")
	contains(t, "the message", r.get(responsesPath+"/"+id).isError(t, http.StatusServiceUnavailable, "no_available_workers"), "keeps this response")
	equal(t, "calls on the other worker", len(r.calls()), 0)
}

func TestASearchDoesNotTakeABusyWorkerForOneWithoutTheResponse(t *testing.T) {
	workers := newWorkers(t, 2, workertest.Options{})
	first, second := serve(t, router.Options{}, workers[0]), serve(t, inOrder(router.Options{Retry: noBackoff}), workers...)
	id := responseID.FindString(first.ask(responsesPath, `{"input":"a"}`).body)
	workers[0].Script(queueFull)
	second.post(responsesPath, followUp(id, false)).is(t, http.StatusServiceUnavailable)

	workers[0].Script(func(call *workertest.Call) {
		workers[0].Script(nil)
		queueFull(call)
	})
	second.ask(responsesPath, followUp(id, false))
}
