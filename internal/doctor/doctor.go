// Package doctor checks that a fleet is fit for cache-aware routing, and names
// the flag that fixes each fault. It changes nothing on a worker, beyond a few
// short prompts left in its cache. One goroutine at a time examines a worker.
package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/engine"
)

// Defaults of Options.
const (
	DefaultTimeout     = time.Minute
	DefaultConcurrency = 16
)

// Options describes the fleet as the router will be told of it.
type Options struct {
	// Engine is what a worker is taken to run. FindEngine, if set, then finds out for each. All must be an engine.Adviser.
	Engine     engine.Engine
	FindEngine engine.Finder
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
}

// Every worker has been through contactChecks before any starts on
// fleetChecks, which may therefore compare it with the others. After a contact
// check fails, the worker's later checks are skipped.
var (
	contactChecks = []check{
		{name: "reachable", run: (*worker).checkReachable},
		{name: "key", run: (*worker).checkKey},
		{name: "info", run: (*worker).checkInfo},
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

// A worker holds what the checks have learned of it so far.
type worker struct {
	*Options
	client  engine.Endpoint
	results []Result
	// stoppedBy names the contact check that failed.
	stoppedBy string

	// engine is the one that has described it.
	engine engine.Engine
	advice engine.Advice
	info   *engine.Info
	limits map[string]int
	// pool has the workers of its model, and largest those of the commonest model.
	pool, largest *pool
	// cachedText is a prompt that rank 0 has been seen to hold.
	cachedText string
	// untold says that no route has told the cached tokens of a repeated prompt.
	untold bool
}

// Run examines every worker. Its only error is ctx's.
func Run(ctx context.Context, options Options) (*Report, error) {
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	options.Concurrency = cmp.Or(options.Concurrency, DefaultConcurrency)
	var workers []*worker
	for _, url := range options.WorkerURLs {
		workers = append(workers, &worker{Options: &options, client: engine.Endpoint{URL: url, Key: options.Key, TLS: options.TLS}})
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
	var running errgroup.Group
	running.SetLimit(concurrency)
	for _, w := range workers {
		running.Go(func() error { return w.runChecks(ctx, checks) })
	}
	_ = running.Wait() // Run reports ctx's error
}

func (w *worker) runChecks(ctx context.Context, checks []check) error {
	for _, c := range checks {
		if err := ctx.Err(); err != nil {
			return err
		}
		result := skipped("the %s check failed", w.stoppedBy)
		if w.stoppedBy == "" {
			result = c.run(w, ctx)
		}
		// The last contact check sets info.
		if result.Status == Failed && w.info == nil {
			w.stoppedBy = c.name
		}
		result.Check, result.Detail, result.Fix = c.name, printable(result.Detail, w.Key), printable(result.Fix, w.Key)
		w.results = append(w.results, result)
	}
	return nil
}

// probe is a GET whose reply is not read.
func (w *worker) probe(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	return w.client.Probe(ctx, path)
}

func (w *worker) tokenIDs(ctx context.Context, body []byte) ([]uint32, error) {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	return w.engine.TokenIDs(ctx, w.client, body)
}
