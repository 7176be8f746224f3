// Package gateway is the router's HTTP server: the listener, keys, CORS, bodies, and the routes that
// it answers itself. It admits each request that is for a worker, and then relays the attempts that
// package exchange gives it. All methods are safe for concurrent use.
package gateway

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Options configures a Gateway. It has no defaults; package router fills them in.
type Options struct {
	Fleet    *fleet.Fleet
	Exchange *exchange.Exchange
	// Budget is the exchange's.
	Budget *memory.Budget
	// OperatorRoutes is keyed by method and path, as in "GET /workers/{id}".
	OperatorRoutes map[string]http.Handler
	// Pages is keyed likewise. They need no key, and so must hold no data.
	Pages map[string]http.Handler
	// RelayRoutes are more of the workers' paths to relay as inference.
	RelayRoutes []string
	// Diagnose has records name the client.
	Diagnose bool

	ObserveLocal func(record.LocalRequest)
	// Tracer is nil if the client's trace context passes through as it is.
	Tracer Tracer
	Logger *slog.Logger

	MaxBodyBytes   int64
	RequestTimeout time.Duration
	// KeepAlive is how long a stream may be silent; zero or less means for ever.
	KeepAlive                           time.Duration
	RequestIDHeaders, RoutingKeyHeaders []string
	// CORSOrigins is nil to trust any.
	CORSOrigins  []string
	DebugHeaders bool
}

// A Tracer places requests in W3C traces.
type Tracer interface {
	Begin(traceparent, tracestate []byte) record.Trace
	Traceparent(record.Trace) string
}

// Settings is what can change while a Gateway serves. A call keeps those that it began with.
type Settings struct {
	exchange.Settings
	Keys *keys.Ring
	// TenantHeader, if set, names the tenant of a caller whose key does not.
	TenantHeader string
	// OpenAdmin lets any host change the fleet while no key guards that.
	OpenAdmin bool
	// TLS is nil for plain HTTP.
	TLS *tls.Config
}

// Gateway is the client side of the router.
type Gateway struct {
	options   Options
	settings  atomic.Pointer[Settings]
	started   time.Time
	local     map[string]*localRoute
	newRoutes newRoutes
	// localBudget is for the routes that the router answers, so that an operator gets through when it is full.
	localBudget *memory.Budget
	// commandBudget is for those of them that take large bodies, which a collective needs on all its workers at once.
	commandBudget *memory.Budget

	// calls ends when a shutdown runs out of time.
	calls    context.Context
	endCalls context.CancelCauseFunc
	// operating ends when a shutdown closes the port, since /add_worker could wait for ever.
	operating    context.Context
	endOperating context.CancelFunc
	draining     atomic.Bool
	server       server
}

// New returns a gateway. It starts nothing.
func New(options Options, settings Settings) *Gateway {
	g := &Gateway{options: options, started: time.Now(), local: make(map[string]*localRoute), localBudget: memory.NewBudget(localBudgetBytes)}
	g.commandBudget = memory.NewBudget(commandBudgetBytes)
	// A larger body could never be served, however often it was sent again.
	g.options.MaxBodyBytes = min(options.MaxBodyBytes, g.options.Budget.ClientLimit()-2*secureRequestBytes)
	g.Configure(settings)
	g.addLocalRoutes()
	g.newRoutes.init(options.RelayRoutes)
	g.calls, g.endCalls = context.WithCancelCause(context.Background())
	g.operating, g.endOperating = context.WithCancel(g.calls)
	g.server.init(g)
	return g
}

// Configure puts settings in force for new requests and connections.
func (g *Gateway) Configure(settings Settings) { g.settings.Store(&settings) }

// Snapshot fills in the gateway's part of the router's state.
func (g *Gateway) Snapshot(snapshot *record.Snapshot) {
	snapshot.BytesInFlight = g.options.Budget.Used()
	g.server.mu.Lock()
	defer g.server.mu.Unlock()
	snapshot.Connections = len(g.server.conns)
}

func (g *Gateway) handle(ctx *fasthttp.RequestCtx) {
	defer func() {
		// A call answers for its own panics; this keeps any other from ending the process.
		if cause := recover(); cause != nil {
			exchange.LogPanic(g.options.Logger, cause)
			ctx.SetConnectionClose()
			replyError(ctx, exchange.ErrInternal)
		}
	}()
	conn := clientOf(ctx)
	conn.arriving.Close()
	conn.noteArrival()
	conn.SetLinger(ctx.Request.Header.ContentLength() > 0 || isChunked(ctx))
	if g.draining.Load() {
		ctx.SetConnectionClose()
	}
	if g.isOwnCall(&ctx.Request.Header) {
		ctx.SetConnectionClose()
		replyError(ctx, errLoop)
		return
	}
	route, responseID := findRoute(ctx.Path())
	if isOpenToOthers(route) {
		if found := g.findNewRoute(ctx); found != nil {
			route, responseID = found, ""
		}
	}
	if route != nil && route.allows(ctx.Method()) && !isWebSocket(ctx) {
		g.relay(ctx, route, responseID)
	} else {
		g.answerLocally(ctx, route)
	}
}

// isOwnCall finds a router that is its own worker, whose requests would multiply until its sockets ran out.
func (g *Gateway) isOwnCall(header *fasthttp.RequestHeader) bool {
	return slices.ContainsFunc(header.PeekAll(fasthttp.HeaderVia), func(via []byte) bool {
		return strings.Contains(string(via), g.options.Fleet.Via())
	})
}

func isWebSocket(ctx *fasthttp.RequestCtx) bool {
	return ctx.IsGet() && strings.EqualFold(string(ctx.Request.Header.Peek(fasthttp.HeaderUpgrade)), "websocket")
}

func clientOf(ctx *fasthttp.RequestCtx) *trackedConn { return ctx.Conn().(*trackedConn) }
