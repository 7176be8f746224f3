package policies

import "math"

const (
	// A burst of requests is on one prefix if that is this much of the prompt.
	burstPrefixShare = 0.75
	// No worker then gets more than this multiple of a fair share of them,
	fairShareLimit = 1.25
	// unless that is so few that a copy of the prefix would not pay.
	minOpenLimit = 8
)

// openLimit is the number of requests in flight at which a worker is passed
// over. It binds only when most of the pool's requests are this one's near
// twins: counts then measure load well, and the holder of the prefix would
// otherwise take the whole burst while the others compute their copies.
func openLimit(r *Request, candidates []Candidate, longestMatch int) int {
	if r.PrefixOpen < minOpenLimit || float64(longestMatch) < burstPrefixShare*float64(r.PromptTokens) {
		return math.MaxInt
	}
	open := 0
	for i := range candidates {
		open += candidates[i].Open
	}
	if 2*r.PrefixOpen < open {
		return math.MaxInt
	}
	return max(minOpenLimit, int(math.Ceil(fairShareLimit*float64(open+1)/float64(len(candidates)))))
}
