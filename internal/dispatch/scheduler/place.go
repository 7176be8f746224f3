package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// Request is a request to place.
type Request struct {
	// Prompt is zero if the body could not be read. Load alone then decides.
	Prompt index.Prompt

	// Stream says that the caller will see, and report, the first token.
	Stream bool

	// QuotesAnswer says that the prompt holds an earlier answer of the model's.
	QuotesAnswer bool

	// Many says that the worker will run it as several: it is a batch, or wants several samples.
	Many bool

	// Visibility says whether cache events can show the prompt.
	Visibility record.Visibility

	// RoutingKey is the hash of the client's routing key, or zero if it gave none.
	RoutingKey uint64

	// ClientKey is the hash of whatever else tells clients apart, or zero.
	ClientKey uint64

	// Session is the hash of the client's name for the conversation, or zero. SessionEnds says that this is its last turn.
	Session     uint64
	SessionEnds bool

	// SLO is the request's own. Where it is zero, that of the Gates applies.
	SLO SLO
	// The rest have an effect only at the gates.
	Class record.Class
	// UnreadTokens estimates what the body has to prefill beyond its Prompt.
	UnreadTokens int
	// Background says that the worker will compute it after the lease has ended.
	Background bool

	// Eligible reports whether a worker may take the request. It is called once
	// for each worker and must not call the scheduler. Nil admits all.
	Eligible func(WorkerID) bool
}

// Place matches the prompt, asks the policy and reserves the chosen worker, in
// one step, so that a burst of requests cannot all see the same idle worker.
// It returns nil if no worker is eligible. Every lease must be given to Finish.
func (s *Scheduler) Place(now time.Time, r Request) *Lease {
	o, found := s.survey(now, &r)
	if !found {
		return nil
	}
	return s.commit(&o, &r, s.choose(&o), nil)
}

// An offer is a placement in progress.
type offer struct {
	at      float64
	query   index.Request
	matches []index.Match
	longest int
	// bound is the worker of the request's routing key, or nil.
	bound    *worker
	affinity record.Affinity
	reason   policies.Reason
	// turnoverSeconds is set while the gates are on.
	turnoverSeconds float64
}

// survey describes the request and the eligible workers, if there are any.
func (s *Scheduler) survey(now time.Time, r *Request) (o offer, found bool) {
	o.at = s.clock.advance(now)
	s.eligible, s.leftOut = s.eligible[:0], s.leftOut[:0]
	for _, w := range s.workers {
		if w.open > 0 {
			s.catchUp(w, o.at)
			s.countRunningOutput(w, o.at)
		}
		if r.Eligible == nil || r.Eligible(w.id) {
			s.eligible = append(s.eligible, w)
		} else {
			s.leftOut = append(s.leftOut, leftOut{worker: w})
		}
	}
	if len(s.eligible) == 0 {
		return o, false
	}
	o.turnoverSeconds = s.ageContexts(o.at, r.Class)

	o.query = s.query(r)
	matches := s.index.Match(o.query)
	o.matches, o.longest = matches.ByWorker, s.predict(o.at, s.workers, &o.query, r.Visibility, matches.ByWorker)
	o.bound, o.affinity = s.boundWorker(o.at, r.RoutingKey)
	s.policyChose = o.bound == nil
	if s.policyChose {
		s.limitRefusingWorkers()
	}
	s.describeEligible(o.at)
	s.describeBulk(r)
	s.addOthers(o.at)
	if slices.ContainsFunc(s.candidates, func(c policies.Candidate) bool { return c.MatchedTokens > o.longest }) {
		// The best match is one that correction has dropped. The uses are those of a shorter prefix, and would make it look cheap to copy.
		matches.Uses = 0
	}
	s.describeRequest(now, r, &matches)
	return o, true
}

func (s *Scheduler) choose(o *offer) (w *worker) {
	if o.bound != nil {
		return o.bound
	}
	w, o.reason = s.pick()
	return w
}

// commit takes a nil wait for a request that has not been at the gates.
func (s *Scheduler) commit(o *offer, r *Request, w *worker, wait *Wait) *Lease {
	s.placements++
	s.chosen, w.lastPlacement = w, s.placements
	lease := &Lease{LongestMatch: o.longest, Reason: o.reason, Affinity: o.affinity, worker: w, match: o.matches[w.slot]}
	s.reserve(o.at, lease, r, o.query, wait)
	return lease
}

