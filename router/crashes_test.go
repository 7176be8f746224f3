package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestARequestThatKillsTwoWorkersIsRefused(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 3, router.Options{})
	for _, worker := range r.Workers {
		worker.Script(func(call *workertest.Call) {
			go worker.Kill()
			call.Hang()
		})
	}
	for range 2 {
		r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusUnprocessableEntity, "request_kills_workers")
	}
	rt.Equal(t, "workers killed", len(r.Calls()), 2)
	rt.Contains(t, "the log", r.Log.String(), "a request has killed its workers")
}

func TestACallThatChangesStateIsDeliveredOnceAndItsClientIsToldNotToRetry(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, router.Options{Retry: rt.NoBackoff, Breaker: health.BreakerOptions{Disabled: true}})
	failures := map[string]func(*workertest.Call){"a reset": (*workertest.Call).Drop, "500": replyWith(500), "503": replyWith(503)}
	for _, call := range []struct{ route, body string }{
		{"POST /open_session", `{"capacity_of_str_len":1}`},
		{"POST /close_session", `{"session_id":"s"}`},
		{"POST /generate", `{"text":"a","stream":true,"session_params":{"id":"s"}}`},
		{"POST /v1/responses", `{"input":"a","background":true}`},
		{"POST /v1/responses/resp_1/cancel", ""},
		{"DELETE /v1/responses/resp_1", ""},
	} {
		for name, failure := range failures {
			r.ForgetCalls()
			r.Script(failure)
			method, path, _ := strings.Cut(call.route, " ")
			got := r.Fetch(t.Context(), method, r.URL+path, call.body)
			rt.Equal(t, call.route+", "+name+": deliveries, and the advice to the client", fmt.Sprint(len(r.Calls()), " ", got.Header.Get("X-Should-Retry")), "1 false")
		}
	}
}
