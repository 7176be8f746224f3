package exchange

import (
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/prompt"
)

// A Route is what a path means for the requests on it.
type Route struct {
	// Path is as records spell it.
	Path    string
	Kind    Kind
	Body    prompt.Route
	Dialect engine.Dialect
	Roles   dispatch.Roles
	Tenancy Tenancy
	// Invoked, if set, has the routes that this one stands for, by what prompt.InvokedRoute says of the body.
	Invoked map[prompt.Route]*Route
}

// Tenancy is how far the router can keep tenants apart on a route.
type Tenancy uint8

const (
	// Tagged routes have their ids, and a cache_salt if they take one, at the top of the body.
	Tagged Tenancy = iota
	// Unsalted routes share the cache of chats and take no cache_salt, so they are for tenants only if those share caches.
	Unsalted
	// Closed routes may have ids and salts where the router does not look, so they are not for tenants.
	Closed
)

// Kind is what a worker does for a request.
type Kind uint8

const (
	// Plain requests have no prompt to place by.
	Plain Kind = iota
	// Inference computes, and so caches, the prompt in the route's Body.
	Inference
	// Counting reads such a prompt, and computes nothing.
	Counting
	// StoredResponse has a response's id in its path, and no body.
	StoredResponse
	// OpenSession makes state on one worker.
	OpenSession
	// CloseSession removes it.
	CloseSession
)

func (r *Route) runsModel() bool { return r.Kind == Inference }

// takesRank reports whether the worker reads a rank from the body.
func (r *Route) takesRank() bool { return r.Dialect == engine.Native || r.Dialect == engine.OpenAI }

// takesAdapter reports whether it reads an engine's AdapterMembers.
func (r *Route) takesAdapter() bool {
	return r.takesRank() || r.Dialect == engine.Opaque && (r.Body == prompt.Embeddings || r.Body == prompt.Generate)
}

// takesSalt reports whether some engine reads a cache_salt from the body.
func (r *Route) takesSalt() bool { return r.runsModel() && r.Body != prompt.Form }

// needs returns what a worker must be able to do for any request on the route.
func (r *Route) needs() engine.Abilities {
	switch {
	case r.Kind == StoredResponse:
		return engine.StoringResponses
	case r.Kind == OpenSession, r.Kind == CloseSession:
		return engine.ServingNative
	case r.Dialect == engine.Native:
		return engine.Generating | engine.ServingNative
	case r.Dialect != engine.Opaque && r.Body < prompt.Other:
		return engine.Generating
	case r.Body == prompt.Embeddings, r.Body == prompt.Classify:
		return engine.Embedding
	}
	return 0
}
