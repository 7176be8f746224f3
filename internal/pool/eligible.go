package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Constraints says which workers a request may go to.
type Constraints struct {
	Roles Roles
	// Needs keeps the request from the workers that cannot meet them, if another can.
	Needs engine.Needs
	// NamedOnly keeps it from the workers whose model is not known.
	NamedOnly bool
	// Only, if set, is the one worker that may be chosen.
	Only *Worker
	// Tried lists the workers that may not be.
	Tried []*Worker
	// AliveSince, if set, prefers the workers that have shown life since then.
	AliveSince time.Time
	Suspicion  Suspicion
}

// Roles says which workers can serve a request.
type Roles uint8

// A pair is a prefill worker and a decode worker together.
const (
	RegularOnly Roles = iota
	RegularOrPair
	AnyOne
)

// HasUntried reports whether Place would return a lease.
func (p *Pool) HasUntried(constraints Constraints) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	main, prefill := p.choices(time.Now(), &constraints)
	return main.hasUntried() && (prefill == nil || prefill.hasUntried())
}

// Lacks reports whether the pool has workers, and all have said that they lack one of these abilities.
func (p *Pool) Lacks(abilities engine.Abilities) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.byID {
		if !w.draining && w.info.Unable&abilities == 0 {
			return false
		}
	}
	return len(p.byID) > 0
}

// A standing is a worker's state, or the best among those that suit a request.
type standing uint8

const (
	absent standing = iota
	down
	// A silent worker may only be paused, so it is a better last resort than one that is down.
	silent
	available
)

func (w *Worker) standing(now time.Time) standing {
	switch {
	case w.status != record.WorkerHealthy || !w.breaker.Allow(now):
		return down
	case w.silence != Heard:
		return silent
	}
	return available
}

// A choice is one role's workers as a request sees them.
type choice struct {
	*Constraints
	group *group
	now   time.Time
	// waived is what the request does without. The worker then judges it.
	waived engine.Abilities
	// insisted makes rules of that preference and those before it.
	insisted preference
	standing standing
}

// A preference is given up if no worker meets it, the last one first.
type preference uint8

const (
	alive preference = iota + 1
	// What one rank has failed, the others of its server are likely to fail too.
	untriedServer
	apartFromSuspects
)

// choices returns a prefill only for a pair, which is preferred to a regular worker.
func (p *Pool) choices(now time.Time, constraints *Constraints) (main choice, prefill *choice) {
	terms := choice{Constraints: constraints, now: now, waived: p.lackedByAll(constraints)}
	if !constraints.AliveSince.IsZero() || constraints.Suspicion != (Suspicion{}) || len(constraints.Tried) > 0 {
		for terms.insisted = apartFromSuspects; terms.insisted >= alive; terms.insisted-- {
			main, prefill = p.chooseRoles(terms)
			if main.isGood() && (prefill == nil || prefill.isGood()) {
				return main, prefill
			}
		}
	}
	main, prefill = p.chooseRoles(terms)
	if main.standing == absent {
		// Each worker lacks something else, or no two make a pair.
		terms.waived = ^engine.Salting
		return p.chooseRoles(terms)
	}
	return main, prefill
}

// lackedByAll leaves out the workers that have yet to say what they can do.
func (p *Pool) lackedByAll(constraints *Constraints) engine.Abilities {
	lacks := ^engine.Salting
	for i := range p.groups {
		for _, w := range p.groups[i].workers {
			if w.info != noInfo && constraints.allow(w) {
				lacks &= w.info.Lacks(&constraints.Needs)
			}
			if lacks == 0 {
				return 0
			}
		}
	}
	return lacks
}

func (p *Pool) chooseRoles(terms choice) (main choice, prefill *choice) {
	main = terms.among(&p.groups[record.Regular])
	if terms.Roles == RegularOnly || len(p.groups[record.Regular].workers) == len(p.byID) {
		return main, nil
	}
	first, second := terms.among(&p.groups[record.Prefill]), terms.among(&p.groups[record.Decode])
	if terms.Roles == AnyOne {
		for _, other := range []choice{second, first} {
			if other.standing > main.standing {
				main = other
			}
		}
		return main, nil
	}
	pair := min(first.standing, second.standing)
	spent := !first.hasUntried() || !second.hasUntried()
	if pair > main.standing || pair == main.standing && pair != absent && (!spent || !main.hasUntried()) {
		return second, &first
	}
	return main, nil
}

func (c choice) among(g *group) choice {
	c.group = g
	for _, worker := range g.workers {
		if c.suits(worker) {
			c.standing = max(c.standing, worker.standing(c.now))
		}
		if c.standing == available {
			break
		}
	}
	return c
}

func (c *Constraints) allow(w *Worker) bool {
	return !w.draining && (c.Only == nil || w == c.Only) && (!c.NamedOnly || w.model != "")
}

func (c *choice) suits(w *Worker) bool {
	return c.allow(w) && w.info.Lacks(&c.Needs)&^c.waived == 0 && (c.insisted == 0 || c.prefers(w))
}

func (c *choice) prefers(w *Worker) bool {
	return !w.Server.LastLife().Before(c.AliveSince) && (c.insisted < untriedServer || !c.hasTriedServer(w)) &&
		(c.insisted < apartFromSuspects || c.Suspicion.prefers(w, c.now))
}

func (c *choice) admits(w *Worker) bool {
	return c.suits(w) && w.standing(c.now) == c.standing && !slices.Contains(c.Tried, w)
}

func (c *choice) hasUntried() bool { return slices.ContainsFunc(c.group.workers, c.admits) }

func (c *choice) isGood() bool { return c.standing == available && c.hasUntried() }

// hasSeveral reports whether the request could go to more than one available server that it has not tried.
func (c choice) hasSeveral() bool {
	var first *Server
	return c.standing == available && slices.ContainsFunc(c.group.workers, func(w *Worker) bool {
		if !c.admits(w) || c.hasTriedServer(w) {
			return false
		}
		first = cmp.Or(first, w.Server)
		return w.Server != first
	})
}

func (c *Constraints) hasTriedServer(w *Worker) bool {
	return slices.ContainsFunc(c.Tried, func(tried *Worker) bool { return tried.Server == w.Server })
}
