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
	// maxSlowShare is the part of an arm's requests that may be slow.
	maxSlowShare = 0.25

	// Until there is traffic to compare with, only what is plainly broken counts.
	initialErrorShare     = 0.5
	initialSlowFirstToken = 10 * time.Second
	initialSlowWholeReply = 2 * time.Minute
)

// A guard compares each arm's latest requests on this router with the other's
// latest. It counts washouts and requests in flight too.
type guard struct {
	plan  *plan
	sides [2]side
	// before stands in for an arm that has had few requests, since either may go first.
	before window
}

// A side is what a guard knows of one arm.
type side struct {
	window window
	// serving is as of the last check.
	serving bool
	// lastAnswer is when one of its requests last had one, and lastPresent when its group last had a worker.
	lastAnswer, lastPresent time.Time
	// A request is slow if it waits longer than these.
	slowFirstToken, slowWholeReply time.Duration
}

// A breach is a guardrail that an arm has broken.
type breach struct {
	arm                 Arm
	guardrail, evidence string
}

func newGuard(p *plan, earlier []Sample) *guard {
	g := &guard{plan: p}
	for _, arm := range arms {
		g.setSlow(g.side(arm), new(traffic))
	}
	for i := range earlier {
		if s := &earlier[i]; s.Arrived.Before(p.Start) && p.Start.Sub(s.Arrived) < time.Hour {
			g.observe(s)
		}
	}
	return g
}

func (g *guard) side(arm Arm) *side { return &g.sides[arm.index()] }

func (g *guard) observe(s *Sample) {
	arm, inArm := g.plan.armFor(s)
	own := g.side(arm)
	w := &own.window
	switch {
	case s.Outcome == Unserved:
		return
	case inArm:
		own.noteAnswer(s)
	case s.Arrived.Before(g.plan.Start):
		w = &g.before
	default:
		return
	}
	width := min(longestWindow, g.plan.Settings.period()/2) / slicesPerWindow
	g.count(w.slice(int64(s.Arrived.Sub(g.plan.Start)/width)), own, s)
}

func (g *guard) count(in *traffic, own *side, s *Sample) {
	c := counts{requests: 1}
	for symptom, has := range [symptoms]bool{failing: s.Outcome == Failed, late: s.late(&g.plan.Settings), slow: s.Wait > own.slowAfter(s.Stream)} {
		if has {
			c.with[symptom] = 1
		}
	}
	in.count(s.Worker, c)
	if s.Outcome != Failed {
		in.latency.waitsOf(s.Stream).add(s.Wait.Seconds(), true)
	}
}

func (s *side) slowAfter(stream bool) time.Duration {
	if stream {
		return s.slowFirstToken
	}
	return s.slowWholeReply
}

func (g *guard) setSlow(own *side, other *traffic) {
	settings := &g.plan.Settings
	threshold := func(w *waits, initial time.Duration) time.Duration {
		if w.count() < minRequests {
			return max(initial, duration(settings.MaxLatencyRatio*settings.TTFTSLOSecs))
		}
		return max(settings.limit(), duration(settings.MaxLatencyRatio*w.p95(0)))
	}
	own.slowFirstToken = threshold(&other.latency.FirstToken, initialSlowFirstToken)
	own.slowWholeReply = threshold(&other.latency.WholeReply, initialSlowWholeReply)
}

// check returns a breach for each arm that has one, the candidate's first.
func (g *guard) check(now time.Time, open []Sample) (breaches []breach) {
	g.before.trim()
	var byArm [2][]*Sample
	for i := range open {
		if arm, ok := g.plan.armFor(&open[i]); ok {
			g.side(arm).noteAnswer(&open[i])
			byArm[arm.index()] = append(byArm[arm.index()], &open[i])
		}
	}
	for _, arm := range arms {
		own, serving := g.side(arm), g.plan.serves(arm, now)
		// The load has moved on since the arm's last turn.
		if serving && !own.serving && own.window.requests() >= windowRequests {
			own.window = window{}
		}
		own.serving = serving
		own.window.trim()
	}
	for _, arm := range []Arm{Candidate, Control} {
		if !g.side(arm).serving {
			continue
		}
		if guardrail, evidence := g.checkArm(now, arm, byArm); evidence != "" {
			breaches = append(breaches, breach{arm, guardrail, evidence})
		}
	}
	return breaches
}

