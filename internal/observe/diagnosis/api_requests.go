package diagnosis

import "time"

// Requests is the reply to GET /warmpath/requests?limit=N, newest first. N is 50 unless given.
type Requests struct {
	Version  int           `json:"version"`
	Requests []Explanation `json:"requests"`
}

// An Explanation is the reply to GET /warmpath/requests/{id}.
type Explanation struct {
	Version int `json:"version"`
	// ID and Client are the client's own text.
	ID      string    `json:"id"`
	Client  string    `json:"client"`
	Arrived time.Time `json:"arrived"`
	Model   string    `json:"model"`
	Route   string    `json:"route"`
	Status  int       `json:"status"`
	Failure string    `json:"failure,omitempty"`
	Policy  string    `json:"policy"`
	Class   string    `json:"class"`
	// Group is absent without a split.
	Group string `json:"group,omitempty"`
	// Worker was chosen to compute the prompt. It is empty if the request was never placed.
	Worker   string `json:"worker"`
	Attempts int    `json:"attempts"`
	// TTFTSecs is null unless the reply was streamed.
	TTFTSecs     *float64 `json:"ttft_secs"`
	DurationSecs float64  `json:"duration_secs"`
	// HoldSecs is the part of both for which the router held the request. The other two are absent if it did not.
	HoldSecs   float64 `json:"hold_secs"`
	HoldReason string  `json:"hold_reason,omitempty"`
	HoldForced bool    `json:"hold_forced,omitempty"`

	// The counts of tokens are zero for a request that no worker served.
	PromptTokens int64 `json:"prompt_tokens"`
	// PredictedTokens were expected to be cached. CachedTokens equals it unless Basis is Reported.
	PredictedTokens int64  `json:"predicted_tokens"`
	CachedTokens    int64  `json:"cached_tokens"`
	UncachedTokens  int64  `json:"uncached_tokens"`
	Basis           Basis  `json:"basis"`
	Causes          Causes `json:"causes"`
	// Cause is the largest of Causes, or empty if no token was missed.
	Cause Cause `json:"cause"`
	// Sampled says that the prompt was compared with earlier ones. One that could not be read was not.
	Sampled bool `json:"sampled"`
	// PositionTokens and Part are as in a Finding.
	PositionTokens *int  `json:"position_tokens"`
	Part           *Part `json:"part,omitempty"`

	// Candidates lists up to 32 of the Eligible workers, cheapest first.
	Eligible   int         `json:"eligible"`
	Candidates []Candidate `json:"candidates"`
	// Summary is plain sentences.
	Summary string `json:"summary"`
}

// A Candidate is a worker as the placement saw it.
type Candidate struct {
	Worker         string `json:"worker"`
	Chosen         bool   `json:"chosen"`
	MatchedTokens  int    `json:"matched_tokens"`
	Open           int    `json:"open"`
	QueuedTokens   int    `json:"queued_tokens"`
	RunningTokens  int    `json:"running_tokens"`
	CapacityTokens int    `json:"capacity_tokens"`
	// CostSecs is null if the policy gave it no cost.
	CostSecs *float64 `json:"cost_secs"`
}
