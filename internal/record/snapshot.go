package record

// Snapshot is the router's state at one moment.
type Snapshot struct {
	Workers []Worker
	// TokenExact is set while every model has a tokenizer; otherwise some prompts are
	// matched on bytes.
	TokenExact bool
	// BytesInFlight is the size of the request bodies held in memory.
	BytesInFlight int64
	// Connections counts the clients' open connections.
	Connections int
	// Queued counts the requests that wait for admission.
	Queued int
	// StickyKeys counts the routing keys that have a worker.
	StickyKeys int
}

// Worker is one worker's state at one moment.
type Worker struct {
	ID string
	// URL ends in @ and the rank if ranks are routed to.
	URL   string
	Model string
	Role  Role
	// Version is the worker's SGLang version, if it gave one.
	Version string
	Status  WorkerStatus
	// Reason explains a status other than healthy, or a healthy worker's
	// missing metadata.
	Reason  string
	Breaker BreakerState
	// Faults and Successes count the latest results in a row; one is zero.
	Faults, Successes int
	// Open counts the requests in flight, and RoutingKeys their distinct routing keys.
	Open, RoutingKeys int
	// LoadUnreadable says that the worker's own report of its load was last
	// found missing or malformed. Placement never depends on that report.
	LoadUnreadable bool
	// CachedTokens is what the index believes the worker holds, out of CapacityTokens.
	CachedTokens   int
	CapacityTokens int
}

// WorkerStatus says whether a worker gets requests.
type WorkerStatus string

// A worker is pending until it has first answered, and draining from its
// removal until its last request ends.
const (
	WorkerPending   WorkerStatus = "pending"
	WorkerHealthy   WorkerStatus = "healthy"
	WorkerUnhealthy WorkerStatus = "unhealthy"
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
