package nats_test

import (
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestATrainersCallsMayReachAnyReplica(t *testing.T) {
	rt.Meanwhile(t)
	workers := rt.NewWorkers(t, 1, workertest.Options{})
	workers[0].Override(workertest.Text("{}"), "/pause_generation", "/update_weights_from_disk", "/continue_generation")
	workers[0].Override(workertest.Status(http.StatusServiceUnavailable), "/ready")
	replicas := serveReplicas(t, 2, joinedTo(Start(t), router.Options{}), workers)
	first, second := replicas[0], replicas[1]
	second.Ask(rt.ChatPath, rt.NewChat(rt.Prose(1000)).Body())

	first.Post("/pause_generation", "{}").Is(t, http.StatusOK)
	rt.Eventually(t, "the other router hears of the pause", func() bool { return second.Metric("worker_paused") == 1 })
	held := second.Start(rt.ChatPath, rt.Hello.Body())
	second.AwaitHeld(1)
	first.Post("/update_weights_from_disk", "{}").Is(t, http.StatusOK)
	rt.Eventually(t, "its index is empty", func() bool { return second.Metric("tree_size") == 0 })

	second.Post("/continue_generation", "{}").Is(t, http.StatusOK)
	rt.Equal(t, "the reason", rt.Receive(t, held).Is(t, http.StatusOK).Header.Get("X-Warmpath-Hold-Reason"), "paused")
	rt.Eventually(t, "the first hears of its end", func() bool { return first.Metric("worker_paused") == 0 })
}
