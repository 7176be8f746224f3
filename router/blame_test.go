package router_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestARequestThatFailsEverywhereEjectsNobody(t *testing.T) {
	r := rt.New(t, 2, router.Options{Retry: rt.NoBackoff, Breaker: health.BreakerOptions{FailureThreshold: 1}})
	r.Script(func(call *workertest.Call) { call.Fail(http.StatusInternalServerError, "It cannot be done.") })
	for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
		rt.Contains(t, "the reply", r.Post(rt.ChatPath, body).Is(t, http.StatusInternalServerError).Body, "It cannot be done.")
	}
	r.RequireNoFaults()
}

func TestOneRequestIsOneFaultForEachWorkerThatFailedIt(t *testing.T) {
	r := rt.New(t, 3, rt.InOrder(router.Options{Breaker: health.BreakerOptions{FailureThreshold: 1}}))
	r.Workers[0].Script(replyWith(http.StatusInternalServerError))
	r.Workers[1].Script(replyWith(http.StatusInternalServerError))
	r.Workers[2].Script(rt.HeldAtFirstToken(nil))
	// The verdict does not wait for the end of the answer.
	answer := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	rt.Equal(t, "the breakers", r.View(r.Workers[0]).Breaker+" "+r.View(r.Workers[1]).Breaker, "open open")
	answer.Close()

	lone := rt.New(t, 1, router.Options{Retry: rt.NoBackoff})
	lone.Script(replyWith(http.StatusInternalServerError))
	lone.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusInternalServerError)
	rt.Equal(t, "attempts", len(lone.Calls()), 5)
	rt.Equal(t, "faults counted", lone.Metric("cb_outcomes_total", "failure"), 1)
}

func TestConnectionsCutTogetherAreOneFault(t *testing.T) {
	const streams = 20
	r, cut := rt.New(t, 1, router.Options{}), make(workertest.Gate)
	r.Script(func(call *workertest.Call) {
		call.Say(workertest.Opening)
		call.Wait(cut)
		call.Drop()
	})
	for range streams {
		r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	}
	cut.Open()
	rt.Eventually(t, "every stream has broken", func() bool { return r.Metric("request_errors_total", "stream_cut") == streams })
	rt.Equal(t, "the breaker", r.View(r.Workers[0]).Breaker, "closed")
}

func TestConnectionsCutOneAfterAnotherOpenTheBreaker(t *testing.T) {
	r := rt.New(t, 1, router.Options{Retry: rt.NoBackoff, Breaker: health.BreakerOptions{FailureThreshold: 5}})
	r.Script((*workertest.Call).Drop)
	r.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusBadGateway)
	rt.Equal(t, "the breaker", r.View(r.Workers[0]).Breaker, "open")
}

func TestAWorkerWithAFixedSeedComesBackEmptyAndTrusted(t *testing.T) {
	worker := rt.NewWorkers(t, 1, workertest.Options{Info: map[string]any{"random_seed": 42}})[0]
	worker.Override(http.NotFound, "/v1/loads")
	r := rt.Serve(t, router.Options{DebugHeaders: true, Retry: rt.NoBackoff, Breaker: health.BreakerOptions{FailureThreshold: 1}}, worker)
	body := rt.NewChat(rt.Prose(1000)).Body()
	r.Ask(rt.ChatPath, body)
	worker.Kill()
	r.Post(rt.ChatPath, rt.Hello.Body())
	rt.Equal(t, "the breaker while it is down", r.View(worker).Breaker, "open")
	worker.Restart()
	r.AwaitStatus(worker, "healthy")
	rt.Equal(t, "the breaker when it is back", r.View(worker).Breaker, "closed")
	rt.Equal(t, "tokens matched", r.Ask(rt.ChatPath, body).MatchedTokens(), 0)
}

func TestARequestOutlivesMostOfThePool(t *testing.T) {
	r := rt.New(t, 8, rt.InOrder(router.Options{}))
	for _, worker := range r.Workers[:7] {
		worker.Kill()
	}
	r.Ask(rt.ChatPath, rt.Hello.Body())
	rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[0 0 0 0 0 0 0 1]")
}
