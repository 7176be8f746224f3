//go:build unix

package parity

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A scenario is one command line, and the calls that each router then gets.
type scenario struct {
	name    string
	workers []workerKind
	// flags has W1 for the first worker's URL, and so on.
	flags string
	// listed is how many workers the router lists when it is ready.
	listed int
	key    string
	calls  func(*router)
}

var (
	two  = []workerKind{{}, {}}
	pair = []workerKind{{mode: "prefill"}, {mode: "decode"}}
)

var scenarios = []scenario{
	{name: "inference", workers: two, flags: "--worker-urls W1 W2", listed: 2, calls: inference},
	{name: "info", workers: []workerKind{{older: true}, {older: true}}, flags: "--worker-urls W1 W2", listed: 2, calls: info},
	{
		name: "broken", workers: []workerKind{{}, {broken: true}}, listed: 2, calls: brokenWorker,
		flags: "--worker-urls W1 W2 --policy round_robin --cb-failure-threshold 2",
	},
	{name: "empty", workers: two, calls: emptyFleet},
	{name: "workers", workers: []workerKind{{}, {key: "own"}, {}}, flags: "--worker-urls W1", listed: 1, calls: workerAPI},
	{
		name: "failures", workers: two, listed: 2, calls: failures,
		flags: "--worker-urls W1 W2 --retry-max-retries 2 --retry-initial-backoff-ms 1 --disable-circuit-breaker --max-payload-size 4096",
	},
	{name: "timeout", workers: two[:1], flags: "--worker-urls W1 --request-timeout-secs 1 --disable-retries", listed: 1, calls: timeout},
	{name: "breaker", workers: two[:1], flags: "--worker-urls W1 --cb-failure-threshold 2", listed: 1, calls: breaker},
	{name: "key", workers: []workerKind{{key: "secret"}}, flags: "--worker-urls W1 --api-key secret", listed: 1, key: "secret", calls: apiKey},
	{
		name: "admin key", workers: two[:1], listed: 1, key: "root", calls: adminKey,
		flags: "--worker-urls W1 --api-key secret --control-plane-api-keys 1:ops:admin:root",
	},
	{name: "any origin", workers: two[:1], flags: "--worker-urls W1", listed: 1, calls: cors},
	{name: "one origin", workers: two[:1], flags: "--worker-urls W1 --cors-allowed-origins http://app.test", listed: 1, calls: corsList},
	{name: "cap", workers: two[:1], flags: "--worker-urls W1 --max-concurrent-requests 1 --queue-size 0", listed: 1, calls: capped},
	{name: "queue", workers: two[:1], flags: "--worker-urls W1 --max-concurrent-requests 1 --queue-timeout-secs 1", listed: 1, calls: burst},
	{name: "manual", workers: two, flags: "--worker-urls W1 W2 --policy manual --request-id-headers x-job", listed: 2, calls: routingKeys},
	{name: "models", workers: []workerKind{{}, {model: "other"}}, flags: "--worker-urls W1 W2 --policy round_robin", listed: 2, calls: twoModels},
	{name: "ranks", workers: []workerKind{{ranks: 2, older: true}}, flags: "--worker-urls W1 --dp-aware --policy round_robin", listed: 2, calls: ranks},
	{name: "pairs", workers: pair, flags: "--pd-disaggregation --prefill W1 9001 --decode W2", listed: 2, calls: pairs},
	{name: "no port", workers: pair, flags: "--pd-disaggregation --prefill W1 none --decode W2", listed: 2, calls: halfPair},
	{
		name: "metrics", workers: two[:1], listed: 1, calls: metrics,
		flags: "--worker-urls W1 --retry-max-retries 2 --health-check-interval-secs 1 --max-concurrent-requests 64",
	},
	{name: "shutdown", workers: two[:1], flags: "--worker-urls W1", listed: 1, calls: shutdown},
}

const (
	chatRoute = "POST /v1/chat/completions"
	noKey     = "Authorization:"
)

// chat takes more members, each after a comma.
func chat(text, more string) string {
	return fmt.Sprintf(`{"model":"parity","messages":[{"role":"user","content":%q}]%s}`, text, more)
}

var (
	hello    = chat("Hi", "")
	streamed = chat("Hi", `,"stream":true`)
	rerank   = `{"model":"parity","query":"q","documents":["a","b"]}`
)

