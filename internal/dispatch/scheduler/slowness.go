package scheduler

import "github.com/warmpath/warmpath/internal/base/slowness"

// A reply that is not streamed shows no first token, so its prefill cannot be
// timed. Its duration is the prefills that ran on the worker meanwhile plus its
// own decode steps, and a regression over many replies separates the two.
// Scenario: TestWholeRepliesTellThePaceOnOtherHardware.
const (
	// The regression spans about this many replies.
	slownessReplies = 128

	// Neither one reply nor the estimate may exceed the mean by more than this
	// factor. Scenario: TestAStalledReplyDoesNotChangeThePace.
	maxSkew = 4

	// For this long after a timed prefill, which is better evidence, whole
	// replies are ignored. Scenario: pace_delays.txtar.
	timedPrefillSeconds = 60
)

// inferPace learns from a whole reply that has just ended.
func (s *Scheduler) inferPace(l *Lease, at float64, outputTokens int) {
	w := l.worker
	if l.mirrored || l.PromptTokens < minShortSampleTokens || at < w.timedUntil || at <= l.placedAt {
		return
	}
	prefill := slowness.PrefillTokenSeconds * float64(w.sentTokens-l.prefilledBefore)
	// Steps are slower in a large batch. Scenario: TestScenarios/long_contexts_not_streamed.
	contextTokens := float64(l.contextTokens+w.contextTokens)/2 + float64(w.open)*s.answers.outputTokens.value
	reference := prefill + float64(outputTokens-1)*(slowness.DecodeStepSeconds+slowness.DecodeContextSeconds*contextTokens)
	ratio := (at - l.placedAt) / reference
	if mean := w.slowness.Mean(); mean > 0 {
		ratio = min(ratio, maxSkew*mean)
	}
	w.slowness.Add(prefill/reference, ratio)
	prefillSlowness, _ := w.slowness.Estimate(maxSkew)
	sample := slowness.PrefillTokenSeconds * prefillSlowness
	if l.PromptTokens < minSampleTokens {
		s.shortPace.add(at, sample)
		return
	}
	w.pace.add(at, sample)
	s.poolPace.add(at, sample)
}
