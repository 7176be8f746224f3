package scheduler

import (
	"cmp"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/base/slowness"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// This file measures the traffic that the pool is given, as the time that the reference engine would
// take over it, and how much slower than that engine the workers are. need.go turns both into workers.
const (
	// Rates fade by a factor of e in this time.
	demandSeconds = 120
	// After a start, they are taken over at least this time, or one request would look like a flood.
	leastDemandSeconds = 15
	// The workers' slowness and the answers' lengths span about this many replies.
	demandReplies = 1024
	// Hardware may be this much better at one of prefill and decoding than at the two together.
	maxDemandSkew = 8
)

// arrivals are sums over requests.
type arrivals struct {
	requests, own, promptTokens, uncachedTokens float64
	prefillSeconds, squaredPrefillSeconds       float64
}

func (a *arrivals) add(other *arrivals, factor float64) {
	a.requests = max(0, a.requests+other.requests*factor)
	a.own = max(0, a.own+other.own*factor)
	a.promptTokens = max(0, a.promptTokens+other.promptTokens*factor)
	a.uncachedTokens = max(0, a.uncachedTokens+other.uncachedTokens*factor)
	a.prefillSeconds = max(0, a.prefillSeconds+other.prefillSeconds*factor)
	a.squaredPrefillSeconds = max(0, a.squaredPrefillSeconds+other.squaredPrefillSeconds*factor)
}

type demand struct {
	// recent fades, and is as of updatedAt. since is when the first request came.
	recent           arrivals
	since, updatedAt float64
	// askedAt is when the latest request of any class came.
	askedAt float64
	asked   bool

	// Work is counted as a request starts, with the answer that those before it had. Each
	// step of an answer reads its context, and tokensRead is the sum of that.
	promptTokens, outputTokens, tokensRead mean
	// leftTokens is the size of the context that a request leaves, and laterTurns the share that continue one.
	leftTokens, laterTurns mean
	slowness               slowness.Fit
}

func arrivalOf(l *Lease) arrivals {
	seconds := prefillSeconds(slowness.PrefillTokenSeconds, l.PromptTokens, l.MatchedTokens)
	a := arrivals{1, 1, float64(l.PromptTokens), float64(l.uncachedTokens), seconds, seconds * seconds}
	if l.mirrored {
		a.own = 0
	}
	return a
}

func (d *demand) fade(at float64) {
	if at > d.updatedAt {
		d.recent.add(&d.recent, math.Expm1((d.updatedAt-at)/demandSeconds))
		d.updatedAt = at
	}
	if d.recent.requests < negligibleIntake {
		d.recent = arrivals{}
	}
}

// rates are for each second.
func (d *demand) rates(at float64) (rates arrivals) {
	d.fade(at)
	rates.add(&d.recent, 1/(demandSeconds*-math.Expm1(-max(leastDemandSeconds, at-d.since)/demandSeconds)))
	return rates
}

// CountStart adds a new lease, this router's or another's, to the pool's demand.
func (s *Scheduler) CountStart(l *Lease) {
	d := &s.demand
	if !d.asked {
		d.asked, d.since, d.slowness.Window = true, l.placedAt, demandReplies
		for _, m := range []*mean{&d.promptTokens, &d.outputTokens, &d.tokensRead, &d.leftTokens, &d.laterTurns} {
			m.span = demandReplies
		}
	}
	d.askedAt = l.placedAt
	if l.Class != record.ClassBulk {
		arrival := arrivalOf(l)
		d.fade(l.placedAt)
		d.recent.add(&arrival, 1)
	}
}

// CountEnd learns from a lease on a worker in this role. It comes before Finish.
func (s *Scheduler) CountEnd(now time.Time, l *Lease, outcome Outcome, role record.Role) {
	at, d, w := s.clock.advance(now), &s.demand, l.worker
	switch {
	case l.phase == finished || w.left || l.Class == record.ClassBulk:
		return
	case outcome.Result == Refused && !l.sawToken:
		// It was no work, and a retry counts anew.
		arrival := arrivalOf(l)
		d.fade(at)
		d.recent.add(&arrival, -math.Exp((l.placedAt-at)/demandSeconds))
		return
	case outcome.Result != Served:
		return
	}
	prompt, output := float64(l.PromptTokens), float64(min(max(0, outcome.OutputTokens), maxOutputTokens))
	d.promptTokens.add(prompt)
	d.outputTokens.add(output)
	d.tokensRead.add(output * (prompt + output/2))
	d.leftTokens.add(prompt - float64(l.leaves.shared) + output)
	d.laterTurns.add(float64(l.leaves.turn))

	// Its time was the worker's prefills meanwhile and its own decode steps. A regression tells the two
	// apart, as in slowness.go, but here on every reply, and with the cost of long contexts.
	s.catchUp(w, at)
	var prefill, decode float64
	from := l.placedAt
	if role != record.Decode {
		perToken := slowness.PrefillTokenSeconds
		if d.recent.uncachedTokens > 0 {
			perToken = d.recent.prefillSeconds / d.recent.uncachedTokens
		}
		prefill = perToken * float64(max(int64(l.uncachedTokens), w.sentTokens-int64(w.queuedTokens())-l.prefilledBefore))
	} else if l.sawToken {
		from = l.decodingFrom
	}
	if role != record.Prefill && output > 1 {
		contextTokens := float64(l.contextTokens+w.contextTokens)/2 + float64(w.open)*d.outputTokens.value/2
		decode = (output - 1) * (slowness.DecodeStepSeconds + slowness.DecodeRequestSeconds*float64(w.open) + slowness.DecodeContextSeconds*contextTokens)
	}
	// The time of a request that does less than one step's work is overhead.
	if reference := prefill + decode; reference >= slowness.DecodeStepSeconds && at > from && !l.batch && l.sameCache() {
		ratio := (at - from) / reference
		d.slowness.Add(prefill/reference, min(ratio, maxSkew*cmp.Or(d.slowness.Mean(), ratio)))
	}
}

// AskedWithin reports whether a request has been placed this lately.
func (s *Scheduler) AskedWithin(now time.Time, span time.Duration) bool {
	return s.demand.asked && s.clock.advance(now)-s.demand.askedAt < span.Seconds()
}

// PrefillWork predicts a typical worker's time over a prompt, in seconds.
func (s *Scheduler) PrefillWork(promptTokens, cachedTokens int) float64 {
	prefill, _ := s.demand.slowness.Estimate(maxDemandSkew)
	return prefillSeconds(prefill*slowness.PrefillTokenSeconds, promptTokens, cachedTokens)
}

// LikelyCached is the part of a prompt that would be cached if it were like recent ones.
func (s *Scheduler) LikelyCached(promptTokens int) int {
	recent := &s.demand.recent
	if recent.promptTokens < 1 {
		return 0
	}
	return int(float64(promptTokens) * max(0, 1-recent.uncachedTokens/recent.promptTokens))
}

// Waits reports whether the lease's prefill has yet to end. Without a stream that is an estimate.
func (s *Scheduler) Waits(now time.Time, l *Lease) bool {
	if l.phase == waiting && !l.stream {
		s.catchUp(l.worker, s.clock.advance(now))
	}
	return l.phase == waiting
}

// RemovalSeconds is the prefill that other workers would have to repeat without this one:
// that of its running requests' contexts, and of the idle ones that are likely to be used again.
func (s *Scheduler) RemovalSeconds(id WorkerID) float64 {
	w := s.worker(id)
	if w == nil {
		return 0
	}
	tokens := min(float64(s.index.Usage(w.slot).ClaimedTokens+w.outputTokens)+s.reservedTokens(w), float64(w.cacheTokens()))
	return tokens * w.pace.estimate(s.clock.seconds, s.typicalPace())
}
