package experiment

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

const (
	// maxRouters bounds those whose counts one experiment keeps. A replica counts as a new one at each restart.
	maxRouters = 256
	// peerTimeout is how long another router's counts are waited for.
	peerTimeout = 15 * time.Second
)

// A header is all of an experiment but its counts. Two copies merge to the same in either order.
type header struct {
	plan
	Stop      *stop      `json:"stop,omitempty"`
	Promotion *Promotion `json:"promotion,omitempty"`
	// ReuseSecs is the most that a router has found; see Options.ReuseSeconds. Nil is unknown.
	ReuseSecs *float64 `json:"reuse_secs,omitempty"`
	// Cautions are warnings about the routers, sorted.
	Cautions []string `json:"cautions,omitempty"`
}

// check is for a header from a file or another router.
func (h *header) check() error {
	times := []time.Time{h.Start}
	if h.Stop != nil {
		times = append(times, h.Stop.At)
	}
	if h.Promotion != nil {
		times = append(times, h.Promotion.At)
	}
	// JSON holds the years 0 to 9999, and a report has times that are later than these.
	if slices.ContainsFunc(times, func(at time.Time) bool { return at.Year() < 1 || at.Year() > 9000 }) {
		return errors.New("it has a time that no clock shows")
	}
	if !idPattern.MatchString(h.ID) || h.Start.IsZero() || h.Settings.Control == "" || h.Settings.Candidate == "" {
		return errors.New("its id, its start or a policy is missing or malformed")
	}
	if h.Settings.ComparesGroups() != (h.Settings.CandidateShare > 0 && h.Weights[h.Settings.Control] > 0 && h.Weights[h.Settings.Candidate] > 0) {
		return errors.New("its groups and their shares do not agree")
	}
	return h.Settings.checkNumbers()
}

type stop struct {
	At        time.Time `json:"at"`
	Reason    string    `json:"reason"`
	Guardrail string    `json:"guardrail,omitempty"`
	// ByControl says that the control broke the guardrail.
	ByControl bool `json:"by_control,omitempty"`
}

const maxCautions = 16

// routerCounts are one router's tallies, by slot.
type routerCounts struct {
	Periods map[int]*tally `json:"periods"`
	// Final says that its router will count no more.
	Final bool `json:"final"`

	// wanted says that another router has asked for them.
	wanted bool
	heard  time.Time
	// claimed is the most requests that any router has lately said it holds.
	claimed   int64
	claimedAt time.Time
}

func (s *routerCounts) requests() (total int64) {
	for _, t := range s.Periods {
		total += t.Requests
	}
	return total
}

// A run is one experiment as one router knows it.
type run struct {
	header
	byRouter map[string]*routerCounts
	// self is this router's key in byRouter.
	self string
	// guard is nil once the periods are over.
	guard *guard
	// workers has the healthy ones of each group.
	workers [2]int

	// revision counts all changes, and decisions those that must be saved and sent at once.
	revision, decisions uint64
	// sentDecisions is the count at the last message, and asked says that another router wants a new one.
	sentDecisions uint64
	asked         bool
	// These are nil until the log has had the run, and until it has a final report.
	announced *milestone
	cached    *cachedReport
}

func (r *run) decided() {
	r.revision++
	r.decisions++
}

func (r *run) over(now time.Time) bool { return r.Stop != nil || !now.Before(r.end()) }

func (r *run) status(now time.Time) Status {
	switch {
	case r.Stop != nil:
		return Stopped
	case now.Before(r.end()):
		return Running
	}
	for router, s := range r.byRouter {
		if !s.Final && (router == r.self || now.Sub(s.heard) < peerTimeout) {
			return Running
		}
	}
	return Finished
}

// outdated lists the routers of whose counts another router has a later copy.
func (r *run) outdated(now time.Time) (routers []string) {
	for router, s := range r.byRouter {
		if now.Sub(s.claimedAt) < peerTimeout && s.claimed > s.requests() {
			routers = append(routers, router)
		}
	}
	slices.Sort(routers)
	return routers
}

