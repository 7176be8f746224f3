package gateway

import (
	"bytes"
	"net/http"
	"slices"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/prompt"
)

// A route is a path that is relayed to a worker.
type route struct {
	exchange.Route
	methods []string
	// workerPath is set if the worker has the route under another name.
	workerPath string
	// idPrefix starts the request ids that the router makes up.
	idPrefix string
}

func (r *route) allows(method []byte) bool {
	return slices.ContainsFunc(r.methods, func(allowed string) bool { return allowed == string(method) })
}

func inference(path, idPrefix string, body prompt.Route, dialect engine.Dialect, moreMethods ...string) *route {
	r := plain(path, exchange.Inference, dispatch.RegularOnly, moreMethods...)
	r.idPrefix, r.Body, r.Dialect = idPrefix, body, dialect
	switch {
	case dialect.IsKnown():
		r.Roles = dispatch.RegularOrPair
	case body == prompt.CountTokens:
		r.Kind, r.Roles = exchange.Counting, dispatch.AnyOne
	}
	return r
}

func (r *route) knownAs(workerPath string) *route {
	r.workerPath = workerPath
	return r
}

func (r *route) forTenants(tenancy exchange.Tenancy) *route {
	r.Tenancy = tenancy
	return r
}

// invocations is SageMaker's one route, which stands for others.
func invocations() *route {
	as := func(body prompt.Route, dialect engine.Dialect) *route {
		return inference("/invocations", "req-", body, dialect)
	}
	r := as(prompt.Chat, engine.OpenAI)
	r.Invoked = map[prompt.Route]*exchange.Route{
		prompt.Chat: &r.Route, prompt.Completions: &as(prompt.Completions, engine.OpenAI).Route, prompt.Embeddings: &as(prompt.Embeddings, engine.Opaque).Route,
	}
	return r
}

func plain(path string, kind exchange.Kind, roles dispatch.Roles, moreMethods ...string) *route {
	return &route{Route: exchange.Route{Path: path, Kind: kind, Roles: roles}, methods: append([]string{http.MethodPost}, moreMethods...), idPrefix: "req-"}
}

func storedResponse(action string, methods ...string) *route {
	return &route{Route: exchange.Route{Path: "/v1/responses/{id}" + action, Kind: exchange.StoredResponse}, methods: methods, idPrefix: "resp-"}
}

// relayedRoutes has those of SGLang, vLLM and llama.cpp, the commonest first.
var relayedRoutes = []*route{
	inference("/v1/chat/completions", "chatcmpl-", prompt.Chat, engine.OpenAI),
	inference("/generate", "gnt-", prompt.Generate, engine.Native, http.MethodPut),
	inference("/v1/completions", "cmpl-", prompt.Completions, engine.OpenAI),
	inference("/v1/responses", "resp-", prompt.Responses, engine.Responses),
	inference("/v1/messages", "req-", prompt.Messages, engine.Anthropic),
	inference("/v1/messages/count_tokens", "req-", prompt.CountTokens, engine.Opaque),
	inference("/v1/embeddings", "req-", prompt.Embeddings, engine.Opaque),
	inference("/v1/rerank", "req-", prompt.Rerank, engine.Opaque, http.MethodPut),
	inference("/rerank", "req-", prompt.Rerank, engine.Opaque).knownAs("/v1/rerank"),
	inference("/v1/classify", "req-", prompt.Classify, engine.Opaque),
	inference("/v1/score", "req-", prompt.Score, engine.Opaque),
	plain("/tokenize", exchange.Plain, dispatch.AnyOne), plain("/v1/tokenize", exchange.Plain, dispatch.AnyOne),
	plain("/detokenize", exchange.Plain, dispatch.AnyOne), plain("/v1/detokenize", exchange.Plain, dispatch.AnyOne),
	plain("/open_session", exchange.OpenSession, dispatch.RegularOnly, http.MethodGet),
	plain("/close_session", exchange.CloseSession, dispatch.RegularOnly, http.MethodGet),
	invocations(),

	inference("/encode", "req-", prompt.Generate, engine.Opaque, http.MethodPut),
	inference("/classify", "req-", prompt.Generate, engine.Opaque, http.MethodPut),
	inference("/pooling", "req-", prompt.Embeddings, engine.Opaque),
	inference("/score", "req-", prompt.Score, engine.Opaque),
	inference("/generative_scoring", "req-", prompt.Score, engine.Opaque),
	inference("/v2/embed", "req-", prompt.Other, engine.Opaque),
	inference("/v2/rerank", "req-", prompt.Rerank, engine.Opaque),
	// SGLang refuses a member that it does not know here, as a salt would be.
	inference("/v1/decisions", "req-", prompt.Other, engine.Opaque).forTenants(exchange.Unsalted),
	inference("/v1/systemone", "req-", prompt.Other, engine.Opaque).forTenants(exchange.Unsalted),
	inference("/v1/audio/transcriptions", "req-", prompt.Form, engine.Other),
	inference("/v1/audio/translations", "req-", prompt.Form, engine.Other),
	inference("/v1/chat/completions/batch", "chatcmpl-", prompt.Other, engine.Other),
	inference("/inference/v1/generate", "gnt-", prompt.Other, engine.Other),
	inference("/api/chat", "req-", prompt.Chat, engine.Other).forTenants(exchange.Unsalted),
	inference("/api/generate", "req-", prompt.Completions, engine.Other).forTenants(exchange.Unsalted),
	inference("/cohere/v2/chat", "req-", prompt.Chat, engine.Other).forTenants(exchange.Unsalted),
	inference("/completion", "req-", prompt.Completions, engine.Other).forTenants(exchange.Unsalted),
	inference("/infill", "req-", prompt.Other, engine.Other).forTenants(exchange.Unsalted),
	// Its parameters are a whole body for /generate.
	unknown("/vertex_generate", false),
	plain("/parse_function_call", exchange.Plain, dispatch.AnyOne), plain("/separate_reasoning", exchange.Plain, dispatch.AnyOne),
	plain("/v1/chat/completions/derender", exchange.Plain, dispatch.AnyOne), plain("/v1/completions/derender", exchange.Plain, dispatch.AnyOne),
	plain("/api/show", exchange.Plain, dispatch.AnyOne),
	{Route: exchange.Route{Path: "/api/tags", Roles: dispatch.AnyOne}, methods: []string{http.MethodGet}, idPrefix: "req-"},
}

// storedResponseRoutes is keyed by what follows the id. Their replies repeat
// an earlier request's usage, which must not be counted again, so they are opaque.
var storedResponseRoutes = map[string]*route{
	"":            storedResponse("", http.MethodGet, http.MethodDelete),
	"cancel":      storedResponse("/cancel", http.MethodPost),
	"input_items": storedResponse("/input_items", http.MethodGet),
}

// findRoute returns nil for a path that is not in the table.
func findRoute(path []byte) (found *route, responseID string) {
	for _, route := range relayedRoutes {
		if route.Path == string(path) {
			return route, ""
		}
	}
	if rest, ok := bytes.CutPrefix(path, []byte("/v1/responses/")); ok && len(rest) > 0 {
		id, action, _ := bytes.Cut(rest, []byte("/"))
		return storedResponseRoutes[string(action)], string(id)
	}
	return nil, ""
}
