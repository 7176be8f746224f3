package router_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/google/uuid"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func TestLocalRoutesAreSpelledAsInSGLangRouter(t *testing.T) {
	r := newRig(t, 2, router.Options{})
	equal(t, "/readiness", r.get("/readiness").is(t, http.StatusOK).body, `{"healthy_workers":2,"status":"ready","total_workers":2}`)
	r.fetch(t.Context(), http.MethodHead, r.url+"/health", "").is(t, http.StatusOK)
	contains(t, "/v1/models", r.get("/v1/models").is(t, http.StatusOK).body, `"owned_by":"local"`)

	var listing struct {
		Workers []map[string]any
		Total   int
		Stats   map[string]int
	}
	equal(t, "reading /workers", json.Unmarshal([]byte(r.get("/workers").is(t, http.StatusOK).body), &listing), nil)
	equal(t, "total", listing.Total, 2)
	equal(t, "regular_count", listing.Stats["regular_count"], 2)
	equal(t, "the id's form", uuid.Validate(listing.Workers[0]["id"].(string)), nil)
	for field, want := range map[string]any{
		"url": r.workers[0].URL, "model_id": workertest.Model, "priority": 50.0, "cost": 1.0, "worker_type": "regular",
		"is_healthy": true, "load": 0.0, "connection_mode": "HTTP", "disable_health_check": false,
	} {
		equal(t, field, listing.Workers[0][field], want)
	}
}

func TestUnknownRoutesAndMethodsReachNoWorker(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	for _, path := range []string{"/chat/completions", "/update_weights_from_disk", "/v1/responses/a/b"} {
		r.post(path, "{}").isError(t, http.StatusNotFound, "not_found")
	}
	for allowed, got := range map[string]reply{"POST": r.get(chatPath), "GET, HEAD": r.post("/health", "{}")} {
		got.isError(t, http.StatusMethodNotAllowed, "method_not_allowed")
		equal(t, "Allow", got.header.Get("Allow"), allowed)
	}
	equal(t, "calls on the worker", len(r.calls())+r.workers[0].Asked("/update_weights_from_disk"), 0)
}

func TestTheInfoRoutesCostTheWorkersNothing(t *testing.T) {
	r := launch(t, router.Options{})
	equal(t, "/server_info with no worker", r.get("/server_info").is(t, http.StatusOK).body, `{"router_manager":true,"routers_count":1,"workers_count":0}`)
	r.get("/model_info").isError(t, http.StatusServiceUnavailable, "no_available_workers")

	worker := newWorkers(t, 1, workertest.Options{CapacityTokens: 12_345})[0]
	r.addWorker(worker)
	r.awaitListed(worker.URL)
	for _, path := range []string{"/server_info", "/get_server_info"} {
		body := r.get(path).is(t, http.StatusOK).body
		equal(t, "the worker's field and the router's", jsonAt(body, "max_total_num_tokens")+" "+jsonAt(body, "workers_count"), "12345 1")
	}
	for _, path := range []string{"/model_info", "/get_model_info"} {
		equal(t, path, jsonAt(r.get(path).is(t, http.StatusOK).body, "served_model_name"), `"test/model"`)
	}
	equal(t, "readings of the worker", worker.Asked("/server_info")+worker.Asked("/model_info"), 2)
	equal(t, "a model by its name", jsonAt(r.get("/v1/models/test/model").is(t, http.StatusOK).body, "id"), `"test/model"`)
	r.get("/v1/models/other").isError(t, http.StatusNotFound, "model_not_found")
}
