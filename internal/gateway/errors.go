package gateway

import (
	"bytes"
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
	errRemoteCaller = exchange.NewError(http.StatusForbidden, record.FailureUnauthorized, "Without a key, only a caller on loopback may change the fleet, flush, abort all or run experiments; start the router with --admin-api-key, or with --allow-open-admin on a trusted network.")
	errForeignPage  = exchange.NewError(http.StatusForbidden, record.FailureUnauthorized, "Without a key, a page may do this only from the router's IP address or localhost, even with --allow-open-admin; start the router with --admin-api-key.")
)

// errorBody has OpenAI's shape. The spelling of its type and code is part of the API.
func errorBody(e *exchange.Error, outerType string) []byte {
	type detail struct {
		Message string         `json:"message"`
		Type    string         `json:"type"`
		Param   *string        `json:"param"`
		Code    record.Failure `json:"code"`
	}
	return mustJSON(struct {
		Type  string `json:"type,omitempty"`
		Error detail `json:"error"`
	}{outerType, detail{Message: e.Message, Type: http.StatusText(e.Status), Code: e.Code}})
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
	ctx.SetBody(errorBody(e, ""))
}

func errorHeaders(e *exchange.Error) (lines []byte) {
	eachErrorHeader(e, func(name, value string) { lines = relay.AppendHeader(lines, name, value) })
	return lines
}

// errorEvent is the error for a client that has already been sent a 200.
func errorEvent(e *exchange.Error, dialect engine.Dialect) []byte {
	if dialect == engine.Anthropic || dialect == engine.Responses {
		return append([]byte("event: error\n"), dataEvent(errorBody(e, "error"))...)
	}
	return dataEvent(errorBody(e, ""))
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
