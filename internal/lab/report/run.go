// Package report measures benchmark runs, stores them, and shows them as a
// terminal table, an HTML page or one SVG plot.
//
// It sends no traffic and reads no clock. What it stores is bounded by the
// number of runs and workers, and holds no text from a request or a reply.
package report

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// Kind says how real a result is.
type Kind string

const (
	// Simulated is the engine model in virtual time.
	Simulated Kind = "simulated"
	// SimulatedWorkers is a replay over HTTP to workers that serve the engine model.
	SimulatedWorkers Kind = "simulated_workers"
	// Real is a replay over HTTP to real workers.
	Real Kind = "real"
)

// kindNames has each kind's name in a sentence, and beside a contender.
var kindNames = map[Kind]struct{ long, short string }{
	Simulated:        {"simulated in virtual time", "simulated"},
	SimulatedWorkers: {"replayed on simulated workers", "simulated workers"},
	Real:             {"measured on real workers", "real"},
}

func (k Kind) label() string { return kindNames[k].long }

// Setup is what the caller knows about a run.
type Setup struct {
	// Case gets its Traffic and its limits from the fields below.
	Case
	Limits replay.Limits
	// Sessions is the traffic that was played. It gives the run a fingerprint,
	// and requests that were never sent then count as failures.
	Sessions []replay.Session
	// PooledHitRate is what one cache of the whole fleet's size would get, 0 to 1.
	PooledHitRate float64
	// Sweep marks a run that is only a point on the plots against load.
	Sweep bool
}

// Case is what a result is of. Name, Workload and Kind are required; elsewhere zero means unknown.
type Case struct {
	// Name is the contender: a policy, a router or a URL. A URL loses its credentials and query.
	Name string `json:"name"`
	// Source names the file that a merged result came from.
	Source   string `json:"source,omitempty"`
	Workload string `json:"workload"`
	Kind     Kind   `json:"kind"`
	Workers  int    `json:"workers,omitempty"`
	// Runs that differ only in Seed are averaged, so give them the very same Rate.
	Rate float64 `json:"offered_requests_per_second,omitempty"`
	// Clients is the size of a closed loop, which has no Rate.
	Clients int    `json:"clients,omitempty"`
	Seed    uint64 `json:"seed"`
	// Traffic is equal for runs that played the same sessions.
	Traffic                string  `json:"traffic,omitempty"`
	FirstTokenLimitSeconds float64 `json:"first_token_limit_seconds,omitempty"`
	PerTokenLimitSeconds   float64 `json:"per_token_limit_seconds,omitempty"`
	// GoalShare is the part of the requests that had to meet the limits in a search. Zero means 0.9.
	GoalShare   float64 `json:"goal_share,omitempty"`
	GPUs        int     `json:"gpus,omitempty"` // in the whole fleet
	GPUHourCost float64 `json:"gpu_hour_cost,omitempty"`
	// NoPrefixes says that the traffic does not tell which prompts share text.
	NoPrefixes bool `json:"no_prefixes,omitempty"`
}

func (s Setup) stored() Case {
	s.Name, s.Workload, s.Traffic = redact(s.Name), redact(s.Workload), fingerprint(s.Sessions)
	s.FirstTokenLimitSeconds, s.PerTokenLimitSeconds = s.Limits.FirstToken.Seconds(), s.Limits.PerToken.Seconds()
	return s.Case
}

func (c *Case) goal() float64 { return cmp.Or(c.GoalShare, 0.9) }

// costAt is the cost of one request when the fleet answers that many a second.
func (c *Case) costAt(requestsPerSecond Figure) Figure {
	if c.GPUs == 0 || c.GPUHourCost == 0 || requestsPerSecond == 0 {
		return unknown
	}
	return Figure(float64(c.GPUs)*c.GPUHourCost/3600) / requestsPerSecond
}

// Run is one contender's figures on one workload, rate and seed.
type Run struct {
	Case
	Sweep bool `json:"sweep,omitempty"`

	// Requests includes those that Failed, which includes those never sent.
	Requests int `json:"requests"`
	Failed   int `json:"failed"`
	// Failures counts them by cause, in our words: a server's may quote a prompt.
	Failures map[string]int `json:"failures,omitempty"`
	// Behind means that the test rig could not keep up, so the times are partly its own.
	Behind        bool   `json:"behind,omitempty"`
	LagP95Seconds Figure `json:"lag_p95_seconds"`
	// Overloaded means that waits were still growing at the end, so a longer
	// run would give worse times.
	Overloaded bool `json:"overloaded,omitempty"`

	// Seconds runs from the first request to the end of the last answer.
	Seconds Figure `json:"seconds"`
	// The throughputs count answers over the middle 80% of the requests to end, or
	// in a closed loop while every client is busy.
	RequestsPerSecond     Figure `json:"requests_per_second"`
	OutputTokensPerSecond Figure `json:"output_tokens_per_second"`
	// SessionsPerHour is known only of a closed loop.
	SessionsPerHour Figure `json:"sessions_per_hour"`
	// WithinLimits, Held and the hit rates are shares, from 0 to 1.
	Held          Figure `json:"held"`
	WithinLimits  Figure `json:"within_limits"`
	HitRate       Figure `json:"hit_rate"`
	PooledHitRate Figure `json:"pooled_hit_rate"`

	// LongestFirstToken is that of the answered requests.
	LongestFirstToken Figure `json:"longest_first_token_seconds"`

	FirstToken Latency `json:"first_token_seconds"`
	PerToken   Latency `json:"per_token_seconds"`
	EndToEnd   Latency `json:"end_to_end_seconds"`

	Timeline Timeline `json:"timeline,omitzero"`
	Load     Load     `json:"load,omitzero"`
}

