// Package fleet knows which workers there are and which model each serves. It
// takes them from the options, the worker API and discovery, and gives each a
// watcher and a place in the pool. Requests read its Catalog, and never wait for it.
//
// All methods are safe for concurrent use.
package fleet

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/fleet/watch"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/split"
)

// Options is what stays the same for a Fleet's life.
type Options struct {
	// Engine is what a worker is taken to run. FindEngine, if set, then finds out for each.
	Engine     engine.Engine
	FindEngine engine.Finder
	Pool       *pool.Pool
	// Transport, if set, carries the router's own calls to workers. An
	// http.Transport's DialContext then opens the connections of relayed requests too.
	Transport http.RoundTripper

	Sources      map[record.Source]discovery.Source
	RouteToRanks bool
	StrictModels bool
	Probe        health.ProbeOptions
	Tokenizer    encoding.Options
	// KeepBlocks has every model's reader keep block hashes, for a trace.
	KeepBlocks bool
	// Diagnose has every model's reader sketch prompts.
	Diagnose bool
	// IgnoreEvents keeps every worker on estimates.
	IgnoreEvents bool

	Observer Observer
	// OnLost, if set, hears of each worker whose process has been replaced, or that has left. It must not call the fleet.
	OnLost func(url string)
	Logger *slog.Logger
}

// An Observer hears what happens to the fleet. It must not call the fleet.
type Observer interface {
	ObserveProbe(record.Probe)
	ObserveMembership(record.MembershipChange)
	ObserveEngineTokens(url string, prompt, cached uint64)
	ForgetWorker(url string)
}

// Settings is what can change while a Fleet runs.
type Settings struct {
	// Workers must have passed Spec.Check.
	Workers []Spec
	// Key and AdminKey go to each worker that has none of its own.
	Key, AdminKey string
	TLS           *tls.Config
	Placement     *dispatch.Placement
	Aliases       map[string]string
}

// Fleet is the workers of all models. Its lock is taken before the pool's.
type Fleet struct {
	options  Options
	pool     *pool.Pool
	via      string
	settings atomic.Pointer[Settings]
	catalog  atomic.Pointer[Catalog]
	// drained signals that a removed worker's last request has ended.
	drained wait.Signal

	mu sync.Mutex
	// listed holds what each source last asked for.
	listed map[record.Source][]Spec
	// members is in order of joining, and includes those that are draining.
	members []*member
	// models is never empty.
	models   []*servedModel
	departed []string
	split    *split.Split
	unserved unserved
	// lifetime is nil before Run, and waiting holds what is to start then.
	lifetime context.Context
	waiting  []func()
	running  sync.WaitGroup
}

// New returns a fleet whose workers are pending. It starts nothing.
func New(options Options, settings Settings) (*Fleet, error) {
	if err := options.Tokenizer.Check(); err != nil {
		return nil, err
	}
	f := &Fleet{options: options, pool: options.Pool, via: "1.1 warmpath-" + rand.Text()[:12], drained: wait.NewSignal(), listed: make(map[record.Source][]Spec), split: new(split.Split)}
	f.Configure(settings)
	return f, nil
}

// Configure puts settings in force.
func (f *Fleet) Configure(settings Settings) {
	f.mu.Lock()
	defer f.mu.Unlock()
	earlier := f.settings.Swap(&settings)
	f.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) {
		for _, model := range f.models {
			d.SetPlacement(model.workers, settings.Placement)
		}
	})
	for _, m := range f.members {
		// Its key or certificate may be new.
		m.watcher.Recheck()
	}
	// A reload that only rotates a log must not bring back a worker that was removed.
	if earlier != nil && reflect.DeepEqual(earlier.Workers, settings.Workers) {
		f.publish()
	} else {
		f.list(record.SourceFlags, settings.Workers, 0)
	}
}

// Pool returns the pool that holds the fleet's workers.
func (f *Fleet) Pool() *pool.Pool { return f.pool }

// Via is this router's entry in the Via header, by which it knows its own calls.
func (f *Fleet) Via() string { return f.via }

// Run watches the sources and the workers until ctx ends, then closes the idle connections.
func (f *Fleet) Run(ctx context.Context) {
	f.mu.Lock()
	f.lifetime = ctx
	for _, start := range f.waiting {
		start()
	}
	f.waiting = nil
	f.start(func(ctx context.Context) { watch.Monitor(ctx, f.pool, f.watchers) })
	for name, source := range f.options.Sources {
		f.start(func(ctx context.Context) {
			source.Run(ctx, func(found []discovery.Worker) { f.discovered(name, found) })
		})
	}
	f.mu.Unlock()

	for ended := false; !ended; {
		select {
		case <-ctx.Done():
			ended = true
		case <-f.drained:
		}
		// Whoever takes the lock after the last round starts nothing, so Wait is safe.
		f.mu.Lock()
		f.sweep()
		f.mu.Unlock()
	}
	f.running.Wait()
}

// start runs a task while the fleet runs, until stop is called. Both need the lock.
func (f *Fleet) start(task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	launch := func() {
		if f.lifetime.Err() != nil {
			return
		}
		detach := context.AfterFunc(f.lifetime, cancel)
		f.running.Go(func() {
			defer detach()
			task(ctx)
		})
	}
	if f.lifetime == nil {
		f.waiting = append(f.waiting, launch)
	} else {
		launch()
	}
	return cancel
}

// watchers includes those of members that drain.
func (f *Fleet) watchers() []*watch.Watcher {
	f.mu.Lock()
	defer f.mu.Unlock()
	watchers := make([]*watch.Watcher, len(f.members))
	for i, m := range f.members {
		watchers[i] = m.watcher
	}
	return watchers
}
