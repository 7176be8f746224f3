package diagnosis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// KeptRequests is how many of the latest requests can be explained.
const KeptRequests = 4096

// recentRequests is a ring.
type recentRequests struct {
	count int
	ring  []request
}

// A request is what is kept of a record.
type request struct {
	id, client, model, route, policy, worker string
	group                                    string
	class                                    record.Class
	failure                                  record.Failure
	arrived                                  time.Time
	firstToken, duration                     time.Duration
	hold                                     record.Hold
	status, attempts, eligible               int
	stuck                                    bool
	candidates                               []record.Candidate
	miss                                     miss
}

func (rr *recentRequests) add(r *record.Request, m miss) {
	if rr.ring == nil {
		rr.ring = make([]request, KeptRequests)
	}
	kept := &rr.ring[rr.count%KeptRequests]
	rr.count++
	*kept = request{
		id: r.ID, client: r.Client, model: r.Model, route: r.Route, policy: r.Policy, class: r.Class, group: r.Group, failure: r.Failure,
		arrived: r.Arrived, firstToken: r.TimeToFirstToken, duration: r.Duration, hold: r.Hold,
		status: r.Status, attempts: len(r.Attempts), eligible: r.Eligible, candidates: r.Candidates, miss: m,
	}
	if len(r.Attempts) > 0 {
		kept.worker, kept.stuck = computing(r).Worker, computing(r).Affinity == record.AffinityKept
	}
}

// find returns copies of up to limit requests, the newest first.
func (a *Analyzer) find(limit int, wanted func(*request) bool) (found []request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := a.recent.count - 1; i >= max(0, a.recent.count-KeptRequests) && len(found) < limit; i-- {
		if r := &a.recent.ring[i%KeptRequests]; wanted(r) {
			found = append(found, *r)
		}
	}
	return found
}

// Recent explains the latest requests.
func (a *Analyzer) Recent(limit int) Requests {
	found := a.find(limit, func(*request) bool { return true })
	list := Requests{Version: Version, Requests: make([]Explanation, len(found))}
	for i := range found {
		list.Requests[i] = found[i].explain()
	}
	return list
}

// Explain finds the latest request with this id.
func (a *Analyzer) Explain(id string) (Explanation, bool) {
	found := a.find(1, func(r *request) bool { return r.id == id })
	if len(found) == 0 {
		return Explanation{}, false
	}
	return found[0].explain(), true
}

func (r *request) explain() Explanation {
	m := &r.miss
	e := Explanation{
		Version: Version, ID: r.id, Client: r.client, Arrived: r.arrived.UTC(), Model: r.model, Route: r.route, Status: r.status,
		Failure: string(r.failure), Policy: r.policy, Worker: r.worker, Attempts: r.attempts, DurationSecs: r.duration.Seconds(),
		PromptTokens: m.prompt, PredictedTokens: m.predicted, CachedTokens: m.cached, UncachedTokens: m.prompt - m.cached,
		Basis: Predicted, Causes: m.causes, Cause: m.causes.largest().Cause, Sampled: m.compared,
		Class: r.class.String(), Group: r.group, Eligible: r.eligible, Candidates: make([]Candidate, 0, len(r.candidates)),
	}
	if m.reported {
		e.Basis = Reported
	}
	if r.firstToken > 0 {
		e.TTFTSecs = new(r.firstToken.Seconds())
	}
	if r.hold.Duration > 0 {
		e.HoldSecs, e.HoldReason, e.HoldForced = r.hold.Duration.Seconds(), r.hold.Reason.String(), r.hold.Forced
	}
	if m.causes.VolatilePrefix > 0 {
		e.PositionTokens, e.Part = new(cmp.Or(m.measured, m.position)), partOf(m.part)
	}
	for _, c := range r.candidates {
		shown := Candidate{
			Worker: c.Worker, Chosen: c.Chosen, MatchedTokens: c.MatchedTokens, Open: c.Open,
			QueuedTokens: c.QueuedTokens, RunningTokens: c.RunningTokens, CapacityTokens: c.CapacityTokens,
		}
		if !math.IsNaN(c.CostSeconds) && !math.IsInf(c.CostSeconds, 0) {
			shown.CostSecs = new(c.CostSeconds)
		}
		e.Candidates = append(e.Candidates, shown)
	}
	slices.SortStableFunc(e.Candidates, byCost)
	e.Summary = strings.Join(slices.Concat(describeHold(r.hold), r.describeChoice(), describeMiss(&e)), " ")
	return e
}

// byCost puts those without a cost last, and the chosen one first among equals.
func byCost(a, b Candidate) int {
	cost := func(c Candidate) float64 { return *cmp.Or(c.CostSecs, new(math.Inf(1))) }
	if order := cmp.Compare(cost(a), cost(b)); order != 0 || a.Chosen == b.Chosen {
		return order
	}
	if a.Chosen {
		return -1
	}
	return 1
}

func (r *request) describeChoice() (sentences []string) {
	switch {
	case r.worker == "":
		return []string{fmt.Sprintf("The request reached no worker: %s.", r.failure)}
	case r.stuck:
		sentences = append(sentences, fmt.Sprintf("Its routing key kept the request on %s.", r.worker))
	default:
		sentences = append(sentences, fmt.Sprintf("Policy %s chose %s, of %d eligible.", r.policy, r.worker, r.eligible))
	}
	if r.group != "" {
		sentences = append(sentences, fmt.Sprintf("It went to group %s.", r.group))
	}
	if r.miss.causes.RoutedAway > 0 && len(r.candidates) > 0 {
		holder := slices.MaxFunc(r.candidates, func(a, b record.Candidate) int { return cmp.Compare(a.MatchedTokens, b.MatchedTokens) })
		if own := slices.IndexFunc(r.candidates, func(c record.Candidate) bool { return c.Chosen }); own >= 0 && holder.MatchedTokens > r.candidates[own].MatchedTokens {
			sentences = append(sentences, fmt.Sprintf("%s held more of the prompt; its requests in flight were %d, against %d.", holder.Worker, holder.Open, r.candidates[own].Open))
		} else {
			sentences = append(sentences, "The worker that held more of the prompt was not eligible.")
		}
	}
	if r.failure != "" {
		sentences = append(sentences, fmt.Sprintf("It ended with %s.", r.failure))
	}
	return sentences
}

func describeMiss(e *Explanation) []string {
	if e.PromptTokens == 0 {
		return nil
	}
	sentences := []string{fmt.Sprintf("%s of its %s prompt tokens were %s as cached.", Count(e.CachedTokens), Count(e.PromptTokens), e.Basis)}
	for _, lost := range e.Causes.List() {
		// An engine computes the last token even on a full hit.
		if lost.Tokens <= 1 || lost.Tokens < minLossTokens && lost.Cause != e.Cause {
			continue
		}
		sentence := Count(lost.Tokens) + " " + lost.Cause.Meaning()
		if lost.Cause == VolatilePrefix && e.PositionTokens != nil {
			sentence += " " + placeOf(*e.PositionTokens, e.Part)
		}
		sentences = append(sentences, sentence+".")
	}
	return sentences
}
