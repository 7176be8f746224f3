package gateway

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	maxLocalBodyBytes  = 64 << 10
	localBudgetBytes   = 16 << 20
	commandBudgetBytes = 256 << 20
)

// A localRoute is a path that the router answers itself. It may end in /{id}.
type localRoute struct {
	path     string
	class    keys.Class
	byMethod map[string]localHandler
	// maxBodyBytes has the methods whose limit is not maxLocalBodyBytes.
	maxBodyBytes map[string]int64
}

type localHandler func(*fasthttp.RequestCtx, localCall)

type localCall struct {
	id       string
	lifetime context.Context

	// The rest is set only on routes that are not open to all.
	caller keys.Caller
	body   []byte
	// passedKey is the client's key, if it is meant for the workers.
	passedKey string
}

func (g *Gateway) addLocal(class keys.Class, method, path string, handler localHandler) {
	route := g.local[path]
	if route == nil {
		route = &localRoute{path: path, class: class, byMethod: make(map[string]localHandler), maxBodyBytes: make(map[string]int64)}
		g.local[path] = route
	}
	route.byMethod[method] = handler
	if method == http.MethodGet {
		route.byMethod[http.MethodHead] = handler
	}
}

func (g *Gateway) addLocalRoutes() {
	for path, handler := range map[string]localHandler{
		"/health": alive, "/liveness": alive, "/readiness": g.readiness, "/health_generate": g.readiness, "/ping": g.readiness,
		"/v1/models": g.listModels, "/v1/models/{id}": g.showModel,
		"/server_info": g.serverInfo, "/get_server_info": g.serverInfo, "/model_info": g.modelInfo, "/get_model_info": g.modelInfo,
	} {
		g.addLocal(keys.Open, http.MethodGet, path, handler)
	}
	g.addLocal(keys.Aborting, http.MethodPost, "/abort_request", g.abortRequest)
	g.addHandlers(keys.Open, g.options.Pages)
	g.addHandlers(keys.Operator, g.options.OperatorRoutes)
}

func (g *Gateway) addHandlers(class keys.Class, byPattern map[string]http.Handler) {
	for pattern, handler := range byPattern {
		method, path, _ := strings.Cut(pattern, " ")
		g.addLocal(class, method, path, adapt(handler))
		if large, ok := handler.(interface{ MaxBodyBytes() int64 }); ok {
			g.local[path].maxBodyBytes[method] = large.MaxBodyBytes()
		}
	}
}

func (g *Gateway) findLocal(ctx *fasthttp.RequestCtx) (route *localRoute, id string) {
	asSent := ctx.URI().PathOriginal()
	if route := g.localWithoutID(asSent); route != nil {
		return route, ""
	}
	// An id can be a folder or a URL, whose slashes and dots the cleaned path has lost.
	for path, route := range g.local {
		if prefix, ok := strings.CutSuffix(path, "{id}"); ok {
			if escaped, ok := strings.CutPrefix(string(asSent), prefix); ok && escaped != "" {
				id, _ = url.PathUnescape(escaped) // nothing has the empty id
				return route, id
			}
		}
	}
	return g.localWithoutID(ctx.Path()), ""
}

func (g *Gateway) localWithoutID(path []byte) *localRoute {
	if bytes.HasSuffix(path, []byte("{id}")) {
		return nil
	}
	return g.local[string(path)]
}

