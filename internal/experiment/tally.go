package experiment

import (
	"errors"
	"slices"

	"github.com/warmpath/warmpath/internal/observe/histogram"
)

// A tally counts one arm's requests in one period or cohort. It only grows, so of two copies
// the one with more requests is the later.
type tally struct {
	Requests int64 `json:"requests"`
	Within   int64 `json:"within"`
	Failed   int64 `json:"failed"`

	PromptTokens int64 `json:"prompt_tokens"`
	CachedTokens int64 `json:"cached_tokens"`

	// Workers sums the healthy workers that a group had at each request.
	Workers int64 `json:"workers,omitempty"`

	FirstToken waits `json:"first_token,omitzero"`
	WholeReply waits `json:"whole_reply,omitzero"`

	// unsent says that this router has counted requests since its last message.
	unsent bool
}

// add counts a request that is still waiting as one that never got an answer.
func (t *tally) add(s *Sample, settings *Settings) {
	t.Requests++
	t.unsent = true
	t.waitsOf(s.Stream).add(s.Wait.Seconds(), s.Outcome == Answered)
	switch {
	case s.Outcome == Failed, s.Outcome == Unserved:
		t.Failed++
	case s.Outcome == Answered && !s.late(settings):
		t.Within++
	}
	t.PromptTokens += int64(max(0, s.PromptTokens))
	t.CachedTokens += int64(max(0, s.CachedTokens))
}

func (t *tally) waitsOf(stream bool) *waits {
	if stream {
		return &t.FirstToken
	}
	return &t.WholeReply
}

func (t *tally) merge(other *tally) {
	t.Requests += other.Requests
	t.Within += other.Within
	t.Failed += other.Failed
	t.Workers += other.Workers
	t.PromptTokens += other.PromptTokens
	t.CachedTokens += other.CachedTokens
	t.FirstToken.merge(&other.FirstToken)
	t.WholeReply.merge(&other.WholeReply)
}

func (t *tally) answered() int64 {
	return t.Requests - t.FirstToken.Unanswered - t.WholeReply.Unanswered
}

// maxCount keeps sums over all routers and periods from overflowing.
const maxCount = 1 << 42

var errBadCounts = errors.New("its counts do not add up")

// check is for a tally from a file or another router.
func (t *tally) check() error {
	if t == nil {
		return errBadCounts
	}
	counts := []int64{t.Requests, t.Within, t.Failed, t.Workers, t.PromptTokens, t.CachedTokens, t.FirstToken.Unanswered, t.WholeReply.Unanswered}
	for _, w := range []*waits{&t.FirstToken, &t.WholeReply} {
		for bucket, count := range w.Buckets.All() {
			counts = append(counts, count)
			if bucket > lastBucket {
				return errBadCounts
			}
		}
		if w.LongestSecs < 0 || w.LongestSecs > longestWaitSecs {
			return errBadCounts
		}
	}
	if slices.Min(counts) < 0 || slices.Max(counts) > maxCount || t.Within+t.Failed > t.Requests ||
		t.CachedTokens > t.PromptTokens || t.FirstToken.count()+t.WholeReply.count() != t.Requests {
		return errBadCounts
	}
	return nil
}

// Waits are counted in units of the shortest, up to a day, which is in lastBucket.
const (
	shortestWaitSecs = 1e-4
	longestWaitSecs  = maxSeconds
	lastBucket       = 524
)

// waits is a histogram of latencies.
type waits struct {
	Buckets histogram.Histogram `json:"buckets,omitzero"`
	// Unanswered requests rank above all the buckets, however soon they failed.
	Unanswered  int64   `json:"unanswered,omitempty"`
	LongestSecs float64 `json:"longest_secs,omitempty"`
}

func (w *waits) add(seconds float64, answered bool) {
	seconds = min(max(seconds, shortestWaitSecs), longestWaitSecs)
	w.LongestSecs = max(w.LongestSecs, seconds)
	if !answered {
		w.Unanswered++
		return
	}
	w.Buckets.Add(seconds/shortestWaitSecs, 1)
}

func (w *waits) merge(other *waits) {
	w.Unanswered += other.Unanswered
	w.LongestSecs = max(w.LongestSecs, other.LongestSecs)
	w.Buckets.Merge(&other.Buckets)
}

func (w *waits) count() int64 { return w.Unanswered + w.Buckets.Count() }

// p95 is unansweredSecs if it falls among the unanswered requests.
func (w *waits) p95(unansweredSecs float64) float64 { return w.quantile(0.95, unansweredSecs) }

func (w *waits) quantile(q, unansweredSecs float64) float64 {
	if wait, ok := w.Buckets.AtRank(q * float64(w.count())); ok {
		return shortestWaitSecs * wait
	}
	return unansweredSecs
}
