package scheduler

import (
	"math"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// This file asks the gates about each worker, and weighs their verdicts with the policy's costs.
// The scenarios are those of TestHolding, in internal/lab/simulate.
const (
	// Running and idle contexts may fill this share of a cache. Scenario: agents.
	fillShare = 0.9

	// An answer that is pushed past its limit weighs this many seconds of the policy's cost. Scenario: tight_limits.
	harmPrice = 10.0
	// It weighs more to a request that is late anyway. Scenario: long_prefills.
	lateHarmPrice = 50.0
	// Missing its own limit counts as this many answers. So does being forced on a worker,
	// and each second that it would then wait there. Scenario: longest_wait.
	missHarm = 0.5
)

// A verdict is what the gates say of one worker.
type verdict struct {
	reason record.HoldReason
	// harm is in answers, and counts the request's own if it would be late there.
	harm, prefillSeconds float64
	// busySeconds is the prefill that the worker has, and waitSeconds adds that of the held requests ahead.
	busySeconds, waitSeconds float64
	// forced says that the worker is open only because the request has waited long enough.
	forced bool
}

// endsBefore compares two holds. Only a wait for prefills has a known end.
func (v verdict) endsBefore(other verdict) bool {
	if v.reason != other.reason {
		return v.reason == record.HeldForPrefills || other.reason == record.HeldForMemory
	}
	return v.waitSeconds < other.waitSeconds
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
	if t.bulk {
		first = s.warmest(r, first)
	}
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
		closed := v.reason == record.HeldForMemory || t.bulk && v.reason != record.NotHeld
		if n == 0 && closed && v.reason != record.HeldForClass {
			// A copy on a busy worker would only fill that too. Scenario: full_pools.
			leastMatch = s.candidates[i].MatchedTokens - r.Prompt.Tokens()/2
		}
		cost := costs[i] + s.eligible[i].aheadIn(wait.Review) + price*v.harm
		if v.forced {
			cost += price * missHarm * (1 + v.waitSeconds)
		}
		if !closed && (n == 0 || cost < least) {
			best, bestVerdict, least = s.eligible[i], v, cost
		} else if closed && math.IsInf(least, 1) && v.endsBefore(bestVerdict) {
			best, bestVerdict = s.eligible[i], v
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
			continue
		}
		s.leftOut = append(s.leftOut, leftOut{w, record.ExcludedBusy})
		if v.endsBefore(held) {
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
	if w.refuses(r.Prompt.Tokens()) || w.poolKnown && r.Prompt.Tokens() > max(w.poolTokens, c.CapacityTokens) {
		return v // no wait would make it fit, and agents compact their history on the worker's refusal
	}
	if !t.passesMemory || wait.Held > 0 {
		if !s.hasRoom(r, wait, candidate) {
			if !t.passesMemory {
				return verdict{reason: record.HeldForMemory}
			}
			v.forced = true
		}
	}
	v.busySeconds = max(0, w.freeAt-o.at)
	if t.yields {
		// A worker may start on a prompt later than planned, as when it runs all the requests that it can.
		v.busySeconds = max(v.busySeconds, float64(c.QueuedTokens)*c.SecondsPerToken, w.backgroundUntil-o.at)
	}
	v.waitSeconds = v.busySeconds + w.aheadIn(wait.Review)
	if t.slo == (SLO{}) && !t.yields && w.limited == 0 {
		return v
	}
	v.prefillSeconds = w.prefillOf(r, c.SecondsPerToken, c.MatchedTokens)
	v.harm = s.harm(w, o.at, w.freeAfter(o.at, v.prefillSeconds)-max(o.at, w.freeAt), t.bulk)
	switch {
	case t.bulk && (v.harm > t.allowedHarm || s.evictsForBulk(r, candidate)):
		v.reason = record.HeldForClass
	case t.bulk && !s.leavesRoom(r, wait, candidate):
		v.reason = record.HeldForMemory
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
	added := s.addedTokens(r, wait, candidate)
	switch {
	case !w.poolKnown, added < w.smallTokens(), wait.isResident(s.lastingMatch(candidate)):
		return true
	case c.Open == 0:
		if added = r.Prompt.Tokens(); c.ReservedTokens < w.smallTokens() || added > c.CapacityTokens {
			return true
		}
	}
	needed := float64(c.RunningTokens+added) + s.request.MeanOutputTokens*float64(c.Open+1)/2
	// A worker that is seen to keep less than its pool can still run a pool's worth.
	if needed > float64(max(w.poolTokens, c.CapacityTokens)) {
		return false
	}
	// Holding a request that is unlikely to stay would only put off its evictions.
	if wait.lineage.turn == firstTurn && !r.QuotesAnswer && r.Class != record.ClassBulk && s.contexts.fewStay() {
		return true
	}
	// Idle contexts may be in host memory.
	return c.ReservedTokens < w.smallTokens() || needed+float64(c.ReservedTokens) <= fillShare*float64(s.index.Usage(w.slot).CapacityTokens)
}

// addedTokens is the part of a prompt that is not in use on a worker already.
func (s *Scheduler) addedTokens(r *Request, wait *Wait, candidate int) int {
	inUse := min(s.candidates[candidate].MatchedTokens, wait.lineage.shared)
	if s.request.PrefixOpen > 0 {
		inUse = max(inUse, s.predictions[s.eligible[candidate].slot].tokens)
	}
	return r.Prompt.Tokens() - inUse
}

// aheadIn keeps the held requests from all waiting for one worker. Scenario: short_prefills.
func (w *worker) aheadIn(review uint64) float64 {
	if review == w.review {
		return w.ahead
	}
	return 0
}
