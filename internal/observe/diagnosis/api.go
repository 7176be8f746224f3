package diagnosis

import "time"

// Version is that of the JSON in this file.
const Version = 1

// A Cause says why prompt tokens were not served from a cache.
type Cause string

// Every uncached token has exactly one of these.
const (
	// FirstSeen tokens were never sent before, so no cache could have had them.
	FirstSeen Cause = "first_seen"
	// Evicted tokens were sent before, and no worker held them any more.
	Evicted Cause = "evicted"
	// RoutedAway tokens were held by another worker than the one chosen.
	RoutedAway Cause = "routed_away"
	// StaleIndex tokens were expected on the chosen worker, which reported them missing.
	StaleIndex Cause = "stale_index"
	// VolatilePrefix tokens repeat an earlier prompt, after a part that changed.
	VolatilePrefix Cause = "volatile_prefix"
)

// Causes counts uncached tokens by their cause.
type Causes struct {
	FirstSeen      int64 `json:"first_seen"`
	Evicted        int64 `json:"evicted"`
	RoutedAway     int64 `json:"routed_away"`
	StaleIndex     int64 `json:"stale_index"`
	VolatilePrefix int64 `json:"volatile_prefix"`
}

// A Basis says where counts of cached tokens come from.
type Basis string

// Only sums can be Mixed.
const (
	Reported  Basis = "reported"
	Predicted Basis = "predicted"
	Mixed     Basis = "mixed"
)

// Diagnosis is the reply to GET /warmpath/diagnosis. No list in it is null.
type Diagnosis struct {
	Version int `json:"version"`
	// Findings are the causes that the operator can fix, largest first.
	Findings []Finding `json:"findings"`
	// WindowSecs is the recent time that all but SinceStart covers. It is zero for a file.
	WindowSecs float64 `json:"window_secs"`
	// Account sums all models.
	Account
	// CacheSizes and Bottleneck are those of the busiest model, unless only another has a bottleneck.
	CacheSizes []CacheSize `json:"cache_sizes"`
	Bottleneck Bottleneck  `json:"bottleneck"`
	// Models has the busiest first.
	Models     []Model `json:"models"`
	SinceStart Account `json:"since_start"`
}

// An Account covers requests that a worker served.
type Account struct {
	Requests     int64 `json:"requests"`
	PromptTokens int64 `json:"prompt_tokens"`
	// UncachedTokens is the sum of Causes.
	UncachedTokens int64    `json:"uncached_tokens"`
	Causes         Causes   `json:"causes"`
	Basis          Basis    `json:"basis"`
	HitRate        HitRates `json:"hit_rate"`
	// SampledShare is the part of the requests whose prompts were compared with earlier ones.
	SampledShare float64 `json:"sampled_share"`
}

// HitRates are shares of prompt tokens, from 0 to 1. Each is null without requests to tell by.
type HitRates struct {
	// Reported covers the requests whose worker gave a count.
	Reported *float64 `json:"reported"`
	// Predicted is what the index expected.
	Predicted *float64 `json:"predicted"`
	// Attainable is what one endless cache would give, with the prompts as they are.
	Attainable *float64 `json:"attainable"`
}

// Model is the diagnosis of one model's pool.
type Model struct {
	Model string `json:"model"`
	Account
	// CacheSizes is empty while the workers' capacity is unknown.
	CacheSizes []CacheSize `json:"cache_sizes"`
	Bottleneck Bottleneck  `json:"bottleneck"`
}

// CacheSize estimates the hit rate with Scale times the pool's cache: 0.5, 1, 2 or 4.
type CacheSize struct {
	Scale   float64 `json:"scale"`
	Tokens  int64   `json:"tokens"`
	HitRate float64 `json:"hit_rate"`
}

// A Finding is a cause of misses that is worth fixing.
type Finding struct {
	Cause Cause  `json:"cause"`
	Model string `json:"model"`
	// Client lost the most tokens to the cause. It is the client's own text.
	Client string `json:"client"`
	// PositionTokens is where the prompt changes, for VolatilePrefix, and otherwise null.
	PositionTokens *int `json:"position_tokens"`
	// Part holds that position. It is absent if the prompt is not a chat.
	Part *Part `json:"part,omitempty"`
	// Worker lost the most tokens, for StaleIndex.
	Worker string `json:"worker,omitempty"`
	// Tokens were lost to the cause, over Requests; a fix would save them.
	Tokens   int64 `json:"tokens"`
	Requests int64 `json:"requests"`
	// Share is Tokens over all the model's prompt tokens.
	Share float64 `json:"share"`
	// Summary and Advice are plain sentences.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
}

// A Part is one message of a chat, or its tools.
type Part struct {
	// Role is the message's, or "tools".
	Role string `json:"role"`
	// Message counts from 0, as the messages array does. It is null for the tools.
	Message *int `json:"message"`
}

// A Limit is what holds latency up.
type Limit string

// The limits. Unknown means too few requests to tell.
const (
	Unknown          Limit = "unknown"
	None             Limit = "none"
	Prefill          Limit = "prefill"
	CacheMisses      Limit = "cache_misses"
	DecodeContention Limit = "decode_contention"
	KVHeadroom       Limit = "kv_headroom"
	SlowWorker       Limit = "slow_worker"
	Holding          Limit = "holding"
)

// Bottleneck says what limits latency now.
type Bottleneck struct {
	Kind  Limit  `json:"kind"`
	Model string `json:"model"`
	// Worker is set for SlowWorker.
	Worker string `json:"worker,omitempty"`
	// These are plain sentences. Advice is the next thing to try.
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	Advice   string   `json:"advice"`
}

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
