package router_test

import (
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestRequestsThatAreNotTheRoutersShowInItsRoutes(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		const theirs = 3
		workers := rt.NewWorkers(t, 1, workertest.Options{ReportsLoad: true})
		other, r := rt.Serve(t, router.Options{}, workers...), rt.Serve(t, router.Options{}, workers...)
		r.Script(rt.HeldAtFirstToken(nil))
		for range theirs {
			other.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
		}
		r.Script(nil)
		r.Ask(rt.ChatPath, rt.Hello.Body())
		rt.Eventually(t, "the other router's requests show", func() bool { return r.View(workers[0]).OthersLoad == theirs })
		rt.Equal(t, "the gauge", r.Metric("worker_other_requests"), theirs)
	})
}
