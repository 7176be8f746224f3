package steady

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	fewestRequests, fewestSessions = 200, 30
	// A recording must be this many times its edge.
	edges = 3
	// At most this share of the extended requests may be lent by other sessions.
	mostLent = 0.3
	// mostError bounds the standard error of the work of a request, as a share of its mean.
	mostError = 0.075
	// At most this share of the new tokens may be ones that a longer recording would find cached.
	mostReturning = 0.15
)

// ErrShort matches the errors of Check and CheckRun.
var ErrShort = errors.New("too short to size a fleet from")

// shortestRun is the least time in which a fleet that is 5% too small falls behind by the limit.
func shortestRun(limits replay.Limits) time.Duration { return 20 * limits.FirstToken }

// CheckRate fails if no run at that rate could both last long enough and fit in memory.
func CheckRate(rate float64, limits replay.Limits) error {
	if lasts := shortestRun(limits).Seconds(); rate*lasts > mostRequests {
		return fmt.Errorf("%.0f requests/s is too high to simulate: queues need %.0f s to build up, and a run has at most %d requests; "+
			"size a share of the traffic, at up to %.0f a second, and multiply", rate, lasts, mostRequests, math.Floor(mostRequests/lasts))
	}
	return nil
}

// CheckRun fails if the result of a search on these sessions would flatter the fleet.
func CheckRun(sessions []replay.Session, limits replay.Limits) error {
	requests, lasts := replay.CountRequests(sessions), sessions[len(sessions)-1].Start
	switch {
	case requests < fewestRequests:
		return fmt.Errorf("a run of %d requests is %w; it needs at least %d", requests, ErrShort, fewestRequests)
	case lasts < shortestRun(limits):
		return fmt.Errorf("a run of %.0f s is %w; queues need %.0f s to build up", lasts.Seconds(), ErrShort, shortestRun(limits).Seconds())
	case replay.TooShort(sessions):
		return fmt.Errorf("a run of %.0f s is %w; over a quarter of its requests end after the last session starts", lasts.Seconds(), ErrShort)
	}
	return nil
}

// A ShortError says that a recording cannot support an answer.
type ShortError struct {
	Why string
	// Span and Requests are what would do, roughly. Span is zero for a file without times.
	Span     time.Duration
	Requests int
}

func (e *ShortError) Error() string {
	amount := fmt.Sprintf("%d requests", e.Requests)
	if minutes := math.Ceil(e.Span.Minutes()); minutes > 0 {
		amount = fmt.Sprintf("%.0f minutes of this traffic, which is about %s", minutes, amount)
	}
	return fmt.Sprintf("the trace is %v: %s; record at least %s", ErrShort, e.Why, amount)
}

func (*ShortError) Unwrap() error { return ErrShort }

// A need is one reason to want a recording that is some times as long. Up to 1, it is met.
type need struct {
	times float64
	why   string
}

// Check returns a *ShortError unless a result on Traffic holds for that fleet, whose workers each
// cache poolTokens. A recording that fails for one worker with no cache fails for every fleet.
func (r *Recording) Check(rate float64, workers, poolTokens int) error {
	if !r.Extends(rate, workers) {
		return nil
	}
	whole := r.copyOf(r.openings, rand.New(rand.NewPCG(0, 0)))
	needs := []need{
		{fewestRequests / float64(r.requests), fmt.Sprintf("it has only %d requests", r.requests)},
		{edges * r.edge.Seconds() / max(r.span.Seconds(), 1e-9),
			fmt.Sprintf("it lasts %.0f s, and a turn with its pause can take %.0f s", r.span.Seconds(), r.edge.Seconds())},
	}
	if len(whole) > 0 {
		needs = append(needs, r.needForEnds(whole))
	}
	needs = append(needs, need{fewestSessions / float64(max(len(whole), 3)), fmt.Sprintf("only %d sessions begin well inside it", len(whole))})
	if len(whole) > 0 {
		needs = append(needs, needForSample(whole), r.needForCache(whole, workers*poolTokens))
	}
	first := slices.IndexFunc(needs, func(n need) bool { return n.times > 1 })
	if first < 0 {
		return nil
	}
	// The needs are estimates, so ask for enough that a second try is not refused too.
	times := 2.0
	for _, n := range needs {
		times = max(times, 1.5*n.times)
	}
	if r.span > 0 {
		times = max(times, runTime.Seconds()/r.span.Seconds())
	}
	return &ShortError{needs[first].why, time.Duration(min(times*r.span.Seconds(), 1e9) * float64(time.Second)), int(replay.Significant(min(times*float64(r.requests), 1e9), 2))}
}

func (r *Recording) needForEnds(whole []replay.Session) need {
	recorded, cut := 0, 0
	for i := range r.openings {
		recorded += len(r.openings[i].Turns)
		if r.openings[i].cut {
			cut++
		}
	}
	lent := 1 - float64(recorded)/float64(replay.CountRequests(whole))
	return need{lent / mostLent, fmt.Sprintf("%d of its %d sessions are still going when it ends", cut, len(whole))}
}

// needForSample looks at what prefill and decoding cost: new tokens, and the contexts that output tokens read.
func needForSample(whole []replay.Session) need {
	worst := 0.0
	for _, work := range []func(*replay.Session) float64{
		func(s *replay.Session) float64 { return float64(contextOf(s.Prefix, s.Turns)) },
		func(s *replay.Session) (reads float64) {
			context := contextOf(s.Prefix, nil)
			for _, turn := range s.Turns {
				reads += float64(turn.OutputTokens) * float64(context+turn.Input.Tokens+turn.OutputTokens/2)
				context += turn.Input.Tokens + turn.OutputTokens
			}
			return reads
		},
	} {
		var total, squares float64
		for i := range whole {
			total += work(&whole[i])
		}
		perRequest := total / float64(replay.CountRequests(whole))
		for i := range whole {
			squares += math.Pow(work(&whole[i])-perRequest*float64(len(whole[i].Turns)), 2)
		}
		worst = max(worst, math.Sqrt(squares)/max(total, 1))
	}
	return need{worst * worst / (mostError * mostError), fmt.Sprintf("its requests differ so much that their mean cost is known only to ±%.0f%%", 200*worst)}
}

// needForCache is for traffic such as a large library of documents. Until a recording has filled the
// cache, it cannot tell a text that never returns from one that returns later. Texts that were seen
// just twice, far apart, tell how fast such returns would grow, as in Chao's count of unseen species.
func (r *Recording) needForCache(whole []replay.Session, cacheTokens int) need {
	var turnTokens float64
	for i := range whole {
		turnTokens += float64(contextOf(nil, whole[i].Turns))
	}
	count := r.prefixes
	filled := (count.lasting + count.passing + turnTokens) / float64(max(1, cacheTokens))
	twice := count.lastingTwice / ((1 - lastingShare) * (1 - lastingShare)) // Other pairs fell closer together.
	returning := count.passing * -math.Expm1(-2*twice/max(1, count.passing)*max(0, 1/filled-1))
	if returning <= mostReturning*(count.passing+turnTokens) {
		return need{}
	}
	// With ten times the uses, few texts are still seen only once.
	return need{min(1/filled, 10), fmt.Sprintf("its hit rate is still rising at its end, and it fills only %.0f%% of the fleet's cache", 100*filled)}
}
