package experiment

import (
	"fmt"
	"math"
	"time"
)

const (
	longestWindow = time.Minute
	// minRequests is the fewest of either arm that a guardrail compares.
	minRequests = 20
	// A guardrail is looked at thousands of times, so chance must be a very poor explanation.
	minZ = 4
	// maxSlowShare is the part of the candidate's requests that may be slow.
	maxSlowShare = 0.25

	// Until there is traffic to compare with, only what is plainly broken counts.
	initialErrorShare     = 0.5
	initialSlowFirstToken = 10 * time.Second
	initialSlowWholeReply = 2 * time.Minute
)

// A guard compares the candidate's latest requests on this router with the
// control's latest. It counts washouts and requests in flight too.
type guard struct {
	plan               *plan
	control, candidate window
	// lastArm is the one in force at the last check.
	lastArm Arm
	// lastAnswer is when a request of the candidate's last had one.
	lastAnswer time.Time
	// A request is slow if it waits longer than these.
	slowFirstToken, slowWholeReply time.Duration
}

// newGuard takes the traffic before the experiment for the control's, since the candidate may go first.
func newGuard(p *plan, earlier []Sample) *guard {
	g := &guard{plan: p}
	g.setSlow(new(traffic))
	for i := range earlier {
		if s := &earlier[i]; s.Arrived.Before(p.Start) && p.Start.Sub(s.Arrived) < time.Hour {
			g.observe(s)
		}
	}
	return g
}

func (g *guard) observe(s *Sample) {
	if s.Outcome == Unserved {
		return
	}
	w := &g.control
	if g.plan.armAt(s.Arrived) == Candidate {
		w = &g.candidate
		g.noteAnswer(s)
	}
	width := min(longestWindow, g.plan.Settings.period()/2) / slicesPerWindow
	g.count(w.slice(int64(s.Arrived.Sub(g.plan.Start)/width)), s)
}

func (g *guard) count(in *traffic, s *Sample) {
	c := counts{requests: 1}
	for symptom, has := range [symptoms]bool{failing: s.Outcome == Failed, late: s.late(&g.plan.Settings), slow: s.Wait > g.slowAfter(s.Stream)} {
		if has {
			c.with[symptom] = 1
		}
	}
	in.count(s.Worker, c)
	if s.Outcome != Failed {
		in.latency.waitsOf(s.Stream).add(s.Wait.Seconds(), true)
	}
}

func (g *guard) slowAfter(stream bool) time.Duration {
	if stream {
		return g.slowFirstToken
	}
	return g.slowWholeReply
}

func (g *guard) setSlow(control *traffic) {
	settings := &g.plan.Settings
	threshold := func(w *waits, initial time.Duration) time.Duration {
		if w.count() < minRequests {
			return max(initial, duration(settings.MaxLatencyRatio*settings.TTFTSLOSecs))
		}
		return max(settings.limit(), duration(settings.MaxLatencyRatio*w.p95(0)))
	}
	g.slowFirstToken = threshold(&control.latency.FirstToken, initialSlowFirstToken)
	g.slowWholeReply = threshold(&control.latency.WholeReply, initialSlowWholeReply)
}

// check returns the stop that a guardrail calls for, or nil.
func (g *guard) check(now time.Time, open []Sample) *stop {
	arm := g.plan.armAt(now)
	// The load has moved on since the candidate's last turn.
	if arm == Candidate && g.lastArm == Control && g.candidate.requests() >= windowRequests {
		g.candidate = window{}
	}
	g.lastArm = arm
	g.control.trim()
	g.candidate.trim()
	if arm != Candidate {
		return nil
	}
	control := g.withOpen(Control, &g.control, open)
	g.setSlow(&control)
	candidate := g.withOpen(Candidate, &g.candidate, open)
	for symptom := range symptoms {
		if g.breaks(symptom, candidate.all, control.all) && !g.oneWorkersFault(symptom, &candidate, &control) {
			return g.describe(now, symptom, &candidate, control.all)
		}
	}
	return g.checkStall(now, &control, open)
}

func (g *guard) withOpen(arm Arm, w *window, open []Sample) traffic {
	total := w.sum()
	for i := range open {
		if g.plan.armAt(open[i].Arrived) == arm {
			g.count(&total, &open[i])
		}
	}
	return total
}

func (g *guard) breaks(of symptom, candidate, control counts) bool {
	settings, share := &g.plan.Settings, candidate.share(of)
	switch {
	case candidate.requests < minRequests:
		return false
	case of == slow:
		// Of the control's, at most a twentieth are slow.
		return share > maxSlowShare && share-0.05 >= minZ*math.Sqrt(share*(1-share)/float64(candidate.requests))
	case control.requests < minRequests:
		return of == failing && share > max(settings.MaxErrorRise, initialErrorShare)
	}
	margin := settings.MaxErrorRise
	if of == late {
		margin = settings.MaxShareDrop
	}
	rise, pooled := share-control.share(of), candidate.plus(control, 1).share(of)
	standardError := math.Sqrt(pooled * (1 - pooled) * (1/float64(candidate.requests) + 1/float64(control.requests)))
	// In a fleet that already struggles, the share swings by about its own size.
	return rise > margin+control.share(of) && rise >= minZ*standardError
}

// oneWorkersFault reports whether all is well without one worker, to which the
// candidate sends no more than the control did. The control would fare no better.
func (g *guard) oneWorkersFault(of symptom, candidate, control *traffic) bool {
	worker := candidate.worstWorker(of)
	if worker == "" {
		return false
	}
	own, requests := candidate.byWorker[worker], float64(candidate.all.requests)
	share, usual := float64(own.requests)/requests, 1/float64(len(candidate.byWorker))
	if control.all.requests >= minRequests {
		usual = float64(control.byWorker[worker].requests) / float64(control.all.requests)
	}
	noise := 2 * math.Sqrt(share*(1-share)/requests)
	if share > min(1.5*usual+noise, 0.75) {
		return false
	}
	// The others may be too few to break a guardrail, and yet do as badly.
	others := candidate.all.plus(own, -1)
	return others.share(of) < own.share(of)/2 && !g.breaks(of, others, control.all.plus(control.byWorker[worker], -1))
}

func (g *guard) describe(now time.Time, of symptom, candidate *traffic, control counts) *stop {
	name, what := "errors", "failed"
	against := fmt.Sprintf(", against %.0f%% of the control's", 100*control.share(of))
	switch of {
	case late:
		name, what = "within_limit", fmt.Sprintf("were outside the limit of %g s", g.plan.Settings.TTFTSLOSecs)
	case slow:
		streamed := candidate.latency.FirstToken.count() >= candidate.latency.WholeReply.count()
		name, what = "latency", fmt.Sprintf("waited over %.3g s", g.slowAfter(streamed).Seconds())
	}
	if of == slow || control.requests < minRequests {
		against = ""
	}
	return rollback(now, name, fmt.Sprintf("%.0f%% of its latest %d requests %s%s", 100*candidate.all.share(of), candidate.all.requests, what, against))
}

func rollback(now time.Time, guardrail, evidence string) *stop {
	return &stop{At: now, Guardrail: guardrail, Reason: fmt.Sprintf("The candidate broke the guardrail %q and was rolled back: %s.", guardrail, evidence)}
}
