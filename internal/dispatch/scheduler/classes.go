package scheduler

import (
	"math"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A worker serves its queue in order, so a class has priority only if the lower ones wait in the router.
// Bulk always does. The scenarios are those of TestPriority, in internal/lab/simulate.
const (
	// A class counts as in use for this many turnovers after its last request.
	classTurnovers = 4

	// Bulk may fill this share of a pool, so that a long prompt of a higher class finds room. Scenario: long_prompts.
	bulkShare = 0.75
	// Short prompts keep away from workers that are busy with bulk, which leaves those to it. A prompt is long if
	// fewer than this fill a pool, and then it had better stall bulk than wait behind another. Scenario: long_prompts.
	longPromptsPerPool = 16
	// An answer with no limit of its own is kept from bulk to this many times an idle worker's step. Scenario: short_chats.
	unlimitedSteps = 4
	// Bulk spares a context for as long as it has this chance of being used soon. Scenario: long_pauses.
	sparedChance = 0.5
)

// classes is what the gates know of each class.
type classes struct {
	// usedUntil is when it stops counting as in use.
	usedUntil record.ByClass[float64]
	// held counts its requests that wait for memory, and heldSeconds sums their prefills.
	held        record.ByClass[int]
	heldSeconds record.ByClass[float64]
}

// CountHeld adds a request that waits for memory, or with -1 takes it out.
func (s *Scheduler) CountHeld(class record.Class, workSeconds float64, change int) {
	i := class.Index()
	s.held[i] += change
	s.heldSeconds[i] += float64(change) * workSeconds
	if s.held[i] == 0 {
		s.heldSeconds[i] = 0 // drops rounding errors
	}
}

// HeldSeconds sums the prefills of the requests of this class and above that wait for memory.
func (s *Scheduler) HeldSeconds(from record.Class) (seconds float64) {
	for _, held := range s.heldSeconds[from.Index():] {
		seconds += held
	}
	return seconds
}

// yields reports whether a class must keep the workers' queues short for others.
func (s *Scheduler) yields(class record.Class, at float64) bool {
	for _, until := range s.usedUntil[class.Index()+1:] {
		if at < until {
			return true
		}
	}
	return class == record.ClassBulk
}

func (s *Scheduler) noteClass(class record.Class, at, turnoverSeconds float64) {
	s.usedUntil[class.Index()] = at + classTurnovers*turnoverSeconds
}

func (s *Scheduler) sloOf(r *Request) SLO {
	if r.Class == record.ClassBulk {
		return SLO{}
	}
	return r.SLO.or(s.gates.SLO)
}

// contextsOf keeps bulk apart, or a large job would crowd out the others' contexts and their statistics.
func (s *Scheduler) contextsOf(class record.Class) *contexts {
	if class == record.ClassBulk {
		return s.bulkContexts
	}
	return s.contexts
}

// describeBulk corrects the candidates for the request's class.
func (s *Scheduler) describeBulk(r *Request) {
	if s.contexts == nil {
		return
	}
	for i, w := range s.eligible {
		if c := &s.candidates[i]; r.Class == record.ClassBulk {
			c.ReservedTokens += int(s.bulkContexts.reserved(w.bulkReservation))
		} else if w.bulk > 0 && r.Prompt.Tokens()-c.MatchedTokens > w.poolTokens/longPromptsPerPool {
			c.Open, c.Busy = c.Open-w.bulk+1, c.Busy*(1-float64(w.bulk)/float64(w.open))
		}
	}
}

// warmest replaces the policy's choice for bulk, which is in no hurry, if that would make a copy.
// An idle worker may still make one. Scenario: shared_documents.
func (s *Scheduler) warmest(r *Request, picked int) (candidate int) {
	for i := range s.candidates {
		if s.candidates[i].MatchedTokens > s.candidates[candidate].MatchedTokens {
			candidate = i
		}
	}
	if c := &s.candidates[picked]; c.Open == 0 || c.MatchedTokens >= s.candidates[candidate].MatchedTokens-r.Prompt.Tokens()/2 {
		return picked
	}
	return candidate
}

// leavesRoom reports whether a worker can take a bulk request, and still start a long prompt at once.
func (s *Scheduler) leavesRoom(r *Request, wait *Wait, candidate int) bool {
	w, c := s.eligible[candidate], &s.candidates[candidate]
	needed := float64(c.RunningTokens+s.addedTokens(r, wait, candidate)) + s.request.MeanOutputTokens*float64(c.Open+1)/2
	return !w.poolKnown || c.Open == 0 || needed <= bulkShare*float64(max(w.poolTokens, c.CapacityTokens))
}

// evictsForBulk reports whether a bulk request would take memory that a higher class has, or waits for.
func (s *Scheduler) evictsForBulk(r *Request, candidate int) bool {
	// A hit counts too, since it moves older tokens ahead of a context.
	added := float64(r.Prompt.Tokens()) + s.request.MeanOutputTokens
	return s.HeldSeconds(record.ClassDefault) > 0 || added > s.tokensBeforeEviction(s.eligible[candidate])
}

// tokensBeforeEviction is how many more a worker can take before it evicts a context that bulk must spare.
// The least recently used goes first, so all that has been used since the oldest one counts.
func (s *Scheduler) tokensBeforeEviction(w *worker) float64 {
	r := w.reservation
	for r != nil && r.spared.Len() > 0 {
		oldest := r.spared.Front().Value.(*idleContext)
		// The other sessions' turns put their whole contexts behind it.
		used, usage := int(w.usedTokens-oldest.usedTokens), s.index.Usage(w.slot)
		if s.contexts.returns[oldest.turn][oldest.bin] >= sparedChance && used < usage.CapacityTokens {
			return fillShare*float64(usage.CapacityTokens) - float64(used+r.sparedTokens+usage.ClaimedTokens)
		}
		oldest.stopSparing()
	}
	return math.Inf(1)
}

func (idle *idleContext) stopSparing() {
	if idle.spared != nil {
		idle.owner.spared.Remove(idle.spared)
		idle.spared, idle.owner.sparedTokens = nil, idle.owner.sparedTokens-idle.tokens
	}
}
