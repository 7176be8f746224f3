package router_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/google/uuid"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestLocalRoutesAreSpelledAsInSGLangRouter(t *testing.T) {
	r := rt.New(t, 2, router.Options{})
	rt.Equal(t, "/readiness", r.Get("/readiness").Is(t, http.StatusOK).Body, `{"healthy_workers":2,"status":"ready","total_workers":2}`)
	r.Fetch(t.Context(), http.MethodHead, r.URL+"/health", "").Is(t, http.StatusOK)
	rt.Contains(t, "/v1/models", r.Get("/v1/models").Is(t, http.StatusOK).Body, `"owned_by":"local"`)

	var listing struct {
		Workers []map[string]any
		Total   int
		Stats   map[string]int
	}
	rt.Equal(t, "reading /workers", json.Unmarshal([]byte(r.Get("/workers").Is(t, http.StatusOK).Body), &listing), nil)
	rt.Equal(t, "total", listing.Total, 2)
	rt.Equal(t, "regular_count", listing.Stats["regular_count"], 2)
	rt.Equal(t, "the id's form", uuid.Validate(listing.Workers[0]["id"].(string)), nil)
	for field, want := range map[string]any{
		"url": r.Workers[0].URL, "model_id": workertest.Model, "priority": 50.0, "cost": 1.0, "worker_type": "regular",
		"is_healthy": true, "load": 0.0, "connection_mode": "HTTP", "disable_health_check": false,
	} {
		rt.Equal(t, field, listing.Workers[0][field], want)
	}
}

func TestUnknownRoutesAndMethodsReachNoWorker(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	for _, path := range []string{"/chat/completions", "/set_internal_state", "/v1/responses/a/b"} {
		r.Post(path, "{}").IsError(t, http.StatusNotFound, "not_found")
	}
	for allowed, got := range map[string]rt.Reply{"POST": r.Get(rt.ChatPath), "GET, HEAD": r.Post("/health", "{}")} {
		got.IsError(t, http.StatusMethodNotAllowed, "method_not_allowed")
		rt.Equal(t, "Allow", got.Header.Get("Allow"), allowed)
	}
	rt.Equal(t, "calls on the worker", len(r.Calls())+r.Workers[0].Asked("/update_weights_from_disk"), 0)
}

func TestTheInfoRoutesCostTheWorkersNothing(t *testing.T) {
	r := rt.Launch(t, router.Options{})
	rt.Equal(t, "/server_info with no worker", r.Get("/server_info").Is(t, http.StatusOK).Body, `{"router_manager":true,"routers_count":1,"workers_count":0}`)
	r.Get("/model_info").IsError(t, http.StatusServiceUnavailable, "no_available_workers")

	worker := rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: 12_345})[0]
	r.AddWorker(worker)
	r.AwaitListed(worker.URL)
	for _, path := range []string{"/server_info", "/get_server_info"} {
		body := r.Get(path).Is(t, http.StatusOK).Body
		rt.Equal(t, "the worker's field and the router's", rt.JSONAt(body, "max_total_num_tokens")+" "+rt.JSONAt(body, "workers_count"), "12345 1")
	}
	for _, path := range []string{"/model_info", "/get_model_info"} {
		rt.Equal(t, path, rt.JSONAt(r.Get(path).Is(t, http.StatusOK).Body, "served_model_name"), `"test/model"`)
	}
	rt.Equal(t, "readings of the worker", worker.Asked("/server_info")+worker.Asked("/model_info"), 2)
	rt.Equal(t, "a model by its name", rt.JSONAt(r.Get("/v1/models/test/model").Is(t, http.StatusOK).Body, "id"), `"test/model"`)
	r.Get("/v1/models/other").IsError(t, http.StatusNotFound, "model_not_found")
}
