package record

import (
	"strings"
	"time"
)

// Snapshot is the router's state at one moment.
type Snapshot struct {
	Workers []Worker
	// TokenExact is set while every model has a tokenizer; otherwise some prompts are
	// matched on bytes.
	TokenExact bool
	// BytesInFlight is the part of the memory budget that open requests hold.
	BytesInFlight int64
	// Connections counts the clients' open connections.
	Connections int
	// Queued counts the requests that wait for admission.
	Queued int
	// Held counts the requests that wait at the gates, by reason.
	Held HeldCounts
	// Waiting counts both kinds, by class.
	Waiting ByClass[int]
	// Demands are in order of model and role. Only a scrape has them.
	Demands []Demand
	// StickyKeys counts the routing keys that have a worker.
	StickyKeys int
	// Replicas is nil without NATS.
	Replicas *Replicas
}

// Replicas is the state of this router's link to the others.
type Replicas struct {
	Connected bool
	// Peers counts the other routers that have been heard from lately.
	Peers int
	// Messages since the start. Dropped ones did not fit a queue; rejected ones could not be read.
	Sent, Received, Dropped, Rejected uint64
	// IndexesFetched counts the workers whose index came from a peer.
	IndexesFetched uint64
}

// Worker is one worker's state at one moment.
type Worker struct {
	ID string
	// URL ends in @ and the rank if ranks are routed to.
	URL   string
	Model string
	// Group is its value of the split's label. It is empty without a split.
	Group string
	Role  Role
	// Version is the worker's SGLang version, if it gave one.
	Version string
	Status  WorkerStatus
	// Reason explains a status other than healthy, a healthy worker's missing
	// metadata, and the two below.
	Reason string
	// Refusing says that it refuses what its peers serve, and Silent that it owes a sign of life.
	Refusing, Silent bool
	Breaker          BreakerState
	// LastError is the latest failure of a probe of it, or of an attempt on it, as ErrorText gives that. It is empty if there
	// has been none, and stays after a recovery. It is never the worker's own message, which can quote a prompt.
	LastError   string
	LastErrorAt time.Time
	// RetryAt is when a worker that requests avoid is next tried: by a probe, or by a request once its breaker's pause
	// is over. It is the snapshot's own time while a probe waits for an answer, and zero if the worker is not out.
	RetryAt time.Time
	// Faults and Successes count the latest results in a row; one is zero.
	Faults, Successes int
	// Open counts the requests in flight, and RoutingKeys their distinct routing keys.
	Open, RoutingKeys int
	// Paused says that a trainer has halted it. It may still be healthy.
	Paused bool
	// LoadUnreadable says that the worker's own report of its load was last
	// found missing or malformed.
	LoadUnreadable bool
	// CachedTokens is what the index believes the worker holds, out of CapacityTokens.
	CachedTokens   int
	CapacityTokens int
	// ReservedTokens is the room kept for sessions that are between turns.
	ReservedTokens int
	// RemovalSeconds is the prefill that other workers would repeat if it were removed.
	RemovalSeconds float64
	// OthersOpen counts the requests that other routers have there, by their
	// own account or the worker's.
	OthersOpen int
	Index      Index
}

// MaxErrorBytes bounds the text of a worker's or an attempt's error.
const MaxErrorBytes = 300

// ErrorText cuts an error's text to MaxErrorBytes of UTF-8.
func ErrorText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), MaxErrorBytes)], "")
}

// Index is how a worker's part of the index is kept, and how right it has been.
type Index struct {
	// FromEvents says that matches come from the worker's cache events. If
	// not, they are estimates, and Reason says why.
	FromEvents bool
	Reason     string
	// Expiries counts the times that reports showed old entries to be gone.
	Expiries uint64
	// RendersOtherwise is why the worker's token ids differ from the router's, if they do.
	RendersOtherwise string
	Events           EventCounts
}

// EventCounts counts what has become of a worker's batches of cache events.
type EventCounts struct {
	// Batches were applied, and Replayed of those had to be asked for again.
	Batches, Replayed uint64
	// Gaps counts the runs of batches that went missing, replayed or not.
	Gaps    uint64
	Corrupt uint64
}

// WorkerStatus says whether a worker gets requests.
type WorkerStatus string

// A worker is pending until it has first answered, and draining from its
// removal until its last request ends. A cordoned one is healthy, but the operator keeps new requests from it.
const (
	WorkerPending   WorkerStatus = "pending"
	WorkerHealthy   WorkerStatus = "healthy"
	WorkerUnhealthy WorkerStatus = "unhealthy"
	WorkerCordoned  WorkerStatus = "cordoned"
	WorkerDraining  WorkerStatus = "draining"
)

// Role is the part of a request that a worker computes.
type Role uint8

// A regular worker does both the prefill and the decoding.
const (
	Regular Role = iota
	Prefill
	Decode
)

// String gives sglang_router's name for the role.
func (r Role) String() string { return [...]string{"regular", "prefill", "decode"}[r] }

// BreakerState is numbered as sglang_router's gauge numbers it.
type BreakerState uint8

// The states of a circuit breaker.
const (
	BreakerClosed BreakerState = iota
	BreakerOpen
	BreakerHalfOpen
)

// String gives the state's label value.
func (s BreakerState) String() string {
	return [...]string{"closed", "open", "half_open"}[s]
}
