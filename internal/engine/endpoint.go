package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// A worker's metadata is about 40 KB, and grows with the number of ranks.
const maxInfoBytes = 16 << 20

const (
	maxErrorBytes, maxAnswerBytes = 4 << 10, 256 << 10
	// A shorter key would be found by chance.
	minHiddenKeyBytes = 6
)

// userAgent tells the router's own calls from those that it relays.
const userAgent = "warmpath"

// An Endpoint is how the router's own calls reach one worker.
type Endpoint struct {
	URL string
	// Key, if set, is sent as a bearer token.
	Key string
	// AdminKey, if set, takes its place after AsAdmin.
	AdminKey string
	// Paused says that a trainer has halted the engine, so that only its HTTP process can answer.
	Paused bool
	// TLS is nil to trust the system's authorities.
	TLS *tls.Config
	// Via, if set, is sent as the Via header.
	Via string
	// Transport, if set, replaces TLS and the new connection that each call otherwise makes.
	Transport http.RoundTripper

	asAdmin bool
}

// AsAdmin returns the endpoint for the routes that a worker may guard with a second key.
func (e Endpoint) AsAdmin() Endpoint {
	e.asAdmin = true
	return e
}

// StatusError is a reply other than 2xx. It leaves out the body, which may hold secrets.
type StatusError struct {
	Method, Path     string
	Status           int
	sentKey, asAdmin bool
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("%s %s: %d %s", e.Method, e.Path, e.Status, http.StatusText(e.Status))
	switch {
	case e.Status == http.StatusLoopDetected:
		return text + ": this URL leads back to the router itself; remove it"
	case e.asAdmin && e.Status == http.StatusForbidden:
		return text + ": start the worker with --admin-api-key, and give that key in --worker-admin-api-key"
	case e.Status != http.StatusUnauthorized:
		return text
	case e.asAdmin:
		return text + ": the worker wants its admin key; give it in --worker-admin-api-key, or as admin_api_key in POST /workers"
	case e.sentKey:
		return text + ": the worker refuses the router's API key; give the right one in --api-key, or as api_key in POST /workers"
	default:
		return text + ": the worker wants an API key; give it in --api-key"
	}
}

// StatusOf returns the status of a worker's reply, and zero for any other error.
func StatusOf(err error) int {
	if reply, ok := errors.AsType[*StatusError](err); ok {
		return reply.Status
	}
	return 0
}

// IsWrongKey reports whether a worker has refused the key that it was sent.
func IsWrongKey(err error) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.sentKey && !status.asAdmin && status.Status == http.StatusUnauthorized
}

// IsUnheard reports whether a worker has refused a call before it read the body.
func IsUnheard(err error) bool {
	switch StatusOf(err) {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		return true
	}
	return false
}

// Probe returns nil if the worker answers path with 2xx, or is paused and has not died. A health
// route would wait for a paused engine, and can crash one that has released its memory.
func (e Endpoint) Probe(ctx context.Context, path string) error {
	if e.Paused {
		return e.findProcess(ctx)
	}
	_, err := e.Get(ctx, path)
	return err
}

// HasDied reports whether the process is gone, as far as one call can tell.
func (e Endpoint) HasDied(ctx context.Context, isOwnFault func(error) bool) bool {
	err := e.findProcess(ctx)
	return StatusOf(err) != 0 || err != nil && ctx.Err() == nil && !isOwnFault(err)
}

// findProcess never waits for the engine. A proxy in front of a process that is gone answers for it with 5xx.
func (e Endpoint) findProcess(ctx context.Context) error {
	_, err := e.Get(ctx, "/v1/models")
	if status := StatusOf(err); status != 0 && (status < http.StatusBadGateway || status > http.StatusGatewayTimeout) {
		return nil
	}
	return err
}

// Metrics returns the worker's Prometheus page.
func (e Endpoint) Metrics(ctx context.Context) ([]byte, error) { return e.Get(ctx, "/metrics") }

// Get returns the body of a 2xx reply.
func (e Endpoint) Get(ctx context.Context, path string) ([]byte, error) {
	return e.Call(ctx, http.MethodGet, path, nil)
}

// Call is Get for any method. The body is JSON, or nil.
func (e Endpoint) Call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	answer, err := e.exchange(ctx, method, path, body, maxInfoBytes)
	if err := cmp.Or(err, answer.Refusal); err != nil {
		return nil, err
	}
	return answer.Body, nil
}

// An Answer is a worker's reply, of any status.
type Answer struct {
	Status int
	// Body may be Cut short. The keys that the router has for the worker are hidden in it.
	Body []byte
	Cut  bool
	// Refusal is a *StatusError unless the status is 2xx.
	Refusal error
}

// Send returns an error only if the worker did not answer.
func (e Endpoint) Send(ctx context.Context, command Command) (Answer, error) {
	answer, err := e.exchange(ctx, http.MethodPost, strings.TrimSuffix("/"+command.Route+"?"+command.Query, "?"), command.Body, maxAnswerBytes)
	for _, key := range []string{e.Key, e.AdminKey} {
		if len(key) >= minHiddenKeyBytes {
			answer.Body = bytes.ReplaceAll(answer.Body, []byte(key), []byte("<redacted>"))
		}
	}
	return answer, err
}

func (e Endpoint) exchange(ctx context.Context, method, path string, body []byte, limit int64) (Answer, error) {
	request, err := http.NewRequestWithContext(ctx, method, e.URL+path, bytes.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	request.Header.Set("User-Agent", userAgent)
	if e.Via != "" {
		request.Header.Set("Via", e.Via)
	}
	key := e.Key
	if e.asAdmin {
		key = cmp.Or(e.AdminKey, key)
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	transport := e.Transport
	if transport == nil {
		// Calls are seconds apart, and a new connection is part of what a probe proves.
		once := &http.Transport{TLSClientConfig: e.TLS.Clone(), DisableKeepAlives: true}
		defer once.CloseIdleConnections()
		transport = once
	}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return Answer{}, fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer reply.Body.Close()
	answer := Answer{Status: reply.StatusCode}
	if reply.StatusCode/100 != 2 {
		answer.Refusal = &StatusError{Method: method, Path: path, Status: reply.StatusCode, sentKey: key != "", asAdmin: e.asAdmin}
		limit = maxErrorBytes
	}
	answer.Body, err = io.ReadAll(io.LimitReader(reply.Body, limit))
	if err != nil && answer.Refusal == nil {
		return Answer{}, fmt.Errorf("%s %s: %w", method, path, err)
	}
	answer.Cut = int64(len(answer.Body)) == limit
	return answer, nil
}
