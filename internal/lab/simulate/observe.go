package simulate

import (
	"context"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// An Observation sets what the routers believed during a run beside what happened.
type Observation struct {
	// Requests are in order of Due.
	Requests []Prediction
	// Workers are as of the end, and as the first router sees them.
	Workers []WorkerState
}

// A Prediction is a request's result, and the cached tokens that its router expected.
type Prediction struct {
	replay.Result
	PredictedTokens int
	// WorkerNumber counts from 0.
	WorkerNumber int
}

// Within reports whether the worker's count is at most that far from the prediction.
func (p *Prediction) Within(tokens int) bool {
	return p.CacheReported && max(p.PredictedTokens-p.CachedTokens, p.CachedTokens-p.PredictedTokens) <= tokens
}

// WorkerState is one worker at the end of a run.
type WorkerState struct {
	// EvictedTokens is what its engine evicted in the whole run.
	EvictedTokens int
	// CapacityTokens is the pool that the router takes it to have.
	CapacityTokens int
}

// Observe is Run for a caller who also wants to know how right the routers were.
func Observe(ctx context.Context, sessions []replay.Session, fleet Fleet) (*Observation, error) {
	s, err := newSimulation(fleet)
	if err != nil {
		return nil, err
	}
	s.listenToCaches()
	requests := make([]Prediction, replay.CountRequests(sessions))
	s.onResult = func(c *call) {
		requests[c.number] = Prediction{Result: c.result}
		if c.lease != nil {
			requests[c.number] = Prediction{c.result, c.lease.MatchedTokens, c.worker()}
		}
	}
	if err := s.play(ctx, sessions); err != nil {
		return nil, err
	}
	seen := &Observation{Requests: requests[:s.sent]}
	for i := range s.workers {
		described := s.routers[0].Describe(s.time(), s.routers[0].workers[i])
		seen.Workers = append(seen.Workers, WorkerState{s.workers[i].evictedTokens, described.CapacityTokens})
	}
	return seen, nil
}
