package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"strconv"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

const errorCodeHeader = "X-Smg-Error-Code"

var (
	errLoop         = exchange.NewError(http.StatusLoopDetected, "routing_loop", "A worker's URL leads back to this router; GET /workers shows which, so remove it.")
	errNoRoute      = exchange.NewError(http.StatusNotFound, "not_found", "The router has no such route. Its OpenAI routes start with /v1, as in /v1/chat/completions; --relay-routes adds a worker's.")
	errWebSocket    = exchange.NewError(http.StatusUpgradeRequired, record.FailureUnsupported, "The router relays no WebSockets; send the request over plain HTTP.")
	errRemoteCaller = exchange.NewError(http.StatusForbidden, record.FailureUnauthorized, "Without a key, only a caller on loopback may change the fleet, flush, abort all or run experiments; start the router with --admin-api-key, or with --allow-open-admin on a trusted network.")
	errForeignPage  = exchange.NewError(http.StatusForbidden, record.FailureUnauthorized, "Without a key, a page may do this only from the router's IP address or localhost, even with --allow-open-admin; start the router with --admin-api-key.")
)

// anthropicTypes has the types that Anthropic's API gives to statuses.
var anthropicTypes = map[int]string{
	http.StatusUnauthorized: "authentication_error", http.StatusForbidden: "permission_error", http.StatusNotFound: "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
	http.StatusServiceUnavailable: "overloaded_error", http.StatusGatewayTimeout: "timeout_error",
}

func isAnthropic(path []byte) bool {
	return string(path) == "/v1/messages" || bytes.HasPrefix(path, []byte("/v1/messages/"))
}

// errorBody has the shape of Anthropic's errors on its paths, and else of OpenAI's. The spelling of its type and code is part of the API.
func errorBody(e *exchange.Error, path []byte, outerType string) []byte {
	type detail struct {
		Message string         `json:"message"`
		Type    string         `json:"type"`
		Param   *string        `json:"param"`
		Code    record.Failure `json:"code"`
	}
	errorType := http.StatusText(e.Status)
	if isAnthropic(path) {
		outerType, errorType = "error", cmp.Or(anthropicTypes[e.Status], "invalid_request_error")
		if e.Status >= http.StatusInternalServerError {
			errorType = cmp.Or(anthropicTypes[e.Status], "api_error")
		}
	}
	return mustJSON(struct {
		Type  string `json:"type,omitempty"`
		Error detail `json:"error"`
	}{outerType, detail{Message: e.Message, Type: errorType, Code: e.Code}})
}

func eachErrorHeader(e *exchange.Error, set func(name, value string)) {
	set("Content-Type", "application/json")
	set(errorCodeHeader, string(e.Code))
	switch e.Status {
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(e.RetryAfter.Seconds())))))
	case http.StatusUnauthorized:
		set("WWW-Authenticate", "Bearer")
	}
}

// replyError answers a request that is not being relayed.
func replyError(ctx *fasthttp.RequestCtx, e *exchange.Error) {
	ctx.SetStatusCode(e.Status)
	eachErrorHeader(e, ctx.Response.Header.Set)
	ctx.SetBody(errorBody(e, ctx.Path(), ""))
}

func errorHeaders(e *exchange.Error) (lines []byte) {
	eachErrorHeader(e, func(name, value string) { lines = relay.AppendHeader(lines, name, value) })
	return lines
}

// errorEvent is the error for a client that has already been sent a 200.
func (c *call) errorEvent(e *exchange.Error) []byte {
	switch path := []byte(c.route.Path); {
	case c.inLines:
		return append(mustJSON(object{"error": e.Message}), '\n')
	case c.route.Dialect == engine.Anthropic, c.route.Dialect == engine.Responses:
		return append([]byte("event: error\n"), dataEvent(errorBody(e, path, "error"))...)
	default:
		return dataEvent(errorBody(e, path, ""))
	}
}

func dataEvent(data []byte) []byte {
	event := []byte("data: ")
	event = append(event, bytes.ReplaceAll(bytes.TrimSpace(data), []byte("\n"), []byte("\ndata: "))...)
	return append(event, "\n\n"...)
}

// mustJSON is for our own types, which always encode.
func mustJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
