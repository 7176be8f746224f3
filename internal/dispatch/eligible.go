package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Constraints says which workers a request may go to.
type Constraints struct {
	// Models are tried in order.
	Models []*Model
	// Label keeps the request to one group of their workers.
	Label Label
	Roles Roles
	// Needs keeps the request from the workers that cannot meet them, if another can.
	Needs engine.Needs
	// NamedOnly keeps it from the workers whose model is not known.
	NamedOnly bool
	// Only, if set, is the one worker that may be chosen.
	Only *Worker
	// Loose says that Only has no more than the request's cache, so the gates still apply.
	Loose bool
	// Searching says that it looks for the worker that keeps its state. Like Only, that reaches the cordoned ones.
	Searching bool
	// Tried lists the workers that may not be.
	Tried []*Worker
	// AliveSince, if set, prefers the workers that have shown life since then.
	AliveSince time.Time
	// Withdrawn, if set, is asked at each offer whether these constraints are out of date. Then no worker meets them. It must not block.
	Withdrawn func() bool
}

// Roles says which workers can serve a request.
type Roles uint8

// A pair is a prefill worker and a decode worker together.
const (
	RegularOnly Roles = iota
	RegularOrPair
	AnyOne
)

// HasUntried reports whether some worker meets the constraints.
func (d *Dispatcher) HasUntried(now time.Time, constraints *Constraints) bool {
	return slices.ContainsFunc(constraints.Models, func(m *Model) bool { return m.eligible(now, constraints, isolation{}).hasUntried() })
}

// availability is a worker's state, or the best among those that suit a request.
type availability uint8

const (
	absent availability = iota
	down
	// A silent worker may only be paused, so it is a better last resort than one that is down.
	unresponsive
	// A paused one is waited for.
	paused
	available
)

func (w *Worker) availability(now time.Time) availability {
	switch {
	case !w.Server.state.Up:
		return down
	case w.Server.paused != "":
		return paused // even with an open breaker, since one that is down may be a last resort
	case !w.circuit.Allow(now):
		return down
	case w.Server.silence != heard:
		return unresponsive
	}
	return available
}

// A preference is given up if no worker meets it, the last one first.
type preference uint8

const (
	noPreference preference = iota
	alive
	// What one rank has failed, the others of its server are likely to fail too.
	untriedServer
	isolated
)

// A filter picks a request's eligible workers from one group.
type filter struct {
	*Constraints
	isolation isolation
	now       time.Time
	// waived is what the request does without. The worker then judges it.
	waived engine.Abilities
	// required makes rules of that preference and those before it.
	required preference

	group *group
	// best is the availability of the best worker that suits. Only such workers are eligible.
	best availability
}

// filters are those of one attempt. The prefill has no group unless the attempt is a pair's.
type filters struct{ main, prefill filter }

func (f filters) isPair() bool { return f.prefill.group != nil }

func (f filters) hasUntried() bool {
	return f.main.hasUntried() && (!f.isPair() || f.prefill.hasUntried())
}

func (f filters) best() availability {
	if f.isPair() {
		return min(f.main.best, f.prefill.best)
	}
	return f.main.best
}

// eligible meets as many of the request's preferences and needs as the model's workers allow.
func (m *Model) eligible(now time.Time, constraints *Constraints, isolation isolation) filters {
	if constraints.Withdrawn != nil && constraints.Withdrawn() {
		return filters{main: filter{group: new(group)}}
	}
	terms := filter{Constraints: constraints, isolation: isolation, now: now, waived: m.lackedByAll(constraints)}
	if !constraints.AliveSince.IsZero() || isolation.applies() || len(constraints.Tried) > 0 {
		for terms.required = isolated; terms.required > noPreference; terms.required-- {
			if found := m.chooseRoles(terms); found.best() == available && found.hasUntried() {
				return found
			}
		}
	}
	found := m.chooseRoles(terms)
	if found.main.best == absent {
		// Each worker lacks something else, or no two make a pair.
		terms.waived = ^engine.Salting
		return m.chooseRoles(terms)
	}
	return found
}

