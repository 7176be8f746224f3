package diagnosis

import (
	"math"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/slowness"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A reply that is not streamed shows only its whole duration. So the work that
// a request waited for is priced at the costs of the reference engine of package
// slowness, and the times that were measured correct the prices
// (TestEachPlantedBottleneckIsNamed, TestTheBottleneckOfALoadTestIsNamed).

const (
	// maxSkew bounds how much slower than the mean either prefill or decoding is taken to be.
	maxSkew = 16

	// A worker has no headroom from this share of its pool up. It must also
	// keep room for the answers that are still to come (TestWhatTimesAndLoadsShow).
	tightShare = 0.8

	// A request is lightly loaded with this many others. With fewer steps than
	// minLightSteps, its last tokens may come in one write (TestWhatTimesAndLoadsShow).
	maxLightOthers, minLightSteps = 2, 8
	// The first requests of a burst also look lightly loaded, but are slow. So of the latest
	// light requests, the third quickest counts (TestTheFirstOfABurstAreNotLightlyLoaded).
	keptLightRequests, lightRank = 64, 3

	maxOutputTokens = 1 << 20
	// maxWorkers bounds the workers of one model that are timed.
	maxWorkers = 1024
)

// timing sums the requests that ended well. Of bulk ones it has only the number and the work.
type timing struct {
	bulk, bulkWork                              float64
	requests, seconds, admissionSeconds         float64
	streams, firstTokenSeconds, firstTokenPrice float64
	// heldSeconds, by reason, came before seconds.
	heldSeconds  [record.HoldReasons]float64
	held, forced float64
	// The prefills that streams' first tokens timed, and the price of those that came after.
	timedSeconds, timedPrice, interruptionPrice float64
	// At reference prices: the prefills that requests waited for, and their decode steps.
	prefillPrice, decodePrice float64
	// At reference prices: the workers' own time, in which a batch counts once.
	prefillWork, decodeWork float64
	// tight counts the requests that found no headroom, and fullness sums the shares of the pool in use.
	tight, fullness float64
	// accompanied counts those that found another request on their worker.
	accompanied float64
	// Decode steps: how many, their seconds and price, and the requests that shared each.
	steps, stepSeconds, stepPrice, stepOthers float64
	fit                                       slowness.Fit
}

func (t *timing) add(o *timing) {
	t.requests, t.seconds, t.admissionSeconds = t.requests+o.requests, t.seconds+o.seconds, t.admissionSeconds+o.admissionSeconds
	t.streams, t.firstTokenSeconds, t.firstTokenPrice = t.streams+o.streams, t.firstTokenSeconds+o.firstTokenSeconds, t.firstTokenPrice+o.firstTokenPrice
	t.timedSeconds, t.timedPrice, t.interruptionPrice = t.timedSeconds+o.timedSeconds, t.timedPrice+o.timedPrice, t.interruptionPrice+o.interruptionPrice
	t.prefillPrice, t.decodePrice = t.prefillPrice+o.prefillPrice, t.decodePrice+o.decodePrice
	t.prefillWork, t.decodeWork = t.prefillWork+o.prefillWork, t.decodeWork+o.decodeWork
	t.tight, t.fullness, t.accompanied = t.tight+o.tight, t.fullness+o.fullness, t.accompanied+o.accompanied
	t.steps, t.stepSeconds, t.stepPrice, t.stepOthers = t.steps+o.steps, t.stepSeconds+o.stepSeconds, t.stepPrice+o.stepPrice, t.stepOthers+o.stepOthers
	t.fit.Merge(o.fit)
	t.held, t.forced, t.bulk, t.bulkWork = t.held+o.held, t.forced+o.forced, t.bulk+o.bulk, t.bulkWork+o.bulkWork
	for reason, seconds := range o.heldSeconds {
		t.heldSeconds[reason] += seconds
	}
}

// A span is a measured time, and the price of what was done in it.
type span struct{ seconds, prefill, decode float64 }

// addTo lets the span correct the prices (TestAnEngineUnlikeTheReferenceIsPricedByItsTimes).
func (s span) addTo(fit *slowness.Fit) {
	if price := s.prefill + s.decode; price > 0 {
		fit.Add(s.prefill/price, s.seconds/price)
	}
}

// workerTiming sums one worker's spans, and the logarithm of their seconds over their price.
type workerTiming struct {
	role                               record.Role
	spans, logs, squaredLogs           float64
	requests, seconds, tokensGenerated float64
}

func (w *workerTiming) add(o *workerTiming) {
	*w = workerTiming{
		o.role, w.spans + o.spans, w.logs + o.logs, w.squaredLogs + o.squaredLogs,
		w.requests + o.requests, w.seconds + o.seconds, w.tokensGenerated + o.tokensGenerated,
	}
}

// timeWorker counts a request on a worker. Its span may be zero.
func (p *period) timeWorker(attempt *record.Attempt, s span, seconds, tokens float64) {
	if len(p.workers) >= maxWorkers && p.workers[attempt.Worker] == nil {
		return
	}
	one := workerTiming{role: attempt.Role, requests: 1, seconds: seconds, tokensGenerated: tokens}
	if price := s.prefill + s.decode; price > 0 && s.seconds > 0 {
		slowness := math.Log(s.seconds / price)
		one.spans, one.logs, one.squaredLogs = 1, slowness, slowness*slowness
	}
	entry(&p.workers, attempt.Worker).add(&one)
}

// pace is what timing needs to remember beyond a period.
type pace struct {
	origin time.Time
	ends   map[string]*ends
	// light is a ring of the seconds that a step took in lightly loaded requests.
	light      [keptLightRequests]float64
	lightCount int
}

// lightStep returns the seconds of a step on a worker with little else to do, or zero.
func (p *pace) lightStep() float64 {
	if p.lightCount < lightRank {
		return 0
	}
	return slices.Sorted(slices.Values(p.light[:min(p.lightCount, keptLightRequests)]))[lightRank-1]
}

// fullness returns the share of its pool that a worker needed once it had a request's prompt.
func fullness(worker record.Candidate, uncached, steps float64) float64 {
	capacity := float64(worker.CapacityTokens)
	if capacity <= 0 {
		return 0
	}
	// Those that wait want room too, and the others' answers are half written (TestTheBottleneckOfALoadTestIsNamed).
	if float64(worker.RunningTokens)+uncached+steps*(1+float64(worker.Open)/2) > capacity {
		return 1
	}
	return (float64(max(0, worker.RunningTokens-worker.QueuedTokens)) + uncached) / capacity
}

func (p *pace) time(r *record.Request, m *miss, ended time.Time, into *period) {
	last, worker := &r.Attempts[len(r.Attempts)-1], chosen(r)
	seconds, own := (r.Duration - last.Began).Seconds(), float64(m.prompt-m.cached)
	if seconds <= 0 {
		return
	}
	steps := float64(min(max(1, r.Usage.OutputTokens), maxOutputTokens) - 1)
	ring := p.endsOf(last.Worker, ended)
	others := ring.add(ended.Sub(p.origin), r.Duration-last.Began, own)

	t := timing{requests: 1, seconds: seconds, admissionSeconds: r.Queued.Seconds(), fullness: fullness(worker, own, steps), accompanied: float64(min(1, worker.Open))}
	t.noteHold(r.Hold)
	// A request that fills the pool alone waits for nobody (TestWhatTimesAndLoadsShow).
	if t.fullness >= tightShare && worker.Open > 0 {
		t.tight = 1
	}
	concurrent := max(float64(worker.Open), others.concurrent)
	firstToken := r.TimeToFirstToken - last.Began
	if last.Prefill != nil {
		// The candidates were prefill workers, and the decode worker computes no prompts.
		firstToken, concurrent, others.tokens = last.Prefill.Ended-last.Began, others.count, 0
	}
	// A step reads each request's whole context, even where they share a prefix.
	context := (concurrent + 1) * (float64(m.prompt) + steps/2)
	step := slowness.DecodeStepSeconds + slowness.DecodeRequestSeconds*concurrent + slowness.DecodeContextSeconds*context
	first := span{prefill: slowness.PrefillTokenSeconds * (float64(worker.QueuedTokens) + own)}
	// The prefills of later requests interrupt its decoding (TestEachPlantedBottleneckIsNamed).
	rest := span{prefill: slowness.PrefillTokenSeconds * max(0, others.tokens-float64(worker.QueuedTokens)), decode: steps * step}
	whole := span{seconds, first.prefill + rest.prefill, rest.decode}
	t.prefillPrice, t.decodePrice = whole.prefill, whole.decode
	t.prefillWork, t.decodeWork = slowness.PrefillTokenSeconds*own, whole.decode/(concurrent+1)

	// A wait for memory comes before the first token, and has no price. It must not make the worker look slow (TestASlowWorkerIsNamedOnlyOnGoodEvidence).
	switch {
	case firstToken > 0:
		first.seconds = min(firstToken.Seconds(), seconds)
		rest.seconds = seconds - first.seconds
		t.streams, t.firstTokenSeconds, t.firstTokenPrice, t.interruptionPrice = 1, first.seconds, first.prefill, rest.prefill
		if t.tight > 0 {
			first, whole = span{}, rest
		}
		t.timedSeconds, t.timedPrice = first.seconds, first.prefill
	case t.tight > 0:
		first, rest, whole = span{}, span{}, span{}
	default:
		first, rest = span{}, whole
	}
	first.addTo(&t.fit)
	rest.addTo(&t.fit)
	if rest.decode > 0 {
		t.steps, t.stepSeconds, t.stepPrice, t.stepOthers = steps, rest.seconds*rest.decode/(rest.prefill+rest.decode), rest.decode, steps*concurrent
		if steps >= minLightSteps && t.stepSeconds > 0 && max(float64(worker.Open), others.count) <= maxLightOthers {
			p.light[p.lightCount%keptLightRequests] = t.stepSeconds / steps
			p.lightCount++
		}
	}
	if r.Class == record.ClassBulk {
		// It has no latency limit, but it loads its worker and shows that worker's speed (TestBulkIsNoPartOfTheVerdict).
		into.timing.add(&timing{bulk: 1, bulkWork: t.prefillWork + t.decodeWork, prefillWork: t.prefillWork, decodeWork: t.decodeWork})
	} else {
		into.timing.add(&t)
	}
	if last.Prefill != nil {
		into.timeWorker(last.Prefill, first, t.firstTokenSeconds, 1)
		whole, seconds = rest, rest.seconds
	}
	into.timeWorker(last, whole, seconds, steps+1)
}

func (p *pace) endsOf(worker string, now time.Time) *ends {
	if p.ends == nil || len(p.ends) >= maxWorkers && p.ends[worker] == nil {
		p.origin, p.ends = now, make(map[string]*ends)
	}
	return entry(&p.ends, worker)
}
