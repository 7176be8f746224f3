package router_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

var tenants = map[string]string{rt.RedKey: "red", rt.BlueKey: "blue"}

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
		"GET /warmpath/overview", "GET /warmpath/scaling", "GET /warmpath/verdict", "GET /warmpath/diagnosis", "GET /warmpath/requests", "GET /warmpath/requests/a",
		"GET /warmpath/experiments", "POST /warmpath/experiments", "GET /warmpath/experiments/a", "POST /warmpath/experiments/a/stop",
	}
)

// call takes a method and a path, and sends an empty object.
func call(r *rt.Rig, route string, headers ...string) rt.Reply {
	method, path, _ := strings.Cut(route, " ")
	got := r.Fetch(r.T.Context(), method, r.URL+path, "{}", headers...)
	rt.Equal(r.T, route+": the connection's error", got.Err, nil)
	return got
}

func TestEachKeyOpensItsRoutesAndNoOthers(t *testing.T) {
	rt.Meanwhile(t)
	const anyone = "none wrong api-key admin-key red-key"
	admins := []string{"another-admin-key", rt.AdminKey}
	for name, test := range map[string]struct {
		keys                router.Keys
		inference, operator string
	}{
		"no keys":           {router.Keys{}, anyone, anyone},
		"api":               {router.Keys{API: rt.APIKey}, "api-key", "api-key"},
		"admin":             {router.Keys{Admin: admins}, anyone, "admin-key"},
		"tenants":           {router.Keys{Tenants: tenants}, "red-key", ""},
		"api and admin":     {router.Keys{API: rt.APIKey, Admin: admins}, "api-key", "admin-key"},
		"api and tenants":   {router.Keys{API: rt.APIKey, Tenants: tenants}, "api-key red-key", "api-key"},
		"admin and tenants": {router.Keys{Admin: admins, Tenants: tenants}, "red-key", "admin-key"},
		"all":               {router.Keys{API: rt.APIKey, Admin: admins, Tenants: tenants}, "api-key red-key", "admin-key"},
		"api as an admin's": {router.Keys{API: rt.APIKey, Admin: []string{rt.APIKey, rt.AdminKey}}, "api-key", "api-key admin-key"},
	} {
		t.Run(name, func(t *testing.T) {
			worker := rt.NewWorkers(t, 1, workertest.Options{})[0]
			r := rt.Launch(t, router.Options{Keys: test.keys}, worker)
			rt.Eventually(t, "the router is ready", r.Ready)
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
						headers := [][]string{rt.Bearer(key), {"X-Api-Key", key}, {"authorization", "bearer  " + key}}[i%3]
						if key == "none" {
							headers = nil
						}
						got, verdict := call(r, route, headers...), "let in"
						if got.Status >= http.StatusInternalServerError || got.Status == http.StatusMethodNotAllowed || got.Header.Get("X-Smg-Error-Code") == "invalid_api_key" {
							verdict = fmt.Sprint(got.Status, " ", got.Header.Get("WWW-Authenticate"))
						}
						rt.Equal(t, route+" with "+key, verdict, want)
					}
				}
			}
			for _, seen := range worker.Keys() {
				if words := strings.Fields(seen); test.keys.API != "" {
					rt.Equal(t, "a key on the worker", seen, "Bearer "+rt.APIKey)
				} else if len(words) > 0 && isRouters(words[len(words)-1]) {
					t.Errorf("the worker was sent %q", seen)
				}
			}
			for _, key := range []string{rt.APIKey, rt.AdminKey, rt.RedKey} {
				rt.Lacks(t, "the log", r.Log.String(), key)
			}
		})
	}
}

func TestAKeyOfTheRoutersGoesNoFurtherBesideAnotherHeader(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Keys: router.Keys{Admin: []string{rt.AdminKey}}})
	for _, headers := range [][]string{
		{"Authorization", "Bearer placeholder", "X-Api-Key", rt.AdminKey},
		{"Authorization", "Bearer " + rt.AdminKey, "X-Api-Key", "placeholder"},
		{"Authorization", "Bearer placeholder", "Authorization", "Bearer " + rt.AdminKey},
	} {
		r.Ask(rt.ChatPath, rt.Hello.Body(), headers...)
		r.Post("/abort_request", `{"abort_all":true}`, headers...)
	}
	rt.Equal(t, "aborts on the worker, from the two calls whose key was seen", len(r.Workers[0].Aborts()), 2)
	rt.Lacks(t, "the keys on the worker", fmt.Sprint(r.Workers[0].Keys()), rt.AdminKey)
}