// answerLocally serves every request that is not relayed. The route is set for
// a relayed path that was asked with another method.
func (g *Gateway) answerLocally(ctx *fasthttp.RequestCtx, relayed *route) {
	finished := record.LocalRequest{Method: string(ctx.Method())}
	ctx.Response.Header.Set("X-Request-Id", g.requestID(ctx, "req-"))
	local, id := g.findLocal(ctx)
	forClients := local == nil || local.class != keys.Operator
	if forClients {
		g.allowOrigin(&ctx.Request.Header, ctx.Response.Header.Set)
	} else {
		keepPrivate(&ctx.Response.Header)
	}
	var methods []string
	if relayed != nil {
		finished.Route, methods = relayed.Path, relayed.methods
	} else if local != nil {
		finished.Route, methods = local.path, slices.Sorted(maps.Keys(local.byMethod))
	}
	switch {
	case isWebSocket(ctx):
		// At this status, and no other, a client falls back to HTTP without trying again first.
		ctx.Response.Header.Set(fasthttp.HeaderUpgrade, "HTTP/1.1")
		replyError(ctx, errWebSocket)
	case methods == nil:
		replyError(ctx, errNoRoute)
	case forClients && isPreflight(ctx):
		g.answerPreflight(ctx, methods)
	case !slices.Contains(methods, finished.Method):
		ctx.Response.Header.Set("Allow", strings.Join(methods, ", "))
		replyError(ctx, exchange.NewError(http.StatusMethodNotAllowed, "method_not_allowed", "This route takes "+strings.Join(methods, " or ")+"."))
	case local.class == keys.Open:
		local.byMethod[finished.Method](ctx, localCall{id: id, lifetime: g.operating})
	default:
		g.answerGuarded(ctx, local, id)
	}
	finished.Status, finished.Duration = ctx.Response.StatusCode(), time.Since(ctx.Time())
	finished.Failure = record.Failure(ctx.Response.Header.Peek(errorCodeHeader))
	g.options.ObserveLocal(finished)
}

func (g *Gateway) answerGuarded(ctx *fasthttp.RequestCtx, route *localRoute, id string) {
	header, conn := &ctx.Request.Header, clientOf(ctx)
	call := localCall{id: id, caller: g.settings.Load().identify(header)}
	if refusal := g.authorizeLocal(ctx, call.caller, route.class); refusal != nil {
		replyError(ctx, refusal)
		return
	}
	call.passedKey = passedKey(header, call.caller)
	budget, limit := g.localBudget, cmp.Or(route.maxBodyBytes[string(ctx.Method())], maxLocalBodyBytes)
	if limit > maxLocalBodyBytes {
		budget = g.commandBudget
	}
	account := budget.Open(clientHash(ctx, call.caller))
	body := memory.Buffer{Account: &account}
	defer body.Release()
	if refusal := readBody(ctx, &body, limit, time.Now().Add(bodyReadTimeout)); refusal != nil {
		if refusal.Code == record.FailureTooLarge {
			refusal.Message = fmt.Sprintf("The body is over this route's limit of %d KiB.", limit>>10)
		}
		ctx.SetConnectionClose()
		replyError(ctx, refusal)
		return
	}
	lifetime, cancel := context.WithCancelCause(g.operating)
	defer cancel(nil)
	conn.Watch(func() { cancel(relay.ErrClientGone) })
	defer conn.Unwatch()
	call.lifetime, call.body = lifetime, body.Bytes
	route.byMethod[string(ctx.Method())](ctx, call)
}

// adapt runs a net/http handler. Its request has an Authorization header only
// if that is meant for the workers.
func adapt(handler http.Handler) localHandler {
	return func(ctx *fasthttp.RequestCtx, call localCall) {
		request, _ := http.NewRequestWithContext(call.lifetime, string(ctx.Method()), "/", bytes.NewReader(call.body)) // the method is a route's
		request.URL.Path, request.URL.RawQuery = string(ctx.Path()), string(ctx.URI().QueryString())
		request.SetPathValue("id", call.id)
		for _, name := range []string{fasthttp.HeaderAccept, fasthttp.HeaderAcceptEncoding} {
			request.Header.Set(name, string(ctx.Request.Header.Peek(name)))
		}
		if call.passedKey != "" {
			request.Header.Set(fasthttp.HeaderAuthorization, "Bearer "+call.passedKey)
		}
		writer := &replyWriter{ctx: ctx, header: make(http.Header)}
		handler.ServeHTTP(writer, request)
		for name := range writer.header {
			ctx.Response.Header.Set(name, writer.header.Get(name))
		}
	}
}

type replyWriter struct {
	ctx    *fasthttp.RequestCtx
	header http.Header
}

func (w *replyWriter) Header() http.Header         { return w.header }
func (w *replyWriter) WriteHeader(status int)      { w.ctx.SetStatusCode(status) }
func (w *replyWriter) Write(p []byte) (int, error) { return w.ctx.Write(p) }
