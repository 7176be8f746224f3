package dispatch

import (
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// Placement is how a model's workers are chosen.
type Placement struct {
	// NewPolicy is called when the model gets its first worker in a role.
	NewPolicy func(record.Role) policies.Policy
	// StickyFor is how long an idle routing key keeps its worker. Zero is not at all.
	StickyFor time.Duration
	Holding   Holding
}

// gates are off for decode workers, which keep no context and compute no prompt.
func (p *Placement) gates(role record.Role) scheduler.Gates {
	return scheduler.Gates{On: p.Holding.MaxHold > 0 && role != record.Decode, PrefillOnly: role == record.Prefill, SLO: p.Holding.SLO}
}

// A Model is the workers that can answer for one another.
type Model struct {
	placement *Placement
	groups    [record.Decode + 1]group
	byID      map[scheduler.WorkerID]*Worker
	nextID    scheduler.WorkerID

	toldOfUnreportedHits bool
}

// A group is a model's workers in one role, in order of joining.
type group struct {
	workers []*Worker
	// scheduler is nil until the first has joined.
	scheduler *scheduler.Scheduler

	// held counts the requests that wait for it at the gates, and heldSeconds sums their prefills.
	held        int
	heldSeconds float64
}

// NewModel returns a model with no workers.
func NewModel(placement *Placement) *Model {
	return &Model{placement: placement, byID: make(map[scheduler.WorkerID]*Worker)}
}

// SetPlacement changes a model's policies, and keeps its index and load.
func (d *Dispatcher) SetPlacement(m *Model, placement *Placement) {
	if placement == m.placement {
		return
	}
	m.placement = placement
	for role, group := range m.groups {
		if group.scheduler != nil {
			group.scheduler.SetPolicy(placement.NewPolicy(record.Role(role)), placement.StickyFor)
			group.scheduler.SetGates(placement.gates(record.Role(role)))
		}
	}
}

// Assign makes these a server's workers, and returns them. One that it has already stays, with its
// cache and load, even if it was draining. Its other workers drain: they get no new requests.
func (d *Dispatcher) Assign(now time.Time, s *Server, identities []Identity) []*Worker {
	earlier, assigned := slices.Clone(s.workers), make([]*Worker, len(identities))
	for i, identity := range identities {
		if at := slices.IndexFunc(earlier, func(w *Worker) bool { return w.Identity == identity }); at >= 0 {
			assigned[i] = earlier[at]
			earlier = slices.Delete(earlier, at, at+1)
		} else {
			assigned[i] = d.join(now, s, identity)
		}
		assigned[i].draining = false
	}
	for _, w := range earlier {
		w.draining = true
	}
	s.workers = slices.Concat(assigned, earlier)
	return assigned
}

func (d *Dispatcher) join(now time.Time, s *Server, identity Identity) *Worker {
	m := identity.Model
	group := &m.groups[identity.Role]
	if group.scheduler == nil {
		group.scheduler = scheduler.New(scheduler.Options{
			Policy: m.placement.NewPolicy(identity.Role), StickyFor: m.placement.StickyFor, Seed: d.options.Seed + d.schedulers,
		})
		group.scheduler.SetGates(m.placement.gates(identity.Role))
		d.schedulers++
	}
	w := &Worker{Identity: identity, Server: s, scheduler: group.scheduler, id: m.nextID, leases: make(map[*Lease]struct{})}
	m.nextID++
	group.workers, m.byID[w.id] = append(group.workers, w), w
	d.resetBreaker(w)
	w.scheduler.Join(now, w.id, 0)
	if w.URL != "" {
		w.scheduler.SetName(w.id, w.URL)
	}
	d.applyInfo(w)
	return w
}

// RemoveDrained takes out for good those of a server's draining workers that have no lease left, and returns them.
func (d *Dispatcher) RemoveDrained(s *Server) (removed []*Worker) {
	s.workers = slices.DeleteFunc(slices.Clone(s.workers), func(w *Worker) bool {
		if !w.drained() {
			return false
		}
		w.scheduler.Leave(w.id)
		group := &w.Model.groups[w.Role]
		group.workers = slices.DeleteFunc(group.workers, func(other *Worker) bool { return other == w })
		delete(w.Model.byID, w.id)
		removed = append(removed, w)
		return true
	})
	return removed
}

// Ready reports whether a request for the model could go to workers that are all up, and not cordoned.
func (d *Dispatcher) Ready(m *Model) bool {
	up := func(role record.Role) bool {
		return slices.ContainsFunc(m.groups[role].workers, func(w *Worker) bool { return !w.draining && !w.Server.cordoned && w.Server.state.Up })
	}
	return up(record.Regular) || up(record.Prefill) && up(record.Decode)
}

// OnlyPairs reports whether all of the model's workers do prefill or decoding alone.
func (d *Dispatcher) OnlyPairs(m *Model) bool {
	has := func(role record.Role) bool {
		return slices.ContainsFunc(m.groups[role].workers, func(w *Worker) bool { return !w.draining })
	}
	return !has(record.Regular) && (has(record.Prefill) || has(record.Decode))
}

// AllLack reports whether the model has workers, and each has said that it lacks one of these abilities.
func (d *Dispatcher) AllLack(m *Model, abilities engine.Abilities) bool {
	for _, w := range m.byID {
		if !w.draining && w.Server.info.Unable&abilities == 0 {
			return false
		}
	}
	return len(m.byID) > 0
}

// StickyKeys counts the model's routing keys that have a worker, once for each role.
func (d *Dispatcher) StickyKeys(now time.Time, m *Model) (keys int) {
	for _, group := range m.groups {
		if group.scheduler != nil {
			keys += group.scheduler.StickyKeys(now)
		}
	}
	return keys
}
