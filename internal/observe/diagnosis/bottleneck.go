package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/warmpath/warmpath/internal/base/slowness"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// The latest periods are extended to hold enoughTimedRequests (TestTheBottleneckOfALoadTestIsNamed).
	// With under minTimedRequests nothing is said (TestWhatTimesAndLoadsShow).
	minTimedRequests, enoughTimedRequests = 10, 100

	// A slow worker takes this many times the others' time for the same work, by more than chance
	// explains, and its requests wait noticeably longer (TestASlowWorkerIsNamedOnlyOnGoodEvidence).
	slowFactor, slowStandardErrors = 1.5, 3
	slowTokenFactor, slowSeconds   = 1.2, 0.02
	minWorkerSpans                 = 4

	// minTightShare of the requests must find no headroom. Prefills hold decoding up until memory
	// is full, so from maxPrefillWork on they are the cause of that too (TestEachPlantedBottleneckIsNamed).
	minTightShare, maxPrefillWork = 0.3, 0.6
	// A limit accounts for this share of the requests' time. Prefill is put down
	// to the cache if minAvoidableShare of it could be avoided (the same test).
	minLimitShare, minAvoidableShare = 1.0 / 3, 0.4

	// TestWhatTimesAndLoadsShow has a case for each of the next five. Shorter prefills are no limit, unless they are mostTime.
	minPrefillSeconds, mostTime = 0.05, 0.5
	// More workers help only if this share of the requests found another on theirs.
	minAccompaniedShare = 0.3
	// Requests contend with this many others.
	minConcurrent = 4
	// Few models take longer than this for a token alone on a GPU.
	longLoneStepSeconds = 0.04

	// Above this share of the work, more workers would only do more bulk (TestBulkIsNoPartOfTheVerdict).
	mostlyBulk = 0.5

	// With this share of streams, first tokens tell the time of prefills. A wait for a first token that makes prefill
	// look over maxPrefillSkew times slower than decoding is a wait for a place in the batch (TestTheBottleneckOfALoadTestIsNamed).
	mostRequests, maxPrefillSkew = 0.9, 8
)

func tooFewRequests(model string) Bottleneck {
	return Bottleneck{Kind: Unknown, Model: model, Summary: "Too few requests have finished lately to tell what limits latency.", Evidence: []string{}}
}

func (v *view) bottleneck() Bottleneck {
	b, t := v.limit(), &v.latest.timing
	if t.bulk == 0 {
		return b
	}
	share := ratio(t.bulkWork, t.prefillWork+t.decodeWork)
	b.Evidence = append(b.Evidence, fmt.Sprintf("Bulk requests (%s) were %s of the workers' work. Their own times are left out, since they have no latency limit.",
		Count(int64(t.bulk)), Percent(share)))
	if share > mostlyBulk && (b.Kind == Prefill || b.Kind == DecodeContention || b.Kind == KVHeadroom) {
		b.Advice = "Most of that load is bulk, which would fill new workers too. If the other classes are too slow, lower --tpot-slo-ms, or limit the job with --tenant-max-open-requests."
	}
	return b
}

func (v *view) limit() Bottleneck {
	t := &v.latest.timing
	if t.requests < minTimedRequests {
		return tooFewRequests(v.name)
	}
	b, found := v.slowWorker()
	if !found {
		b, found = v.holdingLimit()
	}
	if !found {
		b = v.sharedLimit()
	}
	if queued, found := t.admissionLimit(); found && b.Kind == None {
		b = queued
	}
	if v.troubled && b.Kind == None {
		b.Kind, b.Summary = Unknown, "The requests that were served show no other limit, but they are not the whole story while the trouble lasts."
	}
	b.Model = v.name
	overall := fmt.Sprintf("The latest %s requests took %s on average", Count(int64(t.requests)), duration(t.seconds/t.requests))
	if t.streams > 0 {
		overall += fmt.Sprintf(", and the first token %s", duration(t.firstTokenSeconds/t.streams))
	}
	b.Evidence = append(b.Evidence, overall+".")
	if t.admissionSeconds > t.seconds/10 {
		b.Evidence = append(b.Evidence, fmt.Sprintf("Before that they waited %s in the router's own queue.", duration(t.admissionSeconds/t.requests)))
	}
	if _, held := t.timeHeld(); held > t.seconds/10 {
		b.Evidence = append(b.Evidence, fmt.Sprintf("Those times leave out %s on average for which the router held them.", duration(held/t.requests)))
	}
	return b
}

