package router_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestPromptsAndKeysStayOutOfLogsAndRoutes(t *testing.T) {
	const secret = "hunter2"
	workers := rt.NewWorkers(t, 2, workertest.Options{Info: map[string]any{"api_key": secret, "admin_api_key": secret}})
	garbled := workers[1]
	garbled.Override(func(writer http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(writer, `{"api_key":`+secret) }, "/server_info")
	r := rt.Launch(t, router.Options{Retry: rt.NoRetries}, workers...)
	rt.Eventually(t, "one worker is ready and the other's fault is logged", func() bool {
		return r.Ready() && r.Metric("token_exact") == 1 && r.View(garbled).Reason != "waiting for its first answer"
	})

	for _, script := range []func(*workertest.Call){
		nil,
		func(call *workertest.Call) { call.Fail(http.StatusBadRequest, call.Body) },
		func(call *workertest.Call) { call.Fail(http.StatusInternalServerError, call.Body) },
		func(call *workertest.Call) { call.Say(secret); call.Send(secret); call.Drop() },
	} {
		r.Script(script)
		for _, route := range rt.AllRoutes {
			for _, body := range []string{route.Body(secret, false), route.Body(secret, true), `{"model":"` + secret + `",` + secret} {
				r.Post(route.Path+"?key="+secret, body, "Authorization", "Bearer "+secret, "X-Api-Key", secret)
			}
		}
	}
	r.Get("/" + secret)
	r.Get(rt.ResponsesPath + "/" + secret)
	r.Dial().Send(secret+"\r\n\r\n").Reply().Is(t, http.StatusBadRequest)

	rt.Contains(t, "the log", r.Log.String(), "level=DEBUG")
	rt.Contains(t, "the log", r.Log.String(), "attempt failed")
	rt.Lacks(t, "the log", r.Log.String(), secret)
	rt.Lacks(t, "the metrics", r.Fetch(t.Context(), http.MethodGet, r.MetricsURL, "").Body, secret)
	for _, path := range []string{
		"/workers", "/v1/models", "/server_info", "/get_server_info", "/warmpath/overview", "/warmpath/diagnosis", "/warmpath/requests?limit=1000",
	} {
		rt.Lacks(t, path, r.Get(path).Is(t, http.StatusOK).Body, secret)
	}
}

func TestAWorkersKeysAppearInNoRouteAndNoLog(t *testing.T) {
	secrets := []string{"worker-hunter2", "admin-hunter2", "store-hunter2"}
	worker := rt.NewWorkers(t, 1, workertest.Options{Key: secrets[0], Info: map[string]any{
		"api_key": secrets[0], "admin_api_key": secrets[1], "storage": "redis://cache:" + secrets[2] + "@store",
		"internal_states": []any{map[string]any{"api_key": secrets[0], "argv": "--admin-api-key=" + secrets[1]}},
	}})[0]
	var accessLog rt.LogBuffer
	r := rt.Launch(t, router.Options{AccessLog: &accessLog})
	id := r.AddWorker(worker, `"api_key":"`+secrets[0]+`"`)
	r.AwaitListed(worker.URL)
	r.AwaitTokenizers()
	r.Ask(rt.ChatPath, rt.Hello.Body())

	shown := r.Fetch(t.Context(), http.MethodGet, r.MetricsURL, "").Body + r.Ask("/flush_cache", "").Body
	for _, path := range []string{
		"/server_info", "/get_server_info", "/model_info", "/get_model_info", "/v1/models", "/readiness",
		"/workers", "/workers/" + id, "/list_workers", "/get_loads", "/engine_metrics", "/metrics", "/warmpath/overview", "/warmpath/diagnosis",
	} {
		shown += r.Get(path).Is(t, http.StatusOK).Body
	}
	rt.Equal(t, "what is no secret", rt.JSONAt(r.Get("/server_info").Body, "version"), `"1.0.1"`)
	rt.Eventually(t, "the request is in the access log", func() bool { return accessLog.String() != "" })
	rt.Lacks(t, "the routes and logs", shown+r.Log.String()+accessLog.String(), "hunter2")
}
