package policies

// powerOfTwo draws two different workers and takes the one with fewer requests
// in flight, or with as many and fewer tokens queued.
type powerOfTwo struct{}

func (powerOfTwo) Pick(r *Request, candidates []Candidate) Choice {
	n := len(candidates)
	if n == 1 {
		return Choice{}
	}
	first := r.Rand.IntN(n)
	second := (first + 1 + r.Rand.IntN(n-1)) % n
	a, b := &candidates[first], &candidates[second]
	if b.Open < a.Open || b.Open == a.Open && b.QueuedTokens < a.QueuedTokens {
		return Choice{Index: second}
	}
	return Choice{Index: first}
}