func (v *view) sharedLimit() Bottleneck {
	t, misses := &v.latest.timing, &v.latest.totals
	tight, prefillWork := t.tight/t.requests, ratio(t.prefillWork, t.prefillWork+t.decodeWork)
	if tight >= minTightShare && prefillWork < maxPrefillWork {
		return Bottleneck{
			Kind: KVHeadroom, Summary: "KV headroom limits latency: running requests fill the workers' memory, so new ones wait.",
			Evidence: []string{fmt.Sprintf("%s of the requests found at least %s of their worker's pool taken by the requests ahead of them; the mean was %s.",
				Percent(tight), Percent(tightShare), Percent(t.fullness/t.requests))},
			Advice: oneOf(v.moreMemory(), step("try %s", v.setup.CompactFlag), v.moreWorkers()),
		}
	}

	prefill, waiting := t.shares()
	if tight >= minTightShare {
		prefill = max(prefill, prefillWork)
	}
	slowdown, stepEvidence := v.stepSlowdown()
	contention := waiting + max(0, 1-prefill-waiting)*(1-1/slowdown)
	prefillSeconds := prefill * t.seconds / t.requests
	prefillEvidence := fmt.Sprintf("About %s of the requests' time, %s each, went to computing prompts: their own, and others' that they waited for.", Percent(prefill), duration(prefillSeconds))
	switch {
	case prefill >= max(minLimitShare, contention) && (prefillSeconds >= minPrefillSeconds || prefill >= mostTime):
		avoidable := ratio(misses.causes.avoidable(), misses.uncached())
		b := Bottleneck{
			Kind: Prefill, Summary: "Prefill limits latency: the prompts are mostly new text, which no cache could have had.",
			Evidence: []string{prefillEvidence, fmt.Sprintf("A request had %s uncached tokens on average, of which %s had been sent before.",
				Count(misses.uncached()/misses.requests), Percent(avoidable))},
			Advice: oneOf("shorten the prompts", v.moreWorkers(), v.pairs()),
		}
		if t.accompanied < minAccompaniedShare*t.requests {
			b.Advice = "Shorten the prompts, if that time matters. Most requests had a worker to themselves, so more workers would not help."
		}
		if avoidable >= minAvoidableShare {
			causes := misses.causes
			causes.FirstSeen = 0
			worst := causes.largest()
			b.Kind, b.Summary, b.Advice = CacheMisses, "Cache misses limit latency: the workers compute text that they have had before.", v.adviceFor(worst.Cause)
			b.Evidence = append(b.Evidence, fmt.Sprintf("The largest cause: %s tokens %s.", Count(worst.Tokens), worst.Cause.Meaning()))
		}
		return b
	case contention >= minLimitShare && waiting > contention/2:
		return Bottleneck{
			Kind: DecodeContention, Summary: "Decode contention limits latency: requests wait for others to finish before they can start.",
			Evidence: []string{fmt.Sprintf("About %s of the requests' time passed before the first token, beyond what prefill explains, with %.0f other requests on the worker.",
				Percent(waiting), ratio(t.stepOthers, t.steps)), prefillEvidence},
			Advice: oneOf("raise "+v.batchCap()+" on the workers", v.moreWorkers(), "shorten the answers"),
		}
	case contention >= minLimitShare:
		return Bottleneck{
			Kind: DecodeContention, Summary: "Decode contention limits latency: so many requests share each step that all of them slow down.",
			Evidence: []string{stepEvidence, prefillEvidence},
			Advice:   oneOf(v.moreWorkers(), "shorten the answers") + " Lowering " + v.batchCap() + " on the workers trades waiting for speed.",
		}
	}
	b := Bottleneck{
		Kind: None, Summary: "Nothing in the pool holds requests up: latency is mostly the model's own speed.",
		Evidence: []string{prefillEvidence, fmt.Sprintf("Running requests held %s of a worker's pool on average.", Percent(t.fullness/t.requests))},
	}
	if stepEvidence != "" && v.lightStep == 0 {
		b.Evidence = append(b.Evidence, fmt.Sprintf("A token took %s, with %.0f other requests on the worker. The pool has not been seen under light load, so sharing may cost more than it seems.",
			duration(ratio(t.stepSeconds, t.steps)), ratio(t.stepOthers, t.steps)))
	}
	return b
}