func inference(r *router) {
	r.call("chat", 200, chatRoute, hello)
	r.call("chat stream", 200, chatRoute, streamed)
	r.call("chat stream with usage", 200, chatRoute, chat("Hi", `,"stream":true,"stream_options":{"include_usage":true}`))
	r.call("chat with SGLang's fields", 200, chatRoute, chat("Hi", `,"cache_salt":"s","rid":"r","priority":1,"top_k":5`))
	r.call("chat for any model", 200, chatRoute, strings.Replace(hello, "parity", "gpt-4", 1))
	r.call("chat with headers", 200, chatRoute, hello,
		"Authorization: Bearer theirs", "X-Request-Id: mine", "X-Smg-Routing-Key: k", "X-Custom: 1", "Tracestate: a=b",
		"Traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	for _, header := range []string{"X-Correlation-Id", "X-Trace-Id", "Request-Id"} {
		r.note("chat with "+header, "request id", r.ask(chatRoute, hello, header+": mine").header.Get("X-Request-Id"))
	}
	r.route(200, "POST /generate", `{"text":"Hi","sampling_params":{"max_new_tokens":1}}`)
	r.call("generate stream", 200, "POST /generate", `{"input_ids":[1,2],"stream":true}`)
	r.call("batch of texts", 200, "POST /generate", `{"text":["a","b"]}`)
	r.route(200, "POST /v1/completions", `{"model":"parity","prompt":"Hi","cache_salt":"s"}`)
	r.call("prompt of ids", 200, "POST /v1/completions", `{"model":"parity","prompt":[1,2]}`)
	r.route(200, "POST /v1/embeddings", `{"model":"parity","input":"Hi"}`)
	r.route(200, "POST /v1/classify", `{"model":"parity","input":"Hi"}`)
	r.route(200, "POST /rerank", rerank)
	r.route(200, "POST /v1/rerank", rerank)
	r.route(200, "POST /v1/responses", `{"model":"parity","input":"Hi"}`)
	for route, status := range map[string]int{
		"GET /v1/responses/resp_1": 200, "POST /v1/responses/resp_1/cancel": 200, "GET /v1/responses/resp_1/input_items": 200,
		"DELETE /v1/responses/resp_1": 200, "GET /v1/responses/resp_2": 404,
	} {
		// Which workers are asked for an id depends on their order.
		r.noteReply(route, status, r.askForStored(route))
	}
	r.await("a tokenizer", func() bool {
		return r.ask("POST /v1/tokenize", `{"model":"parity","prompt":"Hi"}`).status == http.StatusOK
	})
	r.route(200, "POST /v1/tokenize", `{"model":"parity","prompt":"Hi"}`)
	r.route(200, "POST /v1/detokenize", `{"model":"parity","tokens":[72,105]}`)
	r.route(200, "POST /v1/score", `{"model":"parity","query":"q","items":["a"]}`)
	r.route(200, "POST /v1/messages", chat("Hi", `,"max_tokens":1`))
	r.route(200, "POST /v1/messages/count_tokens", hello)
	r.route(200, "POST /open_session", `{"capacity_of_str_len":100}`)
	r.route(200, "POST /close_session", `{"session_id":"session"}`)
	r.route(200, "POST /abort_request", `{"rid":"r"}`)
	r.route(404, "POST /v1/conversations", `{}`)
	r.route(404, "POST /parse/reasoning", `{"text":"Hi","reasoning_parser":"qwen3"}`)
	r.route(404, "GET /v1/tokenizers", "")
}

func info(r *router) {
	for _, path := range []string{
		"/health", "/liveness", "/readiness", "/health_generate", "/v1/models", "/v1/models/parity", "/get_server_info", "/server_info",
		"/get_model_info", "/model_info", "/get_loads", "/engine_metrics", "/metrics", "/workers",
	} {
		r.route(200, "GET "+path, "")
	}
	r.route(200, "HEAD /health", "")
	r.route(200, "POST /flush_cache", "")
	r.route(405, "GET /flush_cache", "")
	r.route(405, "GET /v1/chat/completions", "")
	r.route(404, "GET /nowhere", "")
}

func brokenWorker(r *router) {
	r.route(206, "POST /flush_cache", "")
	r.route(200, "GET /get_loads", "")
	r.route(200, "GET /engine_metrics", "")
	for range 6 {
		r.noteStatus("chats", 200, r.ask(chatRoute, hello))
	}
	r.note("chats", "tried on the broken worker", len(r.workers[1].calls()))
	r.scrape("scrape", "smg_worker_cb_*|smg_worker_retr*|smg_worker_errors_total")
}

