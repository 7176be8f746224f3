package router_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func TestARequestThatFailsEverywhereEjectsNobody(t *testing.T) {
	r := newRig(t, 2, router.Options{Retry: noBackoff, Breaker: health.BreakerOptions{FailureThreshold: 1}})
	r.script(func(call *workertest.Call) { call.Fail(http.StatusInternalServerError, "It cannot be done.") })
	for _, body := range []string{hello.body(), hello.streamed()} {
		contains(t, "the reply", r.post(chatPath, body).is(t, http.StatusInternalServerError).body, "It cannot be done.")
	}
	r.requireNoFaults()
}

func TestOneRequestIsOneFaultForEachWorkerThatFailedIt(t *testing.T) {
	r := newRig(t, 3, inOrder(router.Options{Breaker: health.BreakerOptions{FailureThreshold: 1}}))
	r.workers[0].Script(replyWith(http.StatusInternalServerError))
	r.workers[1].Script(replyWith(http.StatusInternalServerError))
	r.workers[2].Script(heldAtFirstToken(nil))
	// The verdict does not wait for the end of the answer.
	answer := r.open(chatPath, hello.streamed()).stream()
	equal(t, "the breakers", r.view(r.workers[0]).Breaker+" "+r.view(r.workers[1]).Breaker, "open open")
	answer.Close()

	lone := newRig(t, 1, router.Options{Retry: noBackoff})
	lone.script(replyWith(http.StatusInternalServerError))
	lone.post(chatPath, hello.body()).is(t, http.StatusInternalServerError)
	equal(t, "attempts", len(lone.calls()), 5)
	equal(t, "faults counted", lone.metric("cb_outcomes_total", "failure"), 1)
}

func TestConnectionsCutTogetherAreOneFault(t *testing.T) {
	const streams = 20
	r, cut := newRig(t, 1, router.Options{}), make(workertest.Gate)
	r.script(func(call *workertest.Call) {
		call.Say(workertest.Opening)
		call.Wait(cut)
		call.Drop()
	})
	for range streams {
		r.open(chatPath, hello.streamed()).stream()
	}
	cut.Open()
	eventually(t, "every stream has broken", func() bool { return r.metric("request_errors_total", "stream_cut") == streams })
	equal(t, "the breaker", r.view(r.workers[0]).Breaker, "closed")
}

func TestConnectionsCutOneAfterAnotherOpenTheBreaker(t *testing.T) {
	r := newRig(t, 1, router.Options{Retry: noBackoff, Breaker: health.BreakerOptions{FailureThreshold: 5}})
	r.script((*workertest.Call).Drop)
	r.post(chatPath, hello.body()).is(t, http.StatusBadGateway)
	equal(t, "the breaker", r.view(r.workers[0]).Breaker, "open")
}

func TestAWorkerWithAFixedSeedComesBackEmptyAndTrusted(t *testing.T) {
	worker := newWorkers(t, 1, workertest.Options{Info: map[string]any{"random_seed": 42}})[0]
	worker.Override(http.NotFound, "/v1/loads")
	r := serve(t, router.Options{DebugHeaders: true, Retry: noBackoff, Breaker: health.BreakerOptions{FailureThreshold: 1}}, worker)
	body := newChat(prose(1000)).body()
	r.ask(chatPath, body)
	worker.Kill()
	r.post(chatPath, hello.body())
	equal(t, "the breaker while it is down", r.view(worker).Breaker, "open")
	worker.Restart()
	r.awaitStatus(worker, "healthy")
	equal(t, "the breaker when it is back", r.view(worker).Breaker, "closed")
	equal(t, "tokens matched", r.ask(chatPath, body).matchedTokens(), 0)
}

func TestARequestOutlivesMostOfThePool(t *testing.T) {
	r := newRig(t, 8, inOrder(router.Options{}))
	for _, worker := range r.workers[:7] {
		worker.Kill()
	}
	r.ask(chatPath, hello.body())
	equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[0 0 0 0 0 0 0 1]")
}
