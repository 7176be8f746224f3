// Package gateway serves the router's clients. It takes each request through
// admit, read, place, relay and settle, and owns the only loop, the retry. It
// leaves choosing to package pool and the bytes to package relay.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/relay"
)

// Options configures a Gateway. It has no defaults; package router fills them in.
type Options struct {
	Pool      *pool.Pool
	Reader    *prompt.Reader
	Tokenizer func() fleet.TokenizerState
	// Observe is given the record of each finished request.
	Observe func(*record.Request)
	Logger  *slog.Logger

	Policy           string
	ProbesDisabled   bool
	MaxBodyBytes     int64
	MaxBytesInFlight int64
	RequestTimeout   time.Duration
	// KeepAlive is how long a stream may be silent; zero or less means for ever.
	KeepAlive        time.Duration
	RequestIDHeaders []string
	DebugHeaders     bool
	Retry            Retry
}

// Gateway is the client side of the router.
type Gateway struct {
	options Options
	started time.Time
	budget  budget
	readers readers

	// calls ends when a shutdown runs out of time.
	calls    context.Context
	endCalls context.CancelCauseFunc
	draining atomic.Bool
	server   server
}

// New returns a gateway. It starts nothing.
func New(options Options) *Gateway {
	g := &Gateway{
		options: options,
		started: time.Now(),
		budget:  budget{limit: options.MaxBytesInFlight},
	}
	g.calls, g.endCalls = context.WithCancelCause(context.Background())
	g.server.init(g)
	return g
}

// BytesInFlight is the size of the request bodies held now.
func (g *Gateway) BytesInFlight() int64 { return g.budget.used.Load() }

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
	conn.SetLinger(ctx.Request.Header.ContentLength() > 0 || isChunked(ctx))
	if g.draining.Load() {
		ctx.SetConnectionClose()
	}
	method, path := ctx.Method(), ctx.Path()
	route, responseID := findRoute(path)
	switch {
	case route != nil && route.allows(method):
		g.relay(ctx, route, responseID)
	case route != nil:
		g.refuseMethod(ctx, route.methods...)
	default:
		g.answerLocally(ctx)
	}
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

func clientOf(ctx *fasthttp.RequestCtx) *relay.ClientConn {
	return ctx.Conn().(*trackedConn).ClientConn
}
