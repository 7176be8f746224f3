// Package worker serves the engine model of package sim over SGLang's HTTP API,
// in real time or a multiple of it. Prompts are really tokenized; answers are
// made-up words. One mutex guards the engine, and no I/O happens under it.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/prompt"
)

// Defaults and bounds of Options.
const (
	DefaultModelName     = "warmpath-sim"
	DefaultContextTokens = 131_072
	MinSpeed             = 0.001
	// MaxSpeed uses up the engine's clock, which holds 292 years, in 106 days.
	MaxSpeed = 1000
)

const (
	sglangVersion = "1.0.1"
	// SGLang's own, kept so that a router meets the same closing sockets.
	idleTimeout       = 5 * time.Second
	readHeaderTimeout = 30 * time.Second
)

// Options configures a Worker. Only Vocabulary is needed.
type Options struct {
	// Vocabulary must stay open while the worker serves.
	Vocabulary *Vocabulary
	// Model is the engine's. Zero means enginemodel.DefaultModel.
	Model enginemodel.Model
	// ModelName is what the worker says it serves. Empty means DefaultModelName.
	ModelName string
	// ContextTokens bounds a prompt plus its output. Zero means DefaultContextTokens.
	ContextTokens int
	// Speed is how many seconds of the model pass in a real one. Zero means 1.
	Speed float64
	// StreamInterval is the number of decode steps between a stream's chunks.
	// The first and last tokens never wait. Zero means 1.
	StreamInterval int
	// NoCacheReport leaves cached tokens out of OpenAI usage, as SGLang does
	// without --enable-cache-report.
	NoCacheReport bool
	// ReportedPoolTokens is the pool's size as the worker gives it, to act out a
	// wrong one. Zero means Model.PoolTokens.
	ReportedPoolTokens int
	// Events, if set, has the worker publish cache events and announce them.
	Events *EventOptions
	// Observer, if set, follows each request through the engine.
	Observer Observer
}

// An Observer is called with the engine locked, so it must not block. It must
// not change a request, and is not told of one that is aborted.
type Observer interface {
	Submitted(*enginemodel.Request)
	// Reached gets the engine's load as of the event, or a little after it.
	Reached(enginemodel.Event, enginemodel.Load)
}

// Worker is one simulated SGLang server.
type Worker struct {
	options Options
	engine  *realtime
	events  *eventSource // may be nil
	// randomSeed is new at each start; routers notice a restart by it.
	randomSeed int32
}

// New checks the options. It starts nothing but the sockets of Options.Events,
// which Serve or Close ends.
func New(options Options) (*Worker, error) {
	options.Model = cmp.Or(options.Model, enginemodel.DefaultModel())
	options.ModelName = cmp.Or(options.ModelName, DefaultModelName)
	options.ContextTokens = cmp.Or(options.ContextTokens, DefaultContextTokens)
	options.Speed = cmp.Or(options.Speed, 1)
	options.StreamInterval = cmp.Or(options.StreamInterval, 1)
	options.ReportedPoolTokens = cmp.Or(options.ReportedPoolTokens, options.Model.PoolTokens)
	switch {
	case options.Vocabulary == nil:
		return nil, errors.New("simulated worker: no Vocabulary; use BuiltinVocabulary")
	case !(options.Speed >= MinSpeed && options.Speed <= MaxSpeed):
		return nil, fmt.Errorf("simulated worker: Speed is %v; it must be from %v to %v", options.Speed, MinSpeed, MaxSpeed)
	case options.StreamInterval < 0 || options.ContextTokens < 0 || options.ReportedPoolTokens < 0:
		return nil, errors.New("simulated worker: StreamInterval, ContextTokens and ReportedPoolTokens must not be negative")
	}
	engine, err := enginemodel.New(options.Model)
	if err != nil {
		return nil, err
	}
	w := &Worker{
		options:    options,
		engine:     newRealtime(engine, options.Speed, options.StreamInterval, options.Observer),
		randomSeed: rand.Int32(),
	}
	if options.Events != nil {
		if w.events, err = newEventSource(*options.Events); err != nil {
			return nil, fmt.Errorf("publishing cache events: %w", err)
		}
		engine.OnCacheChange(w.events.record)
		w.engine.settled = w.events.publish
	}
	return w, nil
}

// Close ends the worker's cache events. A worker that is never served needs it.
func (w *Worker) Close() {
	if w.events != nil {
		w.events.publisher.Close()
	}
}

// Serve answers on listener until ctx ends. It then cuts every connection, as
// a crash would, and returns nil once all its goroutines are done. Call it once.
func (w *Worker) Serve(ctx context.Context, listener net.Listener) error {
	defer w.Close()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	server := &http.Server{
		Handler:           w.routes(),
		IdleTimeout:       idleTimeout,
		ReadHeaderTimeout: readHeaderTimeout,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				running.Add(1)
			case http.StateClosed:
				running.Done()
			}
		},
	}
	running.Go(func() {
		w.engine.run(ctx)
		_ = server.Close() // its only error is the listener's, which Serve reports
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (w *Worker) routes() http.Handler {
	mux := http.NewServeMux()
	route := func(handler http.HandlerFunc, patterns ...string) {
		for _, pattern := range patterns {
			mux.Handle(pattern, handler)
		}
	}
	route(w.inference(prompt.Generate), "POST /generate", "PUT /generate")
	route(w.inference(prompt.Chat), "POST /v1/chat/completions")
	route(w.inference(prompt.Completions), "POST /v1/completions")
	route(w.tokenize, "POST /tokenize", "POST /v1/tokenize")
	route(w.render, "POST /v1/chat/completions/render")
	route(func(http.ResponseWriter, *http.Request) {}, "GET /health", "GET /health_generate", "GET /ready")
	route(w.models, "GET /v1/models")
	route(w.serverInfo, "GET /server_info", "GET /get_server_info")
	route(w.modelInfo, "GET /model_info", "GET /get_model_info")
	route(w.loads, "GET /v1/loads")
	route(w.olderLoads, "GET /get_load")
	route(w.flushCache, "GET /flush_cache", "POST /flush_cache")
	route(w.abortRequest, "POST /abort_request")
	route(w.metrics, "GET /metrics")
	return mux
}

// maxRequestTokens bounds a prompt plus its output.
func (w *Worker) maxRequestTokens() int {
	return min(w.options.ContextTokens, w.options.Model.PoolTokens)
}

// maxPromptTokens leaves the margin that SGLang does.
func (w *Worker) maxPromptTokens() int { return w.maxRequestTokens() - 6 }
