package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet/watch"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

// A member is one URL. It is in its model as one worker, or as one for each rank.
type member struct {
	fleet   *Fleet
	id, url string
	server  *pool.Server
	engine  *engine.Found
	watcher *watch.Watcher
	spec    atomic.Pointer[Spec]
	// reading is nil until it has answered.
	reading atomic.Pointer[reading]
	stop    func()

	// The rest is under the fleet's lock.
	state   engine.State
	removed bool
	// founding says that the fleet started with it, and that its first answer is not yet in the catalog.
	founding bool
	changes  Changes
	// listedKey and listedAdminKey are the ones that its source last gave.
	listedKey, listedAdminKey string
	// ports has the URLs of its server's ranks, if each has a port.
	ports []string
	// reported is the model that the worker is taken to serve, by its own account.
	reported string
	model    *servedModel
	// workers leaves out those that drain since the member changed its model, role or ranks.
	workers []*dispatch.Worker
	// followers has what was last decided about each worker's cache events.
	followers map[*dispatch.Worker]*follower
}

// newMember returns a member that counts as removed until keep.
func (f *Fleet) newMember(spec *Spec) *member {
	m := &member{fleet: f, id: uuid.NewString(), url: spec.URL, removed: true, followers: make(map[*dispatch.Worker]*follower)}
	m.spec.Store(spec)
	probing := health.NewMonitor(f.options.Probe).Options()
	probing.Disabled = probing.Disabled || spec.SkipProbes

	address, _ := url.Parse(spec.URL) // it has been checked
	target := relay.NewTarget(address, func() *tls.Config { return f.settings.Load().TLS })
	if transport, ok := f.options.Transport.(*http.Transport); ok && transport.DialContext != nil {
		target.Dial = transport.DialContext
	}
	m.engine = engine.NewFound(f.options.Engine, f.options.FindEngine)
	m.server = &pool.Server{Engine: m.engine, Target: target, Endpoint: m.endpoint, OnDrained: f.drained.Send}
	m.server.Server = dispatch.NewServer(spec.URL, m.server, probing)
	m.watcher = watch.New(watch.Options{
		Server: m.server, Probing: probing, Publish: m.setState, OnProbe: m.observeProbe, OnCounters: m.observeCounters, Logger: f.options.Logger,
	})
	m.server.Watcher = m.watcher
	m.stop = f.start(func(ctx context.Context) {
		defer target.Close()
		m.watcher.Run(ctx)
	})
	return m
}

func (m *member) endpoint() engine.Endpoint {
	f, settings := m.fleet, m.fleet.settings.Load()
	return engine.Endpoint{
		URL: m.url, Key: cmp.Or(m.spec.Load().Key, settings.Key), AdminKey: cmp.Or(m.spec.Load().AdminKey, settings.AdminKey),
		Paused: m.server.Paused.Load(), TLS: settings.TLS, Via: f.via, Transport: f.options.Transport,
	}
}

// keep also takes back a member that is still draining, with its cache and load.
func (m *member) keep(spec Spec) {
	m.changes.Apply(&spec)
	if m.spec.Swap(&spec).Key != spec.Key {
		m.watcher.Recheck()
	}
	m.removed = false
	m.assign()
}

// drain leaves the watcher running, since the member may be taken back.
func (m *member) drain() {
	m.withdraw()
	m.removed, m.changes, m.model, m.workers = true, Changes{}, nil, nil
	m.fleet.pool.Do(func(d *dispatch.Dispatcher, now time.Time) { d.Assign(now, m.server.Server, nil) })
	m.fleet.options.Logger.Info("worker is removed; its requests may finish", "worker", m.url)
}

// unfit returns why the member's engine cannot serve in the member's role, or nil.
func (m *member) unfit() error {
	if m.state.Info == nil || m.spec.Load().Role == record.Regular {
		return nil
	}
	return m.state.Info.NoPairs
}

// servingState keeps a member that is unfit down, however well its process is.
func (m *member) servingState() engine.State {
	state := m.state
	if err := m.unfit(); err != nil {
		state.Up, state.Cause = false, err
	}
	return state
}

// modelName is empty while it is not known.
func (m *member) modelName() string { return cmp.Or(m.spec.Load().Model, m.reported) }

