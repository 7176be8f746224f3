package policies

// cacheAware sends a request to the worker w with the lowest cost, in seconds:
//
//	fresh[w] = prompt tokens not cached on w;  least = min(fresh)
//	sharers  = 2*max(0, uses-1)/holders
//	miss[w]  = max(0, 16*(fresh[w]-least)/(1+sharers) - sharers*least)
//	work[w]  = least + miss[w] + meanOutput*prompt/1000
//	crowd[w] = 1 + open[w] + min(2, intake[w])
//	cost[w]  = pace[w]*(queued[w] + work[w]*crowd[w]) + 6*meanDecode*busy[w]^2
//
// That is the wait for the prefills ahead, the delay caused to everyone on the
// worker, and the risk of being interrupted there while decoding.
//
// An avoidable miss counts 16 times, because it also evicts what others need.
// For a prefix in heavy use the miss makes a copy: its price is split among the
// sharers, less the new tokens that they would go on piling onto the holders.
// Intake sends new work where the cache has turned over least.
type cacheAware struct{}

const (
	missWeight      = 16
	sharersPerUse   = 2
	interruptWeight = 6

	// Reading this many tokens of context in a decode step takes about as long
	// as prefilling one.
	contextTokensPerPrefill = 1000

	// Without a cap, a lone user's chat would be chased from worker to worker
	// by its own intake.
	maxIntake = 2

	// A prompt that could not be read is weighed as an uncached one of this
	// length. At zero, requests in flight would not count.
	unreadPromptTokens = 1024

	// hitShare is the part of a prompt that a match must exceed to be reported
	// as a hit, as in sglang_router's metrics.
	hitShare = 0.3
)

func (cacheAware) Pick(r *Request, candidates []Candidate) Choice {
	prompt := r.PromptTokens
	if prompt == 0 {
		prompt = unreadPromptTokens
	}
	longest := longestMatch(candidates)
	least := float64(prompt - longest)
	sharers := sharersPerUse * max(0, r.PrefixUses-1) / float64(max(1, r.PrefixHolders))
	missPrice, relief := missWeight/(1+sharers), sharers*least
	unavoidable := least + r.MeanOutputTokens*float64(prompt)/contextTokensPerPrefill
	interruption := interruptWeight * r.MeanDecodeSeconds

	best := lowest{rand: r.Rand}
	for i := range candidates {
		c := &candidates[i]
		work := unavoidable + max(0, missPrice*float64(longest-c.MatchedTokens)-relief)
		crowd := 1 + float64(c.Open) + min(maxIntake, c.Intake)
		best.offer(i, c.SecondsPerToken*(float64(c.QueuedTokens)+work*crowd)+interruption*c.Busy*c.Busy)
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
