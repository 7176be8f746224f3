package scheduler

import (
	"cmp"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/base/slowness"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A worker's time goes to prefills, to the part of each decode step that grows with the batch, and to
// the step's fixed part, which fills whatever is left. If the first two take the share u of it, an answer
// gets a token every fixed/(1-u) seconds. So the rate of work gives the latency on any number of workers,
// before there is any queue. The scenarios are those of TestTheNeed, in internal/lab/simulate.
const (
	// A request is allowed this many times the mean wait for others' prefills.
	waitFactor = 2
	// The backlog is to be cleared in this time.
	backlogSeconds = 90

	// Without limits, a token may take this many steps of an idle worker, and the first this many
	// seconds. On the reference engine the former is 48 ms.
	defaultTokenSteps, defaultFirstTokenSeconds = 4, 5
	// A limit that an idle worker could hardly meet is taken to be this many times what that needs.
	leastLimitFactor = 1.5
	// No worker is planned to be busier than this.
	mostBusy = 0.9
	// Running requests may fill this share of a pool. The engine keeps some for their answers to come. Scenario: reason.
	runningShare = 0.8
)

// A workload is the pool's traffic on its own workers. Work is in seconds for each second.
type workload struct {
	prefill, decode float64
	// stepSeconds is the fixed part of a decode step.
	stepSeconds float64
	// stallSeconds is the length of the prefill that a worker is found in, and ownSeconds that of a request's own.
	stallSeconds, ownSeconds float64
	outputTokens             float64
	// heldTokens, times the time for a token, is the memory of the running requests.
	heldTokens, idleTokens float64
	// A worker's mean pool and cache are zero if none has told them. spareTokens is what running requests leave of all the caches.
	poolTokens, cacheTokens, spareTokens float64
	tokenPrefillSeconds                  float64
}

// Need estimates the workers that the traffic needs in this role. It takes the prefill that waits in this router and on the workers.
func (s *Scheduler) Need(now time.Time, role record.Role, slo SLO, inRouterSeconds, onWorkersSeconds float64) (need record.Need) {
	at := s.clock.advance(now)
	s.eligible = append(s.eligible[:0], s.workers...)
	s.ageContexts(at, record.ClassDefault) // only requests age them otherwise
	rates := s.demand.rates(at)
	if rates.requests > 0 {
		// Replicas are taken to hold as much as this one, for each request that they place.
		inRouterSeconds /= max(leastOwnShare, rates.own/rates.requests)
		load := s.workloadOf(&rates, role)
		// A smaller fleet would keep idle contexts for less time, and compute more of them
		// again. The need is that of the best trade between the two. Scenario: chat.
		for i, trade := range s.trades(&load, &rates) {
			traded := load
			traded.prefill, traded.idleTokens = load.prefill+trade.lostTokens*load.tokenPrefillSeconds, trade.idleTokens
			compute, contexts := fewest((traded.prefill+traded.decode)/mostBusy, traded.meets(slo)), traded.workersForContexts()
			if i == 0 || max(compute, contexts) < max(need.Compute, need.Contexts) {
				need = record.Need{Prefill: traded.prefill, Decode: traded.decode, Compute: compute, Contexts: contexts}
			}
		}
	}
	need.Backlog = (inRouterSeconds + onWorkersSeconds) / backlogSeconds
	need.Workers = max(need.Compute, need.Contexts) + need.Backlog
	return need
}

func (s *Scheduler) workloadOf(rates *arrivals, role record.Role) (load workload) {
	d := &s.demand
	prefillSlowness, decodeSlowness := d.slowness.Estimate(maxDemandSkew)
	if role != record.Decode && rates.prefillSeconds > 0 {
		load.prefill = prefillSlowness * rates.prefillSeconds
		load.stallSeconds, load.ownSeconds = prefillSlowness*rates.squaredPrefillSeconds/rates.prefillSeconds, load.prefill/rates.requests
		load.tokenPrefillSeconds = load.prefill / max(1, rates.uncachedTokens)
	}
	var claimed, prompts, known int
	for _, w := range s.workers {
		running := s.index.Usage(w.slot).ClaimedTokens
		claimed, prompts = claimed+running, prompts+w.contextTokens
		if w.poolKnown {
			known++
			load.poolTokens += (float64(w.poolTokens) - load.poolTokens) / float64(known)
			load.cacheTokens += (float64(w.cacheTokens()) - load.cacheTokens) / float64(known)
			load.spareTokens += float64(max(0, w.cacheTokens()-running-w.outputTokens))
		}
	}
	if role == record.Prefill {
		return load
	}
	load.stepSeconds, load.outputTokens = decodeSlowness*slowness.DecodeStepSeconds, initialOutputTokens
	tokensRead := (rates.promptTokens + rates.requests*initialOutputTokens/2) * initialOutputTokens
	if d.outputTokens.count > 0 {
		// One more token each, so that prompts which could not be read count too.
		load.outputTokens, tokensRead = d.outputTokens.value, d.tokensRead.value*(rates.promptTokens+rates.requests)/(d.promptTokens.value+1)
	}
	load.decode = decodeSlowness * (slowness.DecodeRequestSeconds*rates.requests*load.outputTokens + slowness.DecodeContextSeconds*tokensRead)
	load.heldTokens = tokensRead
	if claimed < prompts {
		// A prefix that running requests share is read by each, but stored once.
		load.heldTokens -= rates.promptTokens * load.outputTokens * (1 - float64(claimed)/float64(prompts))
	}
	return load
}

func (l *workload) tokenSeconds(workers float64) float64 {
	return l.stepSeconds / (1 - (l.prefill+l.decode)/workers)
}

// meets returns the test of whether a number of workers keep to the limits.
func (l *workload) meets(slo SLO) func(workers float64) bool {
	perToken := max(cmp.Or(slo.PerToken.Seconds(), defaultTokenSteps*l.stepSeconds), leastLimitFactor*l.stepSeconds)
	firstToken := max(cmp.Or(slo.FirstToken.Seconds(), defaultFirstTokenSeconds), leastLimitFactor*(l.ownSeconds+l.stallSeconds))
	return func(workers float64) bool {
		prefilling := l.prefill / workers
		// The mean wait in a queue with random arrivals.
		wait := prefilling * l.stallSeconds / (2 * (1 - prefilling))
		if l.stallSeconds+waitFactor*wait > firstToken {
			return false
		}
		if l.outputTokens <= 1 {
			return true
		}
		// An answer meets a random number of prefills, so a short one's mean time for a token varies. Scenario: rag.
		mean := l.tokenSeconds(workers)
		deviation := math.Sqrt(prefilling*l.stallSeconds*mean/l.outputTokens) / (1 - prefilling)
		return mean+deviation <= perToken
	}
}

func (l *workload) workersForContexts() float64 {
	if l.poolTokens == 0 {
		return 0
	}
	return fewest(l.prefill+l.decode, func(workers float64) bool {
		running := l.heldTokens * l.tokenSeconds(workers)
		return running <= runningShare*workers*l.poolTokens && running+l.idleTokens <= fillShare*workers*l.cacheTokens
	})
}

// A trade is the memory that keeps every idle context for some time, and the
// tokens a second that then return too late, beyond those that do so now.
type trade struct{ idleTokens, lostTokens float64 }

// trades goes from keeping nothing to keeping as much as the workers have room for now.
func (s *Scheduler) trades(load *workload, rates *arrivals) []trade {
	trades := []trade{{}}
	if s.contexts == nil {
		return trades
	}
	const stepsInBin = 4
	// Contexts that are too small to be tracked are taken to return as the others do.
	left, later := rates.requests*s.demand.leftTokens.value, s.demand.laterTurns.value
	// away is the tokens a second that have not returned after this idle time.
	away := [...]float64{firstTurn: left * (1 - later), laterTurn: left * later}
	// What is computed again already cannot be lost twice.
	mostLost := max(0, left-rates.requests*s.demand.outputTokens.value-rates.uncachedTokens)
	var kept, from float64
	for step := 0; step < idleBins*stepsInBin && kept < load.spareTokens; step++ {
		bin := step / stepsInBin
		to := binEnd(bin) * math.Exp2(float64(step%stepsInBin+1)/stepsInBin-1)
		kept, from = kept+(to-from)*(away[firstTurn]+away[laterTurn]), to
		var returned float64
		for turn := range away {
			stays := math.Pow(1-s.contexts.returned[turn][bin].value, 1.0/stepsInBin)
			returned, away[turn] = returned+away[turn]*(1-stays), away[turn]*stays
		}
		if returned > 0 {
			for i := range trades {
				trades[i].lostTokens = min(mostLost, trades[i].lostTokens+returned)
			}
			trades = append(trades, trade{idleTokens: kept})
		}
	}
	return trades
}

// fewest returns the least number of workers above a bound that is enough, to a part in a thousand.
func fewest(bound float64, enough func(workers float64) bool) float64 {
	const least, most, tolerance = 1e-6, 1e6, 1.001
	low, high := max(bound, least), float64(most)
	for high > low*tolerance {
		if middle := math.Sqrt(low * high); enough(middle) {
			high = middle
		} else {
			low = middle
		}
	}
	return high
}
