// Package pool holds one model's workers: a scheduler behind one mutex, what
// is known of each worker's health, and the leases of the requests in flight.
// It opens no socket; package fleet tells it what the workers say.
//
// All methods are safe for concurrent use.
package pool

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/scheduler"
	"github.com/warmpath/warmpath/policies"
)

// maxPins bounds the response ids remembered, at about 150 bytes each. An id
// that has been forgotten is looked for on every worker.
const maxPins = 1 << 18

// Options configures a Pool.
type Options struct {
	Policy  policies.Policy
	Breaker health.BreakerOptions
	// OnBreaker is called, under the pool's lock, when a breaker changes state.
	OnBreaker func(record.BreakerChange)
	Logger    *slog.Logger
}

// Pool places requests on workers.
type Pool struct {
	options Options

	mu        sync.Mutex
	scheduler *scheduler.Scheduler
	// workers is in order of joining, and indexed by scheduler.WorkerID.
	workers []*Worker
	// pins maps the hash of a response id to the worker that stores it.
	pins                *simplelru.LRU[uint64, *Worker]
	warnedOfCacheReport bool
	warnedOfModels      bool
}

// New returns a pool with no workers.
func New(options Options) *Pool {
	pins, _ := simplelru.NewLRU[uint64, *Worker](maxPins, nil) // fails only on a size below 1
	return &Pool{
		options:   options,
		scheduler: scheduler.New(scheduler.Options{Policy: options.Policy, Seed: rand.Uint64()}),
		pins:      pins,
	}
}

// Workers describes the workers, in order of joining.
func (p *Pool) Workers() []record.Worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	workers := make([]record.Worker, len(p.workers))
	for i, worker := range p.workers {
		load := p.scheduler.Load(worker.id)
		workers[i] = record.Worker{
			ID: worker.uuid, URL: worker.URL, Version: worker.info.Version,
			Status: worker.status, Reason: worker.reason, Breaker: worker.observeBreaker(now),
			Open: load.Open, CachedTokens: load.CachedTokens, CapacityTokens: load.CapacityTokens,
		}
		if len(worker.info.Models) > 0 {
			workers[i].Model = worker.info.Models[0]
		}
	}
	return workers
}

// Healthy counts the healthy workers, and all of them.
func (p *Pool) Healthy() (healthy, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.workers {
		if worker.status == record.WorkerHealthy {
			healthy++
		}
	}
	return healthy, len(p.workers)
}

// Models lists the models and adapters that the workers have named, sorted.
func (p *Pool) Models() []string {
	p.mu.Lock()
	var models []string
	for _, worker := range p.workers {
		models = append(models, worker.info.Models...)
	}
	p.mu.Unlock()
	slices.Sort(models)
	return slices.Compact(models)
}
