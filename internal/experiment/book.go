package experiment

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

const (
	// maxRuns bounds the history. The one whose promotion is in force is kept besides.
	maxRuns = 32
	// maxEarlier bounds the requests kept for the guardrails of an experiment to come.
	maxEarlier = 1024

	idleStep = 5 * time.Second
	// maxClockLead is the longest that an experiment waits to start after one from a clock that is ahead.
	maxClockLead = time.Minute
)

// Policies is what a router can run.
type Policies struct {
	// Configured is in force while no experiment or promotion is.
	Configured string
	// Known lists those that an experiment may name.
	Known []string
	// Check, unless nil, lets a known policy have settings, and says what is wrong with them.
	Check func(Variant) error
	// Cautions are added to the warnings of an experiment that compares policies.
	Cautions []string
}

// A Book holds one router's experiments.
type Book struct {
	// Groups, unless nil, lets groups be compared.
	Groups Groups
	// move is one that its driver has yet to make.
	move *move

	self     string
	policies Policies
	// runs has the oldest first.
	runs []*run

	// earlier is a ring of the latest requests outside any experiment.
	earlier     []Sample
	nextEarlier int

	// rounds picks the past experiment to repeat to the other routers.
	rounds int
}

// NewBook returns an empty book. self tells this router's counts from the others'.
func NewBook(self string, policies Policies) *Book { return &Book{self: self, policies: policies} }

// Start begins an experiment now, and returns its id. The seed gives the id and the order of the periods.
func (b *Book) Start(now time.Time, settings Settings, seed uint64) (id string, err error) {
	p := plan{ID: fmt.Sprintf("%012x", seed&(1<<48-1)), Settings: settings, Start: now.UTC()}
	if err := settings.checkNumbers(); err != nil {
		return "", err
	}
	if settings.ComparesGroups() {
		err = b.planGroups(&p)
	} else {
		err = b.planPolicies(now, &p)
	}
	if err := cmp.Or(err, b.requireIdle(now)); err != nil {
		return "", err
	}
	if last := b.latest(); last != nil && !last.Start.Before(p.Start) {
		// The clock has been set back, or another router's is ahead.
		p.Start = last.Start.Add(time.Nanosecond)
		if p.Start.Sub(now) > maxClockLead {
			return "", conflictf("experiment %s started at %s, which by this router's clock is yet to come; set the clock right, "+
				"or if that time is the wrong one, stop all routers and remove its file from --state-dir", last.ID, last.Start.Format(time.RFC3339))
		}
	}
	b.add(p)
	b.Step(now, func() []Sample { return nil })
	return p.ID, nil
}

func (b *Book) planPolicies(now time.Time, p *plan) error {
	control, controlErr := b.policies.resolve("control", p.Settings.Control)
	candidate, candidateErr := b.policies.resolve("candidate", p.Settings.Candidate)
	p.Settings.Control, p.Settings.Candidate = control, candidate
	p.StopsControl = control != cmp.Or(b.Policy(now), b.policies.Configured)
	return cmp.Or(controlErr, candidateErr)
}

// Running reports whether an experiment is.
func (b *Book) Running(now time.Time) bool {
	return len(b.runs) > 0 && b.latest().status(now) == Running
}

func (b *Book) requireIdle(now time.Time) error {
	if b.Running(now) {
		return conflictf("experiment %s is running; wait for it to finish, or stop it", b.latest().ID)
	}
	return nil
}

func (b *Book) latest() *run {
	if len(b.runs) == 0 {
		return nil
	}
	return b.runs[len(b.runs)-1]
}

func (b *Book) add(p plan) *run {
	r := &run{header: header{plan: p}, byRouter: make(map[string]*routerCounts), self: b.self}
	r.decided()
	b.runs = append(b.runs, r)
	// Every router has them in this order.
	slices.SortStableFunc(b.runs, func(x, y *run) int { return cmp.Or(x.Start.Compare(y.Start), cmp.Compare(x.ID, y.ID)) })
	return r
}

func (b *Book) find(id string) (*run, error) {
	for _, r := range b.runs {
		if strings.EqualFold(r.ID, id) {
			return r, nil
		}
	}
	return nil, notFoundf("there is no experiment %s; GET /warmpath/experiments lists the latest %d", flags.Quote(id), maxRuns)
}

// Stop ends an experiment with no winner. Stopping it twice does no harm.
func (b *Book) Stop(now time.Time, id string) error {
	r, err := b.find(id)
	if err != nil {
		return err
	}
	switch r.status(now) {
	case Finished:
		return conflictf("experiment %s has finished, so there is nothing to stop", r.ID)
	case Running:
		r.stopWith(&stop{At: now, Reason: "An operator stopped it."})
	}
	return nil
}