// shares returns the parts of the requests' time that went to prefills, those that
// interrupted decoding included, and to waiting for a place in the batch.
func (t *timing) shares() (prefill, waiting float64) {
	if t.streams < mostRequests*t.requests {
		prefillSlowness, decodeSlowness := t.fit.Estimate(maxSkew)
		return ratio(prefillSlowness*t.prefillPrice, prefillSlowness*t.prefillPrice+decodeSlowness*t.decodePrice), 0
	}
	computing, slowness := t.firstTokenSeconds, ratio(t.timedSeconds, t.timedPrice)
	if ratio(t.stepOthers, t.steps) >= minConcurrent {
		slowest := maxPrefillSkew * ratio(t.stepSeconds, t.stepPrice)
		computing, slowness = min(computing, slowest*t.firstTokenPrice), min(slowness, slowest)
	}
	interrupted := min(t.interruptionPrice*slowness, t.seconds-t.firstTokenSeconds)
	return (computing + interrupted) / t.seconds, (t.firstTokenSeconds - computing) / t.seconds
}

// stepSlowdown is how many times longer a decode step is for being shared. It is
// measured if the pool has been seen lightly loaded, and else read off the prices.
func (v *view) stepSlowdown() (slowdown float64, evidence string) {
	t := &v.latest.timing
	concurrent, step := ratio(t.stepOthers, t.steps), ratio(t.stepSeconds, t.steps)
	if concurrent < minConcurrent {
		return 1, ""
	}
	evidence = fmt.Sprintf("A token took %s, with %.0f other requests on the worker", duration(step), concurrent)
	slowdown = t.stepPrice / t.steps / slowness.DecodeStepSeconds
	if measured := ratio(step, v.lightStep); measured > slowdown {
		return measured, fmt.Sprintf("%s, and %s under light load.", evidence, duration(v.lightStep))
	}
	if assumed := step / longLoneStepSeconds; v.lightStep == 0 && concurrent >= 2*minConcurrent && assumed > slowdown {
		return assumed, fmt.Sprintf("%s. The pool has not been seen under light load, but few models need over %s then.", evidence, duration(longLoneStepSeconds))
	}
	return slowdown, fmt.Sprintf("%s. By the size of the batch, that is about %.1f times as long as alone.", evidence, slowdown)
}

// slowWorker compares each worker with the median one of its role.
func (v *view) slowWorker() (b Bottleneck, found bool) {
	workers := v.latest.workers
	slowness := func(name string) float64 { return workers[name].logs / workers[name].spans }
	byRole := make(map[record.Role][]string)
	for _, name := range slices.Sorted(maps.Keys(workers)) {
		if w := workers[name]; w.spans >= minWorkerSpans {
			byRole[w.role] = append(byRole[w.role], name)
		}
	}
	for _, role := range []record.Role{record.Regular, record.Prefill, record.Decode} {
		names := byRole[role]
		if len(names) < 2 {
			continue
		}
		slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(slowness(a), slowness(b)) })
		name, median := names[len(names)-1], names[(len(names)-1)/2]
		slow, usual, excess := workers[name], workers[median], slowness(name)-slowness(median)
		slowToken, usualToken := slow.seconds/slow.tokensGenerated, usual.seconds/usual.tokensGenerated
		if excess < max(math.Log(slowFactor), slowStandardErrors*math.Sqrt(slow.varianceOfMean()+usual.varianceOfMean())) ||
			slowToken < slowTokenFactor*usualToken || (slowToken-usualToken)*slow.tokensGenerated/slow.requests < slowSeconds {
			continue
		}
		return Bottleneck{
			Kind: SlowWorker, Worker: name, Summary: fmt.Sprintf("One slow worker limits latency: %s.", name),
			Evidence: []string{
				fmt.Sprintf("Over %s requests it took %.1f times as long as the median worker for the same work.", Count(int64(slow.requests)), math.Exp(excess)),
				fmt.Sprintf("Its requests took %s for each token of the answer, and the median worker's %s.", duration(slowToken), duration(usualToken)),
			},
			Advice: "Check its GPU for throttling or another process, compare its flags with warmpath doctor, or remove it.",
		}, true
	}
	return Bottleneck{}, false
}

func (w *workerTiming) varianceOfMean() float64 {
	return max(0, w.squaredLogs-w.logs*w.logs/w.spans) / (w.spans - 1) / w.spans
}
