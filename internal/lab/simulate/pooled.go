package simulate

import (
	"context"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// PooledHitRate is the share of prompt tokens found by one cache as large as
// all the fleet's pools together. It gets the requests in the order in which
// they reach the fleet, and answers each at once.
func PooledHitRate(ctx context.Context, sessions []replay.Session, fleet Fleet) (float64, error) {
	s, err := newSimulation(fleet)
	if err != nil {
		return 0, err
	}
	poolTokens := s.fleet.Workers * s.fleet.Model.PoolTokens
	pooled, err := enginemodel.New(enginemodel.Model{PoolTokens: poolTokens, ChunkTokens: poolTokens, MaxRunning: 1, MaxQueued: 1})
	if err != nil {
		return 0, err
	}
	var promptTokens, cachedTokens int
	var events []enginemodel.Event
	s.onResult = func(*call) {}
	s.onSend = func(c *call) {
		r := &enginemodel.Request{PromptRuns: c.request.PromptRuns, OutputRuns: c.request.OutputRuns}
		if pooled.Submit(r) == nil {
			events = pooled.Advance(0, events[:0])
			promptTokens += countTokens(r.PromptRuns)
			cachedTokens += r.CachedTokens()
		}
	}
	if err := s.play(ctx, sessions); err != nil {
		return 0, err
	}
	return float64(cachedTokens) / float64(max(1, promptTokens)), nil
}
