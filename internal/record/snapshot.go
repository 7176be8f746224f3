package record

// Snapshot is the router's state at one moment.
type Snapshot struct {
	Workers []Worker
	// TokenExact is set while a tokenizer is loaded; otherwise prompts are
	// matched on bytes.
	TokenExact bool
	// BytesInFlight is the size of the request bodies held in memory.
	BytesInFlight int64
}

// Worker is one worker's state at one moment.
type Worker struct {
	ID    string
	URL   string
	Model string
	// Version is the worker's SGLang version, if it gave one.
	Version string
	Status  WorkerStatus
	// Reason explains a status other than healthy, or a healthy worker's
	// missing metadata.
	Reason  string
	Breaker BreakerState
	// Open counts the requests in flight.
	Open int
	// CachedTokens is what the index believes the worker holds, out of CapacityTokens.
	CachedTokens   int
	CapacityTokens int
}

// WorkerStatus says whether a worker gets requests.
type WorkerStatus string

// A worker is pending until it has first answered.
const (
	WorkerPending   WorkerStatus = "pending"
	WorkerHealthy   WorkerStatus = "healthy"
	WorkerUnhealthy WorkerStatus = "unhealthy"
)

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

// BreakerChange reports that a worker's circuit breaker changed state.
type BreakerChange struct {
	Worker   string
	From, To BreakerState
}
