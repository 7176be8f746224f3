package enginemodel

import (
	"fmt"
	"math"
	"time"
)

// Model describes one worker: its limits, and what its work costs in time.
// Start from DefaultModel.
type Model struct {
	// PoolTokens is the memory that running requests and the cache share.
	PoolTokens int
	// ChunkTokens bounds the prompt tokens computed in one prefill batch.
	ChunkTokens int
	// MaxRunning bounds the requests in prefill or decode.
	MaxRunning int
	// MaxQueued bounds the requests that wait; Submit refuses one more.
	MaxQueued int

	// A prompt token costs PrefillTokenNanos, plus PrefillContextNanos for
	// each token before it.
	PrefillTokenNanos, PrefillContextNanos float64
	// A decode step gives every running request one token. It costs
	// DecodeStepNanos, plus DecodeRequestNanos for each request, plus
	// DecodeContextNanos for each token of theirs so far.
	DecodeStepNanos, DecodeRequestNanos, DecodeContextNanos float64
}

// DefaultModel approximates a dense 32B model on two H100 GPUs.
func DefaultModel() Model {
	return Model{
		PoolTokens:          307_000,
		ChunkTokens:         8192,
		MaxRunning:          4096,
		MaxQueued:           10_000,
		PrefillTokenNanos:   55e3,
		PrefillContextNanos: 1.9,
		DecodeStepNanos:     12e6,
		DecodeRequestNanos:  30e3,
		DecodeContextNanos:  42,
	}
}

func (m *Model) validate() error {
	for _, limit := range []struct {
		name  string
		value int
	}{
		{"PoolTokens", m.PoolTokens},
		{"ChunkTokens", m.ChunkTokens},
		{"MaxRunning", m.MaxRunning},
		{"MaxQueued", m.MaxQueued},
	} {
		if limit.value < 1 {
			return fmt.Errorf("engine model: %s is %d; it must be at least 1", limit.name, limit.value)
		}
	}
	for _, cost := range []struct {
		name  string
		nanos float64
	}{
		{"PrefillTokenNanos", m.PrefillTokenNanos},
		{"PrefillContextNanos", m.PrefillContextNanos},
		{"DecodeStepNanos", m.DecodeStepNanos},
		{"DecodeRequestNanos", m.DecodeRequestNanos},
		{"DecodeContextNanos", m.DecodeContextNanos},
	} {
		if !(cost.nanos >= 0) || math.IsInf(cost.nanos, 1) {
			return fmt.Errorf("engine model: %s is %v; it must be finite and not negative", cost.name, cost.nanos)
		}
	}
	return nil
}

// prefillTime is the cost of computing tokens that follow contextTokens.
func (m *Model) prefillTime(contextTokens, tokens int) time.Duration {
	n := float64(tokens)
	pairs := n*float64(contextTokens) + n*(n-1)/2
	return time.Duration(n*m.PrefillTokenNanos + pairs*m.PrefillContextNanos)
}

// decodeTime is the cost of consecutive steps for a batch that starts with
// contextTokens in all. Each step adds a token a request, so the steps' costs
// are an arithmetic series.
func (m *Model) decodeTime(requests, contextTokens, steps int) time.Duration {
	n, k := float64(requests), float64(steps)
	tokensRead := k*float64(contextTokens) + n*k*(k-1)/2
	return time.Duration(k*(m.DecodeStepNanos+n*m.DecodeRequestNanos) + tokensRead*m.DecodeContextNanos)
}
