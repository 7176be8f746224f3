// Package sglang holds what the router knows about an SGLang worker: its info
// routes and the shapes of its replies. It leaves relaying to package relay.
package sglang

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// /server_info is about 40 KB, and grows with the number of ranks.
const maxInfoBytes = 16 << 20

const maxErrorBytes = 4 << 10

// UserAgent tells the router's own calls from those that it relays.
const UserAgent = "warmpath"

// A Client makes the router's own calls to one worker.
type Client struct {
	URL string
	// Key, if set, is sent as a bearer token.
	Key string
	// TLS is nil to trust the system's authorities.
	TLS *tls.Config
	// Via, if set, is sent as the Via header.
	Via string
	// Transport, if set, keeps connections open between calls. It replaces TLS.
	Transport *http.Transport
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

// IsWrongKey reports whether a worker has refused the key that it was sent.
func IsWrongKey(err error) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.sentKey && status.Status == http.StatusUnauthorized
}

// Probe returns nil if the worker answers path with 2xx.
func (c Client) Probe(ctx context.Context, path string) error {
	_, err := c.get(ctx, path)
	return err
}

// HasDied reports whether the process is gone, as far as one call that never
// waits for the engine can tell. A proxy in front of it answers for it with 5xx.
func (c Client) HasDied(ctx context.Context, isOwnFault func(error) bool) bool {
	_, err := c.get(ctx, "/v1/models")
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Status >= http.StatusBadGateway && status.Status <= http.StatusGatewayTimeout
	}
	return err != nil && ctx.Err() == nil && !isOwnFault(err)
}

// Flush empties the worker's cache. A worker that is still busy after
// waitSeconds refuses; "" does not wait.
func (c Client) Flush(ctx context.Context, waitSeconds string) error {
	path := "/flush_cache"
	if waitSeconds != "" {
		path += "?timeout=" + url.QueryEscape(waitSeconds)
	}
	_, err := c.call(ctx, http.MethodPost, path, nil)
	return err
}

// Abort passes on the body of an /abort_request.
func (c Client) Abort(ctx context.Context, body []byte) error {
	_, err := c.call(ctx, http.MethodPost, "/abort_request", body)
	return err
}

// Metrics returns the worker's Prometheus page.
func (c Client) Metrics(ctx context.Context) ([]byte, error) { return c.get(ctx, "/metrics") }

func (c Client) get(ctx context.Context, path string) ([]byte, error) {
	return c.call(ctx, http.MethodGet, path, nil)
}

func (c Client) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	request.Header.Set("User-Agent", UserAgent)
	if c.Via != "" {
		request.Header.Set("Via", c.Via)
	}
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	transport := c.Transport
	if transport == nil {
		// Calls are seconds apart, and a new connection is part of what a probe proves.
		transport = &http.Transport{TLSClientConfig: c.TLS.Clone(), DisableKeepAlives: true}
		defer transport.CloseIdleConnections()
	}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		if c.Transport != nil {
			_, _ = io.CopyN(io.Discard, reply.Body, maxErrorBytes) // so that the connection is kept
		}
		return nil, &StatusError{Method: method, Path: path, Status: reply.StatusCode, sentKey: c.Key != ""}
	}
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxInfoBytes))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	return text, nil
}
