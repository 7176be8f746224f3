package gateway

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
)

const targetWorkerHeader = "X-Smg-Target-Worker"

// clientHeaders tell clients apart for a policy.
var clientHeaders = []string{fasthttp.HeaderAuthorization, fasthttp.HeaderXForwardedFor, fasthttp.HeaderCookie}

// aim finds the worker that the call must go to, if there is one.
func (c *call) aim(state *retries) *apiError {
	g, catalog := c.gateway, c.gateway.options.Fleet.Catalog()
	if c.storedID != "" {
		state.only = catalog.Worker(g.responses.Get(c.ownName(c.storedID)))
		state.searching = state.only == nil
		return nil
	}
	if session := c.request.Directions.SessionID; session != "" {
		state.only = catalog.Worker(g.sessions.Get(c.ownName(session)))
		state.searching = state.only == nil && c.route != openSession
	}
	if state.only != nil || state.searching || !c.settings.ByHash {
		return nil
	}
	target := c.header.Peek(targetWorkerHeader)
	if models, _ := c.models(state); len(target) > 0 && len(models) > 0 {
		workers := models[0].Regular
		position, err := strconv.Atoi(string(target))
		if err != nil || position < 0 || position >= len(workers) || !workers[position].Available() {
			return errNoTarget
		}
		state.only = workers[position]
	}
	return nil
}

// pin remembers where the state that a served call has made is kept.
func (c *call) pin(l *leg) {
	g, worker, session := c.gateway, l.lease.Worker, c.request.Directions.SessionID
	g.responses.Add(c.ownName(l.reader.ResponseID), worker)
	g.responses.Add(c.ownName(c.storedID), worker)
	if c.route == openSession {
		_ = json.Unmarshal(l.Body(), &session) // else the client's own id stands
	}
	if c.route == closeSession {
		g.sessions.Remove(c.ownName(session))
	} else {
		g.sessions.Add(c.ownName(session), worker)
	}
}

// models returns those whose workers may serve the call. The catalog is read
// for each attempt, since it can change during a wait.
func (c *call) models(state *retries) (models []fleet.Model, namedOnly bool) {
	catalog := c.gateway.options.Fleet.Catalog()
	if state.only != nil || c.route.namesResponse {
		return catalog.Models, false
	}
	models = catalog.Find(c.request.Model, c.request.Directions.Adapter)
	return models, catalog.Strict && len(models) > 0 && models[0].Name != ""
}

func (c *call) constraints(state *retries, namedOnly bool) pool.Constraints {
	constraints := pool.Constraints{
		Roles: c.route.roles, Needs: c.needs(), NamedOnly: namedOnly,
		Only: state.only, Tried: state.tried, AliveSince: state.aliveSince, Suspicion: state.suspicion,
	}
	if d := &c.request.Directions; c.route.takesMembers() && (d.ManySamples || d.End == 0) {
		// SGLang gives all samples one room, and then they hang. An unread body can be given no room.
		constraints.Roles = pool.RegularOnly
	}
	return constraints
}

func (c *call) needs() engine.Needs {
	r := &c.request
	needs := engine.Needs{Abilities: c.route.needs(), Adapter: r.Directions.Adapter}
	if c.route.runsModel {
		needs.PromptTokens, needs.OutputTokens = r.Prompt.Tokens(), r.Directions.MaxOutputTokens
	}
	if r.HasMedia {
		needs.Abilities |= engine.ReadingMedia
	}
	if r.Directions.Background || c.storedID != "" {
		needs.Abilities |= engine.StoringResponses
	}
	if c.salts() {
		needs.Abilities |= engine.SaltingOn(c.route.dialect)
	}
	return needs
}

// hashFirst hashes the first of these headers that is present, or returns zero.
func hashFirst(header *fasthttp.RequestHeader, names []string) uint64 {
	for _, name := range names {
		if value := header.Peek(name); len(value) > 0 {
			return xxhash.Sum64(value)
		}
	}
	return 0
}

func (c *call) place(state *retries, interrupt func(pool.Interruption)) *pool.Lease {
	models, namedOnly := c.models(state)
	request := pool.Request{
		Stream: c.request.Stream, QuotesAnswer: c.request.QuotesAnswer, Explain: c.gateway.options.Diagnose,
		RoutingKey: hashFirst(c.header, c.gateway.options.RoutingKeyHeaders), ClientKey: hashFirst(c.header, clientHeaders),
		Constraints: c.constraints(state, namedOnly), Interrupt: interrupt,
	}
	if c.route.runsModel {
		request.Prompt, request.Visibility = c.request.Prompt, c.request.Visibility
		request.Many = c.request.Batch > 1 || c.request.Directions.ManySamples
		request.IDs, request.Salt = c.request.IDs, c.request.Salt
	}
	for i := range models {
		if lease := models[i].Pool.Place(request); lease != nil {
			c.record.Model = models[i].Name
			return lease
		}
	}
	return nil
}

// hasUntried reports whether this round has a worker left besides these, free of suspects or not.
func (c *call) hasUntried(state *retries, besides ...*pool.Worker) bool {
	models, namedOnly := c.models(state)
	constraints := c.constraints(state, namedOnly)
	constraints.Tried, constraints.Suspicion = slices.Concat(state.tried, besides), pool.Suspicion{}
	return slices.ContainsFunc(models, func(model fleet.Model) bool { return model.Pool.HasUntried(constraints) })
}

// whyUnplaced explains a call that no worker suits.
func (c *call) whyUnplaced(state *retries) *apiError {
	models, _ := c.models(state)
	switch {
	case len(models) == 0 && c.gateway.options.Fleet.Catalog().MayReturn(c.request.Model):
		return errNoWorkers
	case len(models) == 0 && c.request.Model == "":
		return &apiError{http.StatusBadRequest, record.FailureBadRequest, `The workers serve several models, so the body must be JSON with a "model"; GET /v1/models lists them.`}
	case len(models) == 0:
		return noSuchModel(c.request.Model)
	case c.salts() && models[0].Pool.Lacks(engine.SaltingOn(c.route.dialect)):
		return errNoSalt
	case slices.ContainsFunc(models, func(model fleet.Model) bool { return !model.Pool.OnlyPairs() }):
		return errNoWorkers
	case c.route.roles == pool.RegularOnly:
		return &apiError{http.StatusNotImplemented, record.FailureUnsupported, "Prefill and decode workers serve only /generate, /v1/chat/completions and /v1/completions; add a regular worker for this route."}
	case c.request.Directions.ManySamples:
		return &apiError{http.StatusBadRequest, record.FailureUnsupported, "Prefill and decode workers cannot serve n above 1; send one request for each sample."}
	case c.route.takesMembers() && c.request.Directions.End == 0:
		return &apiError{http.StatusBadRequest, record.FailureBadRequest, "The body is empty or not strict JSON, so the fields that prefill and decode workers need cannot be added."}
	}
	return errNoWorkers
}
