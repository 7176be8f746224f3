package policies

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// rangesOnly never lets balance override the ranges.
var rangesOnly = Options{BalanceAbsThreshold: math.MaxInt, BalanceRelThreshold: 1}

// traffic sends a policy 100 requests a second.
type traffic struct {
	policy  Policy
	request Request
}

func newTraffic(t *testing.T, options Options) *traffic {
	return &traffic{mustNew(t, "bucket", options), Request{Rand: rand.New(rand.NewPCG(1, 1))}}
}

func (f *traffic) send(tokens, workers int) int {
	f.request.Now, f.request.PromptTokens = f.request.Now.Add(10*time.Millisecond), tokens
	return pick(f.policy, f.request, make([]Candidate, workers)).Index
}

func TestBucketStartsWithAnEvenSplit(t *testing.T) {
	f := newTraffic(t, rangesOnly)
	for tokens, want := range map[int]int{1: 0, 255: 0, 256: 1, 700: 2, 1024: 3, math.MaxInt32: 3} {
		if got := f.send(tokens, 4); got != want {
			t.Errorf("%d tokens went to worker %d, want %d", tokens, got, want)
		}
	}
}

func TestBucketFitsItsRangesToEqualTokens(t *testing.T) {
	f := newTraffic(t, rangesOnly)
	// The first two carry the same volume.
	for _, lengths := range []struct{ least, most, workers int }{{1, 20_000, 4}, {9000, 11_000, 4}, {300, 300, 4}, {1, 500, 3}} {
		draw := func() int { return lengths.least + f.request.Rand.IntN(lengths.most-lengths.least+1) }
		for range 1600 {
			f.send(draw(), lengths.workers)
		}
		sent := make([]int, lengths.workers)
		for range 3000 {
			tokens := draw()
			sent[f.send(tokens, lengths.workers)] += tokens
		}
		if float64(slices.Max(sent)) > 1.25*float64(slices.Min(sent)) {
			t.Errorf("%+v: tokens split %v", lengths, sent)
		}
		if short, long := f.send(max(1, lengths.least-1), lengths.workers), f.send(lengths.most+1, lengths.workers); short != 0 || long != lengths.workers-1 {
			t.Errorf("%+v: the shortest prompt went to worker %d and the longest to %d", lengths, short, long)
		}
	}
}

func TestBucketYieldsToBalanceForOneInterval(t *testing.T) {
	f := newTraffic(t, Options{})
	if first, second := f.send(5000, 2), f.send(5000, 2); first != 1 || second != 0 {
		t.Errorf("two long prompts went to workers %d and %d, want 1 and 0", first, second)
	}
	f.send(100_000, 2)
	f.request.Now = f.request.Now.Add(6 * time.Second)
	if got := f.send(200_000, 2); got != 1 {
		t.Errorf("after an interval, a long prompt went to worker %d, want 1", got)
	}
}

func TestBucketRemembersLittle(t *testing.T) {
	policy, r := newBucket(DefaultOptions()), &Request{Rand: rand.New(rand.NewPCG(1, 1))}
	for id := range uint64(maxSentPrompts + 1000) {
		policy.Pick(r, []Candidate{{ID: id}})
	}
	if len(policy.sent) > maxSentPrompts || len(policy.sentTokens) > maxSentPrompts || len(policy.lengths) > fittedPrompts {
		t.Errorf("%d prompts, %d workers and %d lengths remembered", len(policy.sent), len(policy.sentTokens), len(policy.lengths))
	}
}
