package engine

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// A worker's metadata is about 40 KB, and grows with the number of ranks.
const maxInfoBytes = 16 << 20

const maxErrorBytes = 4 << 10

// userAgent tells the router's own calls from those that it relays.
const userAgent = "warmpath"

// An Endpoint is how the router's own calls reach one worker.
type Endpoint struct {
	URL string
	// Key, if set, is sent as a bearer token.
	Key string
	// TLS is nil to trust the system's authorities.
	TLS *tls.Config
	// Via, if set, is sent as the Via header.
	Via string
	// Transport, if set, replaces TLS and the new connection that each call otherwise makes.
	Transport http.RoundTripper
}

// StatusError is a reply other than 2xx. It leaves out the body, which may hold secrets.
type StatusError struct {
	Method, Path string
	Status       int
	sentKey      bool
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("%s %s: %d %s", e.Method, e.Path, e.Status, http.StatusText(e.Status))
	switch {
	case e.Status == http.StatusLoopDetected:
		return text + ": this URL leads back to the router itself; remove it"
	case e.Status != http.StatusUnauthorized:
		return text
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
	return ok && status.sentKey && status.Status == http.StatusUnauthorized
}

// Probe returns nil if the worker answers path with 2xx.
func (e Endpoint) Probe(ctx context.Context, path string) error {
	_, err := e.Get(ctx, path)
	return err
}

// HasDied reports whether the process is gone, as far as one call that never
// waits for the engine can tell. A proxy in front of it answers for it with 5xx.
func (e Endpoint) HasDied(ctx context.Context, isOwnFault func(error) bool) bool {
	_, err := e.Get(ctx, "/v1/models")
	if status := StatusOf(err); status != 0 {
		return status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
	}
	return err != nil && ctx.Err() == nil && !isOwnFault(err)
}

// Metrics returns the worker's Prometheus page.
func (e Endpoint) Metrics(ctx context.Context) ([]byte, error) { return e.Get(ctx, "/metrics") }

// Get returns the body of a 2xx reply.
func (e Endpoint) Get(ctx context.Context, path string) ([]byte, error) {
	return e.Call(ctx, http.MethodGet, path, nil)
}

// Call is Get for any method. The body is JSON, or nil.
func (e Endpoint) Call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, e.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	request.Header.Set("User-Agent", userAgent)
	if e.Via != "" {
		request.Header.Set("Via", e.Via)
	}
	if e.Key != "" {
		request.Header.Set("Authorization", "Bearer "+e.Key)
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
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		if e.Transport != nil {
			_, _ = io.CopyN(io.Discard, reply.Body, maxErrorBytes) // so that the connection is kept
		}
		return nil, &StatusError{Method: method, Path: path, Status: reply.StatusCode, sentKey: e.Key != ""}
	}
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxInfoBytes))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	return text, nil
}
