package router_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const audioPath = "/v1/audio/transcriptions"

func audioForm(model string) string {
	return "--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\n\r\nRIFF\r\n" +
		"--cut\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n" + model + "\r\n--cut--\r\n"
}

func echoBody(w http.ResponseWriter, request *http.Request) { _, _ = io.Copy(w, request.Body) }

// describes has a worker publish routes as FastAPI does, each with the members of its body.
func describes(worker *workertest.Worker, members map[string]string) {
	var paths, schemas []string
	for path, names := range members {
		name := fmt.Sprint("Body", len(paths))
		paths = append(paths, fmt.Sprintf(`%q:{"post":{"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/%s"}}}}}}`, path, name))
		schemas = append(schemas, fmt.Sprintf(`%q:{"properties":{"%s":{}}}`, name, strings.ReplaceAll(names, " ", `":{},"`)))
		worker.Override(echoBody, path)
	}
	worker.Override(workertest.Text(`{"paths":{`+strings.Join(paths, ",")+`},"components":{"schemas":{`+strings.Join(schemas, ",")+`}}}`), "/openapi.json")
}

func TestOtherRoutesGetTheBodyAsItCame(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{RouteToRanks: true}, rt.NewWorkers(t, 1, workertest.Options{Ranks: 2, NoCacheReport: true})...)
	for path, body := range map[string]string{
		audioPath: audioForm("m"), "/encode": `{"text":"a"}`, "/v2/embed": `{"texts":["a"]}`, "/vertex_generate": `{"instances":[]}`,
		"/api/chat": rt.Hello.Streamed(), "/api/generate": `{"prompt":"a"}`, "/invocations": `{"input":"a"}`,
	} {
		r.Workers[0].Override(echoBody, path)
		rt.Equal(t, "the body on "+path, r.Ask(path, body).Body, body)
	}
	rt.Contains(t, "a chat on /invocations", r.Ask("/invocations", rt.Hello.Body()).Body, "routed_dp_rank")
	r.Get("/ping").Is(t, http.StatusOK)
}

func TestALaterReleasesRouteIsRelayedOnlyIfItIsPlainlyInference(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 2, router.Options{Keys: router.Keys{API: rt.APIKey}})
		key, asked := rt.Bearer(rt.APIKey), func() int { return r.Workers[0].Asked("/openapi.json") + r.Workers[1].Asked("/openapi.json") }
		closed := map[string]string{
			"/v1/load_lora_adapter": "lora_name lora_path", "/v1/swap": "model", "/v1/corpus": "text", "/v1/cache/keep": "model prompt", "/v1/pin_prefix": "model messages",
		}
		for _, worker := range r.Workers {
			describes(worker, closed)
		}
		r.Post("/v3/answer", `{}`).Is(t, http.StatusNotFound)
		rt.Equal(t, "workers asked for a caller without a key", asked(), 0)
		for path := range closed {
			for _, spelled := range []string{path, "/api/chat/../.." + path, "/v1/responses/..%2f.." + path} {
				r.Post(spelled, rt.Hello.Body(), key...).IsError(t, http.StatusNotFound, "not_found")
			}
			rt.Equal(t, "calls on "+path, r.Workers[0].Asked(path)+r.Workers[1].Asked(path), 0)
		}
		rt.Equal(t, "workers asked", asked(), 1)

		describes(r.Workers[0], map[string]string{"/v3/answer": "model messages", "/workers": "model messages"})
		time.Sleep(time.Minute)
		for range 3 { // the other worker answers 404, and is passed over
			rt.Equal(t, "the body", r.Ask("/v3/answer", rt.Hello.Body(), key...).Body, rt.Hello.Body())
		}
		r.Post("/v3/answer", `{}`).Is(t, http.StatusUnauthorized)
		r.Post("/workers", rt.Hello.Body(), key...).Is(t, http.StatusBadRequest)
	})
}

func TestTenantsGetOnlyTheRoutesOnWhichTheyAreKeptApart(t *testing.T) {
	rt.Meanwhile(t)
	for _, share := range []bool{false, true} {
		options := tenanted
		options.ShareCacheBetweenTenants = share
		r := rt.New(t, 1, options)
		describes(r.Workers[0], map[string]string{"/v3/answer": "model prompt"})
		for path, open := range map[string]bool{"/v3/answer": false, "/vertex_generate": false, "/api/chat": share, "/pooling": true, "/invocations": true} {
			r.Workers[0].Override(func(w http.ResponseWriter, request *http.Request) {
				_, _ = fmt.Fprint(w, len(tenantTag.FindAll(rt.Must(io.ReadAll(request.Body)), -1)))
			}, path)
			body := `{"prompt":"a","rid":"r","cache_salt":"s"}`
			r.Ask(path, body, rt.Bearer(rt.APIKey)...)
			if got := r.Post(path, body, rt.Bearer(rt.RedKey)...); open {
				rt.Equal(t, "names tagged on "+path, got.Body, map[bool]string{false: "2", true: "1"}[share])
			} else {
				got.IsError(t, http.StatusNotImplemented, "not_supported")
			}
		}
		r.Workers[0].Override(echoBody, audioPath)
		rt.Equal(t, "a form", r.Ask(audioPath, audioForm("m"), rt.Bearer(rt.RedKey)...).Body, audioForm("m"))
	}
}

