package fleet

import (
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/fleet/watch"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
)

// Member is one URL of the fleet at one moment.
type Member struct {
	ID string
	Spec
	Engine   engine.Engine
	Endpoint engine.Endpoint
	Removed  bool
	// Serves is the model's name, if that is known.
	Serves string
	// Group is its group under the split in force, if it is in one.
	Group string
	// Info is nil until the worker has answered.
	Info *engine.Info

	pool    *pool.Pool
	server  *dispatch.Server
	watcher *watch.Watcher
}

// Members lists the members in order of joining, those that are draining included.
func (f *Fleet) Members() []Member {
	f.mu.Lock()
	defer f.mu.Unlock()
	members := make([]Member, len(f.members))
	for i, m := range f.members {
		members[i] = m.view()
	}
	return members
}

// Member returns the member with this id or URL, or with a rank that has it.
func (f *Fleet) Member(name string) (Member, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.find(name); m != nil {
		return m.view(), nil
	}
	return Member{}, ErrNoSuchWorker
}

func (m *member) view() Member {
	view := Member{
		ID: m.id, Spec: *m.spec.Load(), Engine: m.engine.Current(), Endpoint: m.endpoint(), Removed: m.removed, Serves: m.modelName(), Info: m.state.Info,
		Group: m.groupIn(m.fleet.split), pool: m.fleet.pool, server: m.server.Server, watcher: m.watcher,
	}
	view.SkipProbes = view.SkipProbes || m.fleet.options.Probe.Disabled
	return view
}

// Workers describes the member, or each of its ranks. No URL comes twice: the
// requests of a worker that has been replaced count towards its successor.
func (m Member) Workers() (workers []record.Worker) {
	m.pool.Do(func(d *dispatch.Dispatcher, now time.Time) {
		for _, worker := range d.Workers(m.server) {
			described := d.Describe(now, worker)
			described.Group = m.Group
			if at := slices.IndexFunc(workers, func(earlier record.Worker) bool { return earlier.URL == worker.URL }); at >= 0 {
				workers[at].Open += described.Open
			} else {
				workers = append(workers, described)
			}
		}
	})
	return workers
}

// Healthy reports whether the member gets requests, or would but for a cordon.
func (m Member) Healthy() bool {
	return slices.ContainsFunc(m.Workers(), func(w record.Worker) bool {
		return w.Status == record.WorkerHealthy || w.Status == record.WorkerCordoned
	})
}

// Flushed empties the member's part of the index, here and on other routers.
func (m Member) Flushed() {
	m.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) {
		for _, worker := range d.Workers(m.server) {
			d.AnnounceFlush(worker)
		}
	})
}

// Ready reports whether some model has the healthy workers that a request needs.
func (f *Fleet) Ready() bool {
	return f.pool.Get(func(d *dispatch.Dispatcher, _ time.Time) bool {
		return slices.ContainsFunc(f.Catalog().Models, func(model Model) bool { return d.Ready(model.Workers) })
	})
}

// Snapshot fills in the fleet's and the queue's part of the router's state.
func (f *Fleet) Snapshot(snapshot *record.Snapshot) {
	models := f.Catalog().Models
	snapshot.Workers = f.Workers()
	snapshot.TokenExact = !slices.ContainsFunc(models, func(model Model) bool {
		return model.anyEncoding(func(l *encoding.Loader) bool { return !l.State().Ready() })
	})
	f.pool.Do(func(d *dispatch.Dispatcher, now time.Time) {
		snapshot.Queued, snapshot.Held = d.QueueLength(), d.Held()
		for _, model := range models {
			snapshot.StickyKeys += d.StickyKeys(now, model.Workers)
		}
	})
}

// Workers describes every worker.
func (f *Fleet) Workers() (workers []record.Worker) {
	members := f.Members()
	workers = slices.Grow(workers, len(members))
	for _, m := range members {
		workers = append(workers, m.Workers()...)
	}
	return workers
}

// withoutRank takes the @ and number off the URL of a rank.
func withoutRank(url string) string {
	if rest := strings.TrimRight(url, "0123456789"); rest != url && strings.HasSuffix(rest, "@") {
		return strings.TrimSuffix(rest, "@")
	}
	return url
}