func emptyFleet(r *router) {
	for path, status := range map[string]int{
		"/health": 200, "/readiness": 503, "/health_generate": 503, "/v1/models": 503, "/get_server_info": 200, "/get_model_info": 503,
		"/get_loads": 200, "/engine_metrics": 500, "/workers": 200,
	} {
		r.route(status, "GET "+path, "")
	}
	r.route(200, "POST /flush_cache", "")
	r.call("chat", 503, chatRoute, hello)
}

func workerAPI(r *router) {
	spec := fmt.Sprintf(`{"url":%q,"api_key":"own","priority":7,"cost":0.5,"labels":{"zone":"a"}}`, r.workers[1].URL)
	location := r.call("add", 202, "POST /workers", spec).header.Get("Location")
	r.awaitWorkers(2)
	// sglang_router shows a job_status until its change is complete.
	shows := func(text string) func() bool {
		return func() bool {
			entry := string(r.ask("GET "+location, "").body)
			return strings.Contains(entry, text) && !strings.Contains(entry, "job_status")
		}
	}
	r.await("the worker", shows(`"priority":7`))
	r.call("show", 200, "GET "+location, "")
	r.call("show by URL", 200, "GET /workers/"+url.QueryEscape(r.workers[1].URL), "")
	r.call("update", 202, "PUT "+location, `{"priority":9,"labels":{"rack":"b"}}`)
	r.await("the update", shows(`"priority":9`))
	r.call("show updated", 200, "GET "+location, "")
	r.call("update a fixed setting", 400, "PUT "+location, `{"health_check_timeout_secs":9}`)
	r.call("patch", 202, "PATCH "+location, `{}`)
	r.call("remove", 202, "DELETE "+location, "")
	r.awaitWorkers(1)
	r.call("show removed", 404, "GET "+location, "")

	unknown := "/workers/00000000-0000-4000-8000-000000000000"
	r.call("show unknown", 404, "GET "+unknown, "")
	r.call("update unknown", 404, "PUT "+unknown, `{}`)
	r.call("remove unknown", 404, "DELETE "+unknown, "")
	r.call("show malformed id", 404, "GET /workers/nonsense", "")
	r.call("add without a URL", 400, "POST /workers", `{}`)
	r.call("add broken JSON", 400, "POST /workers", `{`)

	r.call("add_worker", 200, "POST /add_worker?url="+r.workers[2].URL, "")
	r.call("list_workers", 200, "GET /list_workers", "")
	r.call("remove_worker", 200, "POST /remove_worker?url="+r.workers[2].URL, "")
	r.awaitWorkers(1)
	r.call("add again", 202, "POST /workers", fmt.Sprintf(`{"url":%q}`, r.workers[0].URL))
	r.call("add with ignored fields", 202, "POST /workers", fmt.Sprintf(`{"url":%q,"priority":3,"runtime":"sglang"}`, r.workers[0].URL))

	// The worker answers 404 to everything under this path.
	down := r.ask("POST /workers", fmt.Sprintf(`{"url":"%s/down"}`, r.workers[2].URL)).header.Get("Location")
	r.note("add one that is down", "listed", strings.Contains(string(r.ask("GET /workers", "").body), "/down"))
	r.noteStatus("show one that is down", 200, r.ask("GET "+down, ""))
}

func failures(r *router) {
	r.call("worker rejects", 400, chatRoute, chat(sayReject, ""))
	r.call("worker rejects a stream", 400, chatRoute, chat(sayReject, `,"stream":true`))
	r.call("worker crashes", 500, chatRoute, chat(sayCrash, ""))
	r.call("overload in a stream", 503, chatRoute, chat(sayOverload, `,"stream":true`))
	r.call("chat without messages", 400, chatRoute, `{"model":"parity"}`)
	r.call("chat that is not JSON", 400, chatRoute, `{`)
	r.call("generate that is not JSON", 400, "POST /generate", `{`)
	r.call("temperature out of range", 200, chatRoute, chat("Hi", `,"temperature":3`))
	r.call("too large", 413, chatRoute, chat(strings.Repeat("a", 5000), ""))
	r.call("worker hangs up", 502, chatRoute, chat(sayHangUp, ""))
}

func timeout(r *router) {
	r.call("chat", 504, chatRoute, chat(sayHold, ""))
}

func breaker(r *router) {
	r.ask(chatRoute, chat(sayReject, ""))
	r.ask(chatRoute, chat(sayReject, ""))
	r.call("chat after two bad requests", 200, chatRoute, hello)
}

