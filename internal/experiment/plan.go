package experiment

import (
	"regexp"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
)

// A plan is what never changes about an experiment. Every router works out the
// same schedule from it, so a switch needs no message.
type plan struct {
	// ID is random, and also seeds the order within each pair.
	ID       string    `json:"id"`
	Settings Settings  `json:"settings"`
	Start    time.Time `json:"start"`
}

// An id becomes a file's name.
var idPattern = regexp.MustCompile(`^[0-9a-f]{12}$`)

func (p *plan) periods() int { return 2 * p.Settings.Pairs }

func (p *plan) startOf(period int) time.Time {
	return p.Start.Add(time.Duration(period) * p.Settings.period())
}

func (p *plan) end() time.Time { return p.startOf(p.periods()) }

// periodAt returns false before the first period and after the last.
func (p *plan) periodAt(at time.Time) (period int, ok bool) {
	if at.Before(p.Start) || !at.Before(p.end()) {
		return 0, false
	}
	return int(at.Sub(p.Start) / p.Settings.period()), true
}

// measuredAt is periodAt, but also returns false in a washout.
func (p *plan) measuredAt(at time.Time) (period int, ok bool) {
	period, ok = p.periodAt(at)
	return period, ok && at.Sub(p.startOf(period)) >= duration(p.Settings.WashoutSecs)
}

// armOf is part of the stored format: files and replicas rely on this order.
func (p *plan) armOf(period int) Arm {
	coin := xxhash.Sum64String(p.ID+"/"+strconv.Itoa(period/2)) & 1
	if int(coin) == period%2 {
		return Candidate
	}
	return Control
}

// armAt gives the control all traffic outside the periods.
func (p *plan) armAt(at time.Time) Arm {
	if period, ok := p.periodAt(at); ok {
		return p.armOf(period)
	}
	return Control
}

// settlesBy is when requests that have had no answer are given up on.
func (p *plan) settlesBy() time.Time {
	return p.end().Add(max(min(p.Settings.period(), 5*time.Minute), 2*p.Settings.limit()))
}
