package scheduler

import (
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// Two gates stand before the policy. The memory gate holds a cold request that would evict contexts
// in use. The stall gate holds a prefill that would push running answers past their limits.
//
// Their times are in turnovers: the time that a worker takes to prefill its whole pool.
var (
	fillShare     = tune("fill", 0.9)
	residentShare = tune("resident", 0.5)
	calmBacklog   = tune("calm", 0.04)
	holdStretch   = tune("stretch", 32)
	workWeight    = tune("sjf", 10)

	stallTurnovers  = tune("stallhold", 2)
	windowTurnovers = tune("window", 0.006)
	leastHarm       = tune("h0", 0.1)
	mostHarm        = tune("h1", 0.8)
	harmPrice       = tune("price", 10)
	lateHarmPrice   = tune("lateprice", 50)
	missHarm        = tune("miss", 0.5)
	waitPrice = tune("wp", 1)
	own = tune("own", 1)
	copies = tune("copies", 1)
 sib = tune("sib", 1)
 ahd = tune("ahead", 1)
	floorSteps     = tune("floor", 4)
)

const (
	// An Offer's Effort.
	offerEffort, workerEffort, blockEffort, riskEffort = 1000, 100, 2, 4

	// Other routers are taken to hold as much as this one, for each request that they place.
	// Its share of the placements spans about this many, and is at least leastOwnShare.
	ownSharePlacements, leastOwnShare = 256, 1.0 / 64
)

// Gates configures holding. The zero value turns it off.
type Gates struct {
	On bool
	// SLO is that of the requests that bring none.
	SLO SLO
}

// SetGates changes how Offer decides.
func (s *Scheduler) SetGates(gates Gates) {
	s.gates = gates
	if !gates.On {
		s.contexts, s.gates.SLO = nil, SLO{}
		for _, w := range s.workers {
			w.reservation = nil
		}
	} else if s.contexts == nil {
		s.contexts = newContexts()
	}
}

// A Wait is one request's state at the gates. Give Offer the same one each time.
type Wait struct {
	// The caller sets these before each Offer.

	// Waited is the request's time in the router so far, and Held the part of it at the gates.
	Waited, Held time.Duration
	// Overdue requests are placed whatever the gates say.
	Overdue bool
	// HeldSeconds sums the WorkSeconds of the held requests.
	HeldSeconds float64
	// Review numbers the pass over the held requests. In one pass, those offered first have the first call on a worker.
	// It is zero for a request that has just come.
	Review uint64

	// Offer sets the rest.

	// Reason is why the request is held. If it was placed, Forced says that its time was up.
	Reason record.HoldReason
	Forced bool
	// Late says that it can no longer have its first token in time.
	Late bool
	// WorkSeconds is its prefill on the worker that has most of it.
	WorkSeconds float64
	// HandicapSeconds is added to its time of arrival, to order the held requests.
	HandicapSeconds float64
	// NextBlock is the same for requests that each other's prefill would help. It is zero if there is little to prefill.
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
	// A request that passes one gate does so because it has waited long enough.
	passesMemory, passesStalls bool
	allowedHarm, windowSeconds float64
}

// A verdict is what the gates say of one worker.
type verdict struct {
	reason record.HoldReason
	// harm is in answers, and counts the request's own if it would be late there.
	harm, prefillSeconds, waitSeconds float64
	// forced says that the worker is open only because the request has waited long enough.
	forced bool
}

// Offer is Place for a request that may be held. If it is, Offer returns nil and sets the wait's Reason.
func (s *Scheduler) Offer(now time.Time, r Request, wait *Wait) *Lease {
	wait.Reason, wait.ReadyIn, s.risksWeighed = record.NotHeld, 0, 0
	defer func() {
		wait.Effort = offerEffort + workerEffort*len(s.workers) + blockEffort*r.Prompt.Tokens()/blockTokens + riskEffort*s.risksWeighed
	}()
	o, found := s.survey(now, &r)
	if !found {
		return nil
	}
	if s.contexts == nil || r.Prompt.Tokens() == 0 {
		return s.commit(&o, &r, s.choose(&o), nil)
	}
	t := s.termsFor(&o, &r, wait)
	best, v := s.bestWorker(&o, &r, wait, &t)
	if v.reason == record.NotHeld {
		wait.Forced = v.forced
		return s.commit(&o, &r, best, wait)
	}
	wait.Reason = v.reason
	if v.reason != record.HeldForMemory && !wait.Late {
		best.ahead, best.review = best.aheadIn(wait.Review)+v.prefillSeconds, wait.Review
	}
	if v.reason == record.HeldForPrefills {
		wait.ReadyIn = time.Duration(max(0, best.freeAt-t.windowSeconds-o.at) * float64(time.Second))
	}
	return nil
}

func (w *worker) aheadIn(review uint64) float64 {
	if review == w.review && ahd > 0 {
		return w.ahead
	}
	return 0
}

// termsFor also brings the wait up to date with the workers' caches.
func (s *Scheduler) termsFor(o *offer, r *Request, wait *Wait) terms {
	prompt, longest, queued := r.Prompt.Tokens(), 0, 0
	for i := range s.candidates {
		longest, queued = max(longest, s.candidates[i].MatchedTokens), queued+s.candidates[i].QueuedTokens
	}
	s.findContext(r, wait, longest)

	t := terms{slo: r.SLO.or(s.gates.SLO)}
	pace, turnover := s.typicalPace(), s.turnoverSeconds()
	waited, held, limit := wait.Waited.Seconds(), wait.Held.Seconds(), t.slo.FirstToken.Seconds()
	wait.WorkSeconds = prefillSeconds(pace, prompt, longest)
	wait.Late = limit > 0 && waited+wait.WorkSeconds > limit
	wait.HandicapSeconds = workWeight * wait.WorkSeconds
	if limit > 0 {
		wait.HandicapSeconds = wait.WorkSeconds
	}
	if prompt-longest > 8*blockTokens && sib > 0 {
		wait.NextBlock = r.Prompt.PrefixKey(longest + 4*blockTokens)
	}

	// Evictions do little harm while the workers have time to recompute them, so the wait follows the backlog.
	backlog := (wait.HeldSeconds/max(leastOwnShare, s.ownShare.value) + float64(queued)*pace) / float64(len(s.candidates))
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
	t.allowedHarm, t.windowSeconds = leastHarm+(mostHarm-leastHarm)*min(1, used), windowTurnovers*turnover
	return t
}

// findContext sets the wait's lineage, and its context for as long as a worker has that.
func (s *Scheduler) findContext(r *Request, wait *Wait, longest int) {
	// A fork that was running when the request came may have left one since.
	if !wait.known || wait.context == nil && 2*longest > r.Prompt.Tokens()+wait.lineage.shared {
		wait.context = s.contexts.find(r)
		if !wait.known || wait.context != nil {
			wait.known, wait.lineage = true, s.contexts.lineageOf(r, wait.context, longest)
		}
	}
	if wait.context != nil && !wait.isResident(longest) {
		s.contexts.resume(wait.context)
		wait.context = nil
	}
}

func (wait *Wait) isResident(matchedTokens int) bool {
	return wait.context != nil && float64(matchedTokens-wait.context.shared) >= residentShare*float64(wait.context.tokens)
}

func (s *Scheduler) turnoverSeconds() float64 {
	return float64(s.workers[0].poolTokens) * s.typicalPace()
}

// bestWorker returns the worker that the request should go to, or wait for.
func (s *Scheduler) bestWorker(o *offer, r *Request, wait *Wait, t *terms) (*worker, verdict) {
	if o.bound != nil {
		i, _ := find(s.eligible, o.bound.id)
		return o.bound, s.judge(o, r, wait, t, i)
	}
	policy, weighsCosts := s.policy.(costingPolicy)
	if !weighsCosts {
		return s.bestOpenWorker(o, r, wait, t)
	}
	picked, costs := s.choose(o), policy.Costs()
	if len(costs) != len(s.eligible) {
		return s.bestOpenWorker(o, r, wait, t)
	}
	price := harmPrice
	if wait.Late {
		price = lateHarmPrice
	}
	// The policy's own choice goes first, since it has broken the ties.
	first, _ := find(s.eligible, picked.id)
	best, bestVerdict, least := picked, verdict{reason: record.HeldForMemory}, math.Inf(1)
	leastMatch := 0
	for n := range s.eligible {
		i := (first + n) % len(s.eligible)
		if n > 0 && !(costs[i] < least) {
			continue
		}
		if c := &s.candidates[i]; c.MatchedTokens < leastMatch && c.Open > 0 {
			continue
		}
		v := s.judge(o, r, wait, t, i)
		if n == 0 && v.reason == record.HeldForMemory && copies > 0 {
			// A copy on a busy worker would only fill that too. Scenario: TestHolding/full_pools.
			leastMatch = s.candidates[i].MatchedTokens - r.Prompt.Tokens()/2
		}
		cost := costs[i] + s.eligible[i].aheadIn(wait.Review) + price*v.harm
		if v.forced {
			cost += price * missHarm * (1 + waitPrice*v.waitSeconds)
		}
		if v.reason != record.HeldForMemory && (n == 0 || cost < least) {
			best, bestVerdict, least = s.eligible[i], v, cost
		}
	}
	if o.reason == policies.ReasonCacheHit && s.predictions[best.slot].tokens < s.predictions[picked.slot].tokens {
		o.reason = policies.ReasonImbalance
	}
	return best, bestVerdict
}

// bestOpenWorker serves a policy that tells no costs. It is asked only if the request can go, about the workers that it can go to.
func (s *Scheduler) bestOpenWorker(o *offer, r *Request, wait *Wait, t *terms) (*worker, verdict) {
	nearest, held, open, forced := s.eligible[0], verdict{reason: record.HeldForMemory}, 0, true
	for i, w := range s.eligible {
		v := s.judge(o, r, wait, t, i)
		if v.reason == record.NotHeld {
			s.eligible[open], s.candidates[open] = w, s.candidates[i]
			open, forced = open+1, forced && v.forced
		} else if held.reason == record.HeldForMemory || v.reason != record.HeldForMemory && v.waitSeconds < held.waitSeconds {
			nearest, held = w, v
		}
	}
	if open == 0 {
		return nearest, held
	}
	s.eligible, s.candidates = s.eligible[:open], s.candidates[:open]
	return s.choose(o), verdict{forced: forced && wait.Held > 0}
}

func (s *Scheduler) judge(o *offer, r *Request, wait *Wait, t *terms, candidate int) (v verdict) {
	w, c := s.eligible[candidate], &s.candidates[candidate]
	if !t.passesMemory || wait.Held > 0 {
		if !s.hasRoom(r, wait, candidate) {
			if !t.passesMemory {
				return verdict{reason: record.HeldForMemory}
			}
			v.forced = true
		}
	}
	v.waitSeconds = max(0, w.freeAt-o.at) + w.aheadIn(wait.Review)
	if t.slo == (SLO{}) && len(w.guarded) == 0 {
		return v
	}
	v.prefillSeconds = prefillSeconds(c.SecondsPerToken, r.Prompt.Tokens(), c.MatchedTokens)
	v.harm = s.harm(w, o.at, w.freeAfter(o.at, v.prefillSeconds)-max(o.at, w.freeAt))
	switch {
	case v.waitSeconds > t.windowSeconds:
		v.reason = record.HeldForPrefills
	case v.harm > t.allowedHarm:
		v.reason = record.HeldForAnswers
	}
	if t.passesStalls && v.reason != record.NotHeld {
		v.reason, v.forced = record.NotHeld, true
	}
	if limit := t.slo.FirstToken.Seconds(); limit > 0 && !wait.Late && wait.Waited.Seconds()+v.waitSeconds+v.prefillSeconds > limit {
		v.harm += missHarm
	}
	return v
}

// hasRoom reports whether the request can run on a worker without evicting what others need.
func (s *Scheduler) hasRoom(r *Request, wait *Wait, candidate int) bool {
	w, c := s.eligible[candidate], &s.candidates[candidate]
	inUse := min(c.MatchedTokens, wait.lineage.shared)
	if s.request.PrefixOpen > 0 {
		inUse = max(inUse, s.predictions[w.slot].tokens)
	}
	added := r.Prompt.Tokens() - inUse
	switch {
	case !w.poolKnown, added < w.smallTokens(), wait.isResident(c.MatchedTokens):
		return true
	case c.Open == 0:
		// The worker judges a prompt that is too long for it.
		if added = r.Prompt.Tokens(); c.ReservedTokens < w.smallTokens() || added > c.CapacityTokens {
			return true
		}
	}
	needed := float64(c.RunningTokens+added) + s.request.MeanOutputTokens*float64(c.Open+1)/2
	if needed > float64(c.CapacityTokens) {
		return false
	}
	// Idle contexts may be in host memory.
	return c.ReservedTokens < w.smallTokens() || needed+float64(c.ReservedTokens) <= fillShare*float64(s.index.Usage(w.slot).CapacityTokens)
}

// noteAtGates tells the gates of a new lease, whether it came through them or not.
func (s *Scheduler) noteAtGates(l *Lease, r *Request, at float64, wait *Wait) {
	if !wait.known {
		s.findContext(r, wait, max(l.LongestMatch, l.MatchedTokens))
	}
	s.contexts.resume(wait.context)
	s.beginTurn(l, r, wait.lineage)
	l.SLO = r.SLO.or(s.gates.SLO).after(wait.Waited)
	s.planPrefill(l, at)
	if l.mirrored && own > 0 {
		s.ownShare.add(0)
	} else {
		s.ownShare.add(1)
	}
}