func apiKey(r *router) {
	r.call("chat", 200, chatRoute, hello)
	r.call("chat without a key", 401, chatRoute, hello, noKey)
	r.call("chat with a wrong key", 401, chatRoute, hello, "Authorization: Bearer wrong")
	r.route(200, "POST /flush_cache", "")
	for route, status := range map[string]int{
		"GET /health": 200, "GET /liveness": 200, "GET /readiness": 200, "GET /health_generate": 200, "GET /v1/models": 200,
		"GET /get_server_info": 200, "GET /get_model_info": 200,
		"GET /engine_metrics": 401, "GET /workers": 401, "POST /workers": 401, "GET /get_loads": 401, "POST /flush_cache": 401,
	} {
		got := r.ask(route, "", noKey)
		r.noteStatus(route+" without a key", status, got)
		r.note(route+" without a key", "shows the key", strings.Contains(string(got.body), "secret"))
	}
}

func adminKey(r *router) {
	r.noteStatus("workers with the admin key", 200, r.ask("GET /workers", ""))
	r.noteStatus("workers with the API key", 403, r.ask("GET /workers", "", "Authorization: Bearer secret"))
	r.noteStatus("workers without a key", 401, r.ask("GET /workers", "", noKey))
	r.noteStatus("chat with the admin key", 403, r.ask(chatRoute, hello))
}

const (
	origin      = "Origin: http://app.test"
	otherOrigin = "Origin: http://other.test"
	wantsPost   = "Access-Control-Request-Method: POST"
)

func cors(r *router) {
	r.call("preflight", 200, "OPTIONS /v1/chat/completions", "", origin, wantsPost, "Access-Control-Request-Headers: authorization,content-type")
	r.call("chat", 200, chatRoute, hello, origin)
	r.call("health", 200, "GET /health", "", origin)
	r.call("workers", 403, "GET /workers", "", origin)
}

func corsList(r *router) {
	cors(r)
	r.call("preflight from elsewhere", 200, "OPTIONS /v1/chat/completions", "", otherOrigin, wantsPost)
	r.call("chat from elsewhere", 403, chatRoute, hello, otherOrigin)
}

// hold opens calls that no worker answers, and gives the replies that the router makes itself.
func (r *router) hold(calls int) (replies <-chan reply, release func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	answered := make(chan reply, calls)
	var asking sync.WaitGroup
	for range calls {
		asking.Go(func() { answered <- r.askUntil(ctx, chatRoute, chat(sayHold, "")) })
	}
	return answered, func() {
		cancel()
		asking.Wait()
	}
}

// burst sends so many that sglang_router, whose cap refills each second, refuses one even on a slow machine.
func burst(r *router) {
	replies, release := r.hold(32)
	defer release()
	r.noteReply("burst", 429, <-replies)
}

func capped(r *router) {
	r.forget()
	_, release := r.hold(1)
	defer release()
	r.await("the first request", func() bool { return len(r.received()) == 1 })
	// sglang_router's cap refills each second.
	time.Sleep(1100 * time.Millisecond)
	r.call("second request, a second later", 429, chatRoute, hello)
	burst(r)
}

// spread returns how many workers served these calls.
func (r *router) spread(bodies []string, headers ...string) int {
	r.forget()
	for _, body := range bodies {
		if got := r.ask(chatRoute, body, headers...); got.status != http.StatusOK {
			r.t.Errorf("A chat got %d: %s", got.status, got.body)
		}
	}
	used := map[*worker]bool{}
	for _, call := range r.received() {
		used[call.worker] = true
	}
	return len(used)
}

func routingKeys(r *router) {
	var bodies []string
	for i := range 16 {
		bodies = append(bodies, chat(fmt.Sprint(i), ""))
	}
	r.note("one routing key", "workers used", r.spread(bodies, "X-SMG-Routing-Key: user"))
	r.note("own header for the id", "request id", r.ask(chatRoute, hello, "X-Job: mine", "X-Request-Id: other").header.Get("X-Request-Id"))
	r.scrape("scrape", "smg_manual_*")
}

func twoModels(r *router) {
	r.route(200, "GET /v1/models", "")
	r.note("chats for one model", "workers used", r.spread([]string{hello, hello, hello, hello}))
	r.call("chat for no worker's model", 404, chatRoute, strings.Replace(hello, "parity", "gpt-4", 1))
}

