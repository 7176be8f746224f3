package policies

import "math"

// cacheAware sends a request to the worker w with the lowest cost, in seconds:
//
//	fresh[w] = prompt tokens not cached on w;  least = min(fresh)
//	sharers  = 2*max(0, uses-1)/holders
//	price[w] = 16, or if the prefix is in flight, 2 + 14*min(1, 2*intake[w])
//	miss[w]  = max(0, price[w]*(fresh[w]-least)/(1+sharers) - sharers*least)
//	work[w]  = least + miss[w] + meanOutput*prompt/1000
//	crowd[w] = 1 + open[w] + min(2, intake[w])
//	wait[w]  = queued[w] + meanOutput*running[w]/1000
//	full[w]  = min(1.5, (running[w] + fresh[w] + meanOutput*(open[w]+1))/capacity[w])
//	memory   = 1/4, plus 5*(least/prompt)^2 without a stream
//	cost[w]  = pace[w]*(wait[w] + work[w]*crowd[w]) + meanDecode*(5*busy[w]^2 + memory*full[w]^4)
//
// That is the request's own wait, for prefills ahead and for others' context in
// its decode steps; the delay it causes to everyone on the worker; and the risks
// of being interrupted there while decoding, and of finding no memory.
// Without streams, nothing else shows that requests are waiting for memory, so
// that risk counts for more, as far as there is no cache hit to lose by it.
//
// An avoidable miss counts 16 times, because it also evicts what others need.
// For a prefix in heavy use the miss makes a copy: its price is split among the
// sharers, less the new tokens that they would go on piling onto the holders.
// A worker that takes in little has only stale tokens to evict, so a copy there
// counts only twice. That holds only while another request has the prefix
// in flight, which shows that it is shared and is not one user's chat.
// Intake sends new work where the cache has turned over least.
// openLimit keeps a burst on one prefix from piling up on its holder.
type cacheAware struct{ costs }

const (
	missWeight      = 16
	sharersPerUse   = 2
	staleMissWeight = 2
	interruptWeight = 5
	memoryWeight    = 0.25
	// This is added for a prompt that is cached nowhere and not streamed.
	blindMemoryWeight = 5

	// From this intake up, what a copy evicts is as dear as anywhere.
	staleIntake = 0.5

	// A pool that is larger than we were told must not outweigh all else.
	maxFullness = 1.5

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

func (p *cacheAware) Pick(r *Request, candidates []Candidate) Choice {
	prompt := r.PromptTokens
	if prompt == 0 {
		prompt = unreadPromptTokens
	}
	longest := longestMatch(candidates)
	least := float64(prompt - longest)
	sharers := sharersPerUse * max(0, r.PrefixUses-1) / float64(max(1, r.PrefixHolders))
	missPrice, relief := missWeight/(1+sharers), sharers*least
	readsPerContextToken := r.MeanOutputTokens / contextTokensPerPrefill
	unavoidable := least + readsPerContextToken*float64(prompt)
	memory := memoryWeight
	if uncached := least / float64(prompt); !r.Stream {
		memory += blindMemoryWeight * uncached * uncached
	}

	best, limit := lowest{rand: r.Rand}, openLimit(r, candidates, longest)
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
