package diagnosis

import (
	"fmt"

	"github.com/warmpath/warmpath/internal/observe/record"
)

var holdWords = [record.HoldReasons]struct{ why, advice string }{
	record.HeldForMemory: {
		"to keep the contexts of live sessions in the cache",
		"The sessions outgrow the cache: add workers, raise --mem-fraction-static or try --enable-hierarchical-cache. A lower --max-hold-secs trades this wait for misses.",
	},
	record.HeldForAnswers: {
		"to keep running answers within their limit for each token",
		"Add workers, raise --tpot-slo-ms, or give prefill workers of its own with --pd-disaggregation.",
	},
	record.HeldForPrefills: {
		"while other prompts were computed first",
		"Prefill is at its capacity: add workers or shorten the prompts.",
	},
	// Only bulk waits for this, and bulk has no part in a verdict.
	record.HeldForPause: {"while a trainer has the workers paused", "Shorten the pauses, or update one group of workers at a time."},
	record.HeldForClass: {why: "so that it would not delay requests of a higher class"},
}

func describeHold(hold record.Hold) (sentences []string) {
	if hold.Duration > 0 {
		sentences = append(sentences, fmt.Sprintf("The router held the request for %s, %s.", duration(hold.Duration.Seconds()), holdWords[hold.Reason].why))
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
func (t *timing) holdingLimit() (_ Bottleneck, found bool) {
	reason, seconds := t.timeHeld()
	share := ratio(seconds, seconds+t.seconds)
	if share < minLimitShare || seconds/t.requests < minPrefillSeconds {
		return Bottleneck{}, false
	}
	return Bottleneck{
		Kind: Holding, Summary: "Holding limits latency: requests wait in the router " + holdWords[reason].why + ".",
		Evidence: []string{fmt.Sprintf("%s of the requests' time was spent held. %s of them were held, for %s on average, and %s until their time was up.",
			Percent(share), Percent(t.held/t.requests), duration(seconds/t.held), Percent(t.forced/t.requests))},
		Advice: holdWords[reason].advice,
	}, true
}
