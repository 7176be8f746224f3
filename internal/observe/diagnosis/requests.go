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
	status, attempts, eligible, leftOut      int
	stuck                                    bool
	decision                                 record.Decision
	// log is nil if there was only one attempt, and nothing went wrong with it.
	log        []Attempt
	candidates []record.Candidate
	miss       miss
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
		status: r.Status, attempts: len(r.Attempts), eligible: r.Eligible, leftOut: r.LeftOut, candidates: r.Candidates, miss: m,
	}
	if len(r.Attempts) > 0 {
		last := computing(r)
		kept.worker, kept.stuck, kept.decision = last.Worker, last.Affinity == record.AffinityKept, last.Decision
		if len(r.Attempts) > 1 || r.Attempts[0].Error != "" || last.Error != "" {
			kept.log = logAttempts(r.Attempts)
		}
	}
}

// maxLoggedAttempts bounds what is kept of a request that has passed over a fleet of dead workers: its first ones, and its last.
const maxLoggedAttempts = 16

func logAttempts(attempts []record.Attempt) (log []Attempt) {
	for i := range attempts {
		if i >= maxLoggedAttempts-1 && i < len(attempts)-1 {
			continue
		}
		for _, leg := range [...]*record.Attempt{attempts[i].Prefill, &attempts[i]} {
			if leg == nil {
				continue
			}
			outcome := "was ended before its whole reply"
			if leg.Status != 0 {
				outcome = fmt.Sprint("answered ", leg.Status)
			}
			log = append(log, Attempt{
				Number: i + 1, Worker: leg.Worker, Role: leg.Role.String(), Status: leg.Status, Failed: leg.Error != "", Outcome: cmp.Or(leg.Error, outcome),
				BeganSecs: leg.Began.Seconds(), DurationSecs: (leg.Ended - leg.Began).Seconds(),
			})
		}
	}
	return log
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
		AttemptLog: append([]Attempt{}, r.log...), LeftOut: r.leftOut, Exclusions: []Exclusion{}, FailureText: r.failure.Meaning(),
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
	if m.changed() {
		e.PositionTokens, e.Part = new(cmp.Or(m.measured, m.position)), partOf(m.part)
	}
	for _, c := range r.candidates {
		if c.LeftOut != record.NotExcluded {
			e.Exclusions = append(e.Exclusions, Exclusion{c.Worker, c.MatchedTokens, c.LeftOut.String(), c.LeftOut.Meaning()})
			continue
		}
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
	slices.SortStableFunc(e.Exclusions, func(a, b Exclusion) int { return b.MatchedTokens - a.MatchedTokens })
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
	if r.worker == "" {
		return []string{fmt.Sprintf("The request reached no worker: %s.", r.failure.Meaning())}
	}
	sentences, when := r.describeRetries(), ""
	if r.attempts > 1 {
		when = fmt.Sprintf(" for attempt %d", r.attempts)
	}
	if r.stuck {
		sentences = append(sentences, fmt.Sprintf("Its routing key kept the request on %s%s.", r.worker, when))
	} else {
		sentences = append(sentences, fmt.Sprintf("Policy %s chose %s%s, of %d eligible.", r.policy, r.worker, when, r.eligible))
	}
	if r.group != "" {
		sentences = append(sentences, fmt.Sprintf("It went to group %s.", r.group))
	}
	sentences = append(sentences, r.describeHolder()...)
	if r.failure != "" {
		sentences = append(sentences, fmt.Sprintf("It did not end well: %s.", r.failure.Meaning()))
	}
	return sentences
}

// describeRetries names the first worker that failed a request which went on.
func (r *request) describeRetries() []string {
	at := slices.IndexFunc(r.log, func(a Attempt) bool { return a.Failed && a.Number < r.attempts })
	if at < 0 {
		return nil
	}
	return []string{fmt.Sprintf("Attempt %d failed on %s (%s).", r.log[at].Number, r.log[at].Worker, r.log[at].Outcome)}
}

// describeHolder says why a worker that held more of the prompt did not get it. Load is
// given as the reason only by a policy that says so itself.
func (r *request) describeHolder() []string {
	at := slices.IndexFunc(r.candidates, func(c record.Candidate) bool { return c.Chosen })
	if at < 0 {
		return nil
	}
	chosen, holder := r.candidates[at], slices.MaxFunc(r.candidates, func(a, b record.Candidate) int { return a.MatchedTokens - b.MatchedTokens })
	if holder.MatchedTokens-chosen.MatchedTokens < minLossTokens {
		return nil
	}
	var why string
	switch {
	case holder.LeftOut != record.NotExcluded:
		why = "but " + holder.LeftOut.Meaning()
	case r.stuck:
		why = "but a routing key comes before the cache"
	case r.decision == record.DecisionOther:
		why = fmt.Sprintf("but %s did not go by the cache", r.policy)
	case r.decision == record.DecisionCacheMiss:
		why = "but too little of it for the policy to follow"
	case holder.Open > chosen.Open:
		why = fmt.Sprintf("but its requests in flight were %d, against %d", holder.Open, chosen.Open)
	case holder.QueuedTokens > chosen.QueuedTokens:
		why = fmt.Sprintf("but had %s tokens queued, against %s", Count(int64(holder.QueuedTokens)), Count(int64(chosen.QueuedTokens)))
	default:
		why = "but the router judged that the request would cost more there"
	}
	return []string{fmt.Sprintf("%s held more of the prompt, %s.", holder.Worker, why)}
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
		if lost.Cause.inPrompt() && e.PositionTokens != nil {
			sentence += " " + placeOf(*e.PositionTokens, e.Part)
		}
		sentences = append(sentences, sentence+".")
	}
	return sentences
}
