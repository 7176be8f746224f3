package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/admission"
	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/relay"
)

// A call is one relayed request, from its first byte to its record.
type call struct {
	gateway  *Gateway
	settings *Settings
	route    *route
	header   *fasthttp.RequestHeader
	caller   keys.Caller
	conn     *trackedConn
	client   *relay.Writer
	// received is when the body's last byte came.
	received time.Time

	// clientKey is who the call counts for in the queue and the memory budget.
	clientKey uint64
	account   memory.Account
	// tag is empty unless the caller is a tenant.
	tag prompt.Tag
	// fingerprint is the same when a client sends the request again.
	fingerprint uint64

	body    body
	request prompt.Request
	// reader is nil if the prompt was not read.
	reader  *prompt.Reader
	forward relay.Request
	// storedID names the stored response that the call reads or continues.
	storedID string

	running    runningCall
	pass       *admission.Pass
	retryAfter time.Duration
	refusals   refusals
	record     record.Request
	settled    bool
}

func (g *Gateway) newCall(ctx *fasthttp.RequestCtx, route *route, responseID string) *call {
	c := &call{
		gateway: g, settings: g.settings.Load(), route: route, header: &ctx.Request.Header, conn: clientOf(ctx),
		storedID: responseID,
	}
	c.caller = c.settings.identify(c.header)
	c.clientKey, c.tag = clientHash(ctx, c.caller), tagOf(c.caller.Tenant)
	c.account, c.body.Account = g.budget.Open(c.clientKey), &c.account
	c.running.tenant, c.running.arrived, c.running.route = c.caller.Tenant, ctx.Time(), route.path
	c.record = record.Request{
		ID: g.requestID(ctx, route.idPrefix), Arrived: ctx.Time(), Method: string(ctx.Method()), Route: route.path,
		Tenant: c.caller.Tenant, Policy: c.settings.Policies[record.Regular],
	}
	if g.options.Diagnose {
		c.record.Client = c.clientName()
	}
	if tracer := g.options.Tracer; tracer != nil {
		c.record.Trace = tracer.Begin(c.header.Peek(traceparentHeader), c.header.Peek("Tracestate"))
	}
	return c
}

const maxClientNameBytes = 128

func (c *call) clientName() string {
	name := c.header.Peek("X-Client-Id")
	if len(name) == 0 && c.caller.Tenant != "" {
		return c.caller.Tenant
	}
	if len(name) == 0 {
		name = c.header.UserAgent()
	}
	return string(name[:min(len(name), maxClientNameBytes)])
}

func (g *Gateway) relay(ctx *fasthttp.RequestCtx, route *route, responseID string) {
	c := g.newCall(ctx, route, responseID)
	lastOnConn := c.header.ConnectionClose()
	c.client = relay.NewWriter(c.conn.ClientConn, c.header.IsHTTP11(), func() bool { return lastOnConn || g.draining.Load() })
	c.client.SetHeaders(c.replyHeaders(nil))
	defer func() {
		if cause := recover(); cause != nil {
			g.logPanic(cause)
			c.fail(errInternal)
		}
		c.body.Release()
		c.account.Close()
		if !c.client.Close() {
			ctx.SetConnectionClose()
		}
	}()

	deadline := c.record.Arrived.Add(g.options.RequestTimeout)
	if refusal := c.receive(ctx, deadline); refusal != nil {
		lastOnConn = true
		c.fail(refusal)
		return
	}
	if refusal := c.prepare(ctx); refusal != nil {
		c.fail(refusal)
		return
	}
	lifetime, cancel := context.WithCancelCause(g.calls)
	c.running.cancel = cancel
	g.running.enter(&c.running)
	defer cancel(nil)
	defer time.AfterFunc(time.Until(deadline), func() { cancel(errTimeout) }).Stop()
	c.conn.Watch(func() { cancel(relay.ErrClientGone) })
	defer c.conn.Unwatch()

	if err := c.read(lifetime); err != nil {
		c.abort(err)
		return
	}
	if !c.admit(lifetime) {
		return
	}
	if c.request.Stream {
		c.client.KeepAlive(g.options.KeepAlive)
	}
	c.dispatch(lifetime)
}