// counting returns this router's counts, or nil if they are final.
func (r *run) counting() *routerCounts {
	if own := r.byRouter[r.self]; own != nil && !own.Final {
		return own
	}
	return nil
}

// measures returns the period in which a request counts, if any.
func (r *run) measures(s *Sample) (period int, ok bool) {
	period, ok = r.measuredAt(s.Arrived)
	_, inArm := r.armFor(s)
	return period, ok && inArm && (r.Stop == nil || s.Arrived.Before(r.Stop.At))
}

func (r *run) count(own *routerCounts, s *Sample) {
	period, ok := r.measures(s)
	if !ok {
		return
	}
	for _, slot := range r.slotsOf(period, s) {
		if own.Periods[slot] == nil {
			own.Periods[slot] = new(tally)
		}
		own.Periods[slot].add(s, &r.Settings)
		if r.Settings.ComparesGroups() {
			own.Periods[slot].Workers += int64(max(1, r.workers[r.armOf(slot).index()]))
		}
		r.revision++
	}
}

// settle makes this router's counts final once no request that counts is waiting, or
// time is up. Those still in flight count with what they have had so far.
func (r *run) settle(now time.Time, own *routerCounts, open []Sample) {
	awaited := func(s Sample) bool {
		_, counts := r.measures(&s)
		return counts && s.Outcome == Waiting
	}
	if r.Stop == nil && now.Before(r.settlesBy()) && slices.ContainsFunc(open, awaited) {
		return
	}
	for i := range open {
		// A stop does not wait, so it leaves out what may yet be in time.
		if s := &open[i]; s.Outcome != Waiting || r.Stop == nil || s.late(&r.Settings) {
			r.count(own, s)
		}
	}
	own.Final = true
	r.decided()
}

// stopWith keeps the earliest stop.
func (r *run) stopWith(s *stop) {
	if s != nil && (r.Stop == nil || cmp.Or(s.At.Compare(r.Stop.At), cmp.Compare(s.Reason, r.Stop.Reason)) < 0) {
		r.Stop = &stop{At: s.At.UTC(), Reason: s.Reason, Guardrail: s.Guardrail, ByControl: s.ByControl}
		r.decided()
	}
}

// promoteWith keeps the latest promotion.
func (r *run) promoteWith(p *Promotion) {
	if p == nil {
		return
	}
	order := 1
	if r.Promotion != nil {
		order = cmp.Or(p.At.Compare(r.Promotion.At), cmp.Compare(p.Policy, r.Promotion.Policy))
	}
	if order > 0 || order == 0 && p.Ended && !r.Promotion.Ended {
		r.Promotion = new(*p)
		r.decided()
	}
}

// promotesPolicy reports whether it has a promotion that is the book's to keep in force, ended or not.
func (r *run) promotesPolicy() bool { return r.Promotion != nil && !r.Settings.ComparesGroups() }

func (r *run) promoted() bool { return r.promotesPolicy() && !r.Promotion.Ended }

func (r *run) noteReuse(seconds *float64) {
	if seconds != nil && (r.ReuseSecs == nil || *seconds > *r.ReuseSecs) {
		r.ReuseSecs = new(*seconds)
		r.revision++
	}
}

func (r *run) caution(texts ...string) {
	for _, text := range texts {
		if at, found := slices.BinarySearch(r.Cautions, text); !found && len(r.Cautions) < maxCautions {
			// Reports share the old slice.
			r.Cautions = slices.Insert(slices.Clip(r.Cautions), at, text)
			r.revision++
		}
	}
}

func (r *run) mergeHeader(other *header) {
	r.stopWith(other.Stop)
	r.promoteWith(other.Promotion)
	r.noteReuse(other.ReuseSecs)
	r.caution(other.Cautions...)
}

// checkPeriods is for tallies from a file or another router.
func (p *plan) checkPeriods(periods map[int]*tally) error {
	for period, t := range periods {
		if period < 0 || period >= p.slots() {
			return errors.New("it has counts for a period that is not in the experiment")
		}
		if err := t.check(); err != nil {
			return err
		}
	}
	return nil
}