// Promote puts an arm of a past experiment in force. The choice is an arm,
// its name, or "" for the winner.
func (b *Book) Promote(now time.Time, id, choice string) error {
	r, err := b.find(id)
	if err != nil {
		return err
	}
	if err := b.requireIdle(now); err != nil {
		return err
	}
	s := &r.Settings
	if choice == "" {
		choice = *cmp.Or(r.snapshot(now).report().Winner, new(""))
		if choice == "" {
			return conflictf("experiment %s has no winner; to promote %s or %s anyway, name it as the policy", r.ID, s.Control, s.Candidate)
		}
	}
	arm, err := s.armNamed(choice)
	if err != nil {
		return err
	}
	name, replaces := s.nameOf(arm), b.policies.Configured
	switch {
	case !s.ComparesGroups() && !b.policies.has(name):
		return conflictf("this router no longer has the policy %s; configure it again, or promote the other arm", name)
	case s.ComparesGroups():
		if _, err := b.healthyWorkers(s, arm); err != nil {
			return err
		}
		if err := s.requireRoomIn(b.Groups.Current()); err != nil {
			return err
		}
		b.move, replaces = &move{r, arm}, s.nameOf(arm.other())
	}
	at := now.UTC()
	for _, other := range b.runs {
		if other.Promotion != nil && !other.Promotion.At.Before(at) {
			at = other.Promotion.At.Add(time.Nanosecond)
		}
	}
	r.promoteWith(&Promotion{Policy: name, At: at, Replaces: replaces})
	b.reconcile(now)
	return nil
}

// Observe counts a finished request.
func (b *Book) Observe(s *Sample) {
	inPeriod := false
	if r := b.latest(); r != nil {
		if own := r.counting(); own != nil {
			r.count(own, s)
		}
		if r.guard != nil {
			r.guard.observe(s)
		}
		_, inPeriod = r.periodAt(s.Arrived)
		inPeriod = inPeriod && (r.Stop == nil || s.Arrived.Before(r.Stop.At))
	}
	switch {
	case inPeriod:
	case len(b.earlier) < maxEarlier:
		b.earlier = append(b.earlier, *s)
	default:
		b.earlier[b.nextEarlier], b.nextEarlier = *s, (b.nextEarlier+1)%maxEarlier
	}
}

// Step checks the guardrails and closes what is over. open lists
// the requests in flight. It returns when to call it next, at the latest.
func (b *Book) Step(now time.Time, open func() []Sample) (next time.Time) {
	b.reconcile(now)
	next = now.Add(idleStep)
	for _, r := range b.runs {
		if !r.over(now) && r.guard == nil {
			r.guard = newGuard(&r.plan, b.earlier)
			if r.byRouter[r.self] == nil {
				r.byRouter[r.self] = &routerCounts{Periods: make(map[int]*tally)}
			}
		}
		if own := r.counting(); own != nil {
			inFlight := open()
			if !r.over(now) {
				b.watch(now, r, inFlight)
			}
			if r.over(now) { // perhaps by that stop
				r.guard = nil
				r.settle(now, own, inFlight)
			}
		}
		if r.status(now) == Running {
			next = r.nextStep(now)
		}
	}
	return next
}

// watch acts on the guardrails that are broken.
func (b *Book) watch(now time.Time, r *run, open []Sample) {
	if !r.Settings.ComparesGroups() {
		r.caution(b.policies.Cautions...)
	}
	for _, broken := range append(r.countWorkers(now, b.Groups), r.guard.check(now, open)...) {
		switch {
		case r.Stop != nil:
		case broken.arm == Control && !r.StopsControl:
			r.caution(broken.caution())
		default:
			r.stopWith(broken.stop(now))
			// The split from before may have given the candidate traffic too.
			if broken.arm == Candidate && r.Settings.ComparesGroups() {
				b.move = &move{r, Control}
			}
		}
	}
}

func (r *run) nextStep(now time.Time) time.Time {
	next := now.Add(min(max(r.Settings.period()/20, 5*time.Millisecond), time.Second))
	boundary := r.Start
	if period, ok := r.periodAt(now); ok {
		boundary = r.startOf(period + 1)
	}
	if boundary.After(now) && boundary.Before(next) {
		return boundary
	}
	return next
}

// Policy returns the one to run now in place of the configured one, or "".
func (b *Book) Policy(now time.Time) string {
	if r := b.latest(); r != nil && r.Stop == nil && !r.Settings.ComparesGroups() {
		if period, ok := r.periodAt(now); ok {
			return r.Settings.nameOf(r.armOf(period))
		}
	}
	if at := slices.IndexFunc(b.runs, (*run).promoted); at >= 0 {
		return b.runs[at].Promotion.Policy
	}
	return ""
}

// Report describes an experiment.
func (b *Book) Report(now time.Time, id string) (Report, error) {
	r, err := b.find(id)
	if err != nil {
		return Report{}, err
	}
	return r.snapshot(now).report(), nil
}
