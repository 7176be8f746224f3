// Package engine says what the router needs of an inference engine, in terms that
// belong to none of them. Each engine is a package below this one, and only the
// wiring imports those. An Engine has no state, so all its methods are safe for concurrent use.
package engine

import (
	"context"
	"errors"
)

// An Engine is all that the router knows about one kind of worker.
type Engine interface {
	Control
	Protocol
}

// Control makes the router's own calls to a worker.
type Control interface {
	// Describe reads the worker's metadata. An error means that it is worth asking again.
	Describe(context.Context, Endpoint) (*Info, error)
	// Loads returns ErrNoLoads if the worker's report is malformed.
	Loads(context.Context, Endpoint) (LoadReport, error)
	// TokenCounters needs Info.HasMetrics.
	TokenCounters(context.Context, Endpoint) (TokenCounters, error)
	// TokenIDs returns the ids that the worker computes for the body of a chat
	// or a completion, or ErrNoTokenIDs. It runs no inference.
	TokenIDs(ctx context.Context, worker Endpoint, body []byte) ([]uint32, error)
	// Flush empties the worker's cache. A worker that is still busy after waitSeconds refuses; "" does not wait.
	Flush(ctx context.Context, worker Endpoint, waitSeconds string) error
	// Abort passes on the body of an /abort_request.
	Abort(ctx context.Context, worker Endpoint, body []byte) error
	// EventSource finds where the worker publishes its cache events. An error
	// other than ErrNoEvents says why they cannot be subscribed to.
	EventSource(workerURL string, info *Info) (EventSource, error)
}

// Protocol writes the engine's part of a relayed request, and reads its replies.
// "Members" are JSON members to splice into a body, each after a comma.
type Protocol interface {
	Names() Names
	// RankMembers send a request to one data-parallel rank.
	RankMembers(rank int) []byte
	// AdapterMembers apply a LoRA adapter. They are nil if its name, as the model's, does that.
	AdapterMembers(name string) []byte
	// PairMembers join the prefill and the decode leg of one attempt. Every call makes new ones.
	PairMembers(Pair) []byte
	// PairHeaders do the same on a route whose body cannot.
	PairHeaders(Pair) []Header
	// MergePrefill takes a prefill worker's reply. It returns a function that adds what only
	// that worker has computed to the decode worker's reply, or to a run of its events.
	MergePrefill(prefillReply []byte) func(decodeReply []byte) []byte

	NewReplyReader(Dialect) ReplyReader
	// Refusal interprets an error reply.
	Refusal(status int, message string) Refusal
}

// Names are an engine's own names for things.
type Names struct {
	// Engine is for messages.
	Engine string
	// RankHeader chooses a data-parallel rank, and RequestIDHeader replaces the id in a request's body.
	RankHeader, RequestIDHeader string
	// EventsFlag makes a worker publish cache events that a router can follow and ask for again.
	EventsFlag string
	// CacheReportFlag makes it tell the cached tokens in every reply.
	CacheReportFlag string
}

// A Header replaces the client's of that name, which is in canonical case. Without a value it only removes that.
type Header struct{ Name, Value string }

// Pair is where a decode worker finds a request's prefill.
type Pair struct {
	Host string
	// Port is zero for the worker's default.
	Port int
	// Rank is the prefill's, out of Ranks. Ranks is at most 1 if none was chosen.
	Rank, Ranks int
	// Prompts is the length of a batch, and zero for a prompt that is not in a list.
	Prompts int
}

// The errors of Control.
var (
	ErrNoLoads    = errors.New("the load report holds no count of tokens")
	ErrNoTokenIDs = errors.New("POST /tokenize gives no token ids")
	ErrNoEvents   = errors.New("the worker publishes no cache events")
)
