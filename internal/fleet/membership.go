package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// MaxWorkers bounds the URLs in a fleet.
const MaxWorkers = 8192

const maxLabels = 1024

// ErrNoSuchWorker is the error for an id or URL that the fleet does not have.
var ErrNoSuchWorker = errors.New("no such worker; GET /workers lists them")

// Where two sources list one URL, the earlier describes it.
var sourcesByPrecedence = []record.Source{record.SourceAPI, record.SourceFlags, record.SourceFile, record.SourceKubernetes, sourceHalted}

// Spec is a worker as it was asked for.
type Spec struct {
	discovery.Worker
	SkipProbes bool
	// Cordoned workers get only the requests whose state they keep.
	Cordoned bool
	// Priority and Cost are only shown. Nil means sglang_router's default.
	Priority *int
	Cost     *float64
}

// Check puts the URL in its one spelling. Its errors quote no key.
func (s *Spec) Check() error {
	address, err := ParseWorkerURL(s.URL)
	if err != nil {
		return err
	}
	s.URL = address.String()
	if s.BootstrapPort < 0 || s.BootstrapPort > 65535 {
		return fmt.Errorf("%s has the bootstrap port %d; use one from 1 to 65535", s.URL, s.BootstrapPort)
	}
	if len(s.Labels) > maxLabels {
		return fmt.Errorf("%s has %d labels; keep to %d", s.URL, len(s.Labels), maxLabels)
	}
	for _, key := range []string{s.Key, s.AdminKey} {
		if err := keys.Check(key); key != "" && err != nil {
			return err
		}
	}
	return nil
}

// Add makes a pending member of a worker. One that is there already stays as
// it is, and the source that listed it can still change or remove it.
func (f *Fleet) Add(spec Spec) (member Member, added bool, err error) {
	if err := spec.Check(); err != nil {
		return Member{}, false, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.find(spec.URL); m != nil && !m.removed {
		return m.view(), false, nil
	}
	if len(f.wanted()) >= MaxWorkers {
		return Member{}, false, fmt.Errorf("the router has %d workers, which is its limit; remove some", MaxWorkers)
	}
	f.list(record.SourceAPI, append(f.listed[record.SourceAPI], spec), 0)
	return f.find(spec.URL).view(), true, nil
}

// Remove drains the worker with this id or URL, and all its ranks. If discovery
// or the options list it, it comes back when that list next changes.
func (f *Fleet) Remove(name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.find(name)
	if m == nil {
		return ErrNoSuchWorker
	}
	urls := f.serverURLs(m)
	for source, specs := range f.listed {
		f.listed[source] = slices.DeleteFunc(specs, func(spec Spec) bool { return slices.Contains(urls, spec.URL) })
	}
	f.list(record.SourceAPI, f.listed[record.SourceAPI], 0)
	return nil
}

// Changes are the parts of a Spec that can be set for a running worker. A field or a label that is left out stays as it is.
type Changes struct {
	Key, AdminKey *string
	Priority      *int
	Cost          *float64
	Labels        map[string]string
	Cordoned      *bool
}

// Apply makes the changes to spec.
func (c Changes) Apply(spec *Spec) {
	spec.Key, spec.AdminKey = *cmp.Or(c.Key, &spec.Key), *cmp.Or(c.AdminKey, &spec.AdminKey)
	spec.Priority, spec.Cost = cmp.Or(c.Priority, spec.Priority), cmp.Or(c.Cost, spec.Cost)
	spec.Labels, spec.Cordoned = mergeLabels(spec.Labels, c.Labels), *cmp.Or(c.Cordoned, &spec.Cordoned)
}

// mergeLabels changes neither map, since the first may be being read.
func mergeLabels(labels, changed map[string]string) map[string]string {
	if len(changed) == 0 {
		return labels
	}
	merged := make(map[string]string)
	maps.Copy(merged, labels)
	maps.Copy(merged, changed)
	return merged
}

// Update changes the worker with this id or URL for as long as it stays, whatever its source says.
func (f *Fleet) Update(name string, changes Changes) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.find(name)
	if m == nil || m.removed {
		return ErrNoSuchWorker
	}
	changed := *m.spec.Load()
	changes.Apply(&changed)
	if err := changed.Check(); err != nil {
		return err
	}
	kept := &m.changes
	kept.Key, kept.AdminKey = cmp.Or(changes.Key, kept.Key), cmp.Or(changes.AdminKey, kept.AdminKey)
	kept.Priority, kept.Cost = cmp.Or(changes.Priority, kept.Priority), cmp.Or(changes.Cost, kept.Cost)
	kept.Labels, kept.Cordoned = mergeLabels(kept.Labels, changes.Labels), cmp.Or(changes.Cordoned, kept.Cordoned)
	m.keep(changed)
	if len(m.ports) > 0 {
		f.reconcile(false) // its other ranks follow it
	}
	f.arrange()
	return nil
}

