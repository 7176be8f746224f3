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
}

type replicas struct {
	Connected bool `json:"connected"`
	Peers     int  `json:"peers"`
}

// A span describes the requests that ended in the Secs before End.
type span struct {
	End        time.Time    `json:"end"`
	Secs       float64      `json:"secs"`
	Requests   int          `json:"requests"`
	Failed     int          `json:"failed"`
	HitRate    hitRates     `json:"hit_rate"`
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
	URL            string         `json:"url"`
	Model          string         `json:"model"`
	Role           string         `json:"role"`
	Version        string         `json:"sglang_version"`
	Status         string         `json:"status"`
	Reason         string         `json:"reason"`
	Breaker        string         `json:"breaker"`
	Open           int            `json:"open"`
	OthersOpen     int            `json:"others_open"`
	LoadUnreadable bool           `json:"load_unreadable"`
	CachedTokens   int            `json:"cached_tokens"`
	CapacityTokens int            `json:"capacity_tokens"`
	ReservedTokens int            `json:"reserved_tokens"`
	Index          index          `json:"index"`
	LastMinute     workerActivity `json:"last_minute"`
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
