package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/internal/tenant"
)

// A call is the HTTP side of one relayed request.
type call struct {
	*exchange.Call
	gateway *Gateway
	route   *route
	request *fasthttp.Request
	caller  keys.Caller
	conn    *trackedConn
	client  *relay.Writer
	// uri is the path and query that workers get.
	uri []byte
	// lastOnConn says that the connection takes no request after this one.
	lastOnConn bool
	// inLines says that the latest reply is a stream of JSON lines, as Ollama's are.
	inLines bool
	settled bool
}

func (g *Gateway) relay(ctx *fasthttp.RequestCtx, route *route, responseID string) {
	lifetime, cancel := context.WithCancelCause(g.calls)
	defer cancel(nil)
	c := g.newCall(ctx, route, responseID, cancel)
	defer func() {
		if cause := recover(); cause != nil {
			exchange.LogPanic(g.options.Logger, cause)
			c.fail(exchange.ErrInternal)
		}
		c.Close()
		if !c.client.Close() {
			ctx.SetConnectionClose()
		}
	}()

	deadline := c.Record.Arrived.Add(g.options.RequestTimeout)
	if refusal := c.admit(ctx, deadline); refusal != nil {
		c.fail(refusal)
		return
	}
	defer time.AfterFunc(time.Until(deadline), func() { cancel(exchange.ErrTimeout) }).Stop()
	c.conn.Watch(func() { cancel(relay.ErrClientGone) })
	defer c.conn.Unwatch()

	if reply, err := c.tryWorkers(lifetime); err != nil {
		c.fail(err)
	} else {
		c.deliver(lifetime, reply)
	}
}

func (g *Gateway) newCall(ctx *fasthttp.RequestCtx, route *route, responseID string, cancel context.CancelCauseFunc) *call {
	settings, header := g.settings.Load(), &ctx.Request.Header
	c := &call{gateway: g, route: route, request: &ctx.Request, caller: settings.identify(header), conn: clientOf(ctx), lastOnConn: header.ConnectionClose()}
	c.client = relay.NewWriter(c.conn.ClientConn, header.IsHTTP11(), g.options.KeepAlive, func() bool { return c.lastOnConn || g.draining.Load() })

	c.Call = g.options.Exchange.Begin(exchange.Arrival{
		Route: &route.Route, Settings: &settings.Settings, StoredID: responseID, FairnessKey: clientHash(ctx, c.caller),
		RoutingKey: hashFirst(header, g.options.RoutingKeyHeaders), ClientKey: hashFirst(header, policyHeaders),
		TargetWorker: string(header.Peek(targetWorkerHeader)), Hints: g.hintsOf(header, c.caller.Tenant),
		Class: string(header.Peek(priorityHeader)), Address: ctx.RemoteIP(),
		Cancel: cancel, OnStream: c.client.KeepAlive, OnHeld: func() { c.client.AddAtCommit(c.appendHoldHeaders) },
	}, g.beginRecord(ctx, route, c.caller))
	c.client.SetHeaders(c.replyHeaders(nil))
	return c
}

func (g *Gateway) beginRecord(ctx *fasthttp.RequestCtx, route *route, caller keys.Caller) record.Request {
	header := &ctx.Request.Header
	begun := record.Request{ID: g.requestID(ctx, route.idPrefix), Arrived: ctx.Time(), Method: string(ctx.Method()), Tenant: caller.Tenant}
	if g.options.Diagnose {
		begun.Client = clientName(header, caller)
	}
	if tracer := g.options.Tracer; tracer != nil {
		begun.Trace = tracer.Begin(header.Peek(traceparentHeader), header.Peek("Tracestate"))
	}
	return begun
}

// admit checks the key, and only then takes in the body.
func (c *call) admit(ctx *fasthttp.RequestCtx, deadline time.Time) *exchange.Error {
	g := c.gateway
	refusal := g.authorize(&c.request.Header, c.caller, keys.Inference)
	if refusal == nil && !g.server.takeOrShed(func() bool { return c.Account.Take(c.conn.requestBytes) }) {
		refusal = exchange.ErrOverloaded
	}
	if refusal == nil {
		refusal = readBody(ctx, &c.Body, g.options.MaxBodyBytes, deadline)
	}
	if refusal != nil {
		c.lastOnConn = true // the rest of the body is unread
		return refusal
	}
	c.conn.SetLinger(false)
	if refusal := decompress(&c.request.Header, &c.Body, g.options.MaxBodyBytes, g.server.takeOrShed); refusal != nil {
		return refusal
	}
	refusal = c.Accept(ctx.Path())
	c.uri = c.workerURI()
	if c.Standing != (tenant.Standing{}) {
		c.client.SetHeaders(c.replyHeaders(nil))
	}
	return refusal
}

// tryWorkers returns the leg whose reply the client is to get.
func (c *call) tryWorkers(ctx context.Context) (*exchange.Leg, error) {
	for {
		attempt, err := c.Next(ctx)
		if err != nil {
			return nil, err
		}
		c.ChargeTenant()
		c.client.SetHeaders(c.replyHeaders(attempt.Main.Lease))
		attempt.Main.Client = c.client
		c.address(attempt.Main)
		if attempt.Prefill != nil {
			c.address(attempt.Prefill)
		}
		attempt.Run(send)
		c.inLines = attempt.Main.Outcome.InLines
		if reply, err := c.Report(ctx); reply != nil || err != nil {
			return reply, err
		}
	}
}

func send(ctx context.Context, leg *exchange.Leg) relay.Outcome { return leg.Run(ctx) }

// deliver ends the call with the worker's own reply.
func (c *call) deliver(ctx context.Context, reply *exchange.Leg) {
	committed, status := c.client.Committed(), reply.Outcome.Status
	switch {
	case reply.Outcome.Streamed:
		c.settle(http.StatusOK, exchange.FailureOf(status))
	case committed == 0:
		c.settle(status, exchange.FailureOf(status))
	default:
		// A keep-alive has promised a stream, and this is none.
		if status < http.StatusBadRequest {
			status = http.StatusBadGateway
		}
		c.fail(exchange.WorkerError(status, reply.ErrorMessage()))
		return
	}
	reply.Client = c.client // a prefill leg has had none
	reply.Deliver(ctx)
}

// fail ends the call with an error of the router's own: a status if none has been sent,
// or else an event. Any error but an exchange.Error means that the client has gone.
func (c *call) fail(err error) {
	if c.settled {
		return
	}
	committed := c.client.Committed()
	refusal, ours := errors.AsType[*exchange.Error](err)
	switch {
	case !ours && committed == 0:
		c.settle(record.StatusClientGone, record.FailureClientGone)
	case !ours:
		c.settle(committed, record.FailureClientGone)
	case committed == 0:
		c.settle(refusal.Status, refusal.Code)
		c.client.Whole(refusal.Status, errorHeaders(refusal), errorBody(refusal, []byte(c.route.Path), ""))
	default:
		c.settle(committed, refusal.Code)
		// After part of an answer the reply is also left broken, for the sake of
		// clients that do not look for error events.
		if c.client.Write(committed, nil, c.errorEvent(refusal)) == nil && c.Record.TimeToFirstToken == 0 {
			c.client.End()
		}
	}
}

func (c *call) settle(status int, failure record.Failure) {
	c.settled = true
	// What follows the reply is the next request, which the watcher would take for a flood.
	c.conn.Unwatch()
	c.Settle(status, failure)
}
