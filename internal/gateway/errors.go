package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

const errorCodeHeader = "X-Smg-Error-Code"

// An apiError is an answer that the router gives in its own name. Its message
// never names a worker's address.
type apiError struct {
	status  int
	code    record.Failure
	message string
}

var (
	errInternal     = &apiError{http.StatusInternalServerError, record.FailureInternal, "The router failed; its log has the cause."}
	errNoWorkers    = &apiError{http.StatusServiceUnavailable, record.FailureNoWorkers, "No worker is available; GET /workers gives the reason for each."}
	errUnreachable  = &apiError{http.StatusBadGateway, record.FailureUnreachable, "The connection to the worker failed; GET /workers shows each worker's state."}
	errStreamCut    = &apiError{http.StatusBadGateway, record.FailureStreamCut, "The worker's stream broke off, so the reply is incomplete; send the request again."}
	errTimeout      = &apiError{http.StatusGatewayTimeout, record.FailureTimeout, "The request ran past the router's limit; --request-timeout-secs sets it."}
	errShuttingDown = &apiError{http.StatusServiceUnavailable, record.FailureShuttingDown, "The router is shutting down; send the request again."}
	errStoreDown    = &apiError{http.StatusServiceUnavailable, record.FailureNoWorkers, "The worker that keeps this response or session is down, and no other has it; GET /workers gives the reason."}
	errLoop         = &apiError{http.StatusLoopDetected, "routing_loop", "A worker's URL leads back to this router; GET /workers shows which, so remove it."}
	errNoTarget     = &apiError{http.StatusServiceUnavailable, record.FailureNoWorkers, "X-SMG-Target-Worker names no available worker; it counts the model's workers from 0."}
	errQueueFull    = &apiError{http.StatusTooManyRequests, record.FailureQueueFull, "The router is at its limit on requests, and its queue is full; try again later."}
	errQueueTimeout = &apiError{http.StatusTooManyRequests, record.FailureQueueTimeout, "The router is at its limit on requests, and this one waited past --queue-timeout-secs; try again later."}
	errAborted      = &apiError{http.StatusBadRequest, record.FailureAborted, "The request was ended through /abort_request."}
	errStranger     = &apiError{http.StatusForbidden, record.FailureUnauthorized, "Without a key, only a caller on loopback may change the fleet, flush, abort all or run experiments; start the router with --admin-api-key, or with --allow-open-admin on a trusted network."}
	errForeignPage  = &apiError{http.StatusForbidden, record.FailureUnauthorized, "Without a key, a page may do this only from the router's IP address or localhost, even with --allow-open-admin; start the router with --admin-api-key."}
	errFatal        = &apiError{http.StatusUnprocessableEntity, record.FailureFatal, "Workers died while they ran this request, so the router sends it to no more of them for 10 minutes; change the request."}
	errNoSalt       = &apiError{http.StatusNotImplemented, record.FailureUnsupported, "The workers' release ignores cache_salt on this route, so tenants would share its cache; upgrade them, or pass --share-cache-between-tenants."}
	errNoSockets    = &apiError{http.StatusServiceUnavailable, record.FailureOverloaded, "The router cannot open another connection; try again shortly, or raise its limit on open files."}
	errOverloaded   = &apiError{http.StatusServiceUnavailable, record.FailureOverloaded, "The router's memory budget, or this client's share of it, is full; try again shortly, or raise --max-bytes-in-flight."}
)

func noSuchModel(name string) *apiError {
	return &apiError{http.StatusNotFound, record.FailureNoModel, fmt.Sprintf("No worker serves %q; GET /v1/models lists the models.", name)}
}

func (e *apiError) Error() string { return e.message }

// body has OpenAI's shape, with sglang_router's spelling of the type and code.
func (e *apiError) body(outerType string) []byte {
	type detail struct {
		Message string         `json:"message"`
		Type    string         `json:"type"`
		Param   *string        `json:"param"`
		Code    record.Failure `json:"code"`
	}
	return mustJSON(struct {
		Type  string `json:"type,omitempty"`
		Error detail `json:"error"`
	}{outerType, detail{Message: e.message, Type: http.StatusText(e.status), Code: e.code}})
}

func (e *apiError) eachHeader(retryAfter time.Duration, set func(name, value string)) {
	set("Content-Type", "application/json")
	set(errorCodeHeader, string(e.code))
	switch e.status {
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(retryAfter.Seconds())))))
	case http.StatusUnauthorized:
		set("WWW-Authenticate", "Bearer")
	}
}

// reply answers a request that is not being relayed.
func (e *apiError) reply(ctx *fasthttp.RequestCtx) {
	ctx.SetStatusCode(e.status)
	e.eachHeader(0, ctx.Response.Header.Set)
	ctx.SetBody(e.body(""))
}

func (e *apiError) headers(retryAfter time.Duration) (lines []byte) {
	e.eachHeader(retryAfter, func(name, value string) { lines = relay.AppendHeader(lines, name, value) })
	return lines
}

// event is the error for a client that has already been sent a 200.
func (e *apiError) event(dialect engine.Dialect) []byte {
	if dialect == engine.Anthropic || dialect == engine.Responses {
		return append([]byte("event: error\n"), dataEvent(e.body("error"))...)
	}
	return dataEvent(e.body(""))
}

func dataEvent(data []byte) []byte {
	event := []byte("data: ")
	event = append(event, bytes.ReplaceAll(bytes.TrimSpace(data), []byte("\n"), []byte("\ndata: "))...)
	return append(event, "\n\n"...)
}

// workerError restates a worker's error where its own reply can no longer be sent.
func workerError(status int, message string) *apiError {
	if message == "" {
		message = "The worker answered " + http.StatusText(status) + "."
	}
	return &apiError{status, failureOf(status), message}
}

func failureOf(status int) record.Failure {
	switch {
	case status < http.StatusBadRequest:
		return ""
	case status < http.StatusInternalServerError:
		return record.FailureRejected
	default:
		return record.FailureWorkerError
	}
}

// mustJSON is for our own types, which always encode.
func mustJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