// lackedByAll leaves out the workers that have yet to say what they can do.
func (m *Model) lackedByAll(constraints *Constraints) engine.Abilities {
	lacks := ^engine.Salting
	for i := range m.groups {
		for _, w := range m.groups[i].workers {
			if w.Server.info != noInfo && constraints.allow(w) {
				lacks &= w.Server.info.Lacks(&constraints.Needs)
			}
			if lacks == 0 {
				return 0
			}
		}
	}
	return lacks
}

// chooseRoles prefers a pair to a regular worker that is no more available.
func (m *Model) chooseRoles(terms filter) filters {
	main := terms.over(&m.groups[record.Regular])
	if terms.Roles == RegularOnly || len(main.group.workers) == len(m.byID) {
		return filters{main: main}
	}
	pair := filters{main: terms.over(&m.groups[record.Decode]), prefill: terms.over(&m.groups[record.Prefill])}
	if terms.Roles == AnyOne {
		for _, other := range []filter{pair.main, pair.prefill} {
			if other.best > main.best {
				main = other
			}
		}
		return filters{main: main}
	}
	best := pair.best()
	if best > main.best || best == main.best && best != absent && (pair.hasUntried() || !main.hasUntried()) {
		return pair
	}
	return filters{main: main}
}

func (f filter) over(g *group) filter {
	f.group = g
	for _, w := range g.workers {
		if f.suits(w) {
			f.best = max(f.best, w.availability(f.now))
		}
		if f.best == available {
			break
		}
	}
	return f
}

func (c *Constraints) allow(w *Worker) bool {
	return !w.draining && (c.Only == nil || w == c.Only) && (!c.NamedOnly || w.Server.modelName != "") &&
		(!w.Server.cordoned || c.Only != nil || c.Searching) && c.Label.selects(w.Server)
}

func (c *Constraints) hasTriedServer(w *Worker) bool {
	return slices.ContainsFunc(c.Tried, func(tried *Worker) bool { return tried.Server == w.Server })
}

func (f *filter) suits(w *Worker) bool {
	return f.allow(w) && w.Server.info.Lacks(&f.Needs)&^f.waived == 0 &&
		(f.required < alive || !w.Server.lastLife.Before(f.AliveSince)) &&
		(f.required < untriedServer || !f.hasTriedServer(w)) &&
		(f.required < isolated || f.isolation.allows(f.now, w))
}

func (f *filter) admits(w *Worker) bool {
	return f.suits(w) && w.availability(f.now) == f.best && !slices.Contains(f.Tried, w)
}

// whyNot explains a worker that admits has refused.
func (f *filter) whyNot(w *Worker) record.Exclusion {
	s := w.Server
	worse := w.availability(f.now) < f.best
	switch {
	case slices.Contains(f.Tried, w):
		return record.ExcludedTried
	case w.draining:
		return record.ExcludedDraining
	case f.Only != nil:
		return record.ExcludedPinned
	case !f.Label.selects(s):
		return record.ExcludedGroup
	case s.cordoned && !f.Searching:
		return record.ExcludedCordoned
	case worse && !s.state.Up:
		return record.ExcludedDown
	case worse && s.paused != "":
		return record.ExcludedPaused
	case worse && s.silence != heard:
		return record.ExcludedSilent
	case worse:
		return record.ExcludedBreaker
	case !f.allow(w) || s.info.Lacks(&f.Needs)&^f.waived != 0:
		return record.ExcludedUnable
	case f.required >= alive && s.lastLife.Before(f.AliveSince):
		return record.ExcludedUnproven
	case f.required >= untriedServer && f.hasTriedServer(w):
		return record.ExcludedSibling
	}
	return record.ExcludedIsolation
}

func (f *filter) hasUntried() bool { return slices.ContainsFunc(f.group.workers, f.admits) }

func (f *filter) admitsAll() bool {
	return !slices.ContainsFunc(f.group.workers, func(w *Worker) bool { return !f.admits(w) })
}

// hasSeveral reports whether the request could go to more than one available server that it has not tried.
func (f *filter) hasSeveral() bool {
	var first *Server
	return f.best == available && slices.ContainsFunc(f.group.workers, func(w *Worker) bool {
		if !f.admits(w) || f.hasTriedServer(w) {
			return false
		}
		first = cmp.Or(first, w.Server)
		return w.Server != first
	})
}
