// Package pool holds one model's workers: a scheduler for each role behind one
// mutex, what is known of each worker's health, and the leases of the requests
// in flight. It opens no socket; package fleet tells it what the workers say.
//
// All methods are safe for concurrent use.
package pool

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// Options configures a Pool. The callbacks run under its lock.
type Options struct {
	Placement *Placement
	Breaker   health.BreakerOptions
	// OnBreaker is called when a breaker changes state.
	OnBreaker func(record.BreakerChange)
	// OnDrained is called when a draining worker's last lease ends.
	OnDrained func()
	// Journal may be nil.
	Journal Journal
	Logger  *slog.Logger
}

// Placement is how workers are chosen.
type Placement struct {
	// NewPolicy is called when a pool gets its first worker in a role.
	NewPolicy func(record.Role) policies.Policy
	// StickyFor is how long an idle routing key keeps its worker. Zero is not at all.
	StickyFor time.Duration
}

// Pool places requests on workers.
type Pool struct {
	options Options

	mu                  sync.Mutex
	groups              [record.Decode + 1]group
	byID                map[scheduler.WorkerID]*Worker
	nextID              scheduler.WorkerID
	warnedOfCacheReport bool
}

// A group is the workers that have one role, in order of joining.
type group struct {
	workers []*Worker
	// scheduler is nil until the first has joined.
	scheduler *scheduler.Scheduler
}

// New returns a pool with no workers.
func New(options Options) *Pool {
	return &Pool{options: options, byID: make(map[scheduler.WorkerID]*Worker)}
}

// SetPlacement changes the policies, and keeps the index and the load.
func (p *Pool) SetPlacement(placement *Placement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if placement == p.options.Placement {
		return
	}
	p.options.Placement = placement
	for role, group := range p.groups {
		if group.scheduler != nil {
			group.scheduler.SetPolicy(placement.NewPolicy(record.Role(role)), placement.StickyFor)
		}
	}
}

// StickyKeys counts the routing keys that have a worker, once for each role.
func (p *Pool) StickyKeys() (keys int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, group := range p.groups {
		if group.scheduler != nil {
			keys += group.scheduler.StickyKeys(time.Now())
		}
	}
	return keys
}

// Add makes a pending worker a member.
func (p *Pool) Add(identity Identity) *Worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	group := &p.groups[identity.Role]
	if placement := p.options.Placement; group.scheduler == nil {
		group.scheduler = scheduler.New(scheduler.Options{Policy: placement.NewPolicy(identity.Role), StickyFor: placement.StickyFor, Seed: rand.Uint64()})
	}
	worker := newWorker(identity, p, group.scheduler, p.nextID)
	p.nextID++
	group.workers, p.byID[worker.id] = append(group.workers, worker), worker
	group.scheduler.Join(time.Now(), worker.id, 0)
	group.scheduler.SetName(worker.id, worker.URL)
	return worker
}

// SetDraining says whether the worker is kept from new requests.
func (w *Worker) SetDraining(draining bool) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.draining = draining
}

// Draining reports whether the worker has been removed.
func (w *Worker) Draining() bool {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.draining
}

// LeaveIfDrained takes a draining worker out of its pool for good, unless it still has leases.
func (w *Worker) LeaveIfDrained() bool {
	p := w.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !w.drained() {
		return false
	}
	w.scheduler.Leave(w.id)
	group := &p.groups[w.Role]
	group.workers = slices.DeleteFunc(group.workers, func(other *Worker) bool { return other == w })
	delete(p.byID, w.id)
	return true
}

func (w *Worker) drained() bool { return w.draining && w.scheduler.Load(w.id).Open == 0 }

// Ready reports whether a request could go to healthy workers only.
func (p *Pool) Ready() bool {
	return p.hasRole(record.Regular, true) || p.hasRole(record.Prefill, true) && p.hasRole(record.Decode, true)
}

// OnlyPairs reports whether all of the pool's workers do prefill or decoding alone.
func (p *Pool) OnlyPairs() bool {
	return !p.hasRole(record.Regular, false) && (p.hasRole(record.Prefill, false) || p.hasRole(record.Decode, false))
}

func (p *Pool) hasRole(role record.Role, healthy bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.groups[role].workers, func(w *Worker) bool {
		return !w.draining && (!healthy || w.status == record.WorkerHealthy)
	})
}
