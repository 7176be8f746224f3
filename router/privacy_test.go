package router_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func TestPromptsAndKeysStayOutOfLogsAndRoutes(t *testing.T) {
	const secret = "hunter2"
	workers := newWorkers(t, 2, workertest.Options{Info: map[string]any{"api_key": secret, "admin_api_key": secret}})
	garbled := workers[1]
	garbled.Override(func(writer http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(writer, `{"api_key":`+secret) }, "/server_info")
	r := launch(t, router.Options{Retry: noRetries}, workers...)
	eventually(t, "one worker is ready and the other's fault is logged", func() bool {
		return r.ready() && r.metric("token_exact") == 1 && r.view(garbled).Reason != "waiting for its first answer"
	})

	for _, script := range []func(*workertest.Call){
		nil,
		func(call *workertest.Call) { call.Fail(http.StatusBadRequest, call.Body) },
		func(call *workertest.Call) { call.Fail(http.StatusInternalServerError, call.Body) },
		func(call *workertest.Call) { call.Say(secret); call.Send(secret); call.Drop() },
	} {
		r.script(script)
		for _, route := range allRoutes {
			for _, body := range []string{route.body(secret, false), route.body(secret, true), `{"model":"` + secret + `",` + secret} {
				r.post(route.path+"?key="+secret, body, "Authorization", "Bearer "+secret, "X-Api-Key", secret)
			}
		}
	}
	r.get("/" + secret)
	r.get(responsesPath + "/" + secret)
	r.dial().send(secret+"\r\n\r\n").reply().is(t, http.StatusBadRequest)

	contains(t, "the log", r.log.String(), "level=DEBUG")
	contains(t, "the log", r.log.String(), "attempt failed")
	lacks(t, "the log", r.log.String(), secret)
	lacks(t, "the metrics", r.fetch(t.Context(), http.MethodGet, r.metricsURL, "").body, secret)
	for _, path := range []string{
		"/workers", "/v1/models", "/server_info", "/get_server_info", "/warmpath/overview", "/warmpath/diagnosis", "/warmpath/requests?limit=1000",
	} {
		lacks(t, path, r.get(path).is(t, http.StatusOK).body, secret)
	}
}

func TestAWorkersKeysAppearInNoRouteAndNoLog(t *testing.T) {
	secrets := []string{"worker-hunter2", "admin-hunter2", "store-hunter2"}
	worker := newWorkers(t, 1, workertest.Options{Key: secrets[0], Info: map[string]any{
		"api_key": secrets[0], "admin_api_key": secrets[1], "storage": "redis://cache:" + secrets[2] + "@store",
		"internal_states": []any{map[string]any{"api_key": secrets[0], "argv": "--admin-api-key=" + secrets[1]}},
	}})[0]
	var accessLog logBuffer
	r := launch(t, router.Options{AccessLog: &accessLog})
	id := r.addWorker(worker, `"api_key":"`+secrets[0]+`"`)
	r.awaitListed(worker.URL)
	r.ask(chatPath, hello.body())

	shown := r.fetch(t.Context(), http.MethodGet, r.metricsURL, "").body + r.ask("/flush_cache", "").body
	for _, path := range []string{
		"/server_info", "/get_server_info", "/model_info", "/get_model_info", "/v1/models", "/readiness",
		"/workers", "/workers/" + id, "/list_workers", "/get_loads", "/engine_metrics", "/metrics", "/warmpath/overview", "/warmpath/diagnosis",
	} {
		shown += r.get(path).is(t, http.StatusOK).body
	}
	equal(t, "what is no secret", jsonAt(r.get("/server_info").body, "version"), `"1.0.1"`)
	eventually(t, "the request is in the access log", func() bool { return accessLog.String() != "" })
	lacks(t, "the routes and logs", shown+r.log.String()+accessLog.String(), "hunter2")
}
