// Package sglang holds what the router knows about an SGLang worker: its info
// routes and the shapes of its replies. It leaves relaying to package relay.
package sglang

import (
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

// Client makes the router's own calls to workers. It is safe for concurrent use.
type Client struct {
	http http.Client
}

// NewClient returns a client. A nil tlsConfig trusts the system's authorities.
func NewClient(tlsConfig *tls.Config) *Client {
	return &Client{http: http.Client{
		// Calls are seconds apart, and a new connection is part of what a probe proves.
		Transport:     &http.Transport{TLSClientConfig: tlsConfig.Clone(), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// StatusError is a reply other than 2xx. It leaves out the body, which may hold secrets.
type StatusError struct {
	Path   string
	Status int
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("GET %s: %d %s", e.Path, e.Status, http.StatusText(e.Status))
}

// Probe returns nil if the worker answers path with 2xx.
func (c *Client) Probe(ctx context.Context, workerURL, path string) error {
	_, err := c.get(ctx, workerURL, path)
	return err
}

func (c *Client) get(ctx context.Context, workerURL, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, workerURL+path, nil)
	if err != nil {
		return nil, err
	}
	reply, err := c.http.Do(request)
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", path, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return nil, &StatusError{Path: path, Status: reply.StatusCode}
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxInfoBytes))
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", path, err)
	}
	return body, nil
}
