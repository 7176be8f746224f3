package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/internal/sglang"
)

// A call is one relayed request, from its first byte to its record.
type call struct {
	gateway *Gateway
	route   *route
	conn    *relay.ClientConn
	client  *relay.Writer
	arrived time.Time
	// received is when the body's last byte came.
	received time.Time

	body    body
	request prompt.Request
	forward relay.Request
	// storedID names the stored response that the call reads or continues.
	storedID string

	suspects suspects
	record   record.Request
	settled  bool
}

func (g *Gateway) relay(ctx *fasthttp.RequestCtx, route *route, responseID string) {
	conn := clientOf(ctx)
	c := &call{gateway: g, route: route, conn: conn, arrived: ctx.Time(), body: body{budget: &g.budget}, storedID: responseID}
	c.record = record.Request{ID: g.requestID(ctx, route.idPrefix), Route: route.path, Policy: g.options.Policy}
	lastOnConn := ctx.Request.Header.ConnectionClose()
	c.client = relay.NewWriter(conn, ctx.Request.Header.IsHTTP11(), func() bool { return lastOnConn || g.draining.Load() })
	c.client.SetHeaders(c.ownHeaders(nil))
	defer func() {
		if cause := recover(); cause != nil {
			g.logPanic(cause)
			c.fail(errInternal)
		}
		c.body.release()
		if !c.client.Close() {
			ctx.SetConnectionClose()
		}
	}()

	deadline := c.arrived.Add(g.options.RequestTimeout)
	if refusal := c.body.read(ctx, g.options.MaxBodyBytes, deadline); refusal != nil {
		lastOnConn = true
		c.fail(refusal)
		return
	}
	conn.SetLinger(false)
	c.received = time.Now()
	// The path goes on as it was cleaned, so the worker serves the route that was matched.
	c.forward = relay.Request{Method: string(ctx.Method()), URI: ctx.URI().RequestURI(), Headers: relay.ForwardedHeaders(&ctx.Request.Header)}

	lifetime, cancel := context.WithCancelCause(g.calls)
	defer cancel(nil)
	defer time.AfterFunc(time.Until(deadline), func() { cancel(errTimeout) }).Stop()
	conn.Watch(func() { cancel(relay.ErrClientGone) })
	defer conn.Unwatch()

	if !c.read(lifetime) {
		c.abort(context.Cause(lifetime))
		return
	}
	if c.request.Stream {
		c.client.KeepAlive(g.options.KeepAlive)
	}
	c.dispatch(lifetime)
}

// read reports false if ctx has ended.
func (c *call) read(ctx context.Context) bool {
	if !c.route.hasPrompt {
		return true
	}
	// If reading panics, the request stays unread, and is still relayed.
	c.gateway.readers.do(ctx, len(c.body.bytes), func(depth depth) {
		switch reader := c.gateway.options.Reader; depth {
		case asTokens:
			c.request = reader.ReadContext(ctx, c.route.body, c.body.bytes)
		case asBytes:
			c.request = reader.ReadBytes(c.route.body, c.body.bytes)
		case withoutPrompt:
			c.request = prompt.Skim(c.route.body, c.body.bytes)
		}
	})
	c.storedID = c.request.PreviousResponseID
	c.record.Stream, c.record.PromptTokens = c.request.Stream, c.request.Prompt.Tokens()
	if r := &c.request; r.Blocks != nil {
		c.record.Prompt = record.Prompt{Blocks: r.Blocks, OfBytes: r.Basis == prompt.Bytes, QuotesAnswer: r.QuotesAnswer, Batch: r.Batch}
	}
	return ctx.Err() == nil
}

func (c *call) ownHeaders(lease *pool.Lease) []byte {
	lines := relay.AppendHeader(make([]byte, 0, 64), "X-Request-Id", c.record.ID)
	if lease != nil {
		lines = relay.AppendHeader(lines, "X-Warmpath-Worker", lease.Worker.URL)
		lines = relay.AppendHeader(lines, "X-Warmpath-Prompt-Tokens", strconv.Itoa(c.record.PromptTokens))
		lines = relay.AppendHeader(lines, "X-Warmpath-Matched-Tokens", strconv.Itoa(lease.MatchedTokens))
	}
	return lines
}

// deliver ends the call with the worker's own reply.
func (c *call) deliver(attempt *relay.Attempt, outcome relay.Outcome) {
	committed := c.client.Committed()
	switch {
	case attempt.Streamed():
		c.settle(http.StatusOK, failureOf(outcome.Status))
		attempt.Deliver()
	case committed == 0:
		c.settle(outcome.Status, failureOf(outcome.Status))
		attempt.Deliver()
	default:
		// A keep-alive comment has promised a stream, and this is none.
		status := outcome.Status
		if status < http.StatusBadRequest {
			status = http.StatusBadGateway
		}
		c.fail(workerError(status, sglang.ErrorMessage(attempt.Body())))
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
		c.client.Whole(refusal.status, refusal.headers(), refusal.body(""))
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
	c.body.release()
	c.suspects.judge(c.record.Attempts, failure == "" || failure == record.FailureRejected)
	c.record.Status, c.record.Failure, c.record.Duration = status, failure, time.Since(c.arrived)
	options := &c.gateway.options
	options.Observe(&c.record)
	if options.Logger.Enabled(context.Background(), slog.LevelDebug) {
		options.Logger.Debug("request finished", "id", c.record.ID, "route", c.record.Route, "status", status, "failure", failure,
			"attempts", len(c.record.Attempts), "prompt_tokens", c.record.PromptTokens, "matched_tokens", c.record.MatchedTokens,
			"duration", c.record.Duration)
	}
}
