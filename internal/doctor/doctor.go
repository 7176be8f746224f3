// Package doctor checks that a fleet is fit for cache-aware routing, and names
// the flag that mends each fault. It changes nothing on a worker, beyond a few
// short prompts left in its cache. One goroutine at a time examines a worker.
package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/sglang"
)

// Defaults of Options.
const (
	DefaultTimeout     = time.Minute
	DefaultConcurrency = 16
)

// Options describes the fleet as the router will be told of it.
type Options struct {
	// WorkerURLs are as fleet.ParseWorkerURL returns them.
	WorkerURLs []string
	Key        string
	// TLS is nil to trust the system's authorities.
	TLS *tls.Config
	// TokenizerPath and ChatTemplate override what the workers name.
	TokenizerPath, ChatTemplate string
	// Timeout bounds each call to a worker, and the loading of a tokenizer.
	// Zero means DefaultTimeout.
	Timeout time.Duration
	// Concurrency is how many workers are examined at once. Zero means DefaultConcurrency.
	Concurrency int
}

// A check's name is part of the JSON report.
type check struct {
	name string
	run  func(*worker, context.Context) Result
	// vital says that the later checks cannot run once this one has failed.
	vital bool
}

// Every worker has been through contactChecks before any starts on
// fleetChecks, which may therefore compare it with the others.
var (
	contactChecks = []check{
		{name: "reachable", run: (*worker).checkReachable, vital: true},
		{name: "key", run: (*worker).checkKey, vital: true},
		{name: "info", run: (*worker).checkInfo, vital: true},
	}
	fleetChecks = []check{
		{name: "model", run: (*worker).checkModel},
		{name: "rendering", run: (*worker).checkRendering},
		{name: "limits", run: (*worker).checkLimits},
		{name: "token_ids", run: (*worker).checkTokenIDs},
		{name: "cache_hit", run: (*worker).checkCacheHit},
		{name: "cache_report", run: (*worker).checkCacheReport},
		{name: "events", run: (*worker).checkEvents},
	}
)

// A worker holds what the checks so far have learned of one.
type worker struct {
	options *Options
	engine  engine.Engine
	client  engine.Endpoint
	results []Result
	// stoppedBy names the vital check that failed.
	stoppedBy string

	info   *engine.Info
	limits map[string]int
	// pool has the workers of its model, and largest those of the commonest model.
	pool, largest *pool
	// cachedText is a prompt that rank 0 has been seen to hold.
	cachedText string
}

// Run examines every worker. Its only error is ctx's.
func Run(ctx context.Context, options Options) (*Report, error) {
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	options.Concurrency = cmp.Or(options.Concurrency, DefaultConcurrency)
	var workers []*worker
	for _, url := range options.WorkerURLs {
		workers = append(workers, &worker{options: &options, engine: sglang.Engine{}, client: engine.Endpoint{URL: url, Key: options.Key, TLS: options.TLS}})
	}
	examine(ctx, workers, contactChecks, options.Concurrency)
	formPools(workers)
	examine(ctx, workers, fleetChecks, options.Concurrency)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return newReport(workers), nil
}

func examine(ctx context.Context, workers []*worker, checks []check, concurrency int) {
	var running sync.WaitGroup
	slots := make(chan struct{}, concurrency)
	for _, w := range workers {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			for _, c := range checks {
				if ctx.Err() == nil {
					w.undergo(ctx, c)
				}
			}
		})
	}
	running.Wait()
}

func (w *worker) undergo(ctx context.Context, c check) {
	result := skipped("the %s check failed", w.stoppedBy)
	if w.stoppedBy == "" {
		result = c.run(w, ctx)
	}
	if c.vital && result.Status == Failed {
		w.stoppedBy = c.name
	}
	result.Check = c.name
	result.Detail, result.Fix = printable(result.Detail, w.options.Key), printable(result.Fix, w.options.Key)
	w.results = append(w.results, result)
}

// bounded gives one call its share of time.
func (w *worker) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, w.options.Timeout)
}
