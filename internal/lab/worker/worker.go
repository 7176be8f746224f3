// Package worker is the project's one imitation of an SGLang worker over HTTP.
//
// NewMux serves the routes that describe a worker, and NewReply writes its answers. A Worker puts
// package enginemodel behind them, in real time or a multiple of it: prompts are really tokenized,
// and answers are made-up words. Package workertest puts a test's script there instead.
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
	// idleTimeout is SGLang's, so that a router sees idle connections close as they really do.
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
	// VLLMGauges adds vLLM's names for the load to /metrics, for routers that know no others.
	VLLMGauges bool
	// ReportedPoolTokens is the pool size that the worker reports, which a test can
	// make wrong. Zero means Model.PoolTokens.
	ReportedPoolTokens int
	// Events, if set, has the worker publish cache events and announce them.
	Events *EventOptions
	// OnCacheChange, if set, is called with the engine locked, so it must not block. Events overrides it.
	OnCacheChange func(*enginemodel.CacheChange)
}

// Worker is one simulated SGLang server.
type Worker struct {
	options Options
	engine  *realtime
	events  *eventSource // may be nil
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
	engine.OnCacheChange(options.OnCacheChange)
	w := &Worker{options: options}
	if options.Events != nil {
		w.events, err = newEventSource(*options.Events)
		if err != nil {
			return nil, fmt.Errorf("publishing cache events: %w", err)
		}
		engine.OnCacheChange(w.events.record)
	}
	w.engine = newRealtime(engine, options, w.describe(), w.events.publish)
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
	mux := NewMux(w.engine)
	handle(mux, w.inference(prompt.Generate), "POST /generate", "PUT /generate")
	handle(mux, w.inference(prompt.Chat), "POST /v1/chat/completions")
	handle(mux, w.inference(prompt.Completions), "POST /v1/completions")
	handle(mux, w.tokenize, "POST /tokenize", "POST /v1/tokenize")
	handle(mux, w.options.Vocabulary.render, "POST /v1/chat/completions/render")
	handle(mux, w.olderLoads, "GET /get_load")
	return mux
}

// olderLoads is a route that SGLang dropped in 0.5.21. sglang_router 0.3.2 polls no other.
func (w *Worker) olderLoads(rw http.ResponseWriter, _ *http.Request) {
	load := w.engine.Loads()[0]
	writeJSON(rw, []object{{
		"dp_rank": 0, "num_reqs": load.Running + load.Waiting, "num_waiting_reqs": load.Waiting, "num_tokens": load.UsedTokens + load.QueuedTokens,
	}})
}

func (w *Worker) describe() Description {
	o := &w.options
	events, eventsConfig := w.events.describe()
	return Description{
		Model: o.ModelName, TokenizerPath: o.Vocabulary.Dir(), CacheReport: !o.NoCacheReport, VLLMGauges: o.VLLMGauges,
		RandomSeed: rand.Int32(), Started: time.Now(),
		Ranks: 1, PageTokens: 1, PoolTokens: o.ReportedPoolTokens, MaxRunning: o.Model.MaxRunning, ContextTokens: o.ContextTokens,
		ModelInfo: object{
			"model_path": o.ModelName, "disaggregation_mode": "null", "model_type": "simulated", "architectures": []string{"SimulatedForCausalLM"},
			"preferred_sampling_params": nil, "has_image_understanding": false, "has_audio_understanding": false,
		},
		ServerInfo: object{
			"model_path": o.ModelName, "disaggregation_mode": "null", "status": "ready", "is_embedding": false,
			"default_chat_template_kwargs": nil, "api_key": nil, "kv_events": events, "kv_events_config": eventsConfig,
			"stream_interval": o.StreamInterval, "chunked_prefill_size": o.Model.ChunkTokens,
			"max_running_requests": o.Model.MaxRunning, "max_queued_requests": o.Model.MaxQueued,
			"schedule_policy": map[bool]string{false: "fcfs", true: "lpm"}[o.Model.LongestMatchFirst], "enable_mixed_chunk": o.Model.MixedChunks,
			"context_length": o.ContextTokens, "max_req_len": o.maxRequestTokens(), "max_req_input_len": o.maxPromptTokens(),
		},
	}
}

// maxRequestTokens bounds a prompt plus its output.
func (o *Options) maxRequestTokens() int { return min(o.ContextTokens, o.Model.PoolTokens) }

// maxPromptTokens leaves the margin that SGLang does.
func (o *Options) maxPromptTokens() int { return o.maxRequestTokens() - 6 }
