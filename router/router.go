// Package router is warmpath as a library: a cache-aware load balancer for
// SGLang workers. It only wires the other packages together.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/gateway"
	"github.com/warmpath/warmpath/internal/gateway/admin"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/replica"
)

// A Router serves clients from a fleet of workers. It serves once: after
// Shutdown, make another.
type Router struct {
	shutdownDelay time.Duration
	fleet         *fleet.Fleet
	exchange      *exchange.Exchange
	gateway       *gateway.Gateway
	observers     observers
	metricsServer *http.Server
	// replicas is nil without NATS.
	replicas *replica.Group
	// diagnosis is nil while it is off.
	diagnosis *diagnosis.Analyzer
	// tasks run while the router serves.
	tasks []func(context.Context)

	mu             sync.Mutex
	settings       settings
	served, closed bool
	stopTasks      context.CancelFunc
	background     sync.WaitGroup
	// stopped is closed when the first Shutdown has finished.
	stopped  chan struct{}
	stopOnce sync.Once
}

// New checks the options and returns a router. It starts nothing.
func New(options Options) (_ *Router, err error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	options = options.withDefaults()
	r := &Router{shutdownDelay: options.ShutdownDelay, stopTasks: func() {}, stopped: make(chan struct{})}
	options.Logger = r.observers.queueLog(options.Logger)
	defer func() {
		if err != nil {
			r.observers.close(context.Background()) // The lines so far may explain the error.
		}
	}()
	initial, err := options.settings(settings{})
	if err != nil {
		return nil, err
	}
	sources, err := options.Discovery.sources(options.Logger)
	if err != nil {
		return nil, err
	}
	r.settings = initial
	metrics := telemetry.NewMetrics(telemetry.Options{DurationBuckets: options.DurationBuckets, Snapshot: r.snapshot, Logger: options.Logger})
	r.observers.metrics = metrics
	r.metricsServer = &http.Server{
		Handler:           metrics.Handler(),
		ReadHeaderTimeout: time.Minute,
		WriteTimeout:      time.Minute,
		IdleTimeout:       15 * time.Minute,
		ErrorLog:          slog.NewLogLogger(options.Logger.Handler(), slog.LevelWarn),
	}
	r.replicas, err = options.Replicas.group(options.Logger)
	if err != nil {
		return nil, err
	}
	workers := pool.New(pool.Options{
		Options:   dispatch.Options{Limits: dispatch.Limits(options.Admission), Breaker: options.Breaker, Seed: rand.Uint64(), Explain: !options.DisableDiagnosis},
		OnBreaker: metrics.ObserveBreaker, Journal: r.replicas.Journal(), Logger: options.Logger,
	})
	r.fleet, err = fleet.New(fleet.Options{
		Engine: sglang.Engine{}, Pool: workers, Sources: sources, RouteToRanks: options.RouteToRanks, StrictModels: options.StrictModels, Probe: options.Probe,
		Tokenizer:    encoding.Options{Path: options.TokenizerPath, ChatTemplate: options.ChatTemplate, CacheBytes: options.TokenizerCacheBytes},
		IgnoreEvents: options.IgnoreCacheEvents, Diagnose: !options.DisableDiagnosis,
		KeepBlocks: options.RecordTrace != "", Observer: metrics, Logger: options.Logger,
	}, initial.fleet)
	if err != nil {
		return nil, err
	}
	budget := memory.NewBudget(options.MaxBytesInFlight)
	r.exchange = exchange.New(exchange.Options{
		Fleet: r.fleet, Pool: workers, Budget: budget, Retry: exchange.Retry(options.Retry), Observe: r.observers.observe, Logger: options.Logger,
	})
	r.tasks = append(r.tasks, r.fleet.Run, r.exchange.Run, func(ctx context.Context) { r.replicas.Run(ctx, r.fleet) })
	routes := admin.Routes(r.fleet, r.metricsServer.Handler)
	r.diagnosis = r.addDiagnosis(&options, routes)
	pages := r.addDashboard(routes)
	if err := r.addExperiments(&options, routes); err != nil {
		return nil, err
	}
	if err := r.observers.open(&options); err != nil {
		return nil, err
	}
	r.gateway = gateway.New(gateway.Options{
		Fleet: r.fleet, Exchange: r.exchange, Budget: budget, OperatorRoutes: routes, Pages: pages, Diagnose: !options.DisableDiagnosis,
		ObserveLocal: metrics.ObserveLocal, Tracer: r.observers.tracer, Logger: options.Logger,
		MaxBodyBytes: options.MaxBodyBytes, RequestTimeout: options.RequestTimeout, KeepAlive: options.SSEKeepAlive,
		RequestIDHeaders: options.RequestIDHeaders, RoutingKeyHeaders: options.RoutingKeyHeaders,
		CORSOrigins: options.CORSOrigins, DebugHeaders: options.DebugHeaders,
	}, initial.gateway)
	return r, nil
}

func (o DiscoveryOptions) sources(logger *slog.Logger) (sources map[record.Source]discovery.Source, err error) {
	sources = make(map[record.Source]discovery.Source)
	if o.File != "" {
		sources[record.SourceFile], err = discovery.NewFile(o.File, logger)
	}
	if o.Kubernetes != nil && err == nil {
		sources[record.SourceKubernetes], err = discovery.NewKubernetes(discovery.KubernetesOptions(*o.Kubernetes), logger)
	}
	return sources, err
}

func (r *Router) snapshot() (snapshot record.Snapshot) {
	r.fleet.Snapshot(&snapshot)
	r.gateway.Snapshot(&snapshot)
	r.replicas.Snapshot(&snapshot)
	return snapshot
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
	r.served = true
	if r.closed {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.stopTasks = cancel
	for _, task := range r.tasks {
		r.background.Go(func() { task(ctx) })
	}
	r.observers.start()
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
// that wraps ctx's. Either way the router has stopped when it returns. Each
// log then gets up to 3 s more for its last lines.
func (r *Router) Shutdown(ctx context.Context) error {
	r.mu.Lock()
	r.closed = true
	stopTasks := r.stopTasks
	r.mu.Unlock()

	err := r.gateway.Shutdown(ctx, r.shutdownDelay)
	stopTasks()
	r.metricsServer.Close()
	r.background.Wait()
	r.stopOnce.Do(func() {
		r.observers.close(ctx)
		close(r.stopped)
	})
	return err
}
