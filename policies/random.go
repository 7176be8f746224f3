package policies

// random takes any worker, with equal chance.
type random struct{}

func (random) Pick(r *Request, candidates []Candidate) Choice {
	return Choice{Index: r.Rand.IntN(len(candidates))}
}
