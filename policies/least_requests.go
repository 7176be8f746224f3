package policies

// leastRequests takes the worker with the fewest requests in flight.
type leastRequests struct{}

func (leastRequests) Pick(r *Request, candidates []Candidate) Choice {
	return Choice{Index: leastOpen(r, candidates, 0)}
}

// leastOpen returns the index of the candidate with the fewest requests in
// flight, among those that match at least minMatchedTokens.
func leastOpen(r *Request, candidates []Candidate, minMatchedTokens int) int {
	best := lowest{rand: r.Rand}
	for i := range candidates {
		if candidates[i].MatchedTokens >= minMatchedTokens {
			best.offer(i, float64(candidates[i].Open))
		}
	}
	return best.index
}
