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

func (g *guard) noteAnswer(s *Sample) {
	if at := s.Arrived.Add(s.Wait); s.Outcome == Answered && at.After(g.lastAnswer) {
		g.lastAnswer = at
	}
}

// checkStall stops a candidate under which several requests are slow, and none has been answered for as long.
func (g *guard) checkStall(now time.Time, control *traffic, open []Sample) *stop {
	var waiting []*Sample
	for i := range open {
		if s := &open[i]; g.plan.armAt(s.Arrived) == Candidate {
			g.noteAnswer(s)
			if s.Outcome == Waiting {
				waiting = append(waiting, s)
			}
		}
	}
	period, _ := g.plan.periodAt(now)
	var stuck traffic
	for _, s := range waiting {
		patience := max(g.slowAfter(s.Stream), minStall)
		// A period that has only begun has had no time to answer any.
		hadTime := now.Sub(g.plan.startOf(period)) >= min(patience, g.plan.Settings.period()/2)
		if hadTime && min(s.Wait, now.Sub(g.lastAnswer)) > patience {
			stuck.count(s.Worker, counts{requests: 1})
		}
	}
	if stuck.all.requests < minStuck {
		return nil
	}
	// Under any policy, such clients all end up on a worker that has frozen.
	if workers := len(control.byWorker); len(stuck.byWorker) == 1 && workers > 1 {
		for worker := range stuck.byWorker {
			if 2*workers*control.byWorker[worker].requests >= control.all.requests {
				return nil
			}
		}
	}
	return rollback(now, "latency", fmt.Sprintf("%d of its requests hang, and no other is being answered", stuck.all.requests))
}
