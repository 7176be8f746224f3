package policies

import "maps"

// roundRobin takes the worker that has waited longest for its turn. A cursor
// would skip some workers for good when retries or failures keep changing the
// list of candidates.
type roundRobin struct {
	turn     uint64
	lastTurn map[uint64]uint64 // by candidate ID
}

// A policy is not told when a worker leaves, so roundRobin forgets those whose
// last turn is more than this many turns ago. If one returns it goes first,
// as it would have anyway.
const rememberedTurns = 1 << 16

func newRoundRobin() *roundRobin {
	return &roundRobin{lastTurn: make(map[uint64]uint64)}
}

func (p *roundRobin) Pick(_ *Request, candidates []Candidate) Choice {
	next, oldest := 0, p.lastTurn[candidates[0].ID]
	for i := range candidates {
		if last := p.lastTurn[candidates[i].ID]; last < oldest {
			next, oldest = i, last
		}
	}
	p.turn++
	p.lastTurn[candidates[next].ID] = p.turn
	if p.turn%rememberedTurns == 0 {
		maps.DeleteFunc(p.lastTurn, func(_, last uint64) bool { return p.turn-last > rememberedTurns })
	}
	return Choice{Index: next}
}
