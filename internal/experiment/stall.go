package experiment

import (
	"fmt"
	"time"
)

// Clients that each wait for their answer stop sending when requests hang. The
// hung ones then stay a small share of the latest, so no share would show them.
const (
	minStuck = 3
	minStall = 3 * time.Second
)

func (s *side) noteAnswer(to *Sample) {
	if at := to.Arrived.Add(to.Wait); to.Outcome == Answered && at.After(s.lastAnswer) {
		s.lastAnswer = at
	}
}

// checkStall returns evidence if several of an arm's requests are slow, and none has been answered for as long.
func (g *guard) checkStall(now time.Time, arm Arm, other *traffic, open [2][]*Sample) string {
	stuck := g.stuck(now, arm, open)
	if stuck.all.requests < minStuck {
		return ""
	}
	switch workers := len(other.byWorker); {
	case g.plan.Settings.ComparesGroups():
		// A fleet that is silent as a whole is neither group's fault.
		if g.stuck(now, arm.other(), open).all.requests > 0 {
			return ""
		}
	case len(stuck.byWorker) == 1 && workers > 1:
		// Under any policy, such clients all end up on a worker that has frozen.
		for worker := range stuck.byWorker {
			if 2*workers*other.byWorker[worker].requests >= other.all.requests {
				return ""
			}
		}
	}
	return fmt.Sprintf("%d of its requests hang, and no other is being answered", stuck.all.requests)
}

func (g *guard) stuck(now time.Time, arm Arm, open [2][]*Sample) (stuck traffic) {
	own := g.side(arm)
	period, _ := g.plan.periodAt(now)
	for _, s := range open[arm.index()] {
		patience := max(own.slowAfter(s.Stream), minStall)
		// A period that has only begun has had no time to answer any.
		hadTime := now.Sub(g.plan.startOf(period)) >= min(patience, g.plan.Settings.period()/2)
		if s.Outcome == Waiting && hadTime && min(s.Wait, now.Sub(own.lastAnswer)) > patience {
			stuck.count(s.Worker, counts{requests: 1})
		}
	}
	return stuck
}
