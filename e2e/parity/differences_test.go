//go:build unix

package parity

// A difference is deliberate. docs/reference/sglang-router.md has a row with its name and its reason.
type difference struct {
	name, reason string
	// seenAs holds the call, the aspect, sglang_router's value and warmpath's.
	seenAs []mismatch
}

// These calls get an error of the router's own, whose body sglang_router leaves empty or writes as text.
const plainErrors = "info: GET /flush_cache|info: GET /v1/chat/completions|info: GET /nowhere|empty: GET /v1/models|" +
	"failures: too large|key: chat with*key|cap: burst|pairs: POST /v1/embeddings"

const operatorCalls = "workers: *|*GET /workers|* /flush_cache|*GET /get_loads|*GET /engine_metrics"

var differences = []difference{
	// Requests and replies.
	{"Request bodies", "SGLang's own fields change caching and scheduling, and the worker's defaults are the ones to apply", []mismatch{
		{"*", "*worker got other fields", "some", absent},
		{"inference: chat with SGLang's fields", "worker got .cache_salt|worker got .priority|worker got .rid", absent, "*"},
		{"inference: POST /v1/rerank", "worker got .model", `"unknown"`, `"parity"`},
	}},
	{"Validation", "Only the worker knows what its release accepts", []mismatch{
		{"inference: batch of texts|inference: prompt of ids", "status", "422", "200"},
		{"failures: temperature out of range", "status", "400", "200"},
		{"failures: chat that is not JSON|failures: chat without messages", "calls to workers|worker got|json *", "*", "*"},
		{"failures: generate that is not JSON", "calls to workers|worker got|body|header content-type", "*", "*"},
	}},
	{"Usage in streams", "The router checks its predictions against the worker's counts", []mismatch{
		{"*stream", "*worker got .stream_options", absent, `{"include_usage":true}`},
	}},
	{"Request headers", "Workers read headers of their own, such as `X-Data-Parallel-Rank`", []mismatch{
		{"inference: chat with headers", "worker got header x-custom", absent, "1"},
		{"key: chat", "worker got header authorization", "Bearer secret, Bearer secret", "Bearer secret"},
	}},
	{"`Via`", "The router can then tell when a worker's URL leads back to it", []mismatch{
		{"*", "*worker got header via", absent, "1.1 warmpath-*"},
	}},
	{"Rerank replies", "A client gets the same reply with the router as without it", []mismatch{
		{"inference: POST /rerank|inference: POST /v1/rerank", "json .*", "*", absent},
		{"inference: POST /rerank|inference: POST /v1/rerank", "json |json []*|header x-from-worker", absent, "*"},
	}},
	{"Tokenizing", "The worker's answer is the one that counts, and needs no tokenizer at the router", []mismatch{
		{"inference: POST /v1/tokenize|inference: POST /v1/detokenize", "worker got|header x-from-worker", absent, "*"},
		{"inference: POST /v1/tokenize|inference: POST /v1/detokenize", "calls to workers", "0", "1"},
		{"inference: POST /v1/tokenize", "json .char_count|json .max_model_len", "*", "*"},
	}},
	{"Content types", "Clients choose a parser by the type", []mismatch{
		{"*stream*", "header content-type", "text/event-stream", "text/event-stream; charset=utf-8"},
		{"failures: worker rejects a stream", "header content-type", "text/event-stream", "application/json"},
		{"*GET /v1/models|*GET /get_server_info", "header content-type", "text/plain; charset=utf-8", "application/json"},
		{"pairs: logprobs", "header content-type", "application/octet-stream", "application/json"},
		{"pairs: logprobs", "header x-from-worker", absent, "yes"},
	}},
	{"Calls that change state", "Their clients must not send them again either", []mismatch{
		{"inference: POST /v1/responses/resp_1/cancel", "header x-should-retry", absent, "false"},
	}},
	{"Reply headers", "A reply can be traced to its worker and its line in the log", []mismatch{
		{"*", "header x-smg-routed-worker-id", absent, "UUID"},
		{"info: GET /nowhere|*origin: preflight*", "header x-request-id", absent, "req-RANDOM"},
		{"info: GET /v1/chat/completions", "header x-request-id", "chatcmpl-RANDOM", "req-RANDOM"},
	}},
	{"Several models", "Another model's answer is a wrong answer", []mismatch{
		{"models: chats for one model", "workers used", "2", "1"},
		{"models: chat for no worker's model", "status", "200", "404"},
	}},

	// Routes.
	{"More routes", "Clients and tools written for a worker, or for an older router, use them", []mismatch{
		{"inference: POST /v1/score|inference: POST /v1/messages|inference: POST /v1/messages/count_tokens", "status", "404", "200"},
		{"inference: POST /open_session|inference: POST /close_session|inference: POST /abort_request", "status", "404", "200"},
		{"info: GET /server_info|info: GET /model_info|info: GET /v1/models/parity|info: GET /metrics", "status", "404", "200"},
		{"workers: add_worker|workers: list_workers|workers: remove_worker", "status", "404", "200"},
		{"inference: DELETE /v1/responses/resp_1|inference: GET /v1/responses/resp_1/input_items|pairs: POST /v1/responses", "status", "501", "200"},
		{"workers: patch", "status", "405", "202"},
	}},
	{"Missing routes", "They belong to the history store and to gRPC workers, which warmpath does not have", []mismatch{
		{"inference: POST /v1/conversations|inference: POST /parse/reasoning|inference: GET /v1/tokenizers", "status", "200", "404"},
	}},
	{"`/get_server_info`", "Load tools read the worker's settings there", []mismatch{
		{"info: GET /get_server_info", "json *", absent, "*"},
	}},
	{"`/v1/models`", "OpenAI's schema requires the field", []mismatch{
		{"*GET /v1/models", "json .data[].created", absent, "*"},
	}},
	{"`/health_generate`", "It asks what `/readiness` asks, and probes read only the status", []mismatch{
		{"info: GET /health_generate|empty: GET /health_generate", "body|header content-type", "*", "JSON|application/json"},
	}},
	{"`/get_loads`", "SGLang dropped `/get_load` in 0.5.21", []mismatch{
		{"broken: GET /get_loads", "json .workers[].load", "-1", "-1 70"},
	}},
	{"Listed workers", "An operator needs to see why a worker gets no requests", []mismatch{
		{"*GET /workers", "json .tokenizer.*|json .tokenizers.*|json .held_requests.*", absent, "*"},
		{"*GET /workers|workers: show*", "json *.status|json *.version|json *.circuit_breaker|json *.cached_tokens|json *.capacity_tokens|json *.other_routers_load|json *.index.*", absent, "*"},
		{"*GET /workers|workers: show*", "json *.base_url|json *.engine|json *.cordoned|json *.paused|json *.reserved_tokens", absent, "*"},
		{"workers: add one that is down", "listed", "false", "true"},
	}},
	{"Worker ids", "Scripts for release 0.2 name a worker by its URL", []mismatch{
		{"workers: show by URL", "status", "400", "200"},
		{"workers: show malformed id", "status", "400", "404"},
	}},
	{"Fields that a worker is added with", "A setting must not be dropped in silence", []mismatch{
		{"workers: add with ignored fields", "json .ignored*", absent, "*"},
	}},
	{"Fields that cannot be changed", "A script must not take a change for made when it was not", []mismatch{
		{"workers: update a fixed setting", "status", "202", "400"},
	}},

	// Errors.
	{"Error bodies", "OpenAI's clients show the message, and it names the fix", []mismatch{
		{plainErrors, "body", `""|text`, "JSON"},
		{plainErrors, "header content-type", "absent|text/plain; charset=utf-8", "application/json"},
		{plainErrors, "header x-smg-error-code", absent, "*"},
		{"*", "json .error.param", absent, "null"},
		{"key: chat with*key", "header www-authenticate", absent, "Bearer"},
		{"empty: *|cap: burst|no port: chat without a decode worker", "header retry-after", absent, "*"},
	}},
	{"A bad `POST /workers`", "The worker API's other errors have that shape", []mismatch{
		{"workers: add without a URL", "status", "422", "400"},
		{"workers: add broken JSON", "body|header content-type", "text*", "JSON|application/json"},
	}},
	{"No worker", "One cause has one code", []mismatch{
		{"empty: GET /get_model_info", "header x-smg-error-code|json .error.code", "*no_workers*", "*no_available_workers*"},
		{"no port: chat without a decode worker", "header x-smg-error-code|json .error.code", "*server_selection_failed*", "*no_available_workers*"},
	}},
	{"A worker hangs up or is too slow", "A 500 would say that the router itself has failed", []mismatch{
		{"failures: worker hangs up", "status", "500", "502"},
		{"timeout: chat", "status", "500", "504"},
	}},
	{"Overload inside a stream", "Nothing has been generated yet, so another worker can serve it", []mismatch{
		{"failures: overload in a stream", "status", "200", "503"},
	}},
	{"Circuit breaker", "One client's bad requests must not take a worker from the others", []mismatch{
		{"breaker: chat after two bad requests", "status", "503", "200"},
	}},
	{"Shutdown", "A load balancer needs time to notice", []mismatch{
		{"shutdown: readiness", "status", "0", "503"},
	}},

	// Admission, keys and origins.
	{"The cap", "A cap that refills does not protect the workers", []mismatch{
		{"cap: second request, a second later", "status", "200", "429"},
	}},
	{"Queue timeout", "A 408 says that the client was slow", []mismatch{
		{"queue: burst", "status", "408", "429"},
	}},
	{"`/engine_metrics` with keys", "It shows the workers' addresses and traffic, and each call reaches them all", []mismatch{
		{"key: GET /engine_metrics without a key", "status", "200", "401"},
	}},
	{"`/get_model_info` with keys", "It is answered from the router's last reading, like the other info routes", []mismatch{
		{"key: GET /get_model_info without a key", "status", "401", "200"},
	}},
	{"A key of the wrong class", "The caller learns that the key is good and the route is not", []mismatch{
		{"admin key: chat with the admin key|admin key: workers with the API key", "status", "401", "403"},
	}},
	{"Calls from web pages", "Any page that an operator opens could otherwise use or change the fleet", []mismatch{
		{"any origin: workers|one origin: workers|one origin: chat from elsewhere", "status", "200", "403"},
	}},
	{"Headers on the operator's routes", "Their replies must stay out of caches, and out of other sites' scripts and images", []mismatch{
		{operatorCalls, "header cache-control", absent, "no-store"},
		{operatorCalls, "header cross-origin-resource-policy", absent, "same-origin"},
		{operatorCalls, "header x-content-type-options", absent, "nosniff"},
	}},
	{"CORS headers", "A wildcard does not cover `Authorization`, and OpenAI's client sends headers of its own", []mismatch{
		{"any origin: preflight|one origin: preflight", "header access-control-allow-headers", "*", "authorization,content-type"},
		{"any origin: preflight|one origin: preflight", "header access-control-allow-methods", "*", "POST"},
		{"*origin: preflight*", "header allow", "POST", absent},
		{"*origin: *", "header access-control-expose-headers", "absent|x-request-id", "*"},
		{"*origin: *", "header vary", "origin, *", "absent|Origin"},
		{"one origin: preflight from elsewhere", "header access-control-*", "*", absent},
	}},

	// Ranks and pairs.
	{"Naming a rank", "SGLang 1.0.1 ignores `data_parallel_rank`", []mismatch{
		{"ranks: chat|ranks: POST /generate|ranks: POST /v1/completions", "worker got .routed_dp_rank|worker got header x-data-parallel-rank", absent, "*"},
	}},
	{"No bootstrap port", "Null means 8998, even if the worker listens elsewhere", []mismatch{
		{"no port: chat", "prefill worker got .bootstrap_port|decode worker got .bootstrap_port", "null", "8998"},
	}},
	{"What a pair cannot serve", "SGLang reads one bootstrap room for all samples, and none for rerank", []mismatch{
		{"pairs: four samples", "status", "200", "400"},
		{"pairs: POST /v1/rerank", "status", "200", "501"},
	}},
	{"A pair's errors", "A client sees the same error from a pair as from one worker", []mismatch{
		{"pairs: worker rejects", "header x-smg-error-code|json .error.*", "*", absent},
		{"pairs: worker rejects", "json .code|json .message|json .object|json .param|json .type", absent, "*"},
	}},

	// Metrics.
	{"More metrics", "Dashboards for older releases query `sgl_router_*`, and a series that starts at 0 shows its first event", []mismatch{
		{"metrics: scrape", "sgl_router_*|go_*|process_*|smg_discovery_*|smg_worker_routing_keys_active|smg_manual_policy_cache_entries", absent, "*"},
		{"metrics: scrape", "smg_worker_cb_outcomes_total outcome", "success", "failure success"},
	}},
	{"Counted errors", "An alert on errors must see the worst ones", []mismatch{
		{"metrics: scrape after failures", "smg_router_request_errors_total error_type", "validation_error", "backend_error validation_error"},
	}},
	{"The `policy` label of a decode worker", "It names the policy that chose, and decode goes by load", []mismatch{
		{"pairs: scrape", "smg_worker_selection_total policy", "cache_aware", "cache_aware least_requests"},
	}},
	{"The `model` label", "Clients must not be able to make series without bound", []mismatch{
		{"metrics: scrape|pairs: scrape", "smg_* model", "parity unknown|default parity", "parity"},
	}},
}
