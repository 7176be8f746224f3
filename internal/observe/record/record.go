// Package record holds the plain values that the router reports about itself:
// one Request for each finished request, and a Snapshot for gauges. It imports
// nothing of ours. No value here ever holds a prompt or a key.
package record

import "time"

// StatusClientGone is the Status of a request whose client left before any reply.
const StatusClientGone = 499

// Request describes one finished request to a relayed route. A consumer must
// not keep it, or its Attempts, past the call that delivers it.
type Request struct {
	ID      string
	Arrived time.Time
	Method  string
	// Model is the name of the pool that took the request, never the client's
	// own text. It is empty if none did, or if its workers gave no name.
	Model string
	// Tenant is the id that goes with the client's key, or comes in a trusted header.
	Tenant string
	Class  Class
	// Group is the value of the split's label on the workers that took the request. It is empty without a split.
	Group string
	// Session is the hash by which a split keeps a conversation together. It is zero without a split.
	Session uint64
	// Client is x-client-id, else Tenant, else the user agent: the client's own
	// text, cut to 128 bytes. It is empty while diagnosis is off.
	Client string
	// Trace is zero unless spans are exported.
	Trace Trace
	// Route is the path as the route table spells it, such as
	// "/v1/responses/{id}", so its values are few.
	Route  string
	Stream bool
	// Status is the HTTP status that the client got.
	Status int
	// Failure says why the request did not end well; it is empty if it did.
	Failure Failure
	Policy  string

	// Attempts lists the workers tried, in order; the last one gave the reply.
	// It is empty if the request was refused before it was placed. Under
	// disaggregation each is a decode worker's, and has a Prefill.
	Attempts []Attempt
	// RetriesExhausted is set if the last attempt allowed failed in a way
	// that would otherwise have been retried.
	RetriesExhausted bool

	// PromptTokens is the router's own count, and MatchedTokens how many of
	// them it expected the last worker to hold.
	PromptTokens  int
	MatchedTokens int
	Usage         Usage
	// LongestMatch is the most that any worker was expected to hold, eligible or not.
	LongestMatch int
	// Candidates is how the last placement saw the workers: all that were
	// eligible or, of more than MaxCandidates, the chosen one, the one with the
	// longest match and the cheapest. Those that were left out follow, as room
	// allows, always with the one that held the most. The slice may be kept. It
	// is nil while diagnosis is off.
	Candidates []Candidate
	// Eligible and LeftOut count the workers of each kind, shown or not.
	Eligible, LeftOut int
	// Batch says that Usage covers several prompts, and the two counts above only the first.
	Batch bool
	// Prompt is zero unless a trace is being recorded.
	Prompt Prompt
	// Sketch is nil unless the prompt was read for diagnosis. It may be kept.
	Sketch *Sketch

	// Admitted says that the request passed a cap on open requests. One that
	// did not has the Failure FailureQueueFull or FailureQueueTimeout.
	Admitted bool

	// The phases before the first attempt, in order: taking in the body,
	// tokenizing it, and waiting in the admission queue.
	Receiving, Reading, Queued time.Duration
	// Hold is its wait at the gates, which is no part of Queued.
	Hold Hold
	// RouterDelay runs from the body's last byte to the first placement, less Queued and Hold.
	RouterDelay time.Duration
	// TimeToFirstToken runs from the request's arrival. It is zero unless the
	// reply was a stream that produced a token.
	TimeToFirstToken time.Duration
	Duration         time.Duration
}

// Prompt is the shape of a request's prompt.
type Prompt struct {
	// Blocks hashes the prompt as far as the end of each block. The slice may
	// be kept. The hashes have no key, so they could confirm a guessed prompt:
	// never log or store them as they are.
	Blocks []uint64
	// OfBytes says that the blocks are of text, for want of its tokens.
	OfBytes      bool
	QuotesAnswer bool
	// Batch counts the request's prompts. Blocks are the first one's.
	Batch int
}

// Visibility is what a worker's cache events can show of a prompt.
type Visibility uint8

const (
	// Hidden prompts are not known by the worker's token ids: they are text, or have media.
	Hidden Visibility = iota
	// Visible prompts have the same keys in events as in the index.
	Visible
	// Aliased prompts have an adapter or an extra key. Events leave those out,
	// and so show the same tokens as if they were the base model's.
	Aliased
)

// A request has at most MaxCandidates that were eligible, and a larger pool shows only its BestCandidates.
// Those left out fill the list up to MaxCandidates, or add as many as BestCandidates to it.
const (
	MaxCandidates  = 32
	BestCandidates = 8
)

