package router_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

const apiKey, adminKey, redKey, blueKey = "api-key", "admin-key", "red-key", "blue-key"

var tenants = map[string]string{redKey: "red", blueKey: "blue"}

// Every route, by the class of key that opens it.
var (
	openRoutes = []string{
		"GET /health", "HEAD /health", "GET /liveness", "GET /readiness", "GET /health_generate", "GET /v1/models", "GET /v1/models/test/model",
		"GET /server_info", "GET /get_server_info", "GET /model_info", "GET /get_model_info", "GET /warmpath/", "GET /warmpath/static/main.js",
	}
	inferenceRoutes = []string{
		"POST /generate", "PUT /generate", "POST /v1/chat/completions", "POST /v1/completions", "POST /v1/messages", "POST /v1/messages/count_tokens",
		"POST /v1/embeddings", "POST /v1/rerank", "POST /rerank", "POST /v1/classify", "POST /v1/score",
		"POST /tokenize", "POST /v1/tokenize", "POST /detokenize", "POST /v1/detokenize", "POST /open_session", "GET /open_session", "POST /close_session",
		"POST /v1/responses", "GET /v1/responses/a", "DELETE /v1/responses/a", "POST /v1/responses/a/cancel", "GET /v1/responses/a/input_items",
		"POST /abort_request",
	}
	operatorRoutes = []string{
		"GET /workers", "HEAD /workers", "POST /workers", "GET /workers/a", "PUT /workers/a", "PATCH /workers/a", "DELETE /workers/a",
		"POST /add_worker", "POST /remove_worker", "GET /list_workers", "POST /flush_cache", "GET /get_loads", "GET /engine_metrics", "GET /metrics",
		"GET /warmpath/overview", "GET /warmpath/diagnosis", "GET /warmpath/requests", "GET /warmpath/requests/a",
		"GET /warmpath/experiments", "POST /warmpath/experiments", "GET /warmpath/experiments/a", "POST /warmpath/experiments/a/stop",
	}
)

// call takes a method and a path, and sends an empty object.
func (r *rig) call(route string, headers ...string) reply {
	method, path, _ := strings.Cut(route, " ")
	got := r.fetch(r.t.Context(), method, r.url+path, "{}", headers...)
	equal(r.t, route+": the connection's error", got.err, nil)
	return got
}

func TestEachKeyOpensItsRoutesAndNoOthers(t *testing.T) {
	meanwhile(t)
	const anyone = "none wrong api-key admin-key red-key"
	admins := []string{"another-admin-key", adminKey}
	for name, test := range map[string]struct {
		keys                router.Keys
		inference, operator string
	}{
		"no keys":           {router.Keys{}, anyone, anyone},
		"api":               {router.Keys{API: apiKey}, "api-key", "api-key"},
		"admin":             {router.Keys{Admin: admins}, anyone, "admin-key"},
		"tenants":           {router.Keys{Tenants: tenants}, "red-key", ""},
		"api and admin":     {router.Keys{API: apiKey, Admin: admins}, "api-key", "admin-key"},
		"api and tenants":   {router.Keys{API: apiKey, Tenants: tenants}, "api-key red-key", "api-key"},
		"admin and tenants": {router.Keys{Admin: admins, Tenants: tenants}, "red-key", "admin-key"},
		"all":               {router.Keys{API: apiKey, Admin: admins, Tenants: tenants}, "api-key red-key", "admin-key"},
		"api as an admin's": {router.Keys{API: apiKey, Admin: []string{apiKey, adminKey}}, "api-key", "api-key admin-key"},
	} {
		t.Run(name, func(t *testing.T) {
			worker := newWorkers(t, 1, workertest.Options{})[0]
			r := launch(t, router.Options{Keys: test.keys}, worker)
			eventually(t, "the router is ready", r.ready)
			isRouters := func(key string) bool {
				return key == test.keys.API || slices.Contains(test.keys.Admin, key) || test.keys.Tenants[key] != ""
			}
			for _, class := range []struct {
				routes  []string
				holders string
			}{{openRoutes, anyone}, {inferenceRoutes, test.inference}, {operatorRoutes, test.operator}} {
				for key := range strings.FieldsSeq(anyone) {
					want := "let in"
					if !slices.Contains(strings.Fields(class.holders), key) {
						want = map[bool]string{false: "401 Bearer", true: "403 "}[isRouters(key)]
					}
					for i, route := range class.routes {
						headers := [][]string{bearer(key), {"X-Api-Key", key}, {"authorization", "bearer  " + key}}[i%3]
						if key == "none" {
							headers = nil
						}
						got, verdict := r.call(route, headers...), "let in"
						if got.status >= http.StatusInternalServerError || got.status == http.StatusMethodNotAllowed || got.header.Get("X-Smg-Error-Code") == "invalid_api_key" {
							verdict = fmt.Sprint(got.status, " ", got.header.Get("WWW-Authenticate"))
						}
						equal(t, route+" with "+key, verdict, want)
					}
				}
			}
			for _, seen := range worker.Keys() {
				if words := strings.Fields(seen); test.keys.API != "" {
					equal(t, "a key on the worker", seen, "Bearer "+apiKey)
				} else if len(words) > 0 && isRouters(words[len(words)-1]) {
					t.Errorf("the worker was sent %q", seen)
				}
			}
			for _, key := range []string{apiKey, adminKey, redKey} {
				lacks(t, "the log", r.log.String(), key)
			}
		})
	}
}

