package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

// A member is one URL. It stands in its model's pool as one worker, or as one for each rank.
type member struct {
	fleet   *Fleet
	id, url string
	server  *pool.Server
	spec    atomic.Pointer[Spec]
	stop    func()
	probing health.ProbeOptions
	// liveness is the monitor's.
	liveness liveness

	// The rest is under the fleet's lock.
	removed bool
	changes Changes
	// listedKey is the one that its source last gave.
	listedKey string
	// reported is the model that the worker is taken to serve, by its own account.
	reported string
	model    *servedModel
	workers  []*pool.Worker
	// replaced are draining since the member changed its model, role or ranks.
	replaced []*pool.Worker
	// followers has what was last decided about each worker's cache events.
	followers map[*pool.Worker]*follower
	restarts  int

	// What the watcher last found, for the workers that replace these.
	info  *engine.Info
	up    bool
	cause error
}

// newMember returns a member that counts as removed until keep.
func (f *Fleet) newMember(spec *Spec) *member {
	m := &member{fleet: f, id: uuid.NewString(), url: spec.URL, removed: true}
	m.spec.Store(spec)
	address, _ := url.Parse(spec.URL) // it has been checked
	target := relay.NewTarget(address, func() *tls.Config { return f.settings.Load().TLS })
	m.server = &pool.Server{Target: target, Engine: f.options.Engine, Client: m.client, Doubts: make(chan struct{}, 1)}
	m.probing = health.NewMonitor(f.options.Probe).Options()
	m.probing.Disabled = m.probing.Disabled || spec.SkipProbes
	m.liveness.limits = limitsOf(m.probing)
	w := &watcher{worker: m, probing: m.probing}
	m.stop = f.start(func(ctx context.Context) {
		defer target.Close()
		w.run(ctx)
	})
	return m
}

func (m *member) client() engine.Endpoint {
	settings := m.fleet.settings.Load()
	return engine.Endpoint{URL: m.url, Key: cmp.Or(m.spec.Load().Key, settings.Key), TLS: settings.TLS, Via: m.fleet.via}
}

// keep also takes back a member that is still draining, with its cache and load.
func (m *member) keep(spec Spec) {
	m.changes.Apply(&spec)
	if m.spec.Swap(&spec).Key != spec.Key {
		m.server.Doubt()
	}
	m.removed = false
	m.seat()
}

// drain leaves the watcher running, since the member may be taken back.
func (m *member) drain() {
	m.removed, m.changes = true, Changes{}
	m.unseat()
	m.fleet.options.Logger.Info("worker is removed; its requests may finish", "worker", m.url)
}

// modelName is empty while it is not known.
func (m *member) modelName() string { return cmp.Or(m.spec.Load().Model, m.reported) }

// seat puts the member in its model's pool, in the shape that it now has.
func (m *member) seat() {
	model, identities := m.fleet.modelFor(m), m.identities()
	if model != m.model && m.model != nil {
		m.model.loader.withdraw(m.url)
	}
	earlier := slices.Concat(m.workers, m.replaced)
	m.model, m.workers = model, make([]*pool.Worker, len(identities))
	for i, identity := range identities {
		at := slices.IndexFunc(earlier, func(w *pool.Worker) bool { return w.Identity == identity && w.Pool() == model.pool })
		var worker *pool.Worker
		if at >= 0 {
			worker = earlier[at]
			earlier = slices.Delete(earlier, at, at+1)
		} else {
			worker = model.pool.Add(identity)
		}
		worker.SetModel(m.modelName())
		if m.workers[i] = worker; at < 0 || worker.Draining() {
			m.bringUpToDate(worker)
		}
	}
	for _, worker := range earlier {
		worker.SetDraining(true)
	}
	if m.replaced = earlier; m.info != nil {
		model.loader.vote(m.url, m.info)
		m.followEvents()
	}
}

func (m *member) bringUpToDate(worker *pool.Worker) {
	if m.info != nil {
		worker.SetInfo(m.info)
	}
	if m.up {
		worker.MarkUp()
	} else if m.cause != nil {
		worker.MarkDown(m.cause)
	}
	worker.SetDraining(false)
}

func (m *member) unseat() {
	for _, worker := range m.workers {
		worker.SetDraining(true)
	}
	m.model.loader.withdraw(m.url)
	m.model, m.workers, m.replaced = nil, nil, slices.Concat(m.workers, m.replaced)
}