// checkArm returns no evidence if all is well.
func (g *guard) checkArm(now time.Time, arm Arm, open [2][]*Sample) (guardrail, evidence string) {
	other, against := g.withOpen(arm.other(), open), "the "+string(arm.other())+"'s"
	if other.all.requests < windowRequests && g.before.requests() > 0 {
		if other.all.requests < g.before.requests() {
			against = "those before"
		}
		g.before.addTo(&other)
	}
	g.setSlow(g.side(arm), &other)
	own := g.withOpen(arm, open)
	for symptom := range symptoms {
		if g.breaks(symptom, own.all, other.all) && !g.oneWorkersFault(symptom, &own, &other) {
			return g.describe(symptom, g.side(arm), &own, other.all, against)
		}
	}
	return "latency", g.checkStall(now, arm, &other, open)
}

func (g *guard) withOpen(arm Arm, open [2][]*Sample) (total traffic) {
	g.side(arm).window.addTo(&total)
	for _, s := range open[arm.index()] {
		g.count(&total, g.side(arm), s)
	}
	return total
}

func (g *guard) breaks(of symptom, own, other counts) bool {
	settings, share := &g.plan.Settings, own.share(of)
	switch {
	case own.requests < minRequests:
		return false
	case of == slow:
		// Of the other's, at most a twentieth are slow.
		return share > maxSlowShare && share-0.05 >= minZ*math.Sqrt(share*(1-share)/float64(own.requests))
	case other.requests < minRequests:
		return of == failing && share > max(settings.MaxErrorRise, initialErrorShare)
	}
	margin := settings.MaxErrorRise
	if of == late {
		margin = settings.MaxShareDrop
	}
	rise, pooled := share-other.share(of), own.plus(other, 1).share(of)
	standardError := math.Sqrt(pooled * (1 - pooled) * (1/float64(own.requests) + 1/float64(other.requests)))
	// In a fleet that already struggles, the share swings by about its own size.
	return rise > margin+other.share(of) && rise >= minZ*standardError
}

// oneWorkersFault reports whether all is well without one worker, to which the
// arm sends no more than the other did. The other would fare no better. A group answers for its workers.
func (g *guard) oneWorkersFault(of symptom, own, other *traffic) bool {
	worker := own.worstWorker(of)
	if worker == "" || g.plan.Settings.ComparesGroups() {
		return false
	}
	its, requests := own.byWorker[worker], float64(own.all.requests)
	share, usual := float64(its.requests)/requests, 1/float64(len(own.byWorker))
	if other.all.requests >= minRequests {
		usual = float64(other.byWorker[worker].requests) / float64(other.all.requests)
	}
	noise := 2 * math.Sqrt(share*(1-share)/requests)
	if share > min(1.5*usual+noise, 0.75) {
		return false
	}
	// The rest may be too few to break a guardrail, and yet do as badly.
	rest := own.all.plus(its, -1)
	return rest.share(of) < its.share(of)/2 && !g.breaks(of, rest, other.all.plus(other.byWorker[worker], -1))
}

func (g *guard) describe(of symptom, side *side, own *traffic, other counts, against string) (guardrail, evidence string) {
	guardrail, what := "errors", "failed"
	against = fmt.Sprintf(", against %.0f%% of %s", 100*other.share(of), against)
	switch of {
	case late:
		guardrail, what = "within_limit", fmt.Sprintf("were outside the limit of %g s", g.plan.Settings.TTFTSLOSecs)
	case slow:
		streamed := own.latency.FirstToken.count() >= own.latency.WholeReply.count()
		guardrail, what = "latency", fmt.Sprintf("waited over %.3g s", side.slowAfter(streamed).Seconds())
	}
	if of == slow || other.requests < minRequests {
		against = ""
	}
	return guardrail, fmt.Sprintf("%.0f%% of its latest %d requests %s%s", 100*own.all.share(of), own.all.requests, what, against)
}

var guardrailWords = map[string]string{"errors": "errors", "within_limit": "the share within the limit", "latency": "latency"}

func (b breach) stop(now time.Time) *stop {
	reason := fmt.Sprintf("The %s broke the guardrail on %s and was rolled back: %s.", b.arm, guardrailWords[b.guardrail], b.evidence)
	return &stop{At: now, Guardrail: b.guardrail, ByControl: b.arm == Control, Reason: reason}
}

const controlBroke = "The control broke the guardrail"

// caution has no figures, so that each guardrail gives one.
func (b breach) caution() string {
	return fmt.Sprintf("%s on %s. The experiment was not stopped, since that would take no traffic from the control; look at the fleet.", controlBroke, guardrailWords[b.guardrail])
}
