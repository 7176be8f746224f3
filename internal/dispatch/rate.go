package dispatch

import (
	"math"
	"time"
)

// A slower rate would overflow the arithmetic on times.
const maxInterval = 365 * 24 * time.Hour

// rateLimit bounds the rate of starts. Each takes the next slot of an even schedule,
// and may come early by so much that a second's worth can start at once.
type rateLimit struct {
	interval time.Duration // zero if the rate is not bounded
	nextSlot time.Time
}

func newRateLimit(perSecond float64) rateLimit {
	if perSecond > 0 {
		// Rounding down keeps a whole rate's last slot inside the second.
		return rateLimit{interval: time.Duration(math.Min(float64(time.Second)/perSecond, float64(maxInterval)))}
	}
	return rateLimit{}
}

// earliest returns the time from which the next start is allowed.
func (p *rateLimit) earliest() time.Time { return p.nextSlot.Add(-max(0, time.Second-p.interval)) }

func (p *rateLimit) take(now time.Time) {
	if p.nextSlot.Before(now) {
		p.nextSlot = now
	}
	p.nextSlot = p.nextSlot.Add(p.interval)
}
