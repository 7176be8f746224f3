// Package policies chooses a worker for each request. A policy is a function
// of plain values: the router matches the prompt and counts the load, and the
// policy only weighs them.
//
// Calls to one policy are serial, so it needs no lock. It must not block, and
// must not keep or change its arguments.
package policies

import (
	"cmp"
	"math/rand/v2"
	"time"
)

// A Policy chooses among the workers that can take a request.
//
// If it also has the method Costs() []float64, the router shows the result as
// the cost of each candidate of the last Pick, in seconds. NaN is no cost.
type Policy interface {
	// Pick is given at least one candidate, in ascending order of ID.
	Pick(*Request, []Candidate) Choice
}

// Request describes the request to place and the pool's recent traffic.
type Request struct {
	Now time.Time

	// Rand is the policy's only source of randomness, so that a seed replays a run.
	Rand *rand.Rand

	// PromptTokens is zero for a prompt that could not be read.
	PromptTokens int

	// Prompt gives a hash of the prompt's first tokens, in whole blocks of 64,
	// or zero if the prompt could not be read.
	Prompt interface{ PrefixKey(tokens int) uint64 }

	Stream bool

	// RoutingKey is a hash of the routing key that the client sent, or zero if
	// it sent none. Every router computes the same one.
	RoutingKey uint64

	// ClientKey is such a hash of the client's authorization, x-forwarded-for
	// or cookie header, or zero if it has none of them.
	ClientKey uint64

	// PrefixUses counts recent requests for the longest prefix of the prompt
	// that any worker holds. It fades by a factor of e with every 24 requests per worker.
	PrefixUses float64

	// PrefixHolders is the number of workers that hold that prefix, or zero if
	// there is none.
	PrefixHolders int

	// PrefixOpen is the number of requests in flight that have that prefix.
	PrefixOpen int

	// MeanOutputTokens is the length of recent answers.
	MeanOutputTokens float64

	// MeanDecodeSeconds is the time from first token to last in recent answers.
	MeanDecodeSeconds float64
}

// Candidate is one worker's state as the router knows it.
type Candidate struct {
	// ID stays the same for as long as the worker is in the pool.
	ID uint64

	// NameHash is a hash of the worker's URL. Unlike ID, it is the same on every
	// router and after a restart.
	NameHash uint64

	// MatchedTokens is how much of the prompt the worker should have cached.
	// A token that it holds only in host memory counts as 0.9.
	MatchedTokens int

	// Open is the number of requests in flight, other routers' included.
	Open int

	// RoutingKeys is the number of distinct routing keys among them.
	RoutingKeys int

	// QueuedTokens is the uncached prompt tokens of the requests that are still
	// waiting for their first token.
	QueuedTokens int

	// CachedTokens is how much of the worker's pool is in use, by running
	// requests and cache together.
	CachedTokens int

	// RunningTokens is the part that running requests hold: their prompts, with
	// a shared prefix counted once, and an estimate of their output so far.
	RunningTokens int

	// ReservedTokens is the room kept for sessions that are between turns: their
	// contexts, times the chance of another turn soon. It is zero while holding is off.
	ReservedTokens int

	// CapacityTokens is the size of the pool, or the size assumed for it.
	CapacityTokens int

	// Intake is the uncached tokens recently sent to the worker, as a multiple
	// of the eligible workers' mean. It fades as PrefixUses does, and starts at 0.
	Intake float64

	// Busy is the share of the last minute in which a request was waiting for
	// its first token. For one that is not streamed, that is an estimate.
	Busy float64

	// SecondsPerToken is the worker's measured prefill time. It is positive.
	SecondsPerToken float64
}

// Choice is a policy's answer.
type Choice struct {
	// Index is the position of the chosen candidate. If it is out of range,
	// the router takes the candidate with the fewest requests in flight.
	Index int

	Reason Reason
}

// Reason says what decided a choice. It feeds the router's metrics.
type Reason int

const (
	// ReasonNone is for policies that do not look at the cache.
	ReasonNone Reason = iota
	// ReasonCacheHit means that the chosen worker holds a useful part of the prompt.
	ReasonCacheHit
	// ReasonCacheMiss means that no worker does.
	ReasonCacheMiss
	// ReasonImbalance means that load overrode the cache.
	ReasonImbalance
)

var reasonNames = map[Reason]string{ReasonCacheHit: "cache_hit", ReasonCacheMiss: "cache_miss", ReasonImbalance: "imbalance"}

// String returns the reason in lower case, such as "cache_hit".
func (r Reason) String() string { return cmp.Or(reasonNames[r], "none") }
