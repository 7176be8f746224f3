package policies

import (
	"cmp"
	"math"
	"slices"
)

// cacheAware sends a request to the worker w with the lowest cost, in seconds:
//
//	fresh[w] = prompt tokens not cached on w;  least = min(fresh)
//	sharers  = 2*max(0, uses-1)/holders
//	price[w] = 16, or if the prefix is in flight, 2 + 14*min(1, 2*intake[w])
//	miss[w]  = max(0, price[w]*(fresh[w]-least)/(1+sharers) - sharers*least)
//	work[w]  = least + miss[w] + meanOutput*prompt/1000
//	live[w]  = min(1, (running[w] + reserved[w] + fresh[w])/capacity[w]), or 0 if nothing is reserved
//	crowd[w] = 1 + open[w] + min(2, intake[w]) + 24*live[w]^4
//	wait[w]  = queued[w] + meanOutput*running[w]/1000
//	full[w]  = min(1.5, (running[w] + fresh[w] + meanOutput*(open[w]+1))/capacity[w])
//	memory   = 1/4, plus 5*(least/prompt)^2 without a stream
//	cost[w]  = pace[w]*(wait[w] + work[w]*crowd[w]) + meanDecode*(5*busy[w]^2 + memory*full[w]^4)
//
// The cost adds the request's own wait, the delay that it causes to the other
// requests on the worker, the risk that prefills interrupt its decoding, and the
// risk of a full pool. docs/reference/policies.md defines the terms.
//
// Intake sends new work to the worker whose cache has turned over least.
// Scenario: TestColdRequestsSpreadHoweverTheyOverlap.
type cacheAware struct{ costs }

// Each scenario is a test that fails without the constant. TestScenarios and TestHolding are in
// internal/lab/simulate, and most others are in internal/dispatch/scheduler.
const (
	// A miss that another worker would avoid also evicts what others need.
	// Scenario: TestLoneChatStaysPut.
	missWeight = 16

	// A miss on a popular prefix makes a copy, whose price its users share. It also
	// spares the holders those users' new tokens. Scenario: TestHotSpotIsSpread.
	sharersPerUse = 2

	// A worker with an intake under staleIntake has only old tokens to evict, so
	// the weight of a copy there falls towards staleMissWeight.
	// Scenario: TestLightLoadIsNotLopsided.
	// This needs the prefix to be in flight, which shows that it has several users.
	// Scenario: TestQuestionsStayWithTheirDocument.
	staleMissWeight = 2
	staleIntake     = 0.5

	// A prefill stops every decode on its worker. Scenario: TestScenarios/long_prefills.
	interruptWeight = 5

	// A worker with a full pool makes requests wait. Scenario: TestScenarios/full_pools.
	memoryWeight = 0.25

	// New tokens in a pool that is full of live sessions evict some of them.
	// Scenario: TestHolding/agents_that_fit.
	liveWeight = 24

	// Without a first token the router cannot see that wait, so a full pool weighs
	// more, unless the prompt is cached somewhere.
	// Scenario: TestScenarios/full_pools_not_streamed.
	unstreamedMemoryWeight = 5

	// A pool that is larger than reported must not outweigh every other term.
	// Scenario: TestScenarios/understated_pools.
	maxFullness = 1.5

	// Reading this many tokens of context in a decode step takes about as long as
	// prefilling one. Scenario: TestShortPromptsAvoidAWorkerWithLongContexts.
	contextTokensPerPrefill = 1000

	// Without a cap, a lone chat's own intake would drive it to another worker.
	// Scenario: TestLoneChatStaysPut.
	maxIntake = 2

	// A prompt that could not be read is weighed as an uncached one of this length.
	// At zero, requests in flight would not count. Scenario: TestCacheAware.
	unreadPromptTokens = 1024

	// hitShare is the part of a prompt that a match must exceed to be reported
	// as a hit, as in sglang_router's metrics.
	hitShare = 0.3
)

func (p *cacheAware) Pick(r *Request, candidates []Candidate) Choice {
	prompt := cmp.Or(r.PromptTokens, unreadPromptTokens)
	longest := longestMatch(candidates)
	least := float64(prompt - longest)
	sharers := sharersPerUse * max(0, r.PrefixUses-1) / float64(max(1, r.PrefixHolders))
	missPrice, relief := missWeight/(1+sharers), sharers*least
	readsPerContextToken := r.MeanOutputTokens / contextTokensPerPrefill
	unavoidable := least + readsPerContextToken*float64(prompt)
	memory := memoryWeight
	if uncached := least / float64(prompt); !r.Stream {
		memory += unstreamedMemoryWeight * uncached * uncached
	}

	best, limit := lowest{rand: r.Rand}, openLimit(r, candidates, longest)
	reserving := slices.ContainsFunc(candidates, func(c Candidate) bool { return c.ReservedTokens > 0 })
	p.seconds = p.seconds[:0]
	for i := range candidates {
		c := &candidates[i]
		if c.Open >= limit {
			p.seconds = append(p.seconds, math.NaN())
			continue
		}
		price := missPrice
		if r.PrefixOpen > 0 && c.Intake < staleIntake {
			price = (staleMissWeight + (missWeight-staleMissWeight)*c.Intake/staleIntake) / (1 + sharers)
		}
		work := unavoidable + max(0, price*float64(longest-c.MatchedTokens)-relief)
		crowd := 1 + float64(c.Open) + min(maxIntake, c.Intake)
		if reserving {
			live := min(1, float64(c.RunningTokens+c.ReservedTokens+prompt-c.MatchedTokens)/float64(max(1, c.CapacityTokens)))
			crowd += liveWeight * live * live * live * live
		}
		wait := float64(c.QueuedTokens) + readsPerContextToken*float64(c.RunningTokens)
		full := fullness(c, prompt, r.MeanOutputTokens)
		risk := interruptWeight*c.Busy*c.Busy + memory*full*full*full*full
		p.seconds = append(p.seconds, c.SecondsPerToken*(wait+work*crowd)+r.MeanDecodeSeconds*risk)
		best.offer(i, p.seconds[i])
	}

	switch useful := hitShare * float64(prompt); {
	case float64(candidates[best.index].MatchedTokens) > useful:
		return Choice{Index: best.index, Reason: ReasonCacheHit}
	case float64(longest) > useful:
		return Choice{Index: best.index, Reason: ReasonImbalance}
	default:
		return Choice{Index: best.index, Reason: ReasonCacheMiss}
	}
}

// fullness is the share of c's pool that its requests will need with this one.
func fullness(c *Candidate, promptTokens int, outputTokens float64) float64 {
	needed := float64(c.RunningTokens+promptTokens-c.MatchedTokens) + outputTokens*float64(c.Open+1)
	return min(maxFullness, needed/float64(max(1, c.CapacityTokens)))
}
