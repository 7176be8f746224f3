package enginemodel

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

// Model describes one worker: its limits, and what its work costs in time.
// Start from DefaultModel. Its JSON is part of the file that calibrate writes.
type Model struct {
	// PoolTokens is the memory that running requests and the cache share.
	PoolTokens int `json:"pool_tokens"`
	// ChunkTokens bounds the prompt tokens computed in one prefill batch.
	ChunkTokens int `json:"chunk_tokens"`
	// MaxRunning bounds the requests in prefill or decode.
	MaxRunning int `json:"max_running_requests"`
	// MaxQueued bounds the requests that wait; Submit refuses one more.
	MaxQueued int `json:"max_queued_requests"`

	// GuessOutputs admits a request on a guess of how long the running outputs will
	// be, and retracts some if that was too low. Without it, all are reserved whole.
	GuessOutputs bool `json:"guess_outputs,omitempty"`
	// RenewWaiting marks the waiting requests' cached prefixes as used, now and then.
	RenewWaiting bool `json:"renew_waiting,omitempty"`
	// LongestMatchFirst is SGLang's lpm order of the queue.
	LongestMatchFirst bool `json:"longest_match_first,omitempty"`
	// MixedChunks gives every decoding request a token in each prefill batch.
	MixedChunks bool `json:"mixed_chunks,omitempty"`

	// PrefillFloorNanos is the least that a prefill batch takes.
	PrefillFloorNanos float64 `json:"prefill_floor_ns,omitempty"`
	// A prompt token costs PrefillTokenNanos, plus PrefillContextNanos for
	// each token before it.
	PrefillTokenNanos   float64 `json:"prefill_token_ns"`
	PrefillContextNanos float64 `json:"prefill_context_ns"`
	// A decode step gives every running request one token. It costs
	// DecodeStepNanos, plus DecodeRequestNanos for each request, plus
	// DecodeContextNanos for each token of theirs so far.
	DecodeStepNanos    float64 `json:"decode_step_ns"`
	DecodeRequestNanos float64 `json:"decode_request_ns"`
	DecodeContextNanos float64 `json:"decode_context_ns"`
}

// DefaultModel approximates a dense 32B model on two H100 GPUs.
func DefaultModel() Model {
	return Model{
		PoolTokens:          307_000,
		ChunkTokens:         8192,
		MaxRunning:          4096,
		MaxQueued:           10_000,
		GuessOutputs:        true,
		RenewWaiting:        true,
		PrefillFloorNanos:   18e6,
		PrefillTokenNanos:   55e3,
		PrefillContextNanos: 1.9,
		DecodeStepNanos:     12e6,
		DecodeRequestNanos:  30e3,
		DecodeContextNanos:  42,
	}
}

// FastModel has four times the default's speed of prefill and three times its pool,
// roughly as a sparse model would. Both leave a router less to gain.
func FastModel() Model {
	m := DefaultModel()
	m.PoolTokens *= 3
	m.PrefillTokenNanos /= 4
	m.PrefillContextNanos /= 4
	return m
}

// The names of the built-in models.
const (
	DefaultName = "default"
	FastName    = "fast"
)

// Named returns a built-in model.
func Named(name string) (m Model, found bool) {
	m, found = map[string]Model{DefaultName: DefaultModel(), FastName: FastModel()}[name]
	return m, found
}

func (m *Model) validate() error {
	return cmp.Or(
		atLeast(1, "PoolTokens", m.PoolTokens),
		atLeast(1, "ChunkTokens", m.ChunkTokens),
		atLeast(1, "MaxRunning", m.MaxRunning),
		atLeast(1, "MaxQueued", m.MaxQueued),
		atLeast(0, "PrefillFloorNanos", m.PrefillFloorNanos),
		atLeast(0, "PrefillTokenNanos", m.PrefillTokenNanos),
		atLeast(0, "PrefillContextNanos", m.PrefillContextNanos),
		atLeast(0, "DecodeStepNanos", m.DecodeStepNanos),
		atLeast(0, "DecodeRequestNanos", m.DecodeRequestNanos),
		atLeast(0, "DecodeContextNanos", m.DecodeContextNanos))
}

func atLeast[T int | float64](least T, name string, value T) error {
	if value < least || math.IsNaN(float64(value)) || math.IsInf(float64(value), 1) {
		return fmt.Errorf("engine model: %s is %v; it must be finite and at least %v", name, value, least)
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
