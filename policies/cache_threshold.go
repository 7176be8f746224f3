package policies

// cacheThreshold is the rule that sglang_router calls cache_aware. With load
// counted as requests in flight:
//
//	max-min load > abs and max > min*rel:  the least loaded worker
//	longest match > threshold*prompt:      a worker with that match
//	otherwise:                             the least loaded worker
//
// Unlike sglang_router it breaks ties at random, so that requests that come
// one at a time do not all land on the first worker.
type cacheThreshold struct{ options Options }

func (p cacheThreshold) Pick(r *Request, candidates []Candidate) Choice {
	if least, most, _ := countOpen(candidates); p.options.outOfBalance(least, most) {
		return Choice{Index: leastOpen(r, candidates, 0), Reason: ReasonImbalance}
	}
	if longest := longestMatch(candidates); float64(longest) > p.options.CacheThreshold*float64(r.PromptTokens) {
		return Choice{Index: leastOpen(r, candidates, longest), Reason: ReasonCacheHit}
	}
	return Choice{Index: leastOpen(r, candidates, 0), Reason: ReasonCacheMiss}
}
