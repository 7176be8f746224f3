package dispatch

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/index"
)

const sessionBlocks = 100

// fullOfSessions returns a fleet whose one worker runs a long prefill and keeps the rest of
// its pool for two sessions, and the last turn of one of them.
func fullOfSessions(t *testing.T) (*testFleet, *Request) {
	t.Helper()
	f := newFleet(Options{}, regular(1)...)
	f.setPools(3 * sessionBlocks * index.BlockTokens)
	f.hold(Holding{MaxHold: time.Minute})
	var last *Request
	for range 2 {
		last = f.request(sessionBlocks * index.BlockTokens)
		for range 4 {
			last = f.nextTurn(last, 0)
			f.Finish(f.now, f.Submit(f.now, last).Lease, served)
		}
	}
	equal(t, "a prompt that fits", describe(f.Submit(f.now, f.request(sessionBlocks*index.BlockTokens/2))), "w0")
	return f, last
}

// rewrite keeps this many blocks of an earlier turn, and replaces the rest.
func (f *testFleet) rewrite(earlier *Request, keptBlocks int) *Request {
	r := f.request(0)
	blocks := make([]uint64, sessionBlocks)
	for i := range blocks {
		blocks[i] = f.sessions[r]<<32 + uint64(i)
		if i < keptBlocks {
			blocks[i] = f.sessions[earlier]<<32 + uint64(i)
		}
	}
	r.Prompt, r.QuotesAnswer = index.FromBlocks(nil, blocks, sessionBlocks*index.BlockTokens), true
	return r
}

func TestASessionIsKnownByMostOfItsHistory(t *testing.T) {
	for keptBlocks, want := range map[int]string{sessionBlocks: "w0", 60: "w0", 10: "held", 0: "held"} {
		f, last := fullOfSessions(t)
		if got := describe(f.Submit(f.now, f.rewrite(last, keptBlocks))); got != want {
			t.Errorf("a turn that keeps %d%% of its history: got %s, want %s", keptBlocks, got, want)
		}
	}
}

func TestForksOfASessionAreNotHeld(t *testing.T) {
	f, last := fullOfSessions(t)
	for range 4 {
		equal(t, "a fork", describe(f.Submit(f.now, f.rewrite(last, 95))), "w0")
	}
}

func TestClientsTakeTurnsAmongTheHeld(t *testing.T) {
	const tokens = 10_000
	f := newFleet(Options{}, regular(1)...)
	f.setPools(tokens * 3 / 2)
	f.hold(Holding{MaxHold: time.Minute})
	running := f.Submit(f.now, f.request(tokens)).Lease
	for _, client := range []uint64{1, 1, 1, 1, 2, 2} {
		r := f.request(tokens)
		r.FairnessKey = client
		equal(t, "an arrival", describe(f.Submit(f.now, r)), "held")
	}
	for _, want := range []uint64{1, 2, 1, 2, 1, 1} {
		f.Finish(f.now, running, served)
		f.pass(time.Millisecond)
		decided := noticesOf[Decided](f)
		if len(decided) != 1 {
			t.Fatalf("%d requests were sent, want 1", len(decided))
		}
		equal(t, "the next client", decided[0].Request.FairnessKey, want)
		running = f.Decision(decided[0].Request).Lease
	}
}