// ranks must not ask for a flush, loads or the engine's metrics: sglang_router
// would take URL@rank for an address, whose host is then the rank.
func ranks(r *router) {
	r.route(200, "GET /workers", "")
	r.route(200, "GET /readiness", "")
	r.call("chat", 200, chatRoute, hello)
	r.route(200, "POST /generate", `{"text":"Hi"}`)
	r.route(200, "POST /v1/completions", `{"model":"parity","prompt":"Hi"}`)
	r.spread([]string{hello, hello})
	for _, call := range r.received() {
		r.note("two chats", "ranks", call.body["data_parallel_rank"])
	}
}

func pairs(r *router) {
	r.route(200, "GET /workers", "")
	r.route(200, "GET /readiness", "")
	r.route(200, "GET /v1/models", "")
	r.route(200, "GET /get_model_info", "")
	r.route(200, "POST /flush_cache", "")
	for _, c := range []struct{ name, route, body string }{
		{"chat", chatRoute, hello},
		{"chat stream", chatRoute, streamed},
		{"generate", "POST /generate", `{"text":"Hi"}`},
		{"logprobs", "POST /generate", `{"text":"Hi","return_logprob":true}`},
		{"batch", "POST /generate", `{"input_ids":[[1],[2]]}`},
		{"completions", "POST /v1/completions", `{"model":"parity","prompt":"Hi"}`},
		{"batch of prompts", "POST /v1/completions", `{"model":"parity","prompt":["a","b"]}`},
	} {
		r.call(c.name, 200, c.route, c.body)
		rooms := map[string]bool{}
		for _, leg := range r.received() {
			rooms[encode(leg.body["bootstrap_room"])] = true
		}
		r.note(c.name, "rooms", len(rooms))
	}
	r.scrape("scrape", "smg_router_requests_total|smg_worker_selection_total|smg_worker_pool_size")
	r.call("four samples", 400, chatRoute, chat("Hi", `,"n":4`))
	r.route(501, "POST /v1/embeddings", `{"model":"parity","input":"Hi"}`)
	r.route(200, "POST /v1/responses", `{"model":"parity","input":"Hi"}`)
	r.route(501, "POST /v1/rerank", rerank)
	// One leg may be cancelled before its worker has seen it.
	r.noteReply("worker rejects", 400, r.ask(chatRoute, chat(sayReject, "")))
}

func halfPair(r *router) {
	r.call("chat", 200, chatRoute, hello)
	listing, _ := decode(r.ask("GET /workers", "").body).(object)
	workers, _ := listing["workers"].([]any)
	for _, entry := range workers {
		if entry, _ := entry.(object); entry["worker_type"] == "decode" {
			r.ask(fmt.Sprint("DELETE /workers/", entry["id"]), "")
		}
	}
	r.awaitWorkers(1)
	r.call("readiness without a decode worker", 503, "GET /readiness", "")
	r.call("chat without a decode worker", 503, chatRoute, hello)
}

func metrics(r *router) {
	r.ask(chatRoute, hello)
	r.ask(chatRoute, streamed)
	r.ask("POST /generate", `{"model":"parity","text":"Hi"}`)
	r.ask("POST /v1/completions", `{"model":"parity","prompt":"Hi"}`)
	r.ask("POST /v1/embeddings", `{"model":"parity","input":"Hi"}`)
	r.ask("POST /v1/classify", `{"model":"parity","input":"Hi"}`)
	r.ask("POST /v1/rerank", rerank)
	r.ask("POST /v1/responses", `{"model":"parity","input":"Hi"}`)
	r.await("a probe", func() bool {
		return strings.Contains(string(r.ask("GET "+r.metricsURL, "").body), "smg_worker_health_checks_total{")
	})
	r.scrape("scrape", "*")
	r.ask(chatRoute, chat(sayReject, ""))
	r.ask(chatRoute, chat(sayCrash, ""))
	r.scrape("scrape after failures", "smg_*_errors_total|smg_*_responses_total|smg_worker_retr*")
}

func shutdown(r *router) {
	r.forget()
	_, release := r.hold(1)
	defer release()
	r.await("a request in flight", func() bool { return len(r.received()) == 1 })
	if err := r.process.Signal(syscall.SIGTERM); err != nil {
		r.t.Fatal(err)
	}
	var got reply
	r.await("the end of readiness", func() bool {
		got = r.ask("GET /readiness", "")
		return got.status != http.StatusOK
	})
	r.noteStatus("readiness", 503, got)
}
