package admission

import (
	"math"
	"time"
)

// A slower rate would overflow the arithmetic on times.
const maxInterval = 365 * 24 * time.Hour

// pace bounds the rate of starts. Each takes the next slot of an even schedule,
// and may come early by so much that a second's worth can start at once.
type pace struct {
	interval time.Duration // zero if the rate is not bounded
	nextSlot time.Time
}

func newPace(perSecond float64) pace {
	if perSecond > 0 {
		// Rounding down keeps a whole rate's last slot inside the second.
		return pace{interval: time.Duration(math.Min(float64(time.Second)/perSecond, float64(maxInterval)))}
	}
	return pace{}
}

// earliest returns the time from which the next start is allowed.
func (p *pace) earliest() time.Time { return p.nextSlot.Add(-max(0, time.Second-p.interval)) }

func (p *pace) take(now time.Time) {
	if p.nextSlot.Before(now) {
		p.nextSlot = now
	}
	p.nextSlot = p.nextSlot.Add(p.interval)
}
