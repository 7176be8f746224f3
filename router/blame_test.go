package router_test

import (
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestBlameDoesNotWaitForTheEndOfTheAnswer(t *testing.T) {
	r := rt.New(t, 3, rt.InOrder(router.Options{Breaker: health.BreakerOptions{FailureThreshold: 1}}))
	r.Workers[0].Script(replyWith(http.StatusInternalServerError))
	r.Workers[1].Script(replyWith(http.StatusInternalServerError))
	r.Workers[2].Script(rt.HeldAtFirstToken(nil))
	r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	rt.Equal(t, "the breakers", r.View(r.Workers[0]).Breaker+" "+r.View(r.Workers[1]).Breaker, "open open")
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
