package dashboard

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/roster"
)

// Time is counted in steps from the start. The fleet's last hour is kept, in about
// 1.5 MB (at most 7), and each worker's last minute, in 1.1 KB.
const (
	step        = 5 * time.Second
	fleetSteps  = int(time.Hour / step)
	workerSteps = int(time.Minute / step)
	// A worker that has had no request for a minute is forgotten, and frees its place.
	maxWorkers = 16384
)

// Traffic remembers recent requests, as sums.
type Traffic struct {
	started time.Time
	// mu guards the values in these too.
	classes, tenants, groups breakdown

	mu      sync.Mutex
	fleet   [fleetSteps]stamped[tally]
	workers map[string]*workerHistory
	// latest is the newest step that a request has ended or had its first token in.
	latest int
}

// stamped is a slot of a ring, with the step that it now holds.
type stamped[T any] struct {
	step  int
	tally T
}

// at returns the tally of a step, which replaces that of an older one.
func (s *stamped[T]) at(step int) *T {
	if s.step != step {
		*s = stamped[T]{step: step}
	}
	return &s.tally
}

type workerHistory struct {
	slots  [workerSteps]stamped[workerTally]
	latest int
}

// NewTraffic returns a Traffic whose history begins now.
func NewTraffic(now time.Time) *Traffic {
	return &Traffic{
		started: now, workers: make(map[string]*workerHistory),
		classes: newBreakdown(len(record.ClassNames)), tenants: newBreakdown(roster.MaxTenants), groups: newBreakdown(roster.MaxGroups),
	}
}

func (t *Traffic) stepAt(when time.Time) int { return int(max(0, when.Sub(t.started)) / step) }

// advance returns the fleet's tally of the newest step.
func (t *Traffic) advance(now time.Time) *tally {
	if current := t.stepAt(now); current > t.latest {
		t.latest = current
		maps.DeleteFunc(t.workers, func(_ string, w *workerHistory) bool { return w.latest <= current-workerSteps })
	}
	return t.fleet[t.latest%fleetSteps].at(t.latest)
}

// ObserveFirstToken counts a stream's TimeToFirstToken, which Observe leaves out.
func (t *Traffic) ObserveFirstToken(request *record.Request) {
	wait, last := request.TimeToFirstToken, &request.Attempts[len(request.Attempts)-1]
	t.mu.Lock()
	defer t.mu.Unlock()
	fleet, computing := t.advance(request.Arrived.Add(wait)), cmp.Or(last.Prefill, last)
	t.credit(computing.Worker, &workerTally{firstToken: ratio{max(0, wait-computing.Began).Seconds(), 1}})
	t.classes.Find(request.Class.String()).at(t.latest).firstToken.add(wait)
	if request.Class != record.ClassBulk {
		fleet.firstToken.add(wait)
		t.tenants.Find(request.Tenant).at(t.latest).firstToken.add(wait)
		t.groups.Find(request.Group).at(t.latest).firstToken.add(wait)
	}
}

// Observe counts a finished request.
func (t *Traffic) Observe(request *record.Request) {
	ended := request.Arrived.Add(request.Duration)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(ended).observe(request)
	t.classes.Count(request.Class.String(), ended).at(t.latest).observe(request)
	t.tenants.Count(request.Tenant, ended).at(t.latest).observe(request)
	t.groups.Count(request.Group, ended).at(t.latest).observe(request)
	for i := range request.Attempts {
		for leg := &request.Attempts[i]; leg != nil; leg = leg.Prefill {
			seen := workerTally{attempts: 1}
			if leg.Verdict == record.VerdictFault {
				seen.faults = 1
			}
			if computedPrompt := i == len(request.Attempts)-1 && leg.Prefill == nil; computedPrompt {
				seen.hits = hitsOf(request)
			}
			t.credit(leg.Worker, &seen)
		}
	}
}

func (t *Traffic) credit(worker string, seen *workerTally) {
	history := t.workers[worker]
	if history == nil {
		if len(t.workers) >= maxWorkers {
			return
		}
		history = new(workerHistory)
		t.workers[worker] = history
	}
	history.latest = t.latest
	history.slots[t.latest%workerSteps].at(t.latest).merge(seen)
}

// sum covers the steps from first to last, both included.
func (t *Traffic) sum(first, last int) (sum tally) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for at := first; at <= last; at++ {
		if slot := &t.fleet[at%fleetSteps]; slot.step == at {
			sum.merge(&slot.tally)
		}
	}
	return sum
}

func (t *Traffic) lastMinute(worker string, now time.Time) (sum workerTally) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if history := t.workers[worker]; history != nil {
		for i := range history.slots {
			if slot := &history.slots[i]; slot.step > t.stepAt(now)-workerSteps {
				sum.merge(&slot.tally)
			}
		}
	}
	return sum
}
