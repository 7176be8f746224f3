package scheduler

// A reply that is not streamed shows no first token, so no prefill can be timed
// by it. Its duration still tells: that is the prefills that ran on the worker
// meanwhile, plus its own decode steps. Both are priced at a reference engine's
// costs, and a regression over many replies finds how much slower than the
// reference the worker is at the prefills.

// The reference is a 32B dense model on two H100s, like initialPace.
const (
	referenceStepSeconds    = 12e-3
	referenceContextSeconds = 42e-9 // a step, for each token of the batch
)

const (
	slownessReplies = 128

	// Replies whose shares of prefill vary by much less than this cannot tell
	// prefill from decode, which are then taken to be equally slow.
	minShareVariance = 0.05 * 0.05

	// The line is followed far beyond its points, so it is trusted only so far.
	maxPrefillSkew = 4

	// A timed prefill is better evidence, for this long.
	timedPrefillSeconds = 60
)

// slowness fits a line to replies. x is the share of a reply's reference time
// that is prefill, and y is its real time over its reference time.
type slowness struct{ x, y, xx, xy mean }

func newSlowness() slowness {
	m := mean{span: slownessReplies}
	return slowness{m, m, m, m}
}

// add returns the slowness of prefill, which is y where x is 1.
func (s *slowness) add(x, y float64) float64 {
	if s.y.count > 0 {
		y = min(y, maxPrefillSkew*s.y.value) // one stalled reply must not bend the line
	}
	s.x.add(x)
	s.y.add(y)
	s.xx.add(x * x)
	s.xy.add(x * y)
	slope := (s.xy.value - s.x.value*s.y.value) / (s.xx.value - s.x.value*s.x.value + minShareVariance)
	return min(max(s.y.value+slope*(1-s.x.value), s.y.value/maxPrefillSkew), s.y.value*maxPrefillSkew)
}

// inferPace learns from a whole reply that has just ended.
func (s *Scheduler) inferPace(l *Lease, at float64, outputTokens int) {
	w := l.worker
	if l.mirrored || l.PromptTokens < minSampleTokens || at < w.timedUntil || at <= l.placedAt {
		return
	}
	prefill := initialPace * float64(w.sentTokens-l.prefilledBefore)
	contextTokens := float64(l.contextTokens+w.contextTokens)/2 + float64(w.open)*s.answers.outputTokens.value
	reference := prefill + float64(outputTokens-1)*(referenceStepSeconds+referenceContextSeconds*contextTokens)
	sample := initialPace * w.slowness.add(prefill/reference, (at-l.placedAt)/reference)
	w.pace.add(at, sample)
	s.poolPace.add(at, sample)
}
