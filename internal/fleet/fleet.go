// Package fleet keeps a pool's view of its workers true: it reads their
// metadata, probes them, and loads the tokenizer that they name. Requests
// never wait for it.
package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/internal/sglang"
)

// Options configures a Fleet.
type Options struct {
	WorkerURLs []string
	WorkerTLS  *tls.Config
	Probe      health.ProbeOptions
	Tokenizer  TokenizerOptions

	Pool *pool.Pool
	// Reader is given an encoder when a tokenizer has loaded.
	Reader *prompt.Reader
	Logger *slog.Logger
}

// Fleet is a fixed set of workers.
type Fleet struct {
	watchers []*watcher
	loader   *loader
}

// New adds the workers to the pool, as pending. It starts nothing.
func New(options Options) (*Fleet, error) {
	if len(options.WorkerURLs) == 0 {
		return nil, errors.New("no workers; give at least one worker URL")
	}
	if err := options.Tokenizer.check(); err != nil {
		return nil, err
	}
	fleet := &Fleet{loader: newLoader(options.Tokenizer, options.Reader, options.Logger)}
	client := sglang.NewClient(options.WorkerTLS)
	seen := make(map[string]bool)
	for _, text := range options.WorkerURLs {
		address, err := ParseWorkerURL(text)
		if err != nil {
			return nil, err
		}
		workerURL := address.String()
		if seen[workerURL] {
			options.Logger.Warn("worker is listed twice; it is used once", "worker", workerURL)
			continue
		}
		seen[workerURL] = true
		fleet.watchers = append(fleet.watchers, &watcher{
			worker:  options.Pool.Add(workerURL, relay.NewTarget(address, options.WorkerTLS)),
			client:  client,
			probing: health.NewMonitor(options.Probe).Options(),
			loader:  fleet.loader,
			logger:  options.Logger,
		})
	}
	return fleet, nil
}

// Run watches the workers until ctx ends, then closes their idle connections.
func (f *Fleet) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { f.loader.run(ctx) })
	for _, watcher := range f.watchers {
		running.Go(func() {
			defer watcher.worker.Target.Close()
			watcher.run(ctx)
		})
	}
	running.Wait()
}

// Tokenizer says how prompts are being matched.
func (f *Fleet) Tokenizer() TokenizerState { return f.loader.currentState() }