// Candidate is one worker as a placement saw it.
type Candidate struct {
	Worker string
	Chosen bool
	// LeftOut is zero if it was eligible. Otherwise only MatchedTokens and Open are known.
	LeftOut Exclusion
	// MatchedTokens is how much of the prompt it was expected to hold.
	MatchedTokens      int
	Open, QueuedTokens int
	// RunningTokens is the part of its pool that requests in flight held.
	RunningTokens, CapacityTokens int
	// CostSeconds is NaN if the policy gave it no cost.
	CostSeconds float64
}

// Usage is the worker's own account of a request.
type Usage struct {
	PromptTokens int
	// OutputTokens is the number of stream events when the worker gave no count.
	OutputTokens int
	CachedTokens int
	// CacheReported says that CachedTokens is known, zero included.
	CacheReported bool
	// CacheBypassed says that the request kept the worker from using all that it held.
	CacheBypassed bool
}

// Attempt is one try on one worker.
type Attempt struct {
	// Worker is the worker's URL, with @ and its rank if ranks are routed to.
	Worker string
	Role   Role
	// Policy is that of the role. Empty means the request's.
	Policy   string
	Decision Decision
	Affinity Affinity
	Verdict  Verdict
	// Status is the worker's, or that of the error that its stream reported.
	// It is zero if no whole reply came.
	Status int
	// Error says why the worker failed or refused the attempt, as a Worker's LastError does. It is empty if it did neither.
	Error string
	// Began and Ended are counted from the request's arrival.
	Began, Ended time.Duration
	// Prefill is the other leg of an attempt under disaggregation. The
	// request's MatchedTokens and cached tokens are then that worker's.
	Prefill *Attempt
	// Backoff is the pause taken before this attempt.
	Backoff time.Duration
}

// Trace places a request in a W3C trace.
type Trace struct {
	ID [16]byte
	// Span is the router's own, and Parent the client's, if it sent one.
	Span, Parent [8]byte
	Sampled      bool
	// State is the client's tracestate.
	State string
}

// Decision is the policy's reason for choosing a worker.
type Decision uint8

// The reasons that a policy can give.
const (
	DecisionOther Decision = iota
	DecisionCacheHit
	DecisionCacheMiss
	DecisionImbalance
)

// Affinity is the part that its routing key had in a request's placement.
type Affinity uint8

const (
	// AffinityOff means that keys do not stick in this pool.
	AffinityOff Affinity = iota
	// AffinityNoKey means that the request had no routing key.
	AffinityNoKey
	// AffinityNew means that the key had no worker, or had been idle too long.
	AffinityNew
	// AffinityKept means that the request went to one of its key's two workers.
	AffinityKept
	// AffinityMoved means that neither was eligible.
	AffinityMoved
)

// Verdict is what an attempt says about its worker's health.
type Verdict uint8

// A client's error, a client's disconnect and a full queue are all neutral.
const (
	VerdictNeutral Verdict = iota
	VerdictSuccess
	VerdictFault
)

// Failure names the way in which a request went wrong. Where the router
// itself answers, it is also the error's code.
type Failure string

// The failures, a closed set.
const (
	FailureBadRequest   Failure = "bad_request"
	FailureUnauthorized Failure = "invalid_api_key"
	FailureNoModel      Failure = "model_not_found"
	FailureUnsupported  Failure = "not_supported"
	FailureAborted      Failure = "request_aborted"
	FailureQueueFull    Failure = "queue_full"
	FailureQueueTimeout Failure = "queue_timeout"
	FailureLate         Failure = "cannot_meet_slo"
	FailureTenantLimit  Failure = "rate_limit_exceeded"
	FailureTooLarge     Failure = "payload_too_large"
	FailureOverloaded   Failure = "router_overloaded"
	FailureNoWorkers    Failure = "no_available_workers"
	FailurePaused       Failure = "workers_paused"
	FailureUnreachable  Failure = "worker_unreachable"
	FailureTimeout      Failure = "request_timeout"
	FailureFatal        Failure = "request_kills_workers"
	FailureStreamCut    Failure = "stream_cut"
	FailureWorkerError  Failure = "worker_error"
	FailureRejected     Failure = "worker_rejected"
	FailureClientGone   Failure = "client_gone"
	FailureShuttingDown Failure = "shutting_down"
	FailureInternal     Failure = "internal_error"
)
