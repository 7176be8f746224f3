package policies

import "math"

// prefixHash takes the worker that the routing key hashes to, or failing that
// the prompt's first tokens. With load counted as requests in flight, it takes
// the least loaded worker instead if
//
//	load > loadFactor * (total load + 1) / workers
//
// In a nearly idle pool one request is enough for that.
type prefixHash struct {
	tokens     int
	loadFactor float64
}

func (p prefixHash) Pick(r *Request, candidates []Candidate) Choice {
	key := r.RoutingKey
	if key == 0 && r.Prompt != nil {
		key = r.Prompt.PrefixKey(p.tokens)
	}
	if key == 0 {
		return leastRequests{}.Pick(r, candidates)
	}
	least, _, total := countOpen(candidates)
	chosen := rendezvous(key, candidates, math.MaxInt)
	if float64(candidates[chosen].Open) > p.loadFactor*float64(total+1)/float64(len(candidates)) {
		// The key breaks ties, so that its overflow tends to find a warm cache too.
		chosen = rendezvous(key, candidates, least)
	}
	return Choice{Index: chosen}
}
