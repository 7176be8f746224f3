package scheduler

import (
	"cmp"
	"container/list"
	"math"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/slowness"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A prefill stops every answer on its worker. This file predicts how many of them a
// stall would push past their limit. Stream chunks do not pass through the scheduler,
// so an answer's length so far is read from a clock that counts its worker's decode steps.
// The scenarios are those of TestHolding, in internal/lab/simulate.
const (
	// After this many tokens of context, a token takes twice as long to prefill. Scenario: long_prefills.
	doublingContext = 29000
	// A prefill batch takes at least as long as this many decode steps. Scenario: short_prefills.
	floorSteps = 4

	// This share of the time that an answer gains with each token is left for later stalls. Scenario: tight_limits.
	laterStallShare = 0.75
	// An answer that gains nothing is taken to gain this, in seconds a token.
	leastGain = 1e-3

	// A worker's decode speed spans about this many answers, of at least this many tokens.
	stepAnswers, minTimedTokens = 16, 8
)

// SLO is the service that a request is owed. A limit of zero is none.
type SLO struct {
	FirstToken time.Duration
	// PerToken bounds the mean time between an answer's tokens.
	PerToken time.Duration
}

func (o SLO) or(fallback SLO) SLO {
	return SLO{cmp.Or(o.FirstToken, fallback.FirstToken), cmp.Or(o.PerToken, fallback.PerToken)}
}

// after returns the limits that are left to a request which has waited.
func (o SLO) after(waited time.Duration) SLO {
	if o.FirstToken > 0 {
		o.FirstToken = max(time.Millisecond, o.FirstToken-waited)
	}
	return o
}

// timeline is one worker's predicted prefills and decode steps.
type timeline struct {
	// freeAt is when its prefills should end. planned are those that are not known to have ended, in order.
	freeAt  float64
	planned plan
	// backgroundUntil is when the prefills that outlast their leases should end.
	backgroundUntil float64

	// guarded are the open leases that can still meet a limit for each token.
	guarded []*Lease
	// limited counts those whose limit is their own. The others are guarded from bulk alone.
	limited int
	// steps counts those of the reference engine, until stepsAt. It stands still while nothing is guarded.
	steps, stepsAt float64
	// stepsPerToken is how many of them this worker takes for one of its own.
	stepsPerToken mean

	// risks are those of the guarded leases, at risksAt. That is NaN once the timeline has changed.
	risks   []risk
	risksAt float64

	// ahead is the prefill of the held requests that have chosen it in this review.
	ahead  float64
	review uint64
}

// leaseTimes is a lease's part of its worker's timeline.
type leaseTimes struct {
	perToken, plannedSeconds float64
	firstTokenAt, firstSteps float64
	inPlan                   *list.Element // nil once it has left
}

// A plan is a queue of prefills. It keeps their sum, since an overloaded worker's is too long to walk at each event.
type plan struct {
	leases  list.List
	seconds float64
}

func (p *plan) add(l *Lease) {
	l.inPlan, p.seconds = p.leases.PushBack(l), p.seconds+l.plannedSeconds
}

func (p *plan) remove(l *Lease) {
	p.leases.Remove(l.inPlan)
	l.inPlan, p.seconds = nil, p.seconds-l.plannedSeconds
	if p.leases.Len() == 0 {
		p.seconds = 0 // drops rounding errors
	}
}

// endThrough removes a lease and those before it, which a worker has then prefilled too.
func (p *plan) endThrough(l *Lease) {
	for l.inPlan != nil {
		p.remove(p.leases.Front().Value.(*Lease))
	}
}

// prefillSeconds predicts the prefill of a prompt's uncached part.
func prefillSeconds(secondsPerToken float64, promptTokens, cachedTokens int) float64 {
	return secondsPerToken * float64(promptTokens-cachedTokens) * (1 + float64(promptTokens+cachedTokens)/(2*doublingContext))
}

func (w *worker) prefillOf(r *Request, secondsPerToken float64, cachedTokens int) float64 {
	return prefillSeconds(secondsPerToken, r.Prompt.Tokens(), cachedTokens) + secondsPerToken*float64(min(r.UnreadTokens, w.poolTokens))
}

func (w *worker) referenceStepSeconds() float64 {
	return slowness.DecodeStepSeconds + slowness.DecodeRequestSeconds*float64(w.open) + slowness.DecodeContextSeconds*float64(w.contextTokens+w.outputTokens)
}

func (w *worker) leastStepSeconds() float64 {
	return w.stepsPerToken.value * slowness.DecodeStepSeconds
}

// countSteps must precede any change to w's leases or to freeAt.
func (w *worker) countSteps(at float64) {
	if len(w.guarded) > 0 {
		w.steps += max(0, at-max(w.stepsAt, w.freeAt)) / w.referenceStepSeconds()
	}
	w.stepsAt = at
}

// freeAfter is when w's prefills would end with one more.
func (w *worker) freeAfter(at, prefillSeconds float64) float64 {
	return max(max(w.freeAt, at)+prefillSeconds, at+floorSteps*w.leastStepSeconds())
}

// planPrefill adds a new lease to its worker's timeline.
func (s *Scheduler) planPrefill(l *Lease, r *Request, at float64) {
	w, slo := l.worker, l.SLO
	seconds := w.prefillOf(r, w.pace.estimate(at, s.typicalPace()), l.MatchedTokens)
	if r.Background {
		w.backgroundUntil = max(at, w.backgroundUntil) + seconds
	}
	w.freeAt, w.risksAt = w.freeAfter(at, seconds), math.NaN()
	l.leaseTimes = leaseTimes{perToken: slo.PerToken.Seconds(), plannedSeconds: seconds, firstTokenAt: w.freeAt, firstSteps: w.steps}
	w.planned.add(l)
	// One that misses its first limit has nothing left to lose, so long prefills gather beside it.
	late := slo.FirstToken > 0 && w.freeAt-at > slo.FirstToken.Seconds()
	if l.perToken == 0 && l.Class != record.ClassBulk && at < s.usedUntil[record.ClassBulk.Index()] {
		l.perToken = unlimitedSteps * w.leastStepSeconds()
	}
	if l.perToken > 0 && !late && !s.gates.PrefillOnly {
		w.guarded = append(w.guarded, l)
		if l.isLimited() {
			w.limited++
		}
	}
}

func (l *Lease) isLimited() bool { return l.SLO.PerToken > 0 }

// notePrefilled corrects the timeline at a lease's first token.
func (w *worker) notePrefilled(l *Lease, at float64) {
	if l.inPlan != nil {
		w.planned.endThrough(l)
		w.freeAt = at + w.planned.seconds
	}
	l.firstTokenAt, l.firstSteps, w.risksAt = at, w.steps, math.NaN()
}

// unplan takes a lease that has ended off the timeline.
func (s *Scheduler) unplan(l *Lease, at float64, outcome Outcome) {
	w := l.worker
	w.risksAt = math.NaN()
	if outcome.Result == Served {
		w.planned.endThrough(l)
	} else if l.inPlan != nil {
		w.planned.remove(l)
		w.freeAt -= min(l.plannedSeconds, max(0, l.firstTokenAt-at))
	}
	w.freeAt = min(w.freeAt, at+w.planned.seconds)
	if l.perToken == 0 {
		return
	}
	guarded := slices.Index(w.guarded, l)
	if guarded >= 0 {
		w.guarded = slices.Delete(w.guarded, guarded, guarded+1)
		if l.isLimited() {
			w.limited--
		}
	}
	if outcome.Result != Served {
		return
	}
	s.lengths.add(float64(outcome.OutputTokens))
	if guarded >= 0 && outcome.OutputTokens >= minTimedTokens && w.steps > l.firstSteps {
		w.stepsPerToken.add((w.steps - l.firstSteps) / float64(outcome.OutputTokens-1))
	}
}

// harm is the expected number of w's answers that one more prefill would push past their limits.
// An answer that is behind must go on for some tokens to catch up, and misses if it ends sooner.
func (s *Scheduler) harm(w *worker, at, stallSeconds float64, bulk bool) (answers float64) {
	if w.risksAt != at {
		s.assessRisks(w, at)
	}
	for i := range w.risks {
		risk := &w.risks[i]
		if stallSeconds <= risk.slackSeconds || !bulk && !risk.limited {
			continue
		}
		answers += (s.lengths.below(risk.caughtUp+stallSeconds*risk.tokensPerStall) - risk.lost) * risk.weight
	}
	s.risksWeighed += len(w.risks)
	return answers
}

// A risk is what a stall would do to one answer. All the offers at one time share it.
type risk struct {
	// caughtUp is the length from which it is within its limit. Each second of a stall adds tokensPerStall,
	// which does no harm for the first slackSeconds.
	caughtUp, tokensPerStall, slackSeconds float64
	// lost is the share of answers that are too short already, and weight the inverse of the share that get this far.
	lost, weight float64
	limited      bool
}

func (s *Scheduler) assessRisks(w *worker, at float64) {
	w.risks, w.risksAt = w.risks[:0], at
	step, freeAt := w.stepsPerToken.value*w.referenceStepSeconds(), max(at, w.freeAt)
	for _, l := range w.guarded {
		if l.perToken <= w.leastStepSeconds() { // no hold could save it
			continue
		}
		tokens := 1 + (w.steps-l.firstSteps)/w.stepsPerToken.value
		gain := max(leastGain, (l.perToken-step)*(1-laterStallShare))
		caughtUp := tokens + (max(0, freeAt-l.firstTokenAt)-l.perToken*(tokens-1))/gain
		ended := s.lengths.below(tokens)
		lost := ended
		if caughtUp > tokens {
			lost = s.lengths.below(caughtUp)
		}
		w.risks = append(w.risks, risk{caughtUp, 1 / gain, (tokens - caughtUp) * gain, lost, 1 / max(0.01, 1-ended), l.isLimited()})
	}
	s.risksWeighed += 4 * len(w.risks)
}
