package gateway

import (
	"bytes"
	"net/http"
	"slices"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
)

// A route is a path that is relayed to a worker.
type route struct {
	path    string
	methods []string
	// workerPath is set if the worker has the route under another name.
	workerPath string
	// idPrefix starts the request ids that the router makes up.
	idPrefix string

	body    prompt.Route
	dialect engine.Dialect
	// hasPrompt says that the body is one of prompt's routes.
	hasPrompt bool
	// runsModel says that the worker computes, and so caches, the prompt.
	runsModel bool
	// namesResponse says that the path holds a stored response's id, and there is no body.
	namesResponse bool
	roles         pool.Roles
}

// takesMembers reports whether the worker reads a rank and bootstrap fields from the body.
func (r *route) takesMembers() bool { return r.roles == pool.RegularOrPair }

// takesSalt reports whether the worker reads a cache_salt from the body.
func (r *route) takesSalt() bool { return r.dialect != engine.Opaque }

// needs returns what a worker must be able to do for any request on the route.
func (r *route) needs() engine.Abilities {
	switch {
	case r.namesResponse:
		return engine.StoringResponses
	case r.dialect != engine.Opaque:
		return engine.Generating
	case r.body == prompt.Embeddings, r.body == prompt.Classify:
		return engine.Embedding
	}
	return 0
}

func (r *route) allows(method []byte) bool {
	return slices.ContainsFunc(r.methods, func(allowed string) bool { return allowed == string(method) })
}

func inference(path, idPrefix string, body prompt.Route, dialect engine.Dialect, moreMethods ...string) *route {
	r := &route{
		path: path, methods: append([]string{http.MethodPost}, moreMethods...), idPrefix: idPrefix,
		body: body, dialect: dialect, hasPrompt: true, runsModel: true,
	}
	switch body {
	case prompt.Chat, prompt.Generate, prompt.Completions:
		r.roles = pool.RegularOrPair
	case prompt.CountTokens:
		r.runsModel, r.roles = false, pool.AnyOne
	}
	return r
}

func (r *route) knownAs(workerPath string) *route {
	r.workerPath = workerPath
	return r
}

func plain(path string, roles pool.Roles, moreMethods ...string) *route {
	return &route{path: path, methods: append([]string{http.MethodPost}, moreMethods...), idPrefix: "req-", roles: roles}
}

var (
	openSession  = plain("/open_session", pool.RegularOnly, http.MethodGet)
	closeSession = plain("/close_session", pool.RegularOnly, http.MethodGet)
)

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
	plain("/tokenize", pool.AnyOne), plain("/v1/tokenize", pool.AnyOne),
	plain("/detokenize", pool.AnyOne), plain("/v1/detokenize", pool.AnyOne),
	openSession, closeSession,
}

// storedResponseRoutes is keyed by what follows the id. Their replies repeat
// an earlier request's usage, which must not be counted again, so they are opaque.
var storedResponseRoutes = map[string]*route{
	"":            {path: "/v1/responses/{id}", methods: []string{http.MethodGet, http.MethodDelete}, idPrefix: "resp-", namesResponse: true},
	"cancel":      {path: "/v1/responses/{id}/cancel", methods: []string{http.MethodPost}, idPrefix: "resp-", namesResponse: true},
	"input_items": {path: "/v1/responses/{id}/input_items", methods: []string{http.MethodGet}, idPrefix: "resp-", namesResponse: true},
}

// findRoute returns nil for a path that is not relayed.
func findRoute(path []byte) (found *route, responseID string) {
	for _, route := range relayedRoutes {
		if route.path == string(path) {
			return route, ""
		}
	}
	if rest, ok := bytes.CutPrefix(path, []byte("/v1/responses/")); ok && len(rest) > 0 {
		id, action, _ := bytes.Cut(rest, []byte("/"))
		return storedResponseRoutes[string(action)], string(id)
	}
	return nil, ""
}
