package scheduler

import (
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Two gates stand before the policy. The memory gate holds a cold request that would evict contexts
// in use. The stall gate holds a prefill that would push running answers past their limits.
//
// Their times are in turnovers: the time that a worker takes to prefill its whole pool.
// The scenarios are those of TestHolding, in internal/lab/simulate.
const (
	// A request that still has this share of its context on a worker is not cold there. Scenario: agents.
	residentShare = 0.5
	// The wait for memory is this many times the workers' backlog of prefills. Scenario: agents.
	holdStretch = 32
	// This much of the backlog does not count. Scenario: time_to_spare.
	calmBacklog = 0.04

	// The wait for answers may always be this long. Scenario: tight_limits.
	stallTurnovers = 2
	// A prefill may be expected to push this many answers past their limits. Scenario: short_prefills.
	leastHarm = 0.1
	// That rises to this as its own time runs out, since its own miss would cost a whole answer. Scenario: short_prefills.
	mostHarm = 0.4
	// A worker with more prefill than this before it gets no more. Scenario: short_prefills.
	windowTurnovers = 0.006

	// An Offer's Effort.
	offerEffort, workerEffort, blockEffort, riskEffort = 1000, 100, 2, 4

	// Other routers are taken to hold as much as this one, for each request that they place.
	// Its share of the placements spans about this many, and is at least leastOwnShare. Scenario: agents_on_replicas.
	ownSharePlacements, leastOwnShare = 256, 1.0 / 64
)

// Gates configures holding. The zero value turns it off.
type Gates struct {
	On bool
	// PrefillOnly workers run no answers for a prefill to stall.
	PrefillOnly bool
	// SLO is that of the requests that bring none.
	SLO SLO
}

// SetGates changes how Offer decides.
func (s *Scheduler) SetGates(gates Gates) {
	s.gates = gates
	if !gates.On {
		s.contexts, s.bulkContexts, s.gates.SLO = nil, nil, SLO{}
		for _, w := range s.workers {
			w.reservations = reservations{}
		}
	} else if s.contexts == nil {
		s.contexts, s.bulkContexts = newContexts(), newContexts()
	}
}

// A Wait is one request's state at the gates. Give Offer the same one each time.
type Wait struct {
	// The caller sets these before each Offer.

	// Waited is the request's time in the router so far, and Held the part of it at the gates.
	Waited, Held time.Duration
	// Overdue requests are placed whatever the gates say.
	Overdue bool
	// Review numbers the pass over the held requests. In one pass, those offered first have the first call on a worker.
	Review uint64

	// Offer sets the rest.

	// Reason is why the request is held. If it was placed, Forced says that its time was up.
	Reason record.HoldReason
	Forced bool
	// Late says that it can no longer have its first token in time.
	Late bool
	// WorkSeconds is its prefill on the worker that has most of it.
	WorkSeconds float64
	// Cold is the share of its prompt that no worker has.
	Cold float64
	// NextBlock is the same for bulk requests that each other's prefill would help. It is zero if there is little to prefill.
	NextBlock uint64
	// ReadyIn, if not zero, is when its worker will have got through its prefills.
	ReadyIn time.Duration
	// Effort is roughly the nanoseconds that the Offer took. It is counted, so that a simulation repeats.
	Effort int

	known   bool
	lineage lineage
	context *idleContext
}

// terms are what the gates ask of the workers for one request.
type terms struct {
	slo SLO
	// bulk goes to any worker that is open to it, and never passes a gate for having waited.
	bulk, yields bool
	// A request that passes one gate does so because it has waited long enough.
	passesMemory, passesStalls bool
	allowedHarm, windowSeconds float64
}

// Offer is Place for a request that may be held. If it is, Offer returns nil and sets the wait's Reason.
func (s *Scheduler) Offer(now time.Time, r *Request, wait *Wait) *Lease {
	wait.Reason, wait.ReadyIn, wait.NextBlock, s.risksWeighed = record.NotHeld, 0, 0, 0
	defer func() {
		wait.Effort = offerEffort + workerEffort*len(s.workers) + blockEffort*r.Prompt.Tokens()/blockTokens + riskEffort*s.risksWeighed
	}()
	o, found := s.survey(now, r)
	if !found {
		return nil
	}
	if s.contexts == nil || r.Prompt.Tokens() == 0 && r.Class != record.ClassBulk {
		return s.commit(&o, r, s.choose(&o), nil)
	}
	t := s.termsFor(&o, r, wait)
	best, v := s.bestWorker(&o, r, wait, &t)
	if v.reason == record.NotHeld {
		wait.Forced = v.forced
		return s.commit(&o, r, best, wait)
	}
	wait.Reason = v.reason
	if v.reason != record.HeldForMemory && !wait.Late && !t.bulk {
		best.ahead, best.review = best.aheadIn(wait.Review)+v.prefillSeconds, wait.Review
	}
	if v.reason == record.HeldForPrefills {
		wait.ReadyIn = time.Duration(max(0, v.busySeconds-t.windowSeconds) * float64(time.Second))
	}
	return nil
}

// termsFor also brings the wait up to date with the workers' caches.
func (s *Scheduler) termsFor(o *offer, r *Request, wait *Wait) terms {
	prompt, longest, queued := r.Prompt.Tokens(), 0, 0
	for i := range s.candidates {
		longest, queued = max(longest, s.lastingMatch(i)), queued+s.candidates[i].QueuedTokens
	}
	s.findContext(r, wait, longest)

	s.noteClass(r.Class, o.at, o.turnoverSeconds)
	t := terms{slo: s.sloOf(r), bulk: r.Class == record.ClassBulk, yields: s.yields(r.Class, o.at)}
	pace, turnover := s.typicalPace(), o.turnoverSeconds
	waited, held, limit := wait.Waited.Seconds(), wait.Held.Seconds(), t.slo.FirstToken.Seconds()
	wait.WorkSeconds = prefillSeconds(pace, prompt, longest)
	wait.Late = limit > 0 && waited+wait.WorkSeconds > limit
	wait.Cold = 1 - float64(longest)/float64(max(1, prompt+r.UnreadTokens))
	t.allowedHarm, t.windowSeconds = leastHarm, windowTurnovers*turnover
	if t.bulk {
		if prompt-longest > 8*blockTokens {
			wait.NextBlock = r.Prompt.PrefixKey(longest + 4*blockTokens)
		}
		t.passesMemory, t.passesStalls = wait.Overdue, wait.Overdue
		return t
	}

	// Evictions do little harm while the workers have time to recompute them, so the wait follows the backlog.
	backlog := (s.HeldSeconds(r.Class)/max(leastOwnShare, s.ownShare.value) + float64(queued)*pace) / float64(len(s.candidates))
	memoryHold := holdStretch * (backlog - calmBacklog*turnover)
	if memoryHold > 0 && s.poolPace.count+s.shortPace.count == 0 {
		memoryHold = math.Inf(1) // the pace is still a guess
	}
	stallHold := max(memoryHold, stallTurnovers*turnover)
	t.passesMemory, t.passesStalls = wait.Overdue || held >= memoryHold, wait.Overdue || held >= stallHold

	used := held / stallHold
	if limit > 0 && !wait.Late {
		used = waited / (limit - wait.WorkSeconds)
	}
	t.allowedHarm += (mostHarm - leastHarm) * min(1, used)
	return t
}

// findContext sets the wait's lineage, and its context for as long as a worker has that.
func (s *Scheduler) findContext(r *Request, wait *Wait, longest int) {
	contexts := s.contextsOf(r.Class)
	// A fork that was running when the request came may have left one since.
	if !wait.known || wait.context == nil && 2*longest > r.Prompt.Tokens()+wait.lineage.shared {
		wait.context = contexts.find(r)
		if !wait.known || wait.context != nil {
			wait.known, wait.lineage = true, contexts.lineageOf(r, wait.context, longest)
		}
	}
	if wait.context != nil && !wait.isResident(longest) {
		contexts.resume(wait.context)
		wait.context = nil
	}
}

// lastingMatch is what a candidate will still have of the prompt when it gets to it.
func (s *Scheduler) lastingMatch(candidate int) int {
	return max(0, s.candidates[candidate].MatchedTokens-s.predictions[s.eligible[candidate].slot].doomedTokens)
}

func (wait *Wait) isResident(matchedTokens int) bool {
	return wait.context != nil && float64(matchedTokens-wait.context.shared) >= residentShare*float64(wait.context.tokens)
}

// turnoverSeconds goes by the eligible workers that have told their pools, if any has.
func (s *Scheduler) turnoverSeconds() float64 {
	tokens, known := 0, 0
	for _, w := range s.eligible {
		if w.poolKnown {
			tokens, known = tokens+w.poolTokens, known+1
		}
	}
	if known == 0 {
		tokens, known = index.DefaultCapacityTokens, 1
	}
	return float64(tokens/known) * s.typicalPace()
}

// noteAtGates tells the gates of a new lease, whether it came through them or not.
func (s *Scheduler) noteAtGates(l *Lease, r *Request, at float64, wait *Wait) {
	if !wait.known {
		s.findContext(r, wait, max(l.LongestMatch, l.MatchedTokens))
	}
	s.contextsOf(r.Class).resume(wait.context)
	s.beginTurn(l, r, wait.lineage)
	l.SLO = s.sloOf(r).after(wait.Waited)
	s.planPrefill(l, r, at)
	if l.mirrored {
		s.ownShare.add(0)
		s.noteClass(r.Class, at, s.turnoverSeconds())
	} else {
		s.ownShare.add(1)
	}
}
