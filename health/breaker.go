// Package health decides whether a worker should get requests. A Monitor
// judges it by probes, a Breaker by the results of real requests.
//
// Neither reads a clock or opens a socket, and callers serialize all calls.
package health

import (
	"cmp"
	"time"

	"github.com/warmpath/warmpath/internal/base/defaults"
)

// BreakerOptions configures a Breaker. The zero value works.
type BreakerOptions struct {
	// Disabled makes the breaker allow everything.
	Disabled bool
	// FailureThreshold is how many failures in a row trip it. Zero means 10.
	FailureThreshold int
	// SuccessThreshold is how many successes in a row, after the pause, reset
	// it. Zero means 3.
	SuccessThreshold int
	// Pause is how long it allows nothing once tripped. Zero means 60 s.
	Pause time.Duration
	// Window is how long a run of failures is remembered after its latest
	// one. Zero means 120 s.
	Window time.Duration
}

// Breaker is a circuit breaker. A run of failures trips it, and it allows
// nothing for a pause. It is then half open and allows requests: a run of
// successes resets it, and one failure starts another pause.
type Breaker struct {
	options        BreakerOptions
	tripped        bool
	failures       int
	trialSuccesses int // in a row, since the pause ended
	successRun     int // in a row, at any time
	lastFailure    time.Time
}

// NewBreaker returns a breaker that allows requests.
func NewBreaker(options BreakerOptions) *Breaker {
	options.FailureThreshold = cmp.Or(options.FailureThreshold, defaults.BreakerFailureThreshold)
	options.SuccessThreshold = cmp.Or(options.SuccessThreshold, defaults.BreakerSuccessThreshold)
	options.Pause = cmp.Or(options.Pause, defaults.BreakerPause)
	options.Window = cmp.Or(options.Window, defaults.BreakerWindow)
	return &Breaker{options: options}
}

// Allow reports whether a request may be sent.
func (b *Breaker) Allow(now time.Time) bool {
	return !b.tripped || now.Sub(b.lastFailure) >= b.options.Pause
}

// PauseEnd returns when Allow will be true again, while it is false.
func (b *Breaker) PauseEnd() time.Time { return b.lastFailure.Add(b.options.Pause) }

// Tripped reports whether the breaker is pausing or half open.
func (b *Breaker) Tripped() bool { return b.tripped }

// Runs returns the latest results in a row, so at most one is above zero.
// Failures that the breaker ignores, while it pauses or is disabled, end a run
// of successes but are not counted.
func (b *Breaker) Runs() (failures, successes int) { return b.failures, b.successRun }

// Succeed records a request that the worker served.
func (b *Breaker) Succeed(now time.Time) {
	b.failures = 0
	b.successRun++
	if b.tripped && b.Allow(now) {
		b.trialSuccesses++
		b.tripped = b.trialSuccesses < b.options.SuccessThreshold
	}
}

// Fail records a request that failed through the worker's own fault.
func (b *Breaker) Fail(now time.Time) {
	b.successRun = 0
	// Requests that were already open and fail during the pause do not prolong it.
	if b.options.Disabled || !b.Allow(now) {
		return
	}
	if now.Sub(b.lastFailure) > b.options.Window {
		b.failures = 0
	}
	b.failures++
	b.trialSuccesses = 0
	b.lastFailure = now
	b.tripped = b.tripped || b.failures >= b.options.FailureThreshold
}
