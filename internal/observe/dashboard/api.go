package dashboard

import "time"

const overviewVersion = 1

// overview is the reply to GET /warmpath/overview. A figure that no request
// has given is null.
type overview struct {
	Version    int       `json:"version"`
	Time       time.Time `json:"time"`
	UptimeSecs float64   `json:"uptime_secs"`
	WindowSecs int       `json:"window_secs"`
	TokenExact bool      `json:"token_exact"`
	Queued     int       `json:"queued"`
	// Held counts the requests that are held now, by reason.
	Held map[string]int `json:"held"`
	// Replicas is null without NATS.
	Replicas *replicas `json:"replicas"`
	// Total covers all of Series, which is oldest first.
	Total   span     `json:"total"`
	Series  []span   `json:"series"`
	Workers []worker `json:"workers"`
	// These cover the last five minutes, whatever the window. Classes has the highest first, and the others the busiest.
	Classes []classShare `json:"classes"`
	Tenants []share      `json:"tenants"`
	Groups  []groupShare `json:"groups"`
}

// A share is the traffic of one class, tenant or group. An empty name stands for the requests that had no tenant.
type share struct {
	Name         string   `json:"name"`
	Requests     int      `json:"requests"`
	Failed       int      `json:"failed"`
	Limited      int      `json:"limited"`
	PromptTokens int64    `json:"prompt_tokens"`
	CachedTokens int64    `json:"cached_tokens"`
	OutputTokens int64    `json:"output_tokens"`
	HitRate      hitRates `json:"hit_rate"`
	// FirstToken leaves out bulk, but in that class's own share.
	FirstToken *percentiles `json:"ttft_secs"`
}

type classShare struct {
	share
	// Waiting counts the requests that are queued or held now.
	Waiting int `json:"waiting"`
}

type groupShare struct {
	share
	Workers int `json:"workers"`
	Healthy int `json:"healthy"`
}

type replicas struct {
	Connected bool `json:"connected"`
	Peers     int  `json:"peers"`
}

// A span describes the requests that ended in the Secs before End, and the first tokens that came then.
type span struct {
	End      time.Time `json:"end"`
	Secs     float64   `json:"secs"`
	Requests int       `json:"requests"`
	Failed   int       `json:"failed"`
	// The Limited were over their tenant's limit, and are not among the Failed.
	Limited int      `json:"limited"`
	HitRate hitRates `json:"hit_rate"`
	// The Bulk requests are left out of all that follows.
	Bulk       int          `json:"bulk"`
	FirstToken *percentiles `json:"ttft_secs"`
	Latency    *percentiles `json:"latency_secs"`
	// Of the Held requests, Forced were sent because their time was up. Late ones were refused.
	Held   int          `json:"held"`
	Forced int          `json:"forced"`
	Late   int          `json:"late"`
	Hold   *percentiles `json:"hold_secs"`
}

type hitRates struct {
	Reported  *float64 `json:"reported"`
	Predicted *float64 `json:"predicted"`
}

type percentiles struct {
	P50 float64 `json:"p50"`
	P95 float64 `json:"p95"`
	P99 float64 `json:"p99"`
}

type worker struct {
	URL      string `json:"url"`
	Model    string `json:"model"`
	Group    string `json:"group"`
	Role     string `json:"role"`
	Version  string `json:"sglang_version"`
	Status   string `json:"status"`
	Reason   string `json:"reason"`
	Breaker  string `json:"breaker"`
	Silent   bool   `json:"silent"`
	Refusing bool   `json:"refusing"`
	Paused   bool   `json:"paused"`
	// LastError is null if it has had none, and RetryAt unless requests avoid it.
	LastError      *lastError     `json:"last_error"`
	RetryAt        *time.Time     `json:"retry_at"`
	Open           int            `json:"open"`
	OthersOpen     int            `json:"others_open"`
	LoadUnreadable bool           `json:"load_unreadable"`
	CachedTokens   int            `json:"cached_tokens"`
	CapacityTokens int            `json:"capacity_tokens"`
	ReservedTokens int            `json:"reserved_tokens"`
	Index          index          `json:"index"`
	LastMinute     workerActivity `json:"last_minute"`
}

type lastError struct {
	Text string    `json:"text"`
	At   time.Time `json:"at"`
}

type index struct {
	FromEvents       bool   `json:"from_events"`
	Reason           string `json:"reason"`
	RendersOtherwise string `json:"renders_otherwise"`
	Expiries         uint64 `json:"expiries"`
	Batches          uint64 `json:"batches"`
	Replayed         uint64 `json:"replayed"`
	Gaps             uint64 `json:"gaps"`
	Corrupt          uint64 `json:"corrupt"`
}

type workerActivity struct {
	Requests       int      `json:"requests"`
	Faults         int      `json:"faults"`
	HitRate        hitRates `json:"hit_rate"`
	MeanFirstToken *float64 `json:"mean_ttft_secs"`
}