func (s *Scheduler) query(r *Request) index.Request {
	return index.Request{Prompt: r.Prompt, QuotesAnswer: r.QuotesAnswer, AnswerRewritten: !s.answers.areReused()}
}

// reserve completes a lease that has its worker, match and affinity.
func (s *Scheduler) reserve(at float64, l *Lease, r *Request, query index.Request, wait *Wait) {
	w := l.worker
	l.Worker, l.PromptTokens, l.MatchedTokens = w.id, r.Prompt.Tokens(), s.predictions[w.slot].tokens
	l.batch, l.Class = r.Many, r.Class
	l.routingKey, l.flushes, l.stream, l.uncachedTokens = r.RoutingKey, w.flushes, r.Stream, l.PromptTokens-l.MatchedTokens
	if w.refuses(l.PromptTokens) {
		query = index.Request{}
	}
	l.claim = s.index.Claim(w.slot, query)
	s.catchUp(w, at)
	w.addLease(l, at)
	s.expect(l, &query.Prompt, r.Visibility)
	s.countIntake(l)
	s.sticky.bind(l, at)
	if s.contexts != nil {
		s.noteAtGates(l, r, at, cmp.Or(wait, new(Wait)))
	}
}

// predictCached returns the cached tokens that a worker with this match should
// report. The engine always computes the last token, to get its logits.
func predictCached(query *index.Request, match index.Match) int {
	tokens := match.PromptTokens
	if !query.AnswerRewritten {
		tokens += match.AnswerTokens
	}
	return max(0, min(tokens, query.Prompt.Tokens()-1))
}

// describeRequest fills s.request.
func (s *Scheduler) describeRequest(now time.Time, r *Request, matches *index.Matches) {
	s.prompt = r.Prompt // a pointer to r's would cost an allocation
	s.request = policies.Request{
		Now:               now,
		Rand:              s.rand,
		PromptTokens:      r.Prompt.Tokens(),
		Prompt:            &s.prompt,
		Stream:            r.Stream,
		RoutingKey:        r.RoutingKey,
		ClientKey:         r.ClientKey,
		PrefixUses:        matches.Uses,
		PrefixHolders:     matches.Holders,
		PrefixOpen:        matches.Open,
		MeanOutputTokens:  s.answers.outputTokens.value,
		MeanDecodeSeconds: s.answers.decodeSeconds.value,
	}
}

// describeEligible fills s.candidates from s.eligible.
func (s *Scheduler) describeEligible(at float64) {
	// The mean leaves out workers that are down. Their zeros would push all
	// the others to the policy's cap on intake.
	var totalIntake, perMeanIntake float64
	for _, w := range s.eligible {
		totalIntake += w.intake
	}
	if totalIntake > negligibleIntake {
		perMeanIntake = float64(len(s.eligible)) / totalIntake
	}

	s.candidates = slices.Grow(s.candidates[:0], len(s.eligible))[:len(s.eligible)]
	for i, w := range s.eligible {
		c, usage := &s.candidates[i], s.index.Usage(w.slot)
		c.ID, c.NameHash = uint64(w.id), w.nameHash
		c.MatchedTokens = s.predictions[w.slot].weightedTokens
		c.Open, c.RoutingKeys, c.QueuedTokens = w.open, w.routingKeys, w.queuedTokens()
		c.CachedTokens, c.CapacityTokens = w.onDevice(usage.Tokens), w.onDevice(usage.CapacityTokens)
		c.RunningTokens = usage.ClaimedTokens + w.outputTokens
		c.ReservedTokens = int(s.reservedTokens(w))
		c.Intake = w.intake * perMeanIntake
		c.Busy = w.busyAt(at, 0) // a worker with leases has caught up
		c.SecondsPerToken = w.pace.estimate(at, s.typicalPace())
	}
}

// pick asks the policy, which may be a user's own and is not trusted to stay
// in range.
func (s *Scheduler) pick() (*worker, policies.Reason) {
	choice := s.policy.Pick(&s.request, s.candidates)
	if choice.Index >= 0 && choice.Index < len(s.eligible) {
		return s.eligible[choice.Index], choice.Reason
	}
	return slices.MinFunc(s.eligible, func(a, b *worker) int { return a.open - b.open }), policies.ReasonNone
}
