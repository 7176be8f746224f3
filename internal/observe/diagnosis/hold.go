package diagnosis

import (
	"fmt"

	"github.com/warmpath/warmpath/internal/observe/record"
)

var holdWords = [record.HoldReasons]string{
	record.HeldForMemory:   "to keep the contexts of live sessions in the cache",
	record.HeldForAnswers:  "to keep running answers within their limit for each token",
	record.HeldForPrefills: "while other prompts were computed first",
	record.HeldForPause:    "while a trainer has the workers paused",
	record.HeldForClass:    "so that it would not delay requests of a higher class",
}

func (v *view) holdAdvice(reason record.HoldReason) string {
	return [record.HoldReasons]string{
		record.HeldForMemory:   "The sessions outgrow the cache. " + v.moreCache() + " A lower --max-hold-secs trades this wait for misses.",
		record.HeldForAnswers:  oneOf(v.moreWorkers(), "raise --tpot-slo-ms", v.pairs()),
		record.HeldForPrefills: "Prefill is at its capacity. " + oneOf(v.moreWorkers(), "shorten the prompts"),
		record.HeldForPause:    "Shorten the pauses, or update one group of workers at a time.",
		// Only bulk waits for HeldForClass, and bulk has no part in a verdict.
	}[reason]
}

func describeHold(hold record.Hold) (sentences []string) {
	if hold.Duration > 0 {
		sentences = append(sentences, fmt.Sprintf("The router held the request for %s, %s.", duration(hold.Duration.Seconds()), holdWords[hold.Reason]))
	}
	if hold.Forced {
		sentences = append(sentences, "It was sent because it could wait no longer.")
	}
	return sentences
}

func (t *timing) noteHold(hold record.Hold) {
	if hold.Duration > 0 {
		t.heldSeconds[hold.Reason], t.held = hold.Duration.Seconds(), 1
	}
	if hold.Forced {
		t.forced = 1
	}
}

// timeHeld returns the reason that took the most time, and the seconds of all.
func (t *timing) timeHeld() (main record.HoldReason, total float64) {
	for reason, seconds := range t.heldSeconds {
		total += seconds
		if seconds > t.heldSeconds[main] {
			main = record.HoldReason(reason)
		}
	}
	return main, total
}

// holdingLimit comes before the workers' own limits, since holding is what keeps those from showing.
func (v *view) holdingLimit() (_ Bottleneck, found bool) {
	t := &v.latest.timing
	reason, seconds := t.timeHeld()
	share := ratio(seconds, seconds+t.seconds)
	if share < minLimitShare || seconds/t.requests < minPrefillSeconds {
		return Bottleneck{}, false
	}
	return Bottleneck{
		Kind: Holding, Summary: "Holding limits latency: requests wait in the router " + holdWords[reason] + ".",
		Evidence: []string{fmt.Sprintf("%s of the requests' time was spent held. %s of them were held, for %s on average, and %s until their time was up.",
			Percent(share), Percent(t.held/t.requests), duration(seconds/t.held), Percent(t.forced/t.requests))},
		Advice: v.holdAdvice(reason),
	}, true
}

// admissionLimit names a cap on open requests that is most of the wait, while the workers show no limit of their own.
func (t *timing) admissionLimit() (_ Bottleneck, found bool) {
	share := ratio(t.admissionSeconds, t.admissionSeconds+t.seconds)
	if share < minLimitShare || t.admissionSeconds/t.requests < minPrefillSeconds {
		return Bottleneck{}, false
	}
	return Bottleneck{
		Kind: Admission, Summary: "The router's own queue limits latency: requests wait for a place, though the workers are not held up.",
		Evidence: []string{fmt.Sprintf("%s of the requests' time was spent in that queue.", Percent(share))},
		Advice:   "Raise --max-concurrent-requests, or --rate-limit-tokens-per-second if that is set.",
	}, true
}