// CostPerRequest is the fleet's cost for each answered request, at the run's throughput.
func (r *Run) CostPerRequest() Figure { return r.costAt(r.RequestsPerSecond) }

var unknownLatency = Latency{P50: unknown, P95: unknown, P99: unknown}

func blankRun() Run {
	return Run{
		LagP95Seconds: unknown, Seconds: unknown, RequestsPerSecond: unknown, OutputTokensPerSecond: unknown,
		WithinLimits: unknown, HitRate: unknown, PooledHitRate: unknown, SessionsPerHour: unknown, Held: unknown, LongestFirstToken: unknown,
		FirstToken: unknownLatency, PerToken: unknownLatency, EndToEnd: unknownLatency,
	}
}

// UnmarshalJSON reads a missing figure as unknown: zero would be a good time.
func (r *Run) UnmarshalJSON(data []byte) error {
	type plain Run
	*r = blankRun()
	return json.Unmarshal(data, (*plain)(r))
}

// Latency is a distribution in seconds. A failed request counts as endlessly
// slow, so shedding load never improves a percentile.
type Latency struct {
	P50 Figure `json:"p50"`
	P95 Figure `json:"p95"`
	P99 Figure `json:"p99"`
	// Curve has one time for each of curvePercents.
	Curve []Figure `json:"curve,omitempty"`
}

// curvePercents is part of the file format.
var curvePercents = []float64{1, 5, 10, 20, 30, 40, 50, 60, 70, 75, 80, 85, 90, 92.5, 95, 96.5, 98, 98.5, 99, 99.5, 99.75, 99.9}

// Timeline cuts a run into equal steps, by the time each request was due.
type Timeline struct {
	StepSeconds float64  `json:"step_seconds"`
	HitRate     []Figure `json:"hit_rate"`
}

// Load is the work of each worker that a reply named, busiest first. Workers'
// addresses are not kept.
type Load struct {
	Requests []int `json:"requests"`
	// UncachedTokens is the prompt tokens computed, in the order of Requests.
	// It is empty if the server reported no cached tokens.
	UncachedTokens []int `json:"uncached_tokens,omitempty"`
}

// Goodput is the highest rate at which enough requests met the limits.
type Goodput struct {
	Case
	// RequestsPerSecond is zero if no rate did.
	RequestsPerSecond float64 `json:"requests_per_second"`
}

// NewGoodput records the result of a search. It ignores the setup's Rate and Sessions.
func NewGoodput(requestsPerSecond float64, setup Setup) Goodput {
	setup.Rate, setup.Sessions = 0, nil
	return Goodput{Case: setup.stored(), RequestsPerSecond: requestsPerSecond}
}

// Sizing is the smallest fleet on which enough requests met the limits at Rate.
type Sizing struct {
	Case
	// WorkersNeeded is zero if no fleet that was tried did.
	WorkersNeeded int `json:"workers_needed"`
	// MostTried is then the largest, if the search was bounded.
	MostTried int `json:"most_workers_tried,omitempty"`
}

// NewSizing records the result of a search. The setup's GPUs are those of the
// fleet that was found; its Workers and Sessions are ignored.
func NewSizing(workersNeeded int, setup Setup) Sizing {
	setup.Workers, setup.Sessions = 0, nil
	return Sizing{Case: setup.stored(), WorkersNeeded: workersNeeded}
}

// Figure is a measurement. NaN, stored as null, means unknown. +Inf, stored as
// "failed", is a percentile that falls among the failed requests.
type Figure float64

var (
	unknown = Figure(math.NaN())
	failed  = Figure(math.Inf(1))
)

// Known reports whether f is an ordinary number.
func (f Figure) Known() bool { return !math.IsNaN(float64(f)) && !math.IsInf(float64(f), 0) }

// MarshalJSON writes a number, null or "failed".
func (f Figure) MarshalJSON() ([]byte, error) {
	switch {
	case f.Known():
		return json.Marshal(float64(f))
	case f == failed:
		return []byte(`"failed"`), nil
	default:
		return []byte("null"), nil
	}
}

// UnmarshalJSON reads what MarshalJSON writes.
func (f *Figure) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case "null":
		*f = unknown
	case `"failed"`:
		*f = failed
	default:
		return json.Unmarshal(data, (*float64)(f))
	}
	return nil
}

// measured keeps five digits, which is more than a run repeats and keeps files small.
func measured(value float64) Figure { return Figure(replay.Significant(value, 5)) }