// assign puts the member in its model, with the role and ranks that it now has.
func (m *member) assign() {
	m.model = m.fleet.modelFor(m)
	spec, identities := m.spec.Load(), m.identities()
	m.fleet.pool.Do(func(d *dispatch.Dispatcher, now time.Time) {
		d.SetState(now, m.server.Server, m.servingState()) // its role may be new
		d.SetModelName(m.server.Server, m.modelName())
		d.SetLabels(m.server.Server, spec.Labels)
		// A worker that is only down would still be tried as a last resort.
		d.SetCordoned(m.server.Server, spec.Cordoned || m.unfit() != nil)
		m.workers = d.Assign(now, m.server.Server, identities)
	})
	if m.state.Info != nil {
		m.vote()
		m.followEvents()
	}
}

func (m *member) identities() []dispatch.Identity {
	spec := m.spec.Load()
	whole := dispatch.Identity{Model: m.model.workers, ID: m.id, URL: m.url, Role: spec.Role, BootstrapPort: spec.BootstrapPort}
	if !m.fleet.options.RouteToRanks || m.state.Info == nil {
		return []dispatch.Identity{whole}
	}
	ranks := slices.Repeat([]dispatch.Identity{whole}, m.state.Info.Ranks)
	for i := range ranks {
		rank := &ranks[i]
		rank.URL, rank.Rank, rank.Ranks = fmt.Sprintf("%s@%d", m.url, i), i, len(ranks)
		if i > 0 {
			rank.ID = uuid.NewSHA1(uuid.NameSpaceURL, []byte(m.id+rank.URL)).String()
		}
	}
	return ranks
}

// sweep lets go of the workers that have drained, and reports whether the member has gone for good.
func (m *member) sweep() bool {
	var drained, left []*dispatch.Worker
	m.fleet.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) {
		drained = d.RemoveDrained(m.server.Server)
		left = d.Workers(m.server.Server)
	})
	for _, worker := range drained {
		m.stopFollowing(worker)
		if !slices.ContainsFunc(left, func(w *dispatch.Worker) bool { return w.URL == worker.URL }) {
			m.fleet.options.Observer.ForgetWorker(worker.URL)
			m.reportLost(worker)
		}
	}
	if len(left) > 0 {
		return false
	}
	m.stop()
	return true
}

func (m *member) reportLost(workers ...*dispatch.Worker) {
	for _, worker := range workers {
		if onLost := m.fleet.options.OnLost; onLost != nil {
			onLost(worker.URL)
		}
	}
}

// The watcher calls the rest, without the lock.

func (m *member) observeProbe(passed bool) {
	m.fleet.options.Observer.ObserveProbe(record.Probe{Role: m.spec.Load().Role, Passed: passed})
}

func (m *member) observeCounters(counters engine.TokenCounters) {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	// The counters are the whole server's, so its first rank stands for it.
	if len(m.workers) > 0 {
		m.fleet.options.Observer.ObserveEngineTokens(m.workers[0].URL, counters.Prompt, counters.Cached)
	}
}

// setState applies to a member that drains too, since it may be taken back.
func (m *member) setState(state engine.State) {
	f := m.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	earlier, info := m.state, state.Info
	m.state = state
	f.pool.Do(func(d *dispatch.Dispatcher, now time.Time) { d.SetState(now, m.server.Server, m.servingState()) })
	if info == nil {
		return
	}
	if err := m.unfit(); err != nil && (earlier.Info == nil || earlier.Info.NoPairs == nil) {
		f.options.Logger.Error("worker cannot serve in its role, and gets no requests", "worker", m.url, "error", err)
	}
	restarted := earlier.Info == nil || state.Incarnation != earlier.Incarnation
	if restarted && earlier.Info != nil {
		m.reportLost(m.workers...)
	}
	changed := earlier.Info == nil || earlier.Info.Ranks != info.Ranks || !slices.Equal(earlier.Info.Models, info.Models)
	if len(info.Models) > 0 && (changed || restarted) {
		name := m.reportedModel(restarted)
		m.reported, changed = name, changed || name != m.reported
	}
	if m.removed {
		return
	}
	m.assign()
	if changed {
		f.arrange()
		f.sweep()
	}
	m.founding = m.founding && m.modelName() == ""
	m.noteListener(earlier.Info)
}

// reportedModel decides which model the latest metadata means. An update of the weights
// renames a model, one worker at a time, which must not split its workers.
func (m *member) reportedModel(restarted bool) string {
	name := m.state.Info.Models[0]
	for _, other := range m.fleet.members {
		if other == m || other.removed || other.reported == "" {
			continue
		}
		if other.reported == name || other.state.Info.Models[0] == name {
			return other.reported
		}
	}
	if m.reported == "" || restarted {
		return name
	}
	return m.reported
}