// receive checks the key, and only then takes in the body.
func (c *call) receive(ctx *fasthttp.RequestCtx, deadline time.Time) *apiError {
	if refusal := c.gateway.authorize(c.header, c.caller, keys.Inference); refusal != nil {
		return refusal
	}
	if !c.gateway.server.takeOrShed(func() bool { return c.account.Take(c.conn.requestBytes) }) {
		return errOverloaded
	}
	if refusal := c.body.read(ctx, c.gateway.options.MaxBodyBytes, deadline); refusal != nil {
		return refusal
	}
	c.conn.SetLinger(false)
	c.received = time.Now()
	c.record.Receiving = c.received.Sub(c.record.Arrived)
	return nil
}

// prepare makes the request that the workers get, unless a refusal needs no tokens.
func (c *call) prepare(ctx *fasthttp.RequestCtx) *apiError {
	if refusal := c.refuseIfFull(); refusal != nil {
		return refusal
	}
	c.fingerprint = c.gateway.crashes.fingerprint(c.caller.Tenant, ctx.Path(), c.body.Bytes)
	if refusal := c.isolate(ctx); refusal != nil {
		return refusal
	}
	if c.route.workerPath != "" {
		ctx.URI().SetPath(c.route.workerPath)
	}
	// The path goes on as it was cleaned, so the worker serves the route that was matched.
	c.forward = relay.Request{Method: c.record.Method, URI: ctx.URI().RequestURI(), Headers: c.forwardedHeaders()}
	return nil
}

// deliver ends the call with the worker's own reply.
func (c *call) deliver(ctx context.Context, attempt *relay.Attempt, outcome relay.Outcome) {
	committed := c.client.Committed()
	switch {
	case attempt.Streamed():
		c.settle(http.StatusOK, failureOf(outcome.Status))
		attempt.Deliver(ctx)
	case committed == 0:
		c.settle(outcome.Status, failureOf(outcome.Status))
		attempt.Deliver(ctx)
	default:
		// A keep-alive has promised a stream, and this is none.
		status := outcome.Status
		if status < http.StatusBadRequest {
			status = http.StatusBadGateway
		}
		c.fail(workerError(status, attempt.Reader.ErrorMessage(attempt.Body())))
	}
}

// abort ends a call whose context has ended.
func (c *call) abort(cause error) {
	if refusal, ok := errors.AsType[*apiError](cause); ok {
		c.fail(refusal)
		return
	}
	status := c.client.Committed()
	if status == 0 {
		status = record.StatusClientGone
	}
	c.settle(status, record.FailureClientGone)
}

// fail ends the call with an error of the router's own: a status if none has
// been sent, or else an event.
func (c *call) fail(refusal *apiError) {
	if c.settled {
		return
	}
	committed := c.client.Committed()
	if committed == 0 {
		c.settle(refusal.status, refusal.code)
		c.client.Whole(refusal.status, refusal.headers(c.retryAfter), refusal.body(""))
		return
	}
	c.settle(committed, refusal.code)
	// After part of an answer the reply is also left broken, for the sake of
	// clients that do not look for error events.
	if c.client.Write(committed, nil, refusal.event(c.route.dialect)) == nil && c.record.TimeToFirstToken == 0 {
		c.client.End()
	}
}

// settle emits the call's one record. It comes before the reply's last bytes,
// so a client that has its answer also finds it in the metrics.
func (c *call) settle(status int, failure record.Failure) {
	c.settled = true
	// What follows the reply is the next request, which the watcher would take for a flood.
	c.conn.Unwatch()
	c.body.Release()
	c.pass.Leave(c.record.Usage.OutputTokens)
	c.gateway.running.remove(&c.running)
	c.refusals.judge(c.record.Attempts, c.running.lease.Load(), failure)
	c.record.Status, c.record.Failure, c.record.Duration = status, failure, time.Since(c.record.Arrived)
	options := &c.gateway.options
	options.Observe(&c.record)
	if options.Logger.Enabled(context.Background(), slog.LevelDebug) {
		options.Logger.Debug("request finished", "id", c.record.ID, "route", c.record.Route, "status", status, "failure", failure,
			"attempts", len(c.record.Attempts), "prompt_tokens", c.record.PromptTokens, "matched_tokens", c.record.MatchedTokens,
			"duration", c.record.Duration)
	}
}
