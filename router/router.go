// Package router is warmpath as a library: a cache-aware load balancer for a
// pool of SGLang workers. It only wires the other packages together.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/bench/trace"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/gateway"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/telemetry"
)

const traceFlushTimeout = 10 * time.Second

// A Router serves clients from a pool of workers. It serves once: after
// Shutdown, make another.
type Router struct {
	shutdownDelay time.Duration
	pool          *pool.Pool
	fleet         *fleet.Fleet
	gateway       *gateway.Gateway
	metricsServer *http.Server
	recorder      *trace.Recorder // nil unless a trace is recorded

	mu             sync.Mutex
	served, closed bool
	stopFleet      context.CancelFunc
	background     sync.WaitGroup
	// stopped is closed when the first Shutdown has finished.
	stopped  chan struct{}
	stopOnce sync.Once
}

// New checks the options and returns a router. It starts nothing.
func New(options Options) (*Router, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	options = options.withDefaults()
	policy, err := options.policy()
	if err != nil {
		return nil, err
	}
	r := &Router{shutdownDelay: options.ShutdownDelay, stopFleet: func() {}, stopped: make(chan struct{})}
	metrics := telemetry.NewMetrics(telemetry.Options{DurationBuckets: options.DurationBuckets, Snapshot: r.snapshot, Logger: options.Logger})
	r.metricsServer = &http.Server{
		Handler:           metrics.Handler(),
		ReadHeaderTimeout: time.Minute,
		WriteTimeout:      time.Minute,
		IdleTimeout:       15 * time.Minute,
		ErrorLog:          slog.NewLogLogger(options.Logger.Handler(), slog.LevelWarn),
	}
	reader := prompt.NewReader()
	r.pool = pool.New(pool.Options{Policy: policy, Breaker: options.Breaker, OnBreaker: metrics.ObserveBreaker, Logger: options.Logger})
	r.fleet, err = fleet.New(fleet.Options{
		WorkerURLs: options.WorkerURLs, WorkerTLS: options.WorkerTLS, Probe: options.Probe,
		Tokenizer: fleet.TokenizerOptions{Path: options.TokenizerPath, ChatTemplate: options.ChatTemplate, CacheBytes: options.TokenizerCacheBytes},
		Pool:      r.pool, Reader: reader, Logger: options.Logger,
	})
	if err != nil {
		return nil, err
	}
	observe := metrics.Observe
	if options.RecordTrace != "" {
		if r.recorder, err = trace.NewRecorder(options.RecordTrace, options.Logger); err != nil {
			return nil, fmt.Errorf("recording a trace: %w", err)
		}
		reader.KeepBlocks()
		observe = func(request *record.Request) {
			metrics.Observe(request)
			r.recorder.Observe(request)
		}
	}
	r.gateway = gateway.New(gateway.Options{
		Pool: r.pool, Reader: reader, Tokenizer: r.fleet.Tokenizer, Observe: observe, Logger: options.Logger,
		Policy: options.Policy, ProbesDisabled: options.Probe.Disabled,
		MaxBodyBytes: options.MaxBodyBytes, MaxBytesInFlight: options.MaxBytesInFlight,
		RequestTimeout: options.RequestTimeout, KeepAlive: options.SSEKeepAlive,
		RequestIDHeaders: options.RequestIDHeaders, DebugHeaders: options.DebugHeaders,
		Retry: gateway.Retry(options.Retry),
	})
	return r, nil
}

func (r *Router) snapshot() record.Snapshot {
	return record.Snapshot{Workers: r.pool.Workers(), TokenExact: r.fleet.Tokenizer().Ready(), BytesInFlight: r.gateway.BytesInFlight()}
}

// Serve watches the workers, serves clients on api and, unless metrics is
// nil, serves Prometheus on metrics. It closes both listeners.
//
// It returns nil once Shutdown has finished. If a listener fails, it stops the
// router, cutting the requests in flight, and returns the error.
func (r *Router) Serve(api, metrics net.Listener) error {
	defer api.Close()
	if metrics != nil {
		defer metrics.Close()
	}
	failed := make(chan error, 2)
	if err := r.start(api, metrics, failed); err != nil {
		return err
	}
	select {
	case <-r.stopped:
		return nil
	case err := <-failed:
		expired, cancel := context.WithCancel(context.Background())
		cancel()
		return cmp.Or(err, r.Shutdown(expired))
	}
}

func (r *Router) start(api, metrics net.Listener, failed chan<- error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.served {
		return errors.New("router: Serve has been called before; make a new Router")
	}
	if r.served = true; r.closed {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.stopFleet = cancel
	r.background.Go(func() { r.fleet.Run(ctx) })
	if r.recorder != nil {
		r.recorder.Start()
	}
	r.background.Go(func() {
		if err := r.gateway.Serve(api); err != nil {
			failed <- err
		}
	})
	if metrics != nil {
		r.background.Go(func() {
			if err := r.metricsServer.Serve(metrics); !errors.Is(err, http.ErrServerClosed) {
				failed <- fmt.Errorf("serving metrics: %w", err)
			}
		})
	}
	return nil
}

// Shutdown drains the router. Readiness fails at once, requests are accepted
// for Options.ShutdownDelay more, and those in flight may then finish. If ctx
// ends first they are cut, each with an error, and Shutdown returns an error
// that wraps ctx's. Either way the router has stopped when it returns.
func (r *Router) Shutdown(ctx context.Context) error {
	r.mu.Lock()
	r.closed = true
	stopFleet := r.stopFleet
	r.mu.Unlock()

	err := r.gateway.Shutdown(ctx, r.shutdownDelay)
	stopFleet()
	r.metricsServer.Close()
	r.background.Wait()
	if r.recorder != nil {
		// The trace gets its own time, even if the drain has used up ctx.
		flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), traceFlushTimeout)
		defer cancel()
		r.recorder.Close(flush)
	}
	r.stopOnce.Do(func() { close(r.stopped) })
	return err
}
