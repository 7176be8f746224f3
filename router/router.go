// Package router is warmpath as a library: a cache-aware load balancer for
// SGLang workers. It only wires the other packages together.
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

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/gateway"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/replica"
	"github.com/warmpath/warmpath/internal/split"
)

// A Router serves clients from a fleet of workers. It serves once: after
// Shutdown, make another.
type Router struct {
	fixed         fixedOptions
	logger        *slog.Logger
	shutdownDelay time.Duration
	fleet         *fleet.Fleet
	exchange      *exchange.Exchange
	gateway       *gateway.Gateway
	observers     observers
	metricsServer *http.Server
	// replicas is nil without NATS.
	replicas    *replica.Group
	diagnosis   *diagnosis.Analyzer
	experiments *experiment.Manager
	splits      *split.Manager
	// transport is nil unless a test has replaced the network to the workers.
	transport http.RoundTripper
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
func New(options Options) (*Router, error) { return newRouter(options, nil) }

func newRouter(options Options, transport http.RoundTripper) (*Router, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	r := &Router{transport: transport, fixed: options.fixedOptions(), stopTasks: func() {}, stopped: make(chan struct{})}
	options = options.withDefaults()
	options.Logger = r.observers.queueLog(options.Logger)
	r.logger, r.shutdownDelay = options.Logger, options.ShutdownDelay
	r.addMetrics(&options)
	r.addDiagnosis(&options)
	for _, add := range []func(*Options) error{r.addFleet, r.addGateway} {
		if err := add(&options); err != nil {
			r.observers.close(context.Background()) // The lines so far may explain the error.
			return nil, err
		}
	}
	return r, nil
}

func (r *Router) snapshot() (snapshot record.Snapshot) {
	r.fleet.Snapshot(&snapshot)
	r.gateway.Snapshot(&snapshot)
	r.fleet.Pool().Do(func(d *dispatch.Dispatcher, _ time.Time) { snapshot.Waiting = d.Waiting() })
	if r.replicas != nil {
		r.replicas.Snapshot(&snapshot)
	}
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

// Shutdown drains the router. Readiness fails and held requests are sent at
// once, requests are accepted for Options.ShutdownDelay more, and those in
// flight may then finish. If ctx ends first they are cut, each with an error,
// and Shutdown returns an error that wraps ctx's. Either way the router has
// stopped when it returns. Each log then gets up to 3 s more for its last lines.
func (r *Router) Shutdown(ctx context.Context) error {
	r.mu.Lock()
	r.closed = true
	stopTasks := r.stopTasks
	r.mu.Unlock()

	r.fleet.Pool().Do((*dispatch.Dispatcher).StopHolding)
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
