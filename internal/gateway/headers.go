package gateway

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	anthropicKeyHeader = "X-Api-Key"
	traceparentHeader  = "Traceparent"
	targetWorkerHeader = "X-Smg-Target-Worker"
)

// workerURI leaves the path as it was cleaned, so the worker serves the route that was matched.
func (c *call) workerURI() []byte {
	if id := c.TaggedStoredID(); id != "" {
		// SetPath unescapes, and would otherwise find another path inside the id.
		c.request.URI().SetPath(strings.Replace(c.route.Path, "{id}", url.PathEscape(id), 1))
	} else if c.route.workerPath != "" {
		c.request.URI().SetPath(c.route.workerPath)
	}
	return c.request.URI().RequestURI()
}

// address completes a leg's request for its worker.
func (c *call) address(leg *exchange.Leg) {
	options, header := &c.gateway.options, &c.request.Header
	worker, names := leg.Lease.Worker, leg.Server.Engine.Names()
	// Of these only the first is passed on, if any: it is the one that the router has looked at.
	omit := append(make([]string, 0, 5), fasthttp.HeaderAuthorization, anthropicKeyHeader, traceparentHeader, names.RankHeader)
	if c.caller.Tenant != "" {
		omit = append(omit, names.RequestIDHeader) // the id would lack the tenant's tag
	}
	for _, own := range leg.PairHeaders {
		omit = append(omit, own.Name)
	}
	lines := relay.AppendHeader(relay.ForwardedHeaders(header, omit), fasthttp.HeaderVia, options.Fleet.Via())
	for _, own := range leg.PairHeaders {
		if own.Value != "" {
			lines = relay.AppendHeader(lines, own.Name, own.Value)
		}
	}
	if key := leg.Server.Endpoint().Key; key != "" {
		lines = relay.AppendHeader(lines, fasthttp.HeaderAuthorization, "Bearer "+key)
	} else if !c.caller.Known {
		lines = c.passOn(c.passOn(lines, fasthttp.HeaderAuthorization), anthropicKeyHeader)
	}
	if options.Tracer != nil {
		lines = relay.AppendHeader(lines, traceparentHeader, options.Tracer.Traceparent(c.Record.Trace))
	} else {
		lines = c.passOn(lines, traceparentHeader)
	}
	if worker.Ranks > 1 && names.RankHeader != "" {
		lines = relay.AppendHeader(lines, names.RankHeader, strconv.Itoa(worker.Rank))
	} else {
		lines = c.passOn(lines, names.RankHeader)
	}
	leg.Request.Method, leg.Request.URI, leg.Request.Headers = c.Record.Method, c.uri, lines
}

func (c *call) passOn(lines []byte, name string) []byte {
	if value := c.request.Header.Peek(name); name != "" && len(value) > 0 {
		return relay.AppendHeader(lines, []byte(name), value)
	}
	return lines
}

// replyHeaders returns the router's own lines for the client. The lease is nil before placement.
func (c *call) replyHeaders(lease *dispatch.Lease) []byte {
	lines := relay.AppendHeader(make([]byte, 0, 128), "X-Request-Id", c.Record.ID)
	c.gateway.allowOrigin(&c.request.Header, func(name, value string) { lines = relay.AppendHeader(lines, name, value) })
	lines = appendAllowance(appendAllowance(lines, "Tokens", c.Standing.Tokens), "Requests", c.Standing.Requests)
	if lease == nil {
		return lines
	}
	lines = relay.AppendHeader(lines, relay.WorkerIDHeader, lease.Worker.ID)
	if c.ChangesState() {
		// The official clients would otherwise send it again themselves.
		lines = relay.AppendHeader(lines, "X-Should-Retry", "false")
	}
	if !c.gateway.options.DebugHeaders {
		return lines
	}
	if lease.Prefill != nil {
		lines = relay.AppendHeader(lines, "X-Warmpath-Prefill-Worker", lease.Prefill.Worker.URL)
	}
	lines = relay.AppendHeader(lines, "X-Warmpath-Worker", lease.Worker.URL)
	lines = relay.AppendHeader(lines, "X-Warmpath-Prompt-Tokens", strconv.Itoa(c.Record.PromptTokens))
	return relay.AppendHeader(lines, "X-Warmpath-Matched-Tokens", strconv.Itoa(c.Record.MatchedTokens))
}