func TestAStreamOfLinesIsPassedOnAsItComesAndCountsTowardsLimits(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		options := limitedTo(router.TenantPolicy{MaxOpen: 1, TokensPerMinute: 300})
		options.ShareCacheBetweenTenants = true
		r, gate, red := rt.New(t, 1, options), make(workertest.Gate), rt.Bearer(rt.RedKey)
		r.Workers[0].Override(func(w http.ResponseWriter, request *http.Request) {
			w.Header().Set("Content-Type", "application/x-ndjson")
			_, _ = io.WriteString(w, "{\"done\":false}\n{\"do")
			_ = http.NewResponseController(w).Flush()
			gate.Wait(request.Context())
			_, _ = io.WriteString(w, "ne\":true}\n")
		}, "/api/chat")
		stream := r.Open("/api/chat", rt.Hello.Streamed(), "Authorization: Bearer "+rt.RedKey).Stream().Until("false")
		rt.Contains(t, "a second request", r.Post("/api/chat", rt.Hello.Body(), red...).Body, "1 open requests")
		gate.Open()
		rt.Equal(t, "the stream", stream.Finish().Body, "{\"done\":false}\n{\"done\":true}\n")

		r.Workers[0].Override(func(http.ResponseWriter, *http.Request) { time.Sleep(25 * time.Second) }, "/api/generate")
		r.Ask("/api/generate", `{"prompt":"a"}`, red...)
		rt.Contains(t, "a request after an answer of unknown length", r.Post("/api/chat", rt.Hello.Body(), red...).Body, "300 tokens a minute")
	})
}

func TestAWebSocketIsToldToUseHTTP(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	for _, path := range []string{rt.ResponsesPath, "/v1/responses/resp_1", "/v1/realtime"} {
		r.Get(path, "Connection", "Upgrade", "Upgrade", "WebSocket").IsError(t, http.StatusUpgradeRequired, "not_supported")
	}
	r.Ask(rt.ChatPath, rt.Hello.Body(), "Connection", "Upgrade", "Upgrade", "h2c")
}

func TestErrorsOnMessagesHaveAnthropicsShape(t *testing.T) {
	rt.Meanwhile(t)
	r, key := rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey}, StrictModels: true, Retry: rt.NoBackoff}), rt.Bearer(rt.APIKey)
	is := func(got rt.Reply, want string) {
		t.Helper()
		rt.Equal(t, "the types", rt.JSONAt(got.Body, "type")+rt.JSONAt(got.Body, "error", "type"), `"error""`+want+`"`)
	}
	is(r.Post("/v1/messages", `{}`), "authentication_error")
	is(r.Post("/v1/messages/count_tokens", forModel("absent"), key...), "not_found_error")
	is(r.Post("/v1/messages/batches", `{}`, key...), "not_found_error")
	is(r.Get("/v1/messages"), "invalid_request_error")
	r.Script((*workertest.Call).Drop)
	is(r.Post("/v1/messages", forModel(workertest.Model), key...), "api_error")
}

func TestTheOperatorMayNameARoute(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{RelayRoutes: []string{"/predict"}})
	r.Workers[0].Override(echoBody, "/predict")
	rt.Equal(t, "the body", r.Ask("/predict", "anything").Body, "anything")
}

func TestTheBillingLineIsDroppedOnlyIfThatIsAskedFor(t *testing.T) {
	rt.Meanwhile(t)
	body := rt.With(rt.Hello.Body(), `"system":[{"type":"text","text":"x-anthropic-billing-header: cch=1;"},{"type":"text","text":"Be brief."}]`)
	for drop, want := range map[bool]string{false: `"x-anthropic-billing-header: cch=1;"`, true: `"Be brief."`} {
		r := rt.New(t, 1, router.Options{DropBillingLine: drop})
		r.Ask("/v1/messages", body)
		rt.Equal(t, "the first block", rt.JSONAt(r.OnlyCall().Body, "system", 0, "text"), want)
	}
}

func TestARouteMayLookLikeAStoredResponse(t *testing.T) {
	rt.Meanwhile(t)
	const described, named = "/v1/responses/render", "/v1/responses/compact"
	r := rt.New(t, 1, router.Options{RelayRoutes: []string{named}})
	describes(r.Workers[0], map[string]string{described: "model input"})
	r.Script(func(call *workertest.Call) { call.Reply(http.StatusOK, call.Request.URL.Path+call.Body) })
	for _, path := range []string{described, named} {
		rt.Equal(t, "what the worker got", r.Post(path, `{"input":"a"}`).Body, path+`{"input":"a"}`)
	}
	rt.Equal(t, "what a stored response allows", r.Post("/v1/responses/resp_1", "{}").Is(t, http.StatusMethodNotAllowed).Header.Get("Allow"), "GET, DELETE")
}

func TestMembersThatAWorkerIgnoresMakeNoRequestCheaper(t *testing.T) {
	long := rt.Prose(4000)
	for _, test := range []struct {
		path, body string
		takes      time.Duration
	}{
		{"/api/chat", rt.With(rt.Hello.Body(), `"max_tokens":1`), 25 * time.Second},
		{"/api/generate", `{"prompt":"a","system":"` + long + `"}`, 0},
		{"/classify", `{"text":"a","input":"` + long + `"}`, 0},
	} {
		rt.OnFakeTime(t, func(t *testing.T) {
			options := limitedTo(router.TenantPolicy{TokensPerMinute: 300})
			options.ShareCacheBetweenTenants = true
			r, red := rt.New(t, 1, options), rt.Bearer(rt.RedKey)
			r.Workers[0].Override(func(http.ResponseWriter, *http.Request) { time.Sleep(test.takes) }, test.path)
			r.Ask(test.path, test.body, red...)
			rt.Equal(t, "the status after "+test.path, r.Post(rt.ChatPath, rt.Hello.Body(), red...).Status, http.StatusTooManyRequests)
		})
	}
}
