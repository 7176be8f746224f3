// Package gateway serves the router's clients. It takes each request through
// admit, read, place, relay and settle, and owns the only loop, the retry. It
// leaves choosing to package pool and the bytes to package relay.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/admission"
	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
)

// Options configures a Gateway. It has no defaults; package router fills them in.
type Options struct {
	Fleet  *fleet.Fleet
	Engine engine.Engine
	// Admission is nil if every request is let in.
	Admission *admission.Gate
	// OperatorRoutes is keyed by method and path, as in "GET /workers/{id}".
	OperatorRoutes map[string]http.Handler
	// Pages is keyed likewise. They need no key, and so must hold no data.
	Pages map[string]http.Handler
	// Diagnose has records name the client and the candidates.
	Diagnose bool

	// Observe is given the record of each finished request.
	Observe      func(*record.Request)
	ObserveLocal func(record.LocalRequest)
	// Tracer is nil if the client's trace context passes through as it is.
	Tracer Tracer
	Logger *slog.Logger

	MaxBodyBytes     int64
	MaxBytesInFlight int64
	RequestTimeout   time.Duration
	// KeepAlive is how long a stream may be silent; zero or less means for ever.
	KeepAlive                           time.Duration
	RequestIDHeaders, RoutingKeyHeaders []string
	// CORSOrigins is nil to trust any.
	CORSOrigins  []string
	DebugHeaders bool
	Retry        Retry
}

// A Tracer places requests in W3C traces.
type Tracer interface {
	Begin(traceparent, tracestate []byte) record.Trace
	Traceparent(record.Trace) string
}

// Settings is what can change while a Gateway serves. A call keeps those that it began with.
type Settings struct {
	Keys *keys.Ring
	// OpenAdmin lets any host change the fleet while no key guards that.
	OpenAdmin bool
	// ShareCache lets tenants' prompts match one another.
	ShareCache bool
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// Policies names each role's.
	Policies [record.Decode + 1]string
	// ByHash says that one of them is consistent_hashing, which reads one more header.
	ByHash bool
}

// Gateway is the client side of the router.
type Gateway struct {
	options  Options
	settings atomic.Pointer[Settings]
	started  time.Time
	local    map[string]*localRoute
	budget   *memory.Budget
	// localBudget is for the routes that the router answers, so that an operator gets through when it is full.
	localBudget *memory.Budget
	crashes     crashes
	readers     readers

	responses, sessions *pool.Pins
	running             runningCalls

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
	g := &Gateway{
		options: options, started: time.Now(), local: make(map[string]*localRoute),
		budget: memory.NewBudget(options.MaxBytesInFlight), localBudget: memory.NewBudget(localBudgetBytes), crashes: newCrashes(),
		responses: pool.NewPins(), sessions: pool.NewPins(), running: runningCalls{all: make(map[*runningCall]struct{}), byID: make(map[string][]*runningCall)},
	}
	// A larger body could never be served, however often it was sent again.
	g.options.MaxBodyBytes = min(options.MaxBodyBytes, g.budget.ClientLimit()-2*secureRequestBytes)
	g.Configure(settings)
	g.addLocalRoutes()
	g.calls, g.endCalls = context.WithCancelCause(context.Background())
	g.operating, g.endOperating = context.WithCancel(g.calls)
	g.server.init(g)
	return g
}

// Configure puts settings in force for new requests and connections.
func (g *Gateway) Configure(settings Settings) { g.settings.Store(&settings) }

// Snapshot fills in the gateway's part of the router's state.
func (g *Gateway) Snapshot(snapshot *record.Snapshot) {
	snapshot.BytesInFlight = g.budget.Used()
	if gate := g.options.Admission; gate != nil {
		snapshot.Queued = gate.Queued()
	}
	g.server.mu.Lock()
	defer g.server.mu.Unlock()
	snapshot.Connections = len(g.server.conns)
}

func (g *Gateway) handle(ctx *fasthttp.RequestCtx) {
	defer func() {
		// A call answers for its own panics; this keeps any other from ending the process.
		if cause := recover(); cause != nil {
			g.logPanic(cause)
			ctx.SetConnectionClose()
			errInternal.reply(ctx)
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
		errLoop.reply(ctx)
	} else if route, responseID := findRoute(ctx.Path()); route != nil && route.allows(ctx.Method()) {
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

func (g *Gateway) logPanic(cause any) {
	// Any other value might quote the request.
	described := "a value that is not a runtime error"
	if err, ok := cause.(error); ok {
		if fault, ok := errors.AsType[runtime.Error](err); ok {
			described = fault.Error()
		}
	}
	g.options.Logger.Error("a request hit a bug in the router or its policy", "panic", described, "stack", string(debug.Stack()))
}

func clientOf(ctx *fasthttp.RequestCtx) *trackedConn { return ctx.Conn().(*trackedConn) }