func (m *member) identities() []pool.Identity {
	spec := m.spec.Load()
	whole := pool.Identity{Server: m.server, ID: m.id, URL: m.url, Role: spec.Role, BootstrapPort: spec.BootstrapPort}
	if !m.fleet.options.RouteToRanks || m.info == nil {
		return []pool.Identity{whole}
	}
	ranks := slices.Repeat([]pool.Identity{whole}, m.info.Ranks)
	for i := range ranks {
		rank := &ranks[i]
		rank.URL, rank.Rank, rank.Ranks = fmt.Sprintf("%s@%d", m.url, i), i, len(ranks)
		if i > 0 {
			rank.ID = uuid.NewSHA1(uuid.NameSpaceURL, []byte(m.id+rank.URL)).String()
		}
	}
	return ranks
}

func (m *member) hasWorker(id string) bool {
	return slices.ContainsFunc(m.allWorkers(), func(w *pool.Worker) bool { return w.ID == id })
}

func (m *member) allWorkers() []*pool.Worker { return slices.Concat(m.workers, m.replaced) }

// sweep reports whether the member has gone for good.
func (m *member) sweep() bool {
	var gone []string
	m.replaced = slices.DeleteFunc(m.replaced, func(w *pool.Worker) bool {
		left := w.LeaveIfDrained()
		if left {
			gone = append(gone, w.URL)
			m.stopFollowing(w)
		}
		return left
	})
	for _, url := range gone {
		if !slices.ContainsFunc(m.allWorkers(), func(w *pool.Worker) bool { return w.URL == url }) {
			m.fleet.options.Observer.ForgetWorker(url)
		}
	}
	if !m.removed || len(m.replaced) > 0 {
		return false
	}
	m.stop()
	return true
}

// The watcher calls the rest, without the lock. What it finds goes to draining
// workers too, since they may be taken back.

func (m *member) setInfo(info *engine.Info) {
	f := m.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	earlier := m.info
	if m.info = info; earlier != nil {
		info.KeepModelsOf(earlier)
	}
	if earlier != nil && m.lostCacheSince(earlier) {
		m.restarts++
	}
	changed := earlier == nil || earlier.Ranks != info.Ranks || !slices.Equal(earlier.Models, info.Models)
	if len(info.Models) > 0 && (changed || m.restartedSince(earlier)) {
		name := m.nameAfter(earlier)
		m.reported, changed = name, changed || name != m.reported
	}
	for _, worker := range m.allWorkers() {
		worker.SetInfo(info)
	}
	if m.removed {
		return
	}
	m.seat()
	if changed {
		f.arrange()
		f.sweep()
	}
}

// nameAfter decides which model the latest info means. SGLang renames a model
// when its weights are updated, one worker at a time, which must not split the pool.
func (m *member) nameAfter(earlier *engine.Info) string {
	name := m.info.Models[0]
	for _, other := range m.fleet.members {
		if other == m || other.removed || other.reported == "" {
			continue
		}
		if other.reported == name || other.info.Models[0] == name {
			return other.reported
		}
	}
	if m.reported == "" || m.restartedSince(earlier) {
		return name
	}
	return m.reported
}

func (m *member) restartedSince(earlier *engine.Info) bool {
	if earlier == nil {
		return true
	}
	restarted, known := m.info.RestartedSince(earlier)
	return restarted || !known && !m.up
}

func (m *member) markUp() {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	m.up, m.cause = true, nil
	for _, worker := range m.allWorkers() {
		worker.MarkUp()
	}
}

func (m *member) markDown(cause error, mark func(*pool.Worker, error)) {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	m.up, m.cause = false, cause
	for _, worker := range m.allWorkers() {
		mark(worker, cause)
	}
}

func (m *member) unreachable() bool {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	return slices.ContainsFunc(m.allWorkers(), func(w *pool.Worker) bool { return w.Outage() != nil })
}

// shareOutage takes out all ranks when a request to one has found the server dead.
func (m *member) shareOutage() {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	workers := m.allWorkers()
	for _, found := range workers {
		if cause := found.Outage(); cause != nil {
			m.up, m.cause = false, cause
			for _, worker := range workers {
				worker.MarkUnreachable(cause)
			}
			return
		}
	}
}
