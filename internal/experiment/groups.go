package experiment

import (
	"fmt"
	"maps"
	"time"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// A Split divides sessions between the values of a label on the workers, or between the models of an alias.
type Split struct {
	Label, Alias string
	Weights      map[string]float64
}

// Groups is what a router knows of its groups of workers.
type Groups interface {
	// Current is the split that is in force while no experiment is.
	Current() Split
	// Workers counts the healthy workers in each of a split's groups. It refuses a split that makes no sense.
	Workers(Split) (map[string]int, error)
}

// longestAbsence is how long a group may have no healthy worker while the other has some.
const longestAbsence = 10 * time.Second

// ComparesGroups reports whether the arms are groups, which run at once, and not policies, which take turns.
func (s *Settings) ComparesGroups() bool { return s.Label != "" || s.Alias != "" }

// divide gives the candidate a share of what the two groups have in the current split. Other groups keep theirs.
func (s *Settings) divide(current Split, share float64) Split {
	next, whole := Split{Label: s.Label, Alias: s.Alias, Weights: make(map[string]float64)}, 100.0
	if together := s.bothWeightsIn(current); together > 0 {
		next.Weights, whole = maps.Clone(current.Weights), together
	}
	next.Weights[s.Control], next.Weights[s.Candidate] = whole-whole*share, whole*share
	return next
}

func (s *Settings) weightIn(split Split, arm Arm) float64 {
	if split.Label != s.Label || split.Alias != s.Alias {
		return 0
	}
	return split.Weights[s.nameOf(arm)]
}

func (s *Settings) bothWeightsIn(split Split) float64 {
	return s.weightIn(split, Control) + s.weightIn(split, Candidate)
}

// requireRoomIn refuses a split that divide would undo.
func (s *Settings) requireRoomIn(current Split) error {
	switch by := current.Label + current.Alias; {
	case by == "" || s.bothWeightsIn(current) > 0:
		return nil
	case current.Label != s.Label || current.Alias != s.Alias:
		return conflictf("traffic is split by %s, which the experiment would undo; remove that split first", flags.Quote(by))
	}
	return conflictf("the split gives all traffic to other groups, which the experiment would undo; give %s a share first", flags.Quote(s.Control))
}

// planGroups checks the groups, and fills in the share and the weights.
func (b *Book) planGroups(p *plan) error {
	s := &p.Settings
	switch {
	case s.Label != "" && s.Alias != "":
		return invalidf("label and alias are both given; give label to compare groups of workers, or alias to compare models")
	case s.Control == "" || s.Candidate == "" || s.Control == s.Candidate:
		return invalidf("control and candidate must name two different groups; give a value of the label, or a model, for each")
	}
	var workers [2]float64
	for _, arm := range arms {
		count, err := b.healthyWorkers(s, arm)
		if err != nil {
			return err
		}
		workers[arm.index()] = float64(count)
	}
	current := b.Groups.Current()
	if err := s.requireRoomIn(current); err != nil {
		return err
	}
	even := workers[1] / (workers[0] + workers[1])
	if s.CandidateShare == 0 {
		s.CandidateShare = even
	}
	p.Weights = s.divide(current, s.CandidateShare).Weights
	if _, err := b.Groups.Workers(p.split()); err != nil {
		return invalidf("%v", err)
	}
	// Without a split, each worker of a model takes its part, and an alias stands for the control.
	before := even
	if s.Alias != "" {
		before = 0
	}
	if together := s.bothWeightsIn(current); together > 0 {
		before = s.weightIn(current, Candidate) / together
	}
	p.StopsControl = s.CandidateShare < before-1e-9
	return nil
}

// healthyWorkers refuses a group that has none.
func (b *Book) healthyWorkers(s *Settings, arm Arm) (int, error) {
	if b.Groups == nil {
		return 0, invalidf("there are no groups here; compare policies instead")
	}
	workers, err := b.Groups.Workers(s.divide(Split{}, 0.5))
	if err != nil {
		return 0, invalidf("%v", err)
	}
	name := s.nameOf(arm)
	if workers[name] > 0 {
		return workers[name], nil
	}
	lacks := "serves the model " + flags.Quote(name)
	if s.Label != "" {
		lacks = "has the label " + flags.Quote(s.Label+"="+name)
	}
	return 0, conflictf("%s: no healthy worker %s; add one, or correct the name (GET /workers lists them)", arm, lacks)
}

func (p *plan) split() Split {
	return Split{Label: p.Settings.Label, Alias: p.Settings.Alias, Weights: p.Weights}
}

// Split returns the one to run now in place of the current one, or nil.
func (b *Book) Split(now time.Time) *Split {
	if r := b.latest(); r != nil && r.Settings.ComparesGroups() && r.Stop == nil {
		if _, ok := r.periodAt(now); ok {
			return new(r.split())
		}
	}
	return nil
}

// A move gives one group both groups' traffic for good. Only the router that
// decides it makes it, once: the split is stored and shared in its own right.
type move struct {
	run *run
	to  Arm
}

func (m *move) from(current Split) Split {
	s := &m.run.Settings
	if current.Label == s.Label && current.Alias == s.Alias && s.bothWeightsIn(current) == 0 {
		return current // the operator has left the two no share to move
	}
	return s.divide(current, float64(m.to.index()))
}

// countWorkers notes each group's healthy workers, and finds a group that has lost them all.
// Its share goes to the other, so no request would show it.
func (r *run) countWorkers(now time.Time, groups Groups) (breaches []breach) {
	if groups == nil || !r.Settings.ComparesGroups() {
		return nil
	}
	workers, _ := groups.Workers(r.split()) // a split that makes no sense has none
	for _, arm := range arms {
		side, count := r.guard.side(arm), workers[r.Settings.nameOf(arm)]
		r.workers[arm.index()] = count
		if count > 0 || workers[r.Settings.nameOf(arm.other())] == 0 || side.lastPresent.IsZero() {
			side.lastPresent = now
		}
		if absent := now.Sub(side.lastPresent); absent >= min(longestAbsence, r.Settings.period()/2) {
			breaches = append(breaches, breach{arm, "errors", fmt.Sprintf("its group has had no healthy worker for %.3g s", absent.Seconds())})
		}
	}
	return breaches
}