func TestAWorkerGetsItsOwnKeyElseTheAPIKeyElseTheClients(t *testing.T) {
	rt.Meanwhile(t)
	own, shared := rt.NewWorkers(t, 1, workertest.Options{Key: "own-key"})[0], rt.NewWorkers(t, 1, workertest.Options{Key: rt.APIKey})[0]
	r := rt.Serve(t, router.Options{Policy: "round_robin", Keys: router.Keys{API: rt.APIKey, Tenants: tenants}}, shared)
	r.Workers = append(r.Workers, own)
	r.AddWorker(own, `"api_key":"own-key"`)
	r.AwaitStatus(own, "healthy")
	rt.Equal(t, "a tenant's calls", spread(r, forModel("m"), append(rt.Bearer(rt.RedKey), "X-Api-Key", rt.RedKey)...), "[3 3]")
	rt.Equal(t, "the keys on each", fmt.Sprint(shared.Keys(), own.Keys()), "[Bearer api-key] [Bearer own-key]")

	keyless := rt.Serve(t, router.Options{}, own)
	rt.Contains(t, "the reason", keyless.View(own).Reason, "wants an API key")
	rt.Contains(t, "the worker's refusal", keyless.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusUnauthorized).Body, "Unauthorized")
	keyless.Ask(rt.ChatPath, rt.Hello.Body(), rt.Bearer("own-key")...)
	keyless.Post("/flush_cache", "").Is(t, http.StatusPartialContent)
	keyless.Ask("/flush_cache", "", rt.Bearer("own-key")...)
}

func TestARefusedBodyIsNotTakenForARequest(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey, Tenants: tenants}})
	inner := rt.RawPost("/generate", `{"text":"a"}`, "Authorization: Bearer "+rt.APIKey)
	for _, refusal := range []struct {
		path, header string
		status       int
	}{
		{"/generate", "Authorization: Bearer wrong", 401},
		{"/abort_request", "Authorization: Bearer wrong", 401},
		{"/workers", "Authorization: Bearer " + rt.RedKey, 403},
		{"/workers", "Origin: https://elsewhere.example", 403},
	} {
		// The router reads one byte of a body ahead, and gives up skipping a long one.
		for _, body := range []string{inner, " " + inner, strings.Repeat("\r\n", 200_000) + inner} {
			for _, framed := range [][2]string{{contentLength(len(body)), body}, {chunked, chunk(body) + lastChunk}} {
				client := r.Dial().Send(rt.RawHead("POST "+refusal.path+" HTTP/1.1", refusal.header, framed[0]) + framed[1] + rt.RawHead("GET /liveness HTTP/1.1"))
				client.Reply().IsError(t, refusal.status, "invalid_api_key")
				if next := client.Reply(); next.Err == nil && next.Body != "OK" {
					t.Errorf("after %s with %s, the next reply is %d %q", refusal.path, framed[0], next.Status, next.Body)
				}
				client.Close()
			}
		}
	}
	rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
}

func TestAKeyIsCheckedBeforeTheBodyIsHeld(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey}})
	r.Dial().Send(rt.RawHead("POST /generate HTTP/1.1", contentLength(100<<20))+"{").Reply().IsError(t, http.StatusUnauthorized, "invalid_api_key")
	rt.Equal(t, "bytes held", r.Metric("in_flight_bytes"), 0)
}

func TestAPathsSpellingDoesNotChangeItsKey(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey, Admin: []string{rt.AdminKey}}})
	for _, path := range []string{"//workers", "/health/../workers", "/v1/responses/%2e%2e/%2e%2e/workers", "/%77orkers"} {
		r.Dial().Send(rt.RawHead("GET "+path+" HTTP/1.1", "Authorization: Bearer "+rt.APIKey)).Reply().IsError(t, http.StatusForbidden, "invalid_api_key")
	}
	// A model's name may have dots and slashes, so this one is a name.
	r.Dial().Send(rt.RawHead("GET /v1/models/../../workers HTTP/1.1", "Authorization: Bearer "+rt.APIKey)).Reply().IsError(t, http.StatusNotFound, "model_not_found")
	rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
}
