package dispatch

import (
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// UnservedFor is how long a request that found no worker asks for one. It outlasts a scrape and a scaler's poll.
const UnservedFor = time.Minute

// Demands returns, for each model, the demand in each role that it has workers or needs them in. It leaves their names empty.
// It visits every open and waiting request, so it is for a scrape, and not for a request's path.
func (d *Dispatcher) Demands(now time.Time, models ...*Model) [][]record.Demand {
	return d.DemandsUnder(now, nil, models...)
}

// DemandsUnder takes the split's group of each server that has a share. A group's last available server is the last to be removed.
func (d *Dispatcher) DemandsUnder(now time.Time, groupOf map[*Server]string, models ...*Model) [][]record.Demand {
	inRouter := make(map[*group]record.Waiting)
	for e := range d.queue.all {
		r := e.request
		if len(r.Models) == 0 || r.Class == record.ClassBulk || e.reason == record.HeldForPause {
			continue
		}
		g, seconds := r.Models[0].prefilling(), e.WorkSeconds
		if e.state == held {
			g = e.group
		} else if g.scheduler != nil {
			seconds = g.scheduler.PrefillWork(e.promptTokens, g.scheduler.LikelyCached(e.promptTokens))
		}
		sum := inRouter[g]
		sum.Add(record.Waiting{Requests: 1, PrefillSeconds: seconds})
		inRouter[g] = sum
	}

	demands := make([][]record.Demand, len(models))
	for i, m := range models {
		paired := len(m.groups[record.Prefill].workers)+len(m.groups[record.Decode].workers) > 0
		for role := range record.Decode + 1 {
			if g := &m.groups[role]; len(g.workers) > 0 || paired == (role != record.Regular) {
				demands[i] = append(demands[i], g.demand(now, role, m.placement.Holding.SLO, inRouter[g], groupOf))
			}
		}
	}
	return demands
}

// all yields the entries that are queued or held.
func (q *queue) all(yield func(*entry) bool) {
	for at := q.byArrival.Front(); at != nil; at = at.Next() {
		if !yield(at.Value.(*entry)) {
			return
		}
	}
	for _, e := range q.byDeadline.items {
		if !yield(e) {
			return
		}
	}
}

// prefilling returns the group that is likely to compute a prompt.
func (m *Model) prefilling() *group {
	if g := &m.groups[record.Prefill]; len(g.workers) > 0 {
		return g
	}
	return &m.groups[record.Regular]
}

func (g *group) demand(now time.Time, role record.Role, slo SLO, inRouter record.Waiting, groupOf map[*Server]string) record.Demand {
	demand := record.Demand{Role: role, InRouter: inRouter}
	if len(g.workers) > 0 {
		servers := g.describeServers(now, &demand, groupOf)
		if role != record.Decode {
			demand.OnWorkers = g.waitingOnWorkers(now)
		}
		need := g.scheduler.Need(now, role, slo, inRouter.PrefillSeconds, demand.OnWorkers.PrefillSeconds)
		demand.Need.Add(need, float64(servers)/float64(len(g.workers)))
	}
	if demand.Servers == 0 && (inRouter.Requests > 0 || g.scheduler != nil && g.scheduler.AskedWithin(now, UnservedFor)) {
		demand.Workers = max(1, demand.Workers)
	}
	return demand
}

func (g *group) waitingOnWorkers(now time.Time) (sum record.Waiting) {
	// Whole nanoseconds add up the same in any order, so a simulation repeats.
	var work time.Duration
	for _, w := range g.workers {
		for l := range w.leases {
			if l.Class != record.ClassBulk && (l.Request == nil || !l.Request.Exempt) && g.scheduler.Waits(now, l.Lease) {
				sum.Requests++
				work += time.Duration(g.scheduler.PrefillWork(l.PromptTokens, l.MatchedTokens) * float64(time.Second))
			}
		}
	}
	sum.PrefillSeconds = work.Seconds()
	return sum
}

// describeServers returns the number of the group's servers, in any state.
func (g *group) describeServers(now time.Time, demand *record.Demand, groupOf map[*Server]string) int {
	type removal struct {
		server    *Server
		seconds   float64
		available bool
	}
	var removals []removal
	seen, availableIn := make(map[*Server]bool), make(map[string]int)
	for _, first := range g.workers {
		s := first.Server
		if seen[s] {
			continue
		}
		seen[s] = true
		var seconds float64
		var assigned, available bool
		for _, w := range s.workers {
			if w.scheduler == g.scheduler && !w.draining {
				seconds += w.scheduler.RemovalSeconds(w.id)
				assigned, available = true, available || w.serves(now)
			}
		}
		if available {
			demand.Servers++
			availableIn[groupOf[s]]++
		}
		if assigned {
			removals = append(removals, removal{s, seconds, available})
		}
	}
	others := slices.DeleteFunc(slices.Clone(removals), func(r removal) bool {
		return r.available && groupOf[r.server] != "" && availableIn[groupOf[r.server]] == 1
	})
	if len(others) > 0 {
		removals = others
	}
	for _, r := range removals {
		// Of equals, the newest goes.
		if demand.Cheapest == "" || r.seconds <= demand.RemovalSeconds {
			demand.Cheapest, demand.RemovalSeconds = r.server.URL, r.seconds
		}
	}
	return len(seen)
}
