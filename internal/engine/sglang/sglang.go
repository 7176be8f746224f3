// Package sglang holds all that the router knows about SGLang: its routes, the
// fields that it reads, the shapes of its replies, and how its releases differ.
package sglang

import (
	"context"
	"net/http"
	"net/url"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// Engine implements engine.Engine.
type Engine struct{}

// Names implements engine.Protocol.
func (Engine) Names() engine.Names {
	return engine.Names{
		Engine: "SGLang", RankHeader: "X-Data-Parallel-Rank", RequestIDHeader: "X-Override-Rid", CacheReportFlag: "--enable-cache-report",
		EventsFlag: `--kv-events-config '{"publisher":"zmq","endpoint":"tcp://*:5557","replay_endpoint":"tcp://*:5558"}'`,
	}
}

// Flush implements engine.Control.
func (Engine) Flush(ctx context.Context, worker engine.Endpoint, waitSeconds string) error {
	path := "/flush_cache"
	if waitSeconds != "" {
		path += "?timeout=" + url.QueryEscape(waitSeconds)
	}
	_, err := worker.AsAdmin().Call(ctx, http.MethodPost, path, nil)
	return err
}

// Abort implements engine.Control.
func (Engine) Abort(ctx context.Context, worker engine.Endpoint, body []byte) error {
	_, err := worker.AsAdmin().Call(ctx, http.MethodPost, "/abort_request", body)
	return err
}

// TokenIDs implements engine.Control. There is no such route before 0.5.4, and it takes no chats before 0.5.12.
func (Engine) TokenIDs(ctx context.Context, worker engine.Endpoint, body []byte) ([]uint32, error) {
	return wire.Tokenize(ctx, worker, body)
}