func TestAKeyOfTheRoutersGoesNoFurtherBesideAnotherHeader(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Keys: router.Keys{Admin: []string{adminKey}}})
	for _, headers := range [][]string{
		{"Authorization", "Bearer placeholder", "X-Api-Key", adminKey},
		{"Authorization", "Bearer " + adminKey, "X-Api-Key", "placeholder"},
		{"Authorization", "Bearer placeholder", "Authorization", "Bearer " + adminKey},
	} {
		r.ask(chatPath, hello.body(), headers...)
		r.post("/abort_request", `{"abort_all":true}`, headers...)
	}
	equal(t, "aborts on the worker, from the two calls whose key was seen", len(r.workers[0].Aborts()), 2)
	lacks(t, "the keys on the worker", fmt.Sprint(r.workers[0].Keys()), adminKey)
}

func TestAWorkerGetsItsOwnKeyElseTheAPIKeyElseTheClients(t *testing.T) {
	meanwhile(t)
	own, shared := newWorkers(t, 1, workertest.Options{Key: "own-key"})[0], newWorkers(t, 1, workertest.Options{Key: apiKey})[0]
	r := serve(t, router.Options{Policy: "round_robin", Keys: router.Keys{API: apiKey, Tenants: tenants}}, shared)
	r.workers = append(r.workers, own)
	r.addWorker(own, `"api_key":"own-key"`)
	r.awaitStatus(own, "healthy")
	equal(t, "a tenant's calls", r.spread(forModel("m"), append(bearer(redKey), "X-Api-Key", redKey)...), "[3 3]")
	equal(t, "the keys on each", fmt.Sprint(shared.Keys(), own.Keys()), "[Bearer api-key] [Bearer own-key]")

	keyless := serve(t, router.Options{}, own)
	contains(t, "the reason", keyless.view(own).Reason, "wants an API key")
	contains(t, "the worker's refusal", keyless.post(chatPath, hello.body()).is(t, http.StatusUnauthorized).body, "Unauthorized")
	keyless.ask(chatPath, hello.body(), bearer("own-key")...)
	keyless.post("/flush_cache", "").is(t, http.StatusPartialContent)
	keyless.ask("/flush_cache", "", bearer("own-key")...)
}

func TestARefusedBodyIsNotTakenForARequest(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Keys: router.Keys{API: apiKey, Tenants: tenants}})
	inner := rawPost("/generate", `{"text":"a"}`, "Authorization: Bearer "+apiKey)
	for _, refusal := range []struct {
		path, header string
		status       int
	}{
		{"/generate", "Authorization: Bearer wrong", 401},
		{"/abort_request", "Authorization: Bearer wrong", 401},
		{"/workers", "Authorization: Bearer " + redKey, 403},
		{"/workers", "Origin: https://elsewhere.example", 403},
	} {
		// The router reads one byte of a body ahead, and gives up skipping a long one.
		for _, body := range []string{inner, " " + inner, strings.Repeat("\r\n", 200_000) + inner} {
			for _, framed := range [][2]string{{contentLength(len(body)), body}, {chunked, chunk(body) + lastChunk}} {
				client := r.dial().send(rawHead("POST "+refusal.path+" HTTP/1.1", refusal.header, framed[0]) + framed[1] + rawHead("GET /liveness HTTP/1.1"))
				client.reply().isError(t, refusal.status, "invalid_api_key")
				if next := client.reply(); next.err == nil && next.body != "OK" {
					t.Errorf("after %s with %s, the next reply is %d %q", refusal.path, framed[0], next.status, next.body)
				}
				client.Close()
			}
		}
	}
	equal(t, "calls on the worker", len(r.calls()), 0)
}

func TestAKeyIsCheckedBeforeTheBodyIsHeld(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Keys: router.Keys{API: apiKey}})
	r.dial().send(rawHead("POST /generate HTTP/1.1", contentLength(100<<20))+"{").reply().isError(t, http.StatusUnauthorized, "invalid_api_key")
	equal(t, "bytes held", r.metric("in_flight_bytes"), 0)
}

func TestAPathsSpellingDoesNotChangeItsKey(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Keys: router.Keys{API: apiKey, Admin: []string{adminKey}}})
	for _, path := range []string{"//workers", "/health/../workers", "/v1/responses/%2e%2e/%2e%2e/workers", "/%77orkers"} {
		r.dial().send(rawHead("GET "+path+" HTTP/1.1", "Authorization: Bearer "+apiKey)).reply().isError(t, http.StatusForbidden, "invalid_api_key")
	}
	// A model's name may have dots and slashes, so this one is a name.
	r.dial().send(rawHead("GET /v1/models/../../workers HTTP/1.1", "Authorization: Bearer "+apiKey)).reply().isError(t, http.StatusNotFound, "model_not_found")
	equal(t, "calls on the worker", len(r.calls()), 0)
}