func (f *Fleet) find(name string) *member {
	url := name
	if address, err := ParseWorkerURL(withoutRank(name)); err == nil {
		url = address.String()
	}
	at := slices.IndexFunc(f.members, func(m *member) bool { return m.url == url || m.url == name || m.id == name })
	if at < 0 {
		at = f.pool.Get(func(d *dispatch.Dispatcher, _ time.Time) int {
			return slices.IndexFunc(f.members, func(m *member) bool {
				return slices.ContainsFunc(d.Workers(m.server.Server), func(w *dispatch.Worker) bool { return w.ID == name })
			})
		})
	}
	if at < 0 {
		return nil
	}
	return f.members[at]
}

func (f *Fleet) discovered(source record.Source, found []discovery.Worker) {
	specs := make([]Spec, 0, len(found))
	var firstErr error
	for _, worker := range found {
		spec := Spec{Worker: worker}
		if err := spec.Check(); err == nil {
			specs = append(specs, spec)
		} else if firstErr == nil {
			firstErr = err
		}
	}
	refused := len(found) - len(specs)
	if refused > 0 {
		f.options.Logger.Warn("discovered workers are left out", "source", source, "count", refused, "error", firstErr)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.list(source, specs, refused)
}

// list replaces what one source asks for.
func (f *Fleet) list(source record.Source, specs []Spec, refused int) {
	seen, starting := make(map[string]bool, len(specs)), f.isStarting(source)
	f.listed[source] = slices.DeleteFunc(slices.Clone(specs), func(spec Spec) bool {
		repeated := seen[spec.URL]
		seen[spec.URL] = true
		if repeated && source == record.SourceFlags {
			f.options.Logger.Warn("worker is listed twice; it is used once", "worker", spec.URL)
		}
		return repeated
	})
	change := f.reconcile(starting)
	change.Source, change.Refused, change.Total = source, change.Refused+refused, len(f.listed[source])
	f.options.Observer.ObserveMembership(change)
}

func (f *Fleet) wanted() (specs []Spec) {
	seen := make(map[string]bool)
	add := func(listed []Spec) {
		for _, spec := range listed {
			if !seen[spec.URL] {
				seen[spec.URL] = true
				specs = append(specs, spec)
			}
		}
	}
	for _, source := range sourcesByPrecedence {
		add(f.listed[source])
	}
	add(f.otherRanks(specs))
	return specs
}

// reconcile makes the members match the lists. It adds before it drains, so
// that replacing every worker leaves no moment without one.
func (f *Fleet) reconcile(starting bool) (change record.MembershipChange) {
	wanted := f.wanted()
	change.Refused = max(0, len(wanted)-MaxWorkers)
	if change.Refused > 0 {
		f.options.Logger.Warn("there are more workers than one router takes, so some are left out", "limit", MaxWorkers, "count", change.Refused)
		wanted = wanted[:MaxWorkers]
	}
	unwanted := make(map[string]*member, len(f.members))
	for _, m := range f.members {
		unwanted[m.url] = m
	}
	for _, spec := range wanted {
		m := unwanted[spec.URL]
		delete(unwanted, spec.URL)
		if m == nil {
			m = f.newMember(&spec)
			m.founding = starting
			f.members = append(f.members, m)
		}
		if m.removed {
			change.Added++
		}
		// A member's watcher goes on as it was started.
		spec.SkipProbes = m.spec.Load().SkipProbes
		if spec.Key != m.listedKey {
			// The source's new key is later than any that was set through the API.
			m.listedKey, m.changes.Key = spec.Key, nil
		}
		if spec.AdminKey != m.listedAdminKey {
			m.listedAdminKey, m.changes.AdminKey = spec.AdminKey, nil
		}
		m.keep(spec)
	}
	for _, m := range unwanted {
		if !m.removed {
			change.Removed++
			m.drain()
		}
	}
	f.arrange()
	f.sweep()
	return change
}

// sweep lets go of what has drained.
func (f *Fleet) sweep() {
	f.members = slices.DeleteFunc(f.members, (*member).sweep)
}
