// Package sglang holds all that the router knows about SGLang: its routes, the
// fields that it reads, the shapes of its replies, and how its releases differ.
package sglang

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/warmpath/warmpath/internal/engine"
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
	_, err := worker.Call(ctx, http.MethodPost, path, nil)
	return err
}

// Abort implements engine.Control.
func (Engine) Abort(ctx context.Context, worker engine.Endpoint, body []byte) error {
	_, err := worker.Call(ctx, http.MethodPost, "/abort_request", body)
	return err
}

// TokenIDs implements engine.Control. There is no such route before 0.5.4, and it takes no chats before 0.5.12.
func (Engine) TokenIDs(ctx context.Context, worker engine.Endpoint, body []byte) ([]uint32, error) {
	reply, err := worker.Call(ctx, http.MethodPost, "/tokenize", body)
	switch engine.StatusOf(err) {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity:
		return nil, engine.ErrNoTokenIDs
	}
	if err != nil {
		return nil, err
	}
	var ids []uint32
	if json.Unmarshal([]byte(fieldOf(reply).get("tokens")), &ids) != nil || len(ids) == 0 {
		return nil, engine.ErrNoTokenIDs
	}
	return ids, nil
}
