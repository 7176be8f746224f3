package exchange

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// An Error is an answer that the router gives in its own name. Its message never names a worker's address.
type Error struct {
	Status  int
	Code    record.Failure
	Message string
	// RetryAfter is zero if it is not known.
	RetryAfter time.Duration
}

// NewError returns an error with no RetryAfter.
func NewError(status int, code record.Failure, message string) *Error {
	return &Error{Status: status, Code: code, Message: message}
}

func (e *Error) Error() string { return e.Message }

func (e *Error) retryAfter(wait time.Duration) *Error {
	return &Error{Status: e.Status, Code: e.Code, Message: e.Message, RetryAfter: wait}
}

// ErrTimeout and ErrShuttingDown are for the caller to end a call's context with.
var (
	ErrTimeout      = NewError(http.StatusGatewayTimeout, record.FailureTimeout, "The request ran past the router's limit; --request-timeout-secs sets it.")
	ErrShuttingDown = NewError(http.StatusServiceUnavailable, record.FailureShuttingDown, "The router is shutting down; send the request again.")
)

// The errors that the router's own routes can have too.
var (
	ErrInternal   = NewError(http.StatusInternalServerError, record.FailureInternal, "The router failed; its log has the cause.")
	ErrNoWorkers  = NewError(http.StatusServiceUnavailable, record.FailureNoWorkers, "No worker is available; GET /workers gives the reason for each.")
	ErrOverloaded = NewError(http.StatusServiceUnavailable, record.FailureOverloaded, "The router's memory budget, or this client's share of it, is full; try again shortly, or raise --max-bytes-in-flight.")
)

var (
	errUnreachable   = NewError(http.StatusBadGateway, record.FailureUnreachable, "The connection to the worker failed; GET /workers shows each worker's state.")
	errStreamCut     = NewError(http.StatusBadGateway, record.FailureStreamCut, "The worker's stream broke off, so the reply is incomplete; send the request again.")
	errStoreDown     = NewError(http.StatusServiceUnavailable, record.FailureNoWorkers, "The worker that keeps this response or session is down, and no other has it; GET /workers gives the reason.")
	errNoTarget      = NewError(http.StatusServiceUnavailable, record.FailureNoWorkers, "X-SMG-Target-Worker names no available worker; it counts the model's workers from 0.")
	errQueueFull     = NewError(http.StatusTooManyRequests, record.FailureQueueFull, "The router is at its limit on requests, and its queue is full; try again later.")
	errQueueTimeout  = NewError(http.StatusTooManyRequests, record.FailureQueueTimeout, "The router is at its limit on requests, and this one waited past --queue-timeout-secs; try again later.")
	errLate          = NewError(http.StatusTooManyRequests, record.FailureLate, "The workers are too busy to give this request its first token within its limit; try again later.")
	errPaused        = NewError(http.StatusServiceUnavailable, record.FailurePaused, "A trainer has paused the workers, and this request can wait no longer; send it again.")
	errAborted       = NewError(http.StatusBadRequest, record.FailureAborted, "The request was ended through /abort_request.")
	errPoison        = NewError(http.StatusUnprocessableEntity, record.FailureFatal, "Workers died while they ran this request, so the router sends it to no more of them for 10 minutes; change the request.")
	errNoSalt        = NewError(http.StatusNotImplemented, record.FailureUnsupported, "The workers ignore cache_salt on this route, so tenants would share its cache; use chat or completions, upgrade the workers, or pass --share-cache-between-tenants.")
	errNotForTenants = NewError(http.StatusNotImplemented, record.FailureUnsupported, "The router does not know where this route's body has ids and salts, so it cannot keep tenants apart on it; call it with --api-key, or use chat or completions.")
	errNoSockets     = NewError(http.StatusServiceUnavailable, record.FailureOverloaded, "The router cannot open another connection; try again shortly, or raise its limit on open files.")

	errNoModelName   = NewError(http.StatusBadRequest, record.FailureBadRequest, `The workers serve several models, so the body must be JSON with a "model"; GET /v1/models lists them.`)
	errAdapterByName = NewError(http.StatusBadRequest, record.FailureUnsupported, `This route would answer an adapter's name from the base model. On /v1/messages write "BASE:ADAPTER"; otherwise use chat or completions.`)
)

// NoSuchModel is the error for a name that no worker serves.
func NoSuchModel(name string) *Error {
	return NewError(http.StatusNotFound, record.FailureNoModel, fmt.Sprintf("No worker serves %q; GET /v1/models lists the models.", name))
}

// WorkerError restates a worker's error where its own reply can no longer be sent.
func WorkerError(status int, message string) *Error {
	if message == "" {
		message = "The worker answered " + http.StatusText(status) + "."
	}
	return NewError(status, FailureOf(status), message)
}

// FailureOf takes a worker's status.
func FailureOf(status int) record.Failure {
	switch {
	case status < http.StatusBadRequest:
		return ""
	case status < http.StatusInternalServerError:
		return record.FailureRejected
	default:
		return record.FailureWorkerError
	}
}

// refusalOf restates the dispatcher's refusal.
func (e *Exchange) refusalOf(decision dispatch.Decision) *Error {
	if caught, ok := errors.AsType[*dispatch.PanicError](decision.Err); ok {
		logPanic(e.options.Logger, caught.Value, caught.Stack)
		return ErrInternal
	}
	switch {
	case errors.Is(decision.Err, dispatch.ErrQueueFull):
		return errQueueFull.retryAfter(decision.RetryAfter)
	case errors.Is(decision.Err, dispatch.ErrQueueTimeout):
		return errQueueTimeout.retryAfter(decision.RetryAfter)
	case errors.Is(decision.Err, dispatch.ErrPaused):
		return errPaused.retryAfter(decision.RetryAfter)
	case errors.Is(decision.Err, dispatch.ErrLate):
		return errLate.retryAfter(decision.RetryAfter)
	}
	return errPoison
}

// LogPanic takes a value that has just been recovered.
func LogPanic(logger *slog.Logger, value any) { logPanic(logger, value, debug.Stack()) }

func logPanic(logger *slog.Logger, value any, stack []byte) {
	// Any other value might quote the request.
	described := "a value that is not a runtime error"
	if err, ok := value.(error); ok {
		if fault, ok := errors.AsType[runtime.Error](err); ok {
			described = fault.Error()
		}
	}
	logger.Error("a request hit a bug in the router or its policy", "panic", described, "stack", string(stack))
}
