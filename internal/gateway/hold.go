package gateway

import (
	"bytes"
	"cmp"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

// The headers that bear on a hold are hints: one that cannot be read is ignored.
var (
	// In milliseconds, as llm-d and sgl-router name them. The first that gives a limit wins.
	firstTokenHeaders = []string{"X-Llm-D-Slo-Ttft-Ms", "X-Slo-Ttft-Ms", "X-Sgl-Ttft-Slo-Ms"}
	perTokenHeaders   = []string{"X-Llm-D-Slo-Tpot-Ms", "X-Slo-Tpot-Ms"}
	// In seconds. OpenAI's and Anthropic's Python clients send the first, and their JavaScript clients the second.
	timeoutHeaders = []string{"X-Stainless-Read-Timeout", "X-Stainless-Timeout"}

	// Routing keys are not among these, since many conversations may share one.
	sessionHeaders = []string{
		"X-Dynamo-Session-Id", "X-Claude-Code-Session-Id", "X-Claude-Code-Agent-Id", "Thread-Id", "Session-Id", "Session_id",
		"X-Session-Id", "X-Session-Affinity", "X-Aibrix-Session-Key",
	}
)

const (
	tokenRateHeader    = "X-Sgl-Tps-Slo"
	longestWaitHeader  = "X-Llm-D-Inference-Ttl"
	sessionFinalHeader = "X-Dynamo-Session-Final"
	runtimeHeader      = "X-Stainless-Runtime"

	// Node's fetch waits this long for a reply's headers, whatever timeout its caller has set.
	nodeHeadersTimeout = 300 * time.Second

	leastLimit, longestHint = time.Millisecond, 24 * time.Hour
)

// hintsOf leaves a request half of each timeout, in which to be answered.
func (g *Gateway) hintsOf(header *fasthttp.RequestHeader, tenant string) exchange.Hints {
	timeout := g.options.RequestTimeout
	for _, name := range timeoutHeaders {
		if seconds, given := numberIn(header, name); given {
			timeout = min(timeout, durationOf(seconds))
		}
	}
	hints := exchange.Hints{
		SLO:     dispatch.SLO{FirstToken: limitIn(header, firstTokenHeaders), PerToken: limitIn(header, perTokenHeaders)},
		Session: sessionOf(header, tenant), SessionEnds: bytes.EqualFold(header.Peek(sessionFinalHeader), []byte("true")),
		MaxHold: timeout / 2,
	}
	if rate, _ := numberIn(header, tokenRateHeader); rate > 0 {
		hints.SLO.PerToken = cmp.Or(hints.SLO.PerToken, max(leastLimit, durationOf(1/rate)))
	}
	if text := header.Peek(longestWaitHeader); len(text) > 0 {
		if wait, _ := time.ParseDuration(string(text)); wait > 0 {
			hints.MaxHold = min(hints.MaxHold, wait)
		}
	}
	hints.MaxSilentHold = hints.MaxHold
	if string(header.Peek(runtimeHeader)) == "node" {
		hints.MaxSilentHold = min(hints.MaxHold, nodeHeadersTimeout/2)
	}
	if g.options.KeepAlive <= 0 {
		hints.MaxHold = hints.MaxSilentHold
	}
	return hints
}

// numberIn takes no negative number.
func numberIn(header *fasthttp.RequestHeader, name string) (number float64, given bool) {
	text := header.Peek(name)
	if len(text) == 0 {
		return 0, false
	}
	number, err := strconv.ParseFloat(string(text), 64)
	if err != nil || !(number >= 0) {
		return 0, false
	}
	return number, true
}

func durationOf(seconds float64) time.Duration {
	return time.Duration(min(seconds, longestHint.Seconds()) * float64(time.Second))
}

func limitIn(header *fasthttp.RequestHeader, names []string) time.Duration {
	for _, name := range names {
		if milliseconds, _ := numberIn(header, name); milliseconds > 0 {
			return max(leastLimit, durationOf(milliseconds/1000))
		}
	}
	return 0
}

// sessionOf hashes all the ids together, so a subagent differs from its parent and from another session's. It is zero without any.
func sessionOf(header *fasthttp.RequestHeader, tenant string) (session uint64) {
	var digest xxhash.Digest
	for _, name := range sessionHeaders {
		if id := header.Peek(name); len(id) > 0 {
			digest.ResetWithSeed(cmp.Or(session, xxhash.Sum64String(tenant)))
			_, _ = digest.Write(id) // it never fails
			session = digest.Sum64()
		}
	}
	return session
}

// appendHoldHeaders may be called from the keep-alive's goroutine, while the request is still held.
func (c *call) appendHoldHeaders(lines []byte) []byte {
	hold, ongoing := c.HoldSoFar()
	lines = relay.AppendHeader(lines, "X-Warmpath-Hold-Ms", strconv.FormatInt(hold.Duration.Milliseconds(), 10))
	if hold.Reason != record.NotHeld {
		lines = relay.AppendHeader(lines, "X-Warmpath-Hold-Reason", hold.Reason.String())
	}
	if ongoing {
		lines = relay.AppendHeader(lines, "X-Warmpath-Hold-Ongoing", "true")
	}
	return lines
}
