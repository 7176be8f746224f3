package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	maxHeaderBytes = 16 << 10
	headerTimeout  = 60 * time.Second
	// Load balancers keep a connection for up to 10 minutes, and must be the first to close it.
	clientIdleTimeout = 15 * time.Minute
	maxConnections    = 1 << 20

	plainRequestBytes, secureRequestBytes = 32 << 10, 64 << 10

	acceptRetryDelay = 100 * time.Millisecond
	// In a shutdown, a connection is closed once it has been idle this long;
	// sooner, and a request that is already on its way would be lost.
	shutdownIdleGrace = 200 * time.Millisecond
	// Calls that a shutdown cuts get this long to say so to their clients.
	farewellTime = time.Second
)

// server accepts and tracks the clients' connections. fasthttp serves each,
// but its own accept loop ends when descriptors run out, and its shutdown
// cannot close a busy connection.
type server struct {
	http    fasthttp.Server
	budget  *memory.Budget
	started time.Time

	mu       sync.Mutex
	listener net.Listener
	stopped  bool
	conns    map[*trackedConn]struct{}
	serving  sync.WaitGroup
	// nextShed counts from started.
	nextShed time.Duration
	shedAny  bool
}

type trackedConn struct {
	*relay.ClientConn
	server *server
	// requestBytes is what a request on it holds besides its buffers: stacks, headers and sockets.
	requestBytes int64
	// arriving holds that much until the request's headers say whose it is.
	arriving memory.Account
	// progressAt counts from the server's start. It is zero unless a request is arriving.
	progressAt atomic.Int64
	// idleSince is nil during a request.
	idleSince atomic.Pointer[time.Time]
}

func (s *server) init(g *Gateway) {
	s.conns, s.budget, s.started = make(map[*trackedConn]struct{}), g.options.Budget, g.started
	s.http = fasthttp.Server{
		Handler:        g.handle,
		ErrorHandler:   refuseMalformed,
		HeaderReceived: g.divertOversized,
		ExpectHandler:  g.judgeExpectation,
		ConnState:      noteState,
		Concurrency:    maxConnections,
		// The gateway reads the body itself, against its own limits.
		StreamRequestBody:            true,
		DisablePreParseMultipartForm: true,
		// With a streamed body this is no limit, but how much is awaited before the handler runs.
		MaxRequestBodySize: 1,
		// This also sends each reply in a write of its own, which relay.Writer relies on.
		ReduceMemoryUsage:     true,
		ReadBufferSize:        maxHeaderBytes,
		ReadTimeout:           headerTimeout,
		IdleTimeout:           clientIdleTimeout,
		NoDefaultContentType:  true,
		NoDefaultServerHeader: true,
		NoDefaultDate:         true,
		SecureErrorLogMessage: true,
	}
}

func noteState(conn net.Conn, state fasthttp.ConnState) {
	switch tracked := conn.(*trackedConn); state {
	case fasthttp.StateActive:
		tracked.idleSince.Store(nil)
		tracked.noteProgress()
		// It is not refused yet, since it may be a probe or the operator's.
		if !tracked.arriving.Force(tracked.requestBytes) {
			tracked.server.shed()
			if tracked.server.budget.IsOverrun() {
				tracked.Cut()
			}
		}
	case fasthttp.StateIdle:
		tracked.SetLinger(false)
		tracked.idleSince.Store(new(time.Now()))
	}
}

// divertOversized sends a request that declares too large a body to
// judgeExpectation, the only hook that can reply before any of it has come.
func (g *Gateway) divertOversized(header *fasthttp.RequestHeader) fasthttp.RequestConfig {
	if int64(header.ContentLength()) > g.options.MaxBodyBytes {
		header.Set(fasthttp.HeaderExpect, "100-continue")
	}
	return fasthttp.RequestConfig{}
}

// judgeExpectation refuses a request on its headers, before the client has sent the body.
func (g *Gateway) judgeExpectation(ctx *fasthttp.RequestCtx) int {
	header := &ctx.Request.Header
	caller := g.settings.Load().identify(header)
	route, _ := findRoute(ctx.Path())
	var refusal *exchange.Error
	if route != nil {
		refusal = g.authorize(header, caller, keys.Inference)
	} else if local, _ := g.findLocal(ctx); local != nil {
		refusal = g.authorizeLocal(ctx, caller, local.class)
	}
	if refusal == nil && int64(header.ContentLength()) > g.options.MaxBodyBytes {
		refusal = tooLarge(g.options.MaxBodyBytes)
	}
	if refusal == nil {
		return http.StatusContinue
	}
	clientOf(ctx).SetLinger(true)
	replyError(ctx, refusal)
	if route != nil {
		begun := g.beginRecord(ctx, route, caller)
		begun.Arrived = time.Now() // the server has not set its own time yet
		ctx.Response.Header.Set("X-Request-Id", begun.ID)
		g.allowOrigin(header, ctx.Response.Header.Set)
		refused := g.options.Exchange.Begin(exchange.Arrival{Route: &route.Route, Settings: &g.settings.Load().Settings}, begun)
		refused.Settle(refusal.Status, refusal.Code)
		refused.Close()
	}
	return refusal.Status
}

