package policies

import (
	"cmp"
	"math"
)

// consistentHashing takes the worker that the routing key hashes to, or failing
// that the client's key, whatever its load. With neither it takes any.
type consistentHashing struct{}

func (consistentHashing) Pick(r *Request, candidates []Candidate) Choice {
	key := cmp.Or(r.RoutingKey, r.ClientKey)
	if key == 0 {
		return random{}.Pick(r, candidates)
	}
	return Choice{Index: rendezvous(key, candidates, math.MaxInt)}
}
