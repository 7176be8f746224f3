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
	// Weights is the split under which groups are compared.
	Weights map[string]float64 `json:"weights,omitempty"`
	// StopsControl says that a stop would take traffic from the control. If not, its guardrails only warn.
	StopsControl bool `json:"stops_control,omitempty"`
}

// An id becomes a file's name.
var idPattern = regexp.MustCompile(`^[0-9a-f]{12}$`)

// cohortCount is how many parts the sessions of two groups are dealt into. Each is a pair of tallies.
const cohortCount = 12

func (p *plan) periodsPerPair() int {
	if p.Settings.ComparesGroups() {
		return 1
	}
	return 2
}

func (p *plan) periods() int { return p.periodsPerPair() * p.Settings.Pairs }

// slots counts the tallies: two for each pair, and then two for each cohort.
func (p *plan) slots() int {
	if p.Settings.ComparesGroups() {
		return 2 * (p.Settings.Pairs + cohortCount)
	}
	return 2 * p.Settings.Pairs
}

// slotsOf returns the tallies in which a request of this period counts.
func (p *plan) slotsOf(period int, s *Sample) []int {
	if !p.Settings.ComparesGroups() {
		return []int{period}
	}
	arm, ok := p.armFor(s)
	if !ok {
		return nil
	}
	// The split has used the session's hash, so it is hashed again.
	cohort := int(xxhash.Sum64String(p.ID+"/"+strconv.FormatUint(s.Session, 16)) % cohortCount)
	return []int{2*period + arm.index(), 2*(p.Settings.Pairs+cohort) + arm.index()}
}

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

// armOf is part of the stored format: files and replicas rely on this order. A policy's slot is its period.
func (p *plan) armOf(slot int) Arm {
	if p.Settings.ComparesGroups() {
		return arms[slot%2]
	}
	coin := xxhash.Sum64String(p.ID+"/"+strconv.Itoa(slot/2)) & 1
	if int(coin) == slot%2 {
		return Candidate
	}
	return Control
}

// armFor returns false for a request outside the periods, or of neither group.
func (p *plan) armFor(s *Sample) (arm Arm, ok bool) {
	period, ok := p.periodAt(s.Arrived)
	switch {
	case !p.Settings.ComparesGroups():
		return p.armOf(period), ok
	case s.Group == p.Settings.Candidate:
		return Candidate, ok
	}
	return Control, ok && s.Group == p.Settings.Control
}

// serves reports whether an arm is taking requests.
func (p *plan) serves(arm Arm, at time.Time) bool {
	period, ok := p.periodAt(at)
	return ok && (p.Settings.ComparesGroups() || p.armOf(period) == arm)
}

// settlesBy is when requests that have had no answer are given up on.
func (p *plan) settlesBy() time.Time {
	return p.end().Add(max(min(p.Settings.period(), 5*time.Minute), 2*p.Settings.limit()))
}
