package gateway

import (
	"slices"
	"strconv"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	anthropicKeyHeader = "X-Api-Key"
	traceparentHeader  = "Traceparent"
)

// forwardedHeaders returns the lines that every worker gets.
func (c *call) forwardedHeaders() []byte {
	lines := relay.AppendHeader(relay.ForwardedHeaders(c.header, c.gateway.options.Engine.Names().RankHeader), fasthttp.HeaderVia, c.gateway.options.Fleet.Via())
	if tracer := c.gateway.options.Tracer; tracer != nil {
		return relay.AppendHeader(lines, traceparentHeader, tracer.Traceparent(c.record.Trace))
	}
	return c.passOn(lines, traceparentHeader)
}

func (c *call) passOn(lines []byte, name string) []byte {
	if value := c.header.Peek(name); len(value) > 0 {
		return relay.AppendHeader(lines, []byte(name), value)
	}
	return lines
}

// address completes a leg's request for its worker, with these members added to the body.
func (c *call) address(l *leg, members []byte) {
	worker := l.lease.Worker
	var lines []byte
	if key := worker.Server.Client().Key; key != "" {
		lines = relay.AppendHeader(lines, fasthttp.HeaderAuthorization, "Bearer "+key)
	} else if !c.caller.Known {
		lines = c.passOn(c.passOn(lines, fasthttp.HeaderAuthorization), anthropicKeyHeader)
	}
	if worker.Ranks > 1 {
		lines = relay.AppendHeader(lines, worker.Server.Engine.Names().RankHeader, strconv.Itoa(worker.Rank))
		if c.route.takesMembers() {
			members = append(worker.Server.Engine.RankMembers(worker.Rank), members...)
		}
	} else {
		lines = c.passOn(lines, worker.Server.Engine.Names().RankHeader)
	}
	l.request.OwnHeaders = lines

	edits := make([]prompt.Edit, 0, 2)
	if edit := c.request.UsageEdit; edit != nil && !l.lease.StreamsUsage {
		edits, l.HideUsage = append(edits, *edit), true
	}
	if edit := c.request.Directions.DetailsEdit; edit.Text != "" && worker.NeedsAsking() {
		edits, l.HideCacheDetails = append(edits, edit), true
	}
	slices.SortStableFunc(edits, func(a, b prompt.Edit) int { return a.Start - b.Start })

	body, copied := c.body.Bytes, 0
	l.request.Body = make([][]byte, 0, 2*len(edits)+1)
	for _, edit := range edits {
		l.request.Body, copied = append(l.request.Body, body[copied:edit.Start], []byte(edit.Text)), edit.End
	}
	if end := c.request.Directions.End; end > 0 && members != nil {
		l.request.Body, copied = append(l.request.Body, body[copied:end], members), end
	}
	l.request.Body = append(l.request.Body, body[copied:])
}

// replyHeaders returns the router's own lines for the client. The lease is nil before placement.
func (c *call) replyHeaders(lease *pool.Lease) []byte {
	lines := relay.AppendHeader(make([]byte, 0, 128), "X-Request-Id", c.record.ID)
	c.gateway.allowOrigin(c.header, func(name, value string) { lines = relay.AppendHeader(lines, name, value) })
	if lease == nil {
		return lines
	}
	lines = relay.AppendHeader(lines, relay.WorkerIDHeader, lease.Worker.ID)
	if c.changesState() {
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
	lines = relay.AppendHeader(lines, "X-Warmpath-Prompt-Tokens", strconv.Itoa(c.record.PromptTokens))
	return relay.AppendHeader(lines, "X-Warmpath-Matched-Tokens", strconv.Itoa(c.record.MatchedTokens))
}
