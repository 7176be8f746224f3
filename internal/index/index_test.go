package index

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
)

func serve(x *Index, worker int, r Request, answerTokens int) {
	claim := x.Claim(worker, r)
	x.Release(&claim, answerTokens)
}

func first(tokens []uint32) Request { return Request{Prompt: FromTokens(nil, tokens)} }

func later(parts ...[]uint32) Request {
	return Request{Prompt: FromTokens(nil, slices.Concat(parts...)), QuotesAnswer: true}
}

func wantMatches(t *testing.T, x *Index, r Request, want ...Match) {
	t.Helper()
	if got := x.Match(r).ByWorker; !slices.Equal(got, want) {
		t.Errorf("matches %v, want %v", got, want)
	}
}

func wantTokens(t *testing.T, x *Index, want int) {
	t.Helper()
	if got := x.Usage(0).Tokens; got != want {
		t.Errorf("the worker holds %d tokens, want %d", got, want)
	}
}

func TestChatIsCountedOnce(t *testing.T) {
	for _, questionTokens := range []int{10, 70, 5000} { // the last is beyond the marks
		x := New()
		x.AddWorker(0)
		history := counting(0, 1000)
		serve(x, 0, first(history), 300)
		for range 5 {
			next := slices.Concat(history, counting(len(history), 300+questionTokens))
			wantMatches(t, x, later(next), Match{len(history), 300})
			serve(x, 0, later(next), 300)
			history = next
			wantTokens(t, x, len(history)+300)
		}
	}
}

func TestChatsThatEndInTheSameBlockKeepTheirOwnAnswers(t *testing.T) {
	x := New()
	system, a, b, rest := counting(0, 650), counting(1000, 20), counting(2000, 20), counting(3000, 500)
	serve(x, x.AddWorker(0), first(slices.Concat(system, a)), 300)
	serve(x, x.AddWorker(0), first(slices.Concat(system, b)), 400)
	wantMatches(t, x, later(system, a, rest), Match{670, 300}, Match{640, 0})
	wantMatches(t, x, later(system, b, rest), Match{640, 0}, Match{670, 400})
	wantMatches(t, x, later(system, rest), Match{640, 0}, Match{640, 0})
}

func TestAnswerIsNotPresumedWhereChatsBranch(t *testing.T) {
	x := New()
	x.AddWorker(0)
	system := counting(0, 650)
	serve(x, 0, first(slices.Concat(system, counting(1000, 20))), 300)
	serve(x, 0, first(slices.Concat(system, counting(2000, 20))), 300)
	wantMatches(t, x, later(system, counting(3000, 9000)), Match{640, 0})
}

func TestTextAndBlockIDsQuoteAnswersToo(t *testing.T) {
	text := bytes.Repeat([]byte("0123456789"), 400)
	for _, turns := range [][2]Prompt{
		{FromBytes(nil, text[:1000], 250), FromBytes(nil, text, 1000)},
		{FromBlocks(nil, []uint64{1, 2, 3}, 250), FromBlocks(nil, []uint64{1, 2, 3, 4, 5, 6}, 1000)},
	} {
		x := New()
		serve(x, x.AddWorker(0), Request{Prompt: turns[0]}, 300)
		next := Request{Prompt: turns[1], QuotesAnswer: true}
		wantMatches(t, x, next, Match{250, 300})
		serve(x, 0, next, 0)
		wantTokens(t, x, 1000)
	}
}

func TestTextAndTokensShareThePool(t *testing.T) {
	x := New()
	x.AddWorker(1000)
	text := Request{Prompt: FromBytes(nil, make([]byte, 5000), 600)}
	serve(x, 0, text, 0)
	serve(x, 0, first(counting(0, 300)), 0)
	wantTokens(t, x, 900)
	serve(x, 0, first(counting(1000, 300)), 0)
	wantMatches(t, x, text, Match{})
	wantTokens(t, x, 600)
}

func TestAnotherWorkersBranchDoesNotRefreshAPrompt(t *testing.T) {
	x := New()
	x.AddWorker(1300)
	x.AddWorker(0)
	older, newer := counting(0, 640), counting(1000, 640)
	serve(x, 0, first(older), 0)
	serve(x, 0, first(newer), 0)
	serve(x, 1, first(older[:320]), 0)
	serve(x, 0, first(older[:128]), 0) // keeps that much, and no more
	serve(x, 0, first(counting(2000, 500)), 0)
	wantMatches(t, x, first(older), Match{128, 0}, Match{320, 0})
	wantMatches(t, x, first(newer), Match{640, 0}, Match{})
}

func TestPromptLargerThanThePoolEvictsNothing(t *testing.T) {
	x := New()
	x.AddWorker(1000)
	small, huge := first(counting(0, 500)), first(counting(0, 1001))
	serve(x, 0, small, 0)
	claim := x.Claim(0, huge)
	wantTokens(t, x, 500)
	x.Withdraw(&claim)
	wantMatches(t, x, small, Match{500, 0})
}

func TestExtremeSizes(t *testing.T) {
	x := New()
	x.AddWorker(math.MaxInt)
	x.AddWorker(-1)
	for worker := range 2 {
		serve(x, worker, first(counting(0, 100)), math.MaxInt)
		serve(x, worker, Request{Prompt: FromBytes(nil, []byte("x"), math.MaxInt)}, -5)
		if usage := x.Usage(worker); usage.Tokens < 0 || usage.Tokens > usage.CapacityTokens || usage.CapacityTokens > maxCapacityTokens {
			t.Errorf("worker %d: %+v", worker, usage)
		}
	}
}

func TestThousandsOfWorkers(t *testing.T) {
	x := New()
	tokens := counting(0, 50*BlockTokens)
	var want []Match
	for i := range 2000 {
		want = append(want, Match{PromptTokens: i % 50 * BlockTokens})
		serve(x, x.AddWorker(0), first(tokens[:want[i].PromptTokens]), 0)
	}
	wantMatches(t, x, first(tokens), want...)
}

func liveBytes() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryIsBoundedByCapacity(t *testing.T) {
	const capacity = 20_000
	tests := []struct {
		name     string
		requests int
		prompt   func(i int) Prompt
	}{
		{"one-token prompts", 30_000, func(i int) Prompt { return FromTokens(fmt.Append(nil, i), []uint32{1}) }},
		{"unread prompts", 30_000, func(int) Prompt { return Prompt{} }},
		{"long texts estimated at one token", 1000, func(i int) Prompt { return FromBytes(fmt.Append(nil, i), make([]byte, 100_000), 1) }},
		{"ever shorter prefixes of one prompt", 300, func(i int) Prompt { return FromTokens(nil, counting(0, (300-i)*BlockTokens)) }},
	}
	for _, test := range tests {
		before := liveBytes()
		x := New()
		x.AddWorker(capacity)
		for i := range test.requests {
			serve(x, 0, Request{Prompt: test.prompt(i)}, 1)
		}
		if got, limit := liveBytes()-before, (capacity*maxBytesPerToken+spareBytes)*5/4; got > limit {
			t.Errorf("%s: the index takes %d bytes, want at most %d", test.name, got, limit)
		}
		runtime.KeepAlive(x)
	}
}
