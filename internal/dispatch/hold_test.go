package dispatch

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const sessionBlocks = 100

// fullOfSessions returns a fleet whose one worker runs a long prefill and keeps the rest of
// its pool for two sessions, and the last turn of one of them.
func fullOfSessions(t *testing.T) (*testFleet, *Request) {
	t.Helper()
	f := holdingFleet(Options{}, 3*sessionBlocks*index.BlockTokens, Holding{}, regular(1)...)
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

// A context that aged while its request was held would teach the gate that sessions come back late.
func TestADoomedContextEndsWhenItsRequestComes(t *testing.T) {
	const tokens = sessionBlocks * index.BlockTokens
	f := holdingFleet(Options{}, tokens*3/2, Holding{}, regular(1)...)
	w, last := f.workers[0], f.request(tokens)
	f.ResetEvents(w, true)
	f.FollowEvents(w)
	for range 4 {
		last = f.nextTurn(last, 0)
		f.Finish(f.now, f.Submit(f.now, last).Lease, served)
	}
	for block := range sessionBlocks {
		f.Confirm(f.now, w, []scheduler.Block{{Key: last.Prompt.PrefixKey((block + 1) * index.BlockTokens), Tiers: scheduler.OnDevice}})
	}
	evicting := f.request(tokens * 7 / 5)
	evicting.Only = w
	equal(t, "a prefill that will evict it", describe(f.Submit(f.now, evicting)), "w0")
	equal(t, "room is reserved", f.Describe(f.now, w).ReservedTokens > 0, true)

	next := f.nextTurn(last, 0)
	next.Visibility = record.Visible
	equal(t, "its next turn", describe(f.Submit(f.now, next)), "held")
	equal(t, "the room that is reserved then", f.Describe(f.now, w).ReservedTokens, 0)
}

func TestClientsTakeTurnsAmongTheHeld(t *testing.T) {
	const tokens = 10_000
	f := holdingFleet(Options{}, tokens*3/2, Holding{}, regular(1)...)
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

func holdingFleet(options Options, pool int, holding Holding, roles ...record.Role) *testFleet {
	f := newFleet(options, roles...)
	f.setPools(pool)
	holding.MaxHold = DefaultMaxHold
	f.hold(holding)
	return f
}

// decoding places a request, and gives it its first token at the reference pace.
func (f *testFleet) decoding(t *testing.T, r *Request) *Lease {
	t.Helper()
	decision := f.Submit(f.now, r)
	if decision.Lease == nil {
		t.Fatalf("the request is %s", describe(decision))
	}
	f.pass(time.Duration(r.Prompt.Tokens()) * 55 * time.Microsecond)
	f.FirstToken(f.now, decision.Lease)
	return decision.Lease
}

// waitOf submits a request if it is new, and lets time pass until it is decided.
func (f *testFleet) waitOf(r *Request) Decision {
	if !r.submitted {
		f.Submit(f.now, r)
	}
	for end := f.now.Add(time.Hour); f.Decision(r).Status.Waits(); {
		if !f.tickBy(end) {
			break
		}
	}
	return f.Decision(r)
}

func TestARefusedPromptLeavesNoPrefillBehind(t *testing.T) {
	for name, refuse := range map[string]bool{"holding": false, "refusing": true} {
		t.Run(name, func(t *testing.T) {
			f := holdingFleet(Options{}, 262_144, Holding{SLO: SLO{FirstToken: 5 * time.Second}, RefuseLate: refuse}, regular(1)...)
			f.decoding(t, f.request(2000))
			f.pass(time.Second)
			f.Finish(f.now, f.Submit(f.now, f.request(140_000)).Lease, turnedAway)
			if got := f.waitOf(f.request(100)); got.Hold.Duration > 0 {
				t.Errorf("with nothing to prefill, 100 tokens were held %v for %v, and then: %s", got.Hold.Duration, got.Hold.Reason, describe(got))
			}
		})
	}
}

func TestPromptsThatNoWorkerCanTakeAreNotHeld(t *testing.T) {
	f := holdingFleet(Options{}, 0, Holding{}, regular(1)...)
	f.setInfo(0, engine.Info{CapacityTokens: 131_072, PromptLimit: 131_072})
	f.decoding(t, f.request(2000))
	f.Submit(f.now, f.request(8000))
	short := f.Submit(f.now, f.request(8000)).Lease
	first, second := f.request(140_000), f.request(140_000)
	f.Submit(f.now, first)
	f.Submit(f.now, second)
	f.pass(time.Second)
	for lease := range f.workers[0].leases {
		f.FirstToken(f.now, lease)
	}
	f.Finish(f.now, short, served)
	if got := f.waitOf(first); got.Hold.Duration > 0 {
		t.Errorf("a prompt over the worker's limit waited %v for %v, to get its 400", got.Hold.Duration, got.Hold.Reason)
	}
}

func TestOneEventOffersABoundedPartOfTheQueue(t *testing.T) {
	const workers, queued = 16, 1000
	f := holdingFleet(Options{Limits: Limits{MaxOpen: workers + 1, QueueSize: queued}}, 16_384, Holding{}, regular(workers)...)
	for range workers {
		f.Submit(f.now, f.request(10_000))
	}
	small := f.request(16)
	lease := f.Submit(f.now, small).Lease
	for range queued {
		f.Submit(f.now, f.request(10_000))
	}
	equal(t, "queued", f.QueueLength(), queued)
	f.Finish(f.now, lease, served)
	f.Close(f.now, small, 1)
	if offered := queued - f.QueueLength(); offered > reviewEffort/entryEffort {
		t.Errorf("one Close offered %d requests", offered)
	}
	f.pass(time.Millisecond)
	equal(t, "queued after the ticks that were due", f.QueueLength(), 0)
}

func TestAHeldRequestGetsItsTurnUnderARateLimit(t *testing.T) {
	f := holdingFleet(Options{Limits: Limits{RequestsPerSecond: 7, QueueSize: 100, QueueTimeout: time.Minute}}, 16_384, Holding{}, regular(1)...)
	crowd, cold := f.request(10_000), f.request(10_000)
	lease := f.Submit(f.now, crowd).Lease
	cold.FairnessKey = 1
	equal(t, "the cold request", describe(f.Submit(f.now, cold)), "held")
	f.TakeNotices(nil)
	// Another client keeps ten tiny requests waiting. From the first second on, the worker is empty.
	for step := 0; f.Decision(cold).Status.Waits(); step++ {
		for f.QueueLength() < 10 {
			f.Submit(f.now, f.request(16))
		}
		f.pass(53 * time.Millisecond)
		for _, began := range noticesOf[LeaseBegan](f) {
			f.Finish(f.now, began.Lease, served)
			f.Close(f.now, began.Lease.Request, 1)
		}
		if step == 18 {
			f.Finish(f.now, lease, served)
			f.Close(f.now, crowd, 1)
		}
	}
	if got := f.Decision(cold).Hold; got.Duration > 5*time.Second {
		t.Errorf("it was held %v for %v beside an empty worker", got.Duration, got.Reason)
	}
}

func TestAPrefillWorkerHasNoAnswersToStall(t *testing.T) {
	f := holdingFleet(Options{}, 262_144, Holding{SLO: SLO{PerToken: 50 * time.Millisecond}}, record.Prefill, record.Decode)
	oneToken := served
	oneToken.Reply = &engine.Reply{}
	for range 50 {
		pair := f.Submit(f.now, f.request(500)).Lease
		f.pass(50 * time.Millisecond)
		f.Finish(f.now, pair.Prefill, oneToken)
		f.Finish(f.now, pair, served)
	}
	f.Submit(f.now, f.request(500))
	second := f.Submit(f.now, f.request(30_000))
	if second.Status == Held {
		t.Errorf("the prefill is held: %d for running answers, on a worker that runs none", f.Held()[record.HeldForAnswers])
	}
}

func TestALimitThatCannotBeMetHoldsNobodyElse(t *testing.T) {
	f := holdingFleet(Options{}, 262_144, Holding{}, regular(1)...)
	other := f.request(4000)
	other.FairnessKey = 1
	// One client asks for a token each millisecond of a worker that takes twelve, with a new request every 300 ms.
	var open []*Lease
	for step := 0; step == 0 || f.Decision(other).Status.Waits(); step++ {
		greedy := f.request(16)
		greedy.SLO.PerToken = time.Millisecond
		if lease := f.Submit(f.now, greedy).Lease; lease != nil {
			open = append(open, lease)
		}
		f.pass(20 * time.Millisecond)
		for lease := range f.workers[0].leases {
			f.FirstToken(f.now, lease)
		}
		if step == 0 {
			f.Submit(f.now, other)
		}
		f.pass(280 * time.Millisecond)
		if len(open) > 10 {
			f.release(f.now, open[0], scheduler.Outcome{Result: scheduler.Served, OutputTokens: 250})
			open = open[1:]
		}
	}
	if got := f.Decision(other).Hold; got.Duration > 0 {
		t.Errorf("under default flags another client's request was held %v for %v", got.Duration, got.Reason)
	}
}

func TestAWorkerThatIsDownDoesNotSetTheGatesTimes(t *testing.T) {
	heldWithDown := func(down int) time.Duration {
		f := holdingFleet(Options{}, 16_384, Holding{}, regular(2)...)
		f.setInfo(down, engine.Info{})
		f.setDown(down)
		f.decoding(t, f.request(2000))
		f.Submit(f.now, f.request(6000))
		f.decodingAll()
		f.Submit(f.now, f.request(6000))
		return f.waitOf(f.request(10_000)).Hold.Duration
	}
	equal(t, "the hold if the first worker is the one that never answered", heldWithDown(0), heldWithDown(1))
}

func (f *testFleet) decodingAll() {
	f.pass(330 * time.Millisecond)
	for _, w := range f.workers {
		for lease := range w.leases {
			f.FirstToken(f.now, lease)
		}
	}
}

// playTurns gives each session a turn in each round, with a pause after the round. The worker reports no hits.
func (f *testFleet) playTurns(t *testing.T, sessions, tokens, rounds int, pause time.Duration, reported bool) {
	turns := make([]*Request, sessions)
	for i := range turns {
		turns[i] = f.request(tokens)
	}
	for range rounds {
		f.pass(pause)
		for i, r := range turns {
			r.SendBy = f.now
			f.release(f.now, f.decoding(t, r), scheduler.Outcome{Result: scheduler.Served, OutputTokens: 16, PromptTokens: r.Prompt.Tokens(), Reported: reported})
			turns[i] = f.nextTurn(r, 64)
		}
	}
}

func TestAWorkerWithoutACacheReservesNothing(t *testing.T) {
	f := holdingFleet(Options{}, 0, Holding{}, regular(1)...)
	f.setInfo(0, engine.Info{CapacityTokens: 262_144, CacheDisabled: true})
	f.playTurns(t, 8, 28_000, 6, 5*time.Second, false)
	cold := []*Request{f.request(28_000), f.request(28_000), f.request(28_000)}
	for _, r := range cold {
		f.Submit(f.now, r)
	}
	reserved := f.Describe(f.now, f.workers[0]).ReservedTokens
	f.decodingAll()
	if got := f.waitOf(cold[1]).Hold; got.Duration > 0 {
		t.Errorf("held %v for %v: %d tokens are reserved on a worker that caches nothing", got.Duration, got.Reason, reserved)
	}
}

func TestALearnedCacheSizeDoesNotCapWhatRuns(t *testing.T) {
	const pool = 262_144
	f := holdingFleet(Options{}, pool, Holding{}, regular(1)...)
	// The worker loses each prompt once 60,000 tokens have followed it, as one with few state slots would.
	f.playTurns(t, 10, 6000, 6, 0, true)
	f.pass(2 * time.Hour)
	for i := range 30 {
		if f.Submit(f.now, f.request(6000)).Status == Held {
			t.Fatalf("held with %d of %d tokens running: %+v", i*6000, pool, f.workers[0].scheduler.Load(f.workers[0].id))
		}
	}
}
