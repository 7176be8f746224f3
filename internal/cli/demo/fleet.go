package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/router"
)

// Fleet is a router and its simulated workers, on free loopback ports.
type Fleet struct {
	// Options are the router's. Start adds the workers and the logger.
	Options         router.Options
	Router          *router.Router
	URL, metricsURL string

	stopWorkers context.CancelFunc
	serving     errgroup.Group
}

// Start returns once the router is ready. Call Stop even if it fails.
func (f *Fleet) Start(ctx context.Context, workers int, options worker.Options, logger *slog.Logger) error {
	// The workers outlive ctx, or the router would report them lost on Ctrl-C.
	var workersCtx context.Context
	workersCtx, f.stopWorkers = context.WithCancel(context.WithoutCancel(ctx))
	for range workers {
		w, err := worker.New(options)
		if err != nil {
			return err
		}
		listener, url, err := listenOnLoopback()
		if err != nil {
			return err
		}
		f.Options.WorkerURLs = append(f.Options.WorkerURLs, url)
		f.serving.Go(func() error { return w.Serve(workersCtx, listener) })
	}
	if err := f.startRouter(logger); err != nil {
		return err
	}
	return f.awaitReady(ctx)
}

func (f *Fleet) startRouter(logger *slog.Logger) error {
	f.Options.DebugHeaders, f.Options.ShutdownDelay = true, -1
	f.Options.Logger = logger.With("policy", f.Options.Policy)
	r, err := router.New(f.Options)
	if err != nil {
		return err
	}
	var api, metrics net.Listener
	api, f.URL, err = listenOnLoopback()
	if err != nil {
		return err
	}
	metrics, f.metricsURL, err = listenOnLoopback()
	if err != nil {
		return errors.Join(err, api.Close())
	}
	f.Router = r
	f.serving.Go(func() error { return r.Serve(api, metrics) })
	return nil
}

// awaitReady waits for every worker and the tokenizer, so that the first
// request is routed like the last.
func (f *Fleet) awaitReady(ctx context.Context) error {
	const timeout, pollInterval = 20 * time.Second, 10 * time.Millisecond
	for deadline := time.Now().Add(timeout); ; {
		var state replay.RouterState
		err := replay.Driver{URL: f.URL}.GetJSON(ctx, "/workers", &state)
		if state.Healthy() == len(f.Options.WorkerURLs) && state.Tokenizer.Status == "ready" {
			return nil
		}
		if time.Now().After(deadline) {
			err = cmp.Or(err, fmt.Errorf("%d of %d workers are healthy, and the tokenizer's status is %q", state.Healthy(), len(f.Options.WorkerURLs), state.Tokenizer.Status))
			return fmt.Errorf("the %s router was not ready after %v: %w", f.Options.Policy, timeout, err)
		}
		if err := wait.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// Stop may be called more than once, and without Start.
func (f *Fleet) Stop() error {
	if f.stopWorkers == nil {
		return nil
	}
	if f.Router != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = f.Router.Shutdown(ctx) // it fails only to say that it cut requests, which is what was asked
	}
	f.stopWorkers()
	return f.serving.Wait()
}

func listenOnLoopback() (_ net.Listener, url string, _ error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	return listener, "http://" + listener.Addr().String(), nil
}
