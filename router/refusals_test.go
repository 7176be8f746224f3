package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestAWorkerThatRefusesWhatItsPeerServesIsNamed(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, rt.InOrder(router.Options{}))
	broken := r.Workers[0]
	broken.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "hunter2 is not allowed") })
	for i := 0; i < 100 && len(broken.Calls()) < 8; i++ {
		r.Post("/generate", rt.StreamingRoutes[0].Body(rt.Prose(20, i), len(broken.Calls())%2 == 0))
	}
	rt.Contains(t, "its reason", r.View(broken).Reason, "it answers 400 to requests that other workers serve")
	rt.Contains(t, "the log", r.Log.String(), "worker refuses requests")
	rt.Lacks(t, "the log", r.Log.String(), "hunter2")
	rt.Equal(t, "workers shown as refusing", fmt.Sprint(r.Metric("worker_refusing", broken.URL), r.Metric("worker_refusing")), "1 1")
	rt.Equal(t, "refusals counted", r.Metric("worker_refusals_total", broken.URL, "400"), 8)
}

const tooLong = "Input length (900 tokens) exceeds the maximum allowed length (500 tokens)."

func TestARefusalAboutTheWorkerIsUnderstoodInEveryKindOfStream(t *testing.T) {
	rt.Meanwhile(t)
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r := rt.New(t, 2, rt.InOrder(router.Options{}))
		shrunk := r.Workers[0]
		shrunk.Change(func(options *workertest.Options) {
			options.Info = map[string]any{"max_req_input_len": 500, "version": "1.0.2"}
		})
		shrunk.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, tooLong) })
		rt.Equal(t, "the reply", r.Ask(route.Path, route.Body(rt.Prose(900), true)).Body, lastAnswer(t, r.Workers[1]))
		// The usual reading is 30 s away.
		rt.Within(t, rt.Patience/2, "its metadata has been read", func() bool { return strings.Contains(r.Get("/workers").Body, "1.0.2") })
		r.Ask(route.Path, route.Body(rt.Prose(900, "another"), true))
		rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 2]")
	})
}