func refuseMalformed(ctx *fasthttp.RequestCtx, err error) {
	clientOf(ctx).SetLinger(true)
	refusal := exchange.NewError(http.StatusBadRequest, record.FailureBadRequest, "The request is not valid HTTP/1.1.")
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		refusal.Status = http.StatusRequestHeaderFieldsTooLarge
		refusal.Message = fmt.Sprintf("The request's headers are over the limit of %d bytes.", maxHeaderBytes)
	} else if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		refusal.Status, refusal.Message = http.StatusRequestTimeout, "The request stopped arriving."
	}
	replyError(ctx, refusal)
}

// Serve accepts clients until Shutdown, and then returns nil. It closes listener.
func (g *Gateway) Serve(listener net.Listener) error {
	s := &g.server
	defer listener.Close()
	started := s.unlessStopped(func() {
		s.listener = listener
	})
	if !started {
		return nil
	}
	for failing := false; ; {
		socket, err := listener.Accept()
		if err == nil {
			failing = false
			s.start(socket, g.settings.Load().TLS)
			continue
		}
		if !s.unlessStopped(func() {}) {
			return nil
		}
		if passing, ok := err.(interface{ Temporary() bool }); !ok || !passing.Temporary() {
			return fmt.Errorf("accepting clients: %w", err)
		}
		if !failing {
			g.options.Logger.Error("cannot accept clients for now; raise the limit on open files (ulimit -n)", "error", err)
		}
		failing = true
		time.Sleep(acceptRetryDelay)
	}
}

func (s *server) unlessStopped(do func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		do()
	}
	return !s.stopped
}

func (s *server) start(socket net.Conn, secure *tls.Config) {
	conn := &trackedConn{ClientConn: relay.NewClientConn(socket, secure), server: s, requestBytes: plainRequestBytes, arriving: s.budget.Open(0)}
	if secure != nil {
		conn.requestBytes = secureRequestBytes
	}
	conn.idleSince.Store(new(time.Now()))
	started := s.unlessStopped(func() {
		s.conns[conn] = struct{}{}
		s.serving.Go(func() {
			// Its errors are the client's own, and have been answered.
			_ = s.http.ServeConn(conn)
			conn.arriving.Close()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.conns, conn)
		})
	})
	if !started {
		conn.Cut()
	}
}

// Shutdown fails readiness at once, accepts requests for delay more, and then
// waits for those in flight. If ctx ends first, it cuts them and returns its error.
func (g *Gateway) Shutdown(ctx context.Context, delay time.Duration) error {
	g.draining.Store(true)
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	g.endOperating()
	s := &g.server
	s.unlessStopped(func() {
		s.stopped = true
		if s.listener != nil {
			s.listener.Close()
		}
	})
	defer s.serving.Wait()
	defer g.endCalls(exchange.ErrShuttingDown)
	if s.awaitConns(ctx) {
		return nil
	}
	cut := s.closeConns(func(conn *trackedConn) bool { return conn.idleSince.Load() != nil })
	g.endCalls(exchange.ErrShuttingDown)
	farewell, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	s.awaitConns(farewell)
	s.closeConns(func(*trackedConn) bool { return true })
	if cut == 0 {
		return nil
	}
	return fmt.Errorf("%d requests were cut: %w", cut, ctx.Err())
}

// awaitConns closes connections as they fall idle, and reports whether all had gone in time.
func (s *server) awaitConns(ctx context.Context) bool {
	isIdle := func(conn *trackedConn) bool {
		since := conn.idleSince.Load()
		return since != nil && time.Since(*since) >= shutdownIdleGrace
	}
	for s.closeConns(isIdle) > 0 {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(shutdownIdleGrace / 10):
		}
	}
	return true
}

func (s *server) closeConns(should func(*trackedConn) bool) (leftOpen int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.conns {
		if should(conn) {
			conn.Cut()
		} else {
			leftOpen++
		}
	}
	return leftOpen
}
