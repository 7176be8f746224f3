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
	// FailureText says the same in words.
	FailureText string `json:"failure_text,omitempty"`
	Policy      string `json:"policy"`
	Class       string `json:"class"`
	// Group is absent without a split.
	Group string `json:"group,omitempty"`
	// Worker was chosen to compute the prompt. It is empty if the request was never placed.
	Worker   string `json:"worker"`
	Attempts int    `json:"attempts"`
	// AttemptLog lists them in order. A pair's has two entries. It is empty if there was only one, and nothing went wrong with it.
	AttemptLog []Attempt `json:"attempt_log"`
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
	// Exclusions lists those of the LeftOut workers that fit beside them, the longest match first.
	LeftOut    int         `json:"left_out"`
	Exclusions []Exclusion `json:"exclusions"`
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

// An Attempt is one try on one worker.
type Attempt struct {
	// Number counts from 1.
	Number int    `json:"number"`
	Worker string `json:"worker"`
	Role   string `json:"role"`
	// Status is the worker's, or zero if no whole reply came.
	Status int `json:"status"`
	// Failed says that the worker failed or refused it. Outcome is a phrase, and never the worker's own message.
	Failed  bool   `json:"failed"`
	Outcome string `json:"outcome"`
	// BeganSecs is counted from the request's arrival.
	BeganSecs    float64 `json:"began_secs"`
	DurationSecs float64 `json:"duration_secs"`
}

// An Exclusion is a worker that the last placement left out.
type Exclusion struct {
	Worker        string `json:"worker"`
	MatchedTokens int    `json:"matched_tokens"`
	// Reason is a code, and ReasonText a clause about the worker.
	Reason     string `json:"reason"`
	ReasonText string `json:"reason_text"`
}
