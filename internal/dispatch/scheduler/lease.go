package scheduler

import (
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// A Lease is one request's place on a worker, from Place to Finish. The
// exported fields never change, and may be read without serializing.
type Lease struct {
	Worker       WorkerID
	PromptTokens int

	// MatchedTokens predicts the cached tokens that the worker will report.
	// It is at most PromptTokens-1.
	MatchedTokens int
	// LongestMatch is the highest such prediction for any worker, eligible or not.
	LongestMatch int

	// Reason is the policy's, which is not asked about a key that has a worker.
	Reason   policies.Reason
	Affinity record.Affinity
	Class    record.Class
	// SLO is what was left of the request's limits when it was placed. It is zero while the gates are off.
	SLO SLO

	worker         *worker
	flushes        int // the worker's, at placement
	stream         bool
	match          index.Match
	claim          index.Claim
	uncachedTokens int
	intakeAge      float64 // the scheduler's, at placement

	mirrored bool // another router placed it
	batch    bool // the worker runs it as several requests

	// watched says that the worker's events should show the prompt.
	watched bool
	lastKey uint64
	pending *pendingPrompt

	routingKey uint64
	move       *move // set if the lease gave its key another worker

	phase        phase
	sawToken     bool // if false, the start of decoding is an estimate
	foundNoQueue bool
	placedAt     float64
	decodingFrom float64

	// The worker's, at placement.
	prefilledBefore int64
	contextTokens   int

	leaseTimes
	// leaves is the context that it will leave, if that has an anchor.
	leaves idleContext

	queued     bool
	prev, next *Lease
}

type phase uint8

const (
	waiting phase = iota
	decoding
	finished
)

// Result is how a request ended.
type Result int

const (
	// Served means that the worker answered in full.
	Served Result = iota
	// Refused means that the worker rejected the request, failed or could not
	// be reached. Unless it had produced a token, it has cached nothing.
	Refused
	// Abandoned means that the request was cut short. The prompt stays cached
	// if it had been prefilled.
	Abandoned
)

// Outcome is what is known of a request that has ended.
type Outcome struct {
	Result Result

	// OutputTokens is the length of the answer, or of as much as was generated.
	OutputTokens int

	// PromptTokens and CachedTokens are the worker's own counts, if Reported.
	PromptTokens int
	CachedTokens int
	Reported     bool
}

// FirstToken notes that the worker has finished a request's prefill. Repeated
// and late calls do nothing.
func (s *Scheduler) FirstToken(now time.Time, l *Lease) {
	at := s.clock.advance(now)
	w := l.worker
	if l.phase == finished || l.sawToken || w.left {
		return
	}
	s.catchUp(w, at)
	l.sawToken = true
	if l.phase == waiting {
		w.startDecoding(l, at)
	}
	w.notePrefilled(l, at)
	if l.stream {
		s.samplePace(l, at)
	}
}

// Finish ends a lease. Repeated and late calls do nothing.
func (s *Scheduler) Finish(now time.Time, l *Lease, outcome Outcome) {
	at := s.clock.advance(now)
	w := l.worker
	if l.phase == finished || w.left {
		return
	}
	s.catchUp(w, at)
	if outcome.Result == Served && l.sameCache() {
		s.learn(l, at, outcome)
	}
	prefilled := outcome.Result == Served || l.sawToken || outcome.Result == Abandoned && l.phase == decoding
	w.removeLease(l, at)
	s.unplan(l, at, outcome)
	s.countRunningOutput(w, at)
	s.sticky.release(l, at, outcome.Result == Refused && !l.sawToken)
	s.awaitEvents(l, at, outcome)
	if prefilled {
		if outcome.Result != Served && !l.sawToken {
			s.index.Guess(&l.claim)
		}
		// The last token is never fed back to the model, so it is not cached.
		claimed := s.index.Usage(w.slot).ClaimedTokens
		s.index.Release(&l.claim, max(1, outcome.OutputTokens)-1)
		if !s.endTurn(l, at, outcome.OutputTokens) || l.Class == record.ClassBulk {
			w.usedTokens += int64(claimed - s.index.Usage(w.slot).ClaimedTokens + min(max(0, outcome.OutputTokens), maxOutputTokens))
		}
	} else {
		s.index.Withdraw(&l.claim)
		s.withdrawIntake(l)
	}
}

// sameCache reports whether the worker still has the cache that l was placed on.
func (l *Lease) sameCache() bool { return l.flushes == l.worker.flushes }

func (s *Scheduler) learn(l *Lease, at float64, outcome Outcome) {
	s.answers.outputTokens.add(float64(min(max(0, outcome.OutputTokens), maxOutputTokens)))
	if l.phase == decoding {
		s.answers.decodeSeconds.add(at - l.decodingFrom)
	} else {
		s.answers.decodeSeconds.add(0)
	}
	if !l.stream && outcome.PromptTokens > 0 && outcome.OutputTokens > 1 {
		s.inferPace(l, at, min(outcome.OutputTokens, maxOutputTokens))
	}
	if !outcome.Reported {
		return
	}
	if !l.lostPrompt(outcome) {
		s.answers.compare(l, outcome)
	}
	s.correct(l, outcome)
	if !l.stream && outcome.OutputTokens <= 1 {
		s.samplePace(l, at) // All of its time was prefill. Scenario: pace_one_token.txtar.
	}
}

const (
	// Where the worker counts other tokens than we do, its count of the cached
	// ones is scaled, and may be off by this share of the prompt.
	// Scenario: small_images.txtar.
	scaledReportTolerance = 0.2

	// Digits have up to this many times the tokens per byte of prose. Scenario: no_loss.txtar.
	maxDensityRatio = 5
)

// scalingTolerance allows for a match of prose that is followed by digits.
func (l *Lease) scalingTolerance() int {
	prompt, matched := float64(l.PromptTokens), float64(l.match.PromptTokens)
	leastScaled := prompt * matched / max(1, matched+maxDensityRatio*(prompt-matched))
	return int(max(scaledReportTolerance*prompt, matched-leastScaled))
}

// correct tells the index what the worker found in its cache.
func (s *Scheduler) correct(l *Lease, report Outcome) {
	if report.PromptTokens <= 0 {
		return
	}
	cached, tolerance := l.scaledCachedTokens(report), l.worker.toleranceTokens()
	if l.lostPrompt(report) && cached > l.match.PromptTokens-tolerance {
		tolerance = l.worker.exactToleranceTokens(cached)
	}
	if report.PromptTokens != l.PromptTokens {
		tolerance += l.scalingTolerance()
	}
	if float64(report.PromptTokens) > (1+scaledReportTolerance)*float64(l.PromptTokens) {
		// The extra tokens may be an image's, all of them after the match. Scenario: no_loss.txtar.
		cached = max(cached, min(report.CachedTokens, l.match.PromptTokens))
	}
	if s.index.Correct(&l.claim, cached, tolerance) {
		l.worker.expiries++
	}
}

// lostPrompt reports whether the worker had lost an earlier prompt, and not only its
// answer. The difference can be a few tokens, so both sides must agree on the length.
// Scenario: TestASilentFlushShowsInPromptsWithFewTokensOfTheirOwn.
func (l *Lease) lostPrompt(report Outcome) bool {
	return report.PromptTokens == l.PromptTokens &&
		report.CachedTokens < l.MatchedTokens-l.worker.toleranceTokens() &&
		report.CachedTokens <= l.match.PromptTokens-l.worker.exactToleranceTokens(report.CachedTokens)
}

// scaledCachedTokens converts a report's cached tokens to the router's scale,
// which differs when the router has no tokenizer and estimates.
func (l *Lease) scaledCachedTokens(report Outcome) int {
	cached := min(max(0, report.CachedTokens), report.PromptTokens)
	return int(float64(cached) * float64(l.PromptTokens) / float64(report.PromptTokens))
}
