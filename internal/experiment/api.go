// Package experiment compares two arms on live traffic, and tests the differences
// of paired measurements. Policies share their workers, so the whole pool switches
// between them, each pair of periods in random order. Groups of workers share
// nothing, so they run at once, and each period is a pair.
//
// A Book holds the experiments and makes every decision. It reads no clock and
// does no I/O, and its callers serialize all calls. A Manager drives one for a
// live router and is safe for concurrent use; the simulator drives one itself.
package experiment

import "time"

// APIVersion is the version of the JSON in this file.
const APIVersion = 1

// Settings is the body of POST /warmpath/experiments. All but the two arms
// have defaults.
type Settings struct {
	// Each is the text of a Variant or, with Label or Alias, a group.
	Control   string `json:"control"`
	Candidate string `json:"candidate"`
	// PeriodSecs includes WashoutSecs, whose requests are not counted.
	PeriodSecs  float64 `json:"period_secs"`
	WashoutSecs float64 `json:"washout_secs"`
	Pairs       int     `json:"pairs"`
	// TTFTSLOSecs is the limit on the time to the first token. An unstreamed
	// reply gets TokenAllowanceSecs more for each token in it.
	TTFTSLOSecs        float64 `json:"ttft_slo_secs"`
	TokenAllowanceSecs float64 `json:"token_allowance_secs"`

	// The guardrails: how much worse than the other an arm may do.
	MaxErrorRise    float64 `json:"max_error_rise"`
	MaxShareDrop    float64 `json:"max_share_drop"`
	MaxLatencyRatio float64 `json:"max_latency_ratio"`

	// The groups are two values of this label on the workers, or two models under this alias.
	Label string `json:"label,omitempty"`
	Alias string `json:"alias,omitempty"`
	// CandidateShare is of the two groups' sessions. Zero means the share that loads their workers equally.
	CandidateShare float64 `json:"candidate_share,omitempty"`
}

// Status says whether an experiment is over, and how it ended.
type Status string

// An experiment that an operator or a guardrail ends early is Stopped.
const (
	Running  Status = "running"
	Finished Status = "finished"
	Stopped  Status = "stopped"
)

// Arm is one side of an experiment. Both may have the same policy.
type Arm string

// The arms.
const (
	Control   Arm = "control"
	Candidate Arm = "candidate"
)

var arms = [2]Arm{Control, Candidate}

func (a Arm) index() int {
	if a == Candidate {
		return 1
	}
	return 0
}

func (a Arm) other() Arm { return arms[1-a.index()] }

// List is the reply to GET /warmpath/experiments.
type List struct {
	Version int `json:"version"`
	// Policy is the one in force now, and ConfiguredPolicy the router's own.
	Policy           string `json:"policy"`
	ConfiguredPolicy string `json:"configured_policy"`
	// Experiments has the newest first.
	Experiments []Report `json:"experiments"`
	// Warnings names the state files that could not be read or written.
	Warnings []string `json:"warnings"`
}

// Report is the reply to GET /warmpath/experiments/{id}, and to each POST.
type Report struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Settings
	Status Status `json:"status"`
	// Winner is an arm's name. It is null unless the experiment has finished and found a difference.
	Winner    *string `json:"winner"`
	WinnerArm Arm     `json:"winner_arm,omitempty"`
	// Reason says in a sentence why there is this winner or none, or why the experiment was stopped.
	Reason string `json:"reason"`
	// Guardrail is "errors", "within_limit" or "latency" if one stopped the experiment, and GuardrailArm broke it.
	Guardrail    string `json:"guardrail,omitempty"`
	GuardrailArm Arm    `json:"guardrail_arm,omitempty"`
	// PValue is the one that Reason gives: that of the measure that decided, or else the lower of the two. It is null until the experiment has finished.
	PValue *float64 `json:"p_value"`

	StartedAt time.Time `json:"started_at"`
	// EndsAt is the end of the last period, or the time of the stop.
	EndsAt time.Time `json:"ends_at"`
	// Current is null unless the experiment is running.
	Current *Current `json:"current"`
	// PairsMeasured counts the pairs that are over and had requests in both periods.
	PairsMeasured int `json:"pairs_measured"`
	// Requests counts those pairs' requests.
	Requests int64 `json:"requests"`
	// LatencyOf is "first_token", or "whole_reply" if most requests were not streamed.
	LatencyOf   string      `json:"latency_of"`
	Differences Differences `json:"differences"`
	// Periods lists those that have begun.
	Periods   []Period   `json:"periods"`
	Promotion *Promotion `json:"promotion"`
	Warnings  []string   `json:"warnings"`
}

// Current is where a running experiment stands.
type Current struct {
	// Phase is "washout", "measuring", or "settling" while the last period's requests finish.
	Phase string `json:"phase"`
	// Pair counts from 1. It and the rest are absent while settling. Groups run at once, and have no Arm or Policy.
	Pair      int       `json:"pair,omitempty"`
	Arm       Arm       `json:"arm,omitempty"`
	Policy    string    `json:"policy,omitempty"`
	PeriodEnd time.Time `json:"period_ends_at,omitzero"`
}

// Differences compares the arms. A member is null while no pair has measured it.
type Differences struct {
	// WithinLimit and HitRate are shares, from 0 to 1.
	WithinLimit *Difference `json:"within_limit"`
	// P95LatencySecs has plain means, which one busy pair can dominate. No verdict or display uses it.
	P95LatencySecs *Difference `json:"p95_latency_secs"`
	// P95LatencyChange is relative: -0.25 is a quarter less than the control's.
	// Its Control and Candidate are geometric means, in seconds.
	P95LatencyChange *Difference `json:"p95_latency_change"`
	HitRate          *Difference `json:"hit_rate"`
	// Throughput is in answered requests a second; for groups, on each worker.
	Throughput *Difference `json:"throughput"`
}

// Difference has each arm's mean over the pairs, and the candidate's less the control's.
type Difference struct {
	Control    float64 `json:"control"`
	Candidate  float64 `json:"candidate"`
	Difference float64 `json:"difference"`
	// Low and High bound a 95% interval. They are null below six pairs, which cannot give one.
	Low  *float64 `json:"low"`
	High *float64 `json:"high"`
}

// Period is what one arm measured in one period, after its washout. A figure is null if no request gave it.
type Period struct {
	Pair           int      `json:"pair"`
	Arm            Arm      `json:"arm"`
	Requests       int64    `json:"requests"`
	Failed         int64    `json:"failed"`
	WithinLimit    *float64 `json:"within_limit"`
	P95LatencySecs *float64 `json:"p95_latency_secs"`
	HitRate        *float64 `json:"hit_rate"`
}

// Promotion puts a policy in force in place of the configured one. One of a group only records
// that the split was moved: it has the group as its Policy, replaces the other, and never ends.
type Promotion struct {
	Policy string    `json:"policy"`
	At     time.Time `json:"at"`
	// Replaces is the policy that was configured then.
	Replaces string `json:"replaces"`
	// Ended says that another policy has since been configured or promoted.
	Ended bool `json:"ended"`
}
