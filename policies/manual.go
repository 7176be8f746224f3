package policies

import "time"

// manual leaves a routing key on its worker, and finds one for a new key, or
// for a request without a key, by the assignment mode. It never looks at the
// cache: the client knows which requests belong together.
type manual struct {
	mode    string
	maxIdle time.Duration
}

// StickyFor has the router keep each key on its worker until it has been idle
// this long. Pick sees only the requests that this leaves unplaced.
func (p manual) StickyFor() time.Duration { return p.maxIdle }

func (p manual) Pick(r *Request, candidates []Candidate) Choice {
	switch p.mode {
	case assignMinLoad:
		return leastRequests{}.Pick(r, candidates)
	case assignMinGroup:
		best := lowest{rand: r.Rand}
		for i := range candidates {
			best.offer(i, float64(candidates[i].RoutingKeys))
		}
		return Choice{Index: best.index}
	default:
		return random{}.Pick(r, candidates)
	}
}
