package diagnosis

// Version is that of the JSON in this file and in api_requests.go.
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
	// Reordered tokens repeat pieces of an earlier prompt, such as documents, in another order.
	Reordered Cause = "reordered"
	// DroppedTurns tokens repeat a chat's history, after its oldest turns were left out.
	DroppedTurns Cause = "dropped_turns"
	// RewrittenHistory tokens repeat a chat's history, after an earlier turn was changed.
	RewrittenHistory Cause = "rewritten_history"
	// LostWorker tokens were held by a worker that is down, has restarted or has left.
	LostWorker Cause = "lost_worker"
)

// Causes counts uncached tokens by their cause.
type Causes struct {
	FirstSeen        int64 `json:"first_seen"`
	Evicted          int64 `json:"evicted"`
	RoutedAway       int64 `json:"routed_away"`
	StaleIndex       int64 `json:"stale_index"`
	VolatilePrefix   int64 `json:"volatile_prefix"`
	Reordered        int64 `json:"reordered"`
	DroppedTurns     int64 `json:"dropped_turns"`
	RewrittenHistory int64 `json:"rewritten_history"`
	LostWorker       int64 `json:"lost_worker"`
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
	// Verdict is what to read first. That of a file has only its findings to go by.
	Verdict Verdict `json:"verdict"`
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
	// Reported is null unless the workers gave counts. If the Basis is Mixed, the prediction stands in where one gave none.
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
	// PositionTokens is where the prompt changes, for the causes that lie in prompts, and otherwise null.
	PositionTokens *int `json:"position_tokens"`
	// Part holds that position. It is absent if the prompt is not a chat.
	Part *Part `json:"part,omitempty"`
	// Worker lost the most tokens, for StaleIndex and LostWorker.
	Worker string `json:"worker,omitempty"`
	// Tokens were lost to the cause, over Requests; a fix would save them.
	Tokens   int64 `json:"tokens"`
	Requests int64 `json:"requests"`
	// Saving is set where Tokens may be over a fifth from what a fix would save.
	Saving *Range `json:"saving,omitempty"`
	// Share is Tokens over all the model's prompt tokens.
	Share float64 `json:"share"`
	// Summary and Advice are plain sentences.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
}

// A Range bounds an estimate.
type Range struct {
	LowTokens  int64 `json:"low_tokens"`
	HighTokens int64 `json:"high_tokens"`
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

// The limits. Unknown means too few requests to tell, or a trouble and no other limit.
const (
	Unknown          Limit = "unknown"
	None             Limit = "none"
	Prefill          Limit = "prefill"
	CacheMisses      Limit = "cache_misses"
	DecodeContention Limit = "decode_contention"
	KVHeadroom       Limit = "kv_headroom"
	SlowWorker       Limit = "slow_worker"
	Holding          Limit = "holding"
	Admission        Limit = "admission"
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

// A Level says how the fleet is doing.
type Level string

// The levels, worst first.
const (
	// Troubled has at least one Trouble.
	Troubled Level = "trouble"
	// Improvable has none, but a bottleneck or a finding.
	Improvable Level = "improvable"
	// Undecided has none, and too little else to go by: few requests, or diagnosis is off.
	Undecided Level = "unknown"
	// Fine alone is an all-clear.
	Fine Level = "fine"
)

// A Verdict is the reply to GET /warmpath/verdict, which answers even while diagnosis is off.
type Verdict struct {
	Level Level `json:"level"`
	// Title is a few words, and the other two are plain sentences. They are the first trouble's, if there is one.
	// Advice is empty if there is nothing to do.
	Title   string `json:"title"`
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
	// Troubles has causes before their effects. It is never null.
	Troubles []Trouble `json:"troubles"`
}

// A TroubleKind is a way in which a fleet fails its clients.
type TroubleKind string

// The kinds, in the order in which they are listed.
const (
	NoWorkers       TroubleKind = "no_workers"
	WorkersDown     TroubleKind = "workers_down"
	WorkersSilent   TroubleKind = "workers_silent"
	WorkersRefusing TroubleKind = "workers_refusing"
	QueueFull       TroubleKind = "queue_full"
	Failures        TroubleKind = "failures"
	RateLimited     TroubleKind = "rate_limited"
	Thrashing       TroubleKind = "cache_thrashing"
)

// A Trouble is something that is wrong now.
type Trouble struct {
	Kind TroubleKind `json:"kind"`
	// Model is empty unless the trouble is one model's.
	Model string `json:"model"`
	// Workers has the URLs of all that are in this trouble. It is never null.
	Workers []string `json:"workers"`
	// Details has a sentence for each of the first few: its last error, and when it is tried again. It is never null.
	Details []string `json:"details"`
	// Title is a few words, and the other two are plain sentences. They may quote a worker's own text.
	Title   string `json:"title"`
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
}
