package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/slowness"
)

// A prefill stops every answer on its worker. This file predicts how many of them a
// stall would push past their limit. Stream chunks do not pass through the scheduler,
// so an answer's length so far is read from a clock that counts its worker's decode steps.
var (
	// After this many tokens of context, a token takes twice as long to prefill.
	doublingContext = tune("doubling", 29000)

	// This share of the time that an answer gains with each token is left for later stalls.
	laterStallShare = tune("later", 0.5)
)

const (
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

// timeline is one worker's predicted prefills and decode steps.
type timeline struct {
	// freeAt is when its prefills should end. sentSeconds sums all that it was sent.
	freeAt, sentSeconds float64

	// guarded are the open leases that can still meet a limit for each token.
	guarded []*Lease
	// steps counts those of the reference engine, until stepsAt. It stands still while nothing is guarded.
	steps, stepsAt float64
	// stepsPerToken is how many of them this worker takes for one of its own.
	stepsPerToken mean

	// ahead is the prefill of the held requests that have chosen it in this review.
	ahead  float64
	review uint64
}

// leaseTimes is a lease's part of its worker's timeline.
type leaseTimes struct {
	perToken, sentThrough    float64
	firstTokenAt, firstSteps float64
}

// prefillSeconds predicts the prefill of a prompt's uncached part.
func prefillSeconds(secondsPerToken float64, promptTokens, cachedTokens int) float64 {
	return secondsPerToken * float64(promptTokens-cachedTokens) * (1 + float64(promptTokens+cachedTokens)/(2*doublingContext))
}

func (w *worker) referenceStepSeconds() float64 {
	return slowness.DecodeStepSeconds + slowness.DecodeRequestSeconds*float64(w.open) + slowness.DecodeContextSeconds*float64(w.contextTokens+w.outputTokens)
}

// countSteps must precede any change to w's leases or to freeAt.
func (w *worker) countSteps(at float64) {
	if len(w.guarded) > 0 {
		w.steps += max(0, at-max(w.stepsAt, w.freeAt)) / w.referenceStepSeconds()
	}
	w.stepsAt = at
}

// planPrefill adds a new lease, whose request has waited for this long, to its worker's timeline.
func (s *Scheduler) planPrefill(l *Lease, at, waited float64, slo SLO) {
	w := l.worker
	seconds := prefillSeconds(w.pace.estimate(at, s.typicalPace()), l.PromptTokens, l.MatchedTokens)
	w.freeAt, w.sentSeconds = max(max(w.freeAt, at)+seconds, at+floorTokens*w.pace.estimate(at, s.typicalPace())), w.sentSeconds+seconds
	l.leaseTimes = leaseTimes{perToken: slo.PerToken.Seconds(), sentThrough: w.sentSeconds, firstTokenAt: w.freeAt, firstSteps: w.steps}
	// One that misses its first limit has nothing left to lose, so long prefills gather beside it.
	late := slo.FirstToken > 0 && waited+w.freeAt-at > 1.05*slo.FirstToken.Seconds()
	if l.perToken > 0 && !late {
		w.guarded = append(w.guarded, l)
	}
}

// notePrefilled corrects the timeline at a lease's first token.
func (w *worker) notePrefilled(l *Lease, at float64) {
	w.freeAt = at + w.sentSeconds - l.sentThrough
	l.firstTokenAt, l.firstSteps = at, w.steps
}

// unplan takes a lease that has ended off the timeline.
func (s *Scheduler) unplan(l *Lease, at float64, outcome Outcome) {
	w := l.worker
	if w.open == 0 {
		w.freeAt = at
	} else if outcome.Result == Served {
		w.freeAt = min(w.freeAt, at+w.sentSeconds-l.sentThrough)
	}
	if l.perToken == 0 {
		return
	}
	guarded := slices.Index(w.guarded, l)
	if guarded >= 0 {
		w.guarded = slices.Delete(w.guarded, guarded, guarded+1)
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
func (s *Scheduler) harm(w *worker, at, stallSeconds float64) (answers float64) {
	step := w.stepsPerToken.value * w.referenceStepSeconds()
	for _, l := range w.guarded {
		tokens := 1 + (w.steps-l.firstSteps)/w.stepsPerToken.value
		spent := max(0, max(at, w.freeAt)-l.firstTokenAt)
		gain := max(leastGain, (l.perToken-step)*(1-laterStallShare))
		caughtUp := tokens + (spent-l.perToken*(tokens-1))/gain
		if stalled := caughtUp + stallSeconds/gain; stalled > tokens {
			ended := s.lengths.below(tokens)
			answers += (s.lengths.below(stalled) - s.lengths.below(max(tokens, caughtUp))) / max(0.01, 1-ended)
		}
	}
	return answers
}

const (
	lengthBinsPerDoubling = 4
	lengthBins            = 17 * lengthBinsPerDoubling
	lengthSamples         = 1024
	// The guess that lengths start from counts as this many answers.
	lengthPriorSamples = 8
)

// lengths is the distribution of recent answers' lengths.
type lengths struct {
	// shares[i] is that of the answers in the bins below i.
	shares [lengthBins + 1]float64
	count  float64
}

// newLengths guesses that answers are spread from a quarter of initialOutputTokens to four times that.
func newLengths() (d lengths) {
	from, to := lengthBin(initialOutputTokens/4), lengthBin(initialOutputTokens*4)
	for i := range d.shares {
		d.shares[i] = min(1, max(0, (float64(i)-from)/(to-from)))
	}
	d.count = lengthPriorSamples
	return d
}

// lengthBin is a logarithm that is exact at powers of two and straight between them.
func lengthBin(tokens float64) float64 {
	fraction, exponent := math.Frexp(max(1, tokens))
	return min(lengthBins-1e-9, lengthBinsPerDoubling*(float64(exponent-2)+2*fraction))
}

func (d *lengths) add(tokens float64) {
	d.count = min(d.count+1, lengthSamples)
	bin := int(lengthBin(tokens))
	for i := range d.shares {
		d.shares[i] -= d.shares[i] / d.count
		if i > bin {
			d.shares[i] += 1 / d.count
		} else if d.shares[i] < 1e-9 {
			d.shares[i] = 0 // before it turns subnormal
		}
	}
}

// below is the share of answers that are shorter.
func (d *lengths) below(tokens float64) float64 {
	position := lengthBin(tokens)
	bin := int(position)
	return d.shares[bin] + (position-float64(bin))*(d.shares[bin+1]-d.shares[bin])
}
