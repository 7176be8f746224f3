package dispatch

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func (f *testFleet) setPaused(reason string, workers ...int) {
	for _, worker := range workers {
		f.SetPaused(f.now, f.workers[worker].Server, reason)
	}
}

func TestWhichRequestsWaitForAPause(t *testing.T) {
	pair := []record.Role{record.Prefill, record.Decode}
	for name, test := range map[string]struct {
		roles   []record.Role
		prepare func(*testFleet, *Request)
		want    string
	}{
		"another worker serves":      {regular(2), func(*testFleet, *Request) {}, "w1"},
		"all are paused":             {regular(2), func(f *testFleet, _ *Request) { f.setPaused("x", 1) }, "held"},
		"the other is down":          {regular(2), func(f *testFleet, _ *Request) { f.setDown(1) }, "held"},
		"it is tied to the worker":   {regular(2), func(f *testFleet, r *Request) { r.Only = f.workers[0] }, "held"},
		"half of its pair is paused": {pair, func(*testFleet, *Request) {}, "held"},
		"it computes nothing":        {regular(1), func(_ *testFleet, r *Request) { r.Exempt = true }, "w0 as a last resort"},
		"it has no time":             {regular(1), func(f *testFleet, r *Request) { r.SendBy = f.now }, ErrPaused.Error()},
		"the router is stopping":     {regular(1), func(f *testFleet, _ *Request) { f.StopHolding(f.now) }, ErrPaused.Error()},
	} {
		f := newFleet(Options{}, test.roles...)
		f.setPaused("x", 0)
		r := f.request(100)
		test.prepare(f, r)
		equal(t, name, describe(f.Submit(f.now, r)), test.want)
	}
}

func TestAPauseHoldsForLongerThanTheGatesAndThenRefuses(t *testing.T) {
	f := holdingFleet(Options{}, 10_000, Holding{}, regular(1)...)
	f.setPaused("x", 0)
	r := f.request(100)
	r.SendBy = f.now.Add(3 * DefaultMaxHold)
	got := f.waitOf(r)
	equal(t, "the decision", describe(got), ErrPaused.Error())
	equal(t, "its hold", got.Hold, record.Hold{Duration: 3 * DefaultMaxHold, Reason: record.HeldForPause})
}

func TestRequestsPassTheGatesAfterALongPause(t *testing.T) {
	const tokens = 10_000
	f := holdingFleet(Options{}, tokens*3/2, Holding{}, regular(1)...)
	f.setPaused("x", 0)
	for range 5 {
		r := f.request(tokens)
		r.SendBy = f.now.Add(time.Hour)
		f.Submit(f.now, r)
	}
	f.pass(2 * DefaultMaxHold)
	equal(t, "the scaler's backlog", f.Demands(f.now, f.model)[0][0].InRouter.Requests, 0)
	equal(t, "the scaler's servers", f.Demands(f.now, f.model)[0][0].Servers, 1)
	f.setPaused("", 0)
	f.pass(time.Millisecond)
	equal(t, "sent", f.load(), 1)
	equal(t, "held for memory", f.Held()[record.HeldForMemory], 4)
}

func TestARetryThatMeetsAPauseGivesUpItsPlace(t *testing.T) {
	f := newFleet(Options{Limits: Limits{MaxOpen: 1, QueueSize: 1}}, regular(2)...).inOrder()
	retried, other := f.request(100), f.request(100)
	retried.Only = f.workers[0]
	f.Finish(f.now, f.Submit(f.now, retried).Lease, turnedAway)
	equal(t, "the other", describe(f.Submit(f.now, other)), "queued")
	f.setPaused("x", 0)
	equal(t, "the retry", describe(f.Submit(f.now, retried)), "held")
	f.pass(time.Second)
	equal(t, "the other", describe(f.Decision(other)), "w1")
	f.Close(f.now, other, 0)
	f.setPaused("", 0)
	got := f.waitOf(retried)
	equal(t, "the retry", describe(got), "w0")
	equal(t, "its waits", [2]time.Duration{got.Waited, got.Hold.Duration}, [2]time.Duration{0, time.Second})
}

func TestAPausedBacklogHidesNoOtherRequest(t *testing.T) {
	const tokens = 10_000
	f := holdingFleet(Options{}, tokens*3/2, Holding{}, regular(2)...)
	f.setPaused("x", 0)
	for range 2000 {
		r := f.request(100)
		r.Only = f.workers[0]
		f.Submit(f.now, r)
	}
	running, next := f.Submit(f.now, f.request(tokens)).Lease, f.request(tokens)
	equal(t, "a second long prompt", describe(f.Submit(f.now, next)), "held")
	f.Finish(f.now, running, served)
	f.pass(time.Millisecond)
	equal(t, "once there is room", describe(f.Decision(next)), "w1")
}

func TestAPausedWorkerIsNotAtFault(t *testing.T) {
	f := newFleet(Options{}, regular(2)...)
	paused, peer := f.workers[0], f.workers[1]
	var leases []*Lease
	for range 20 {
		leases = append(leases, f.sendTo(0))
	}
	f.setPaused("a reason", 0)
	for range time.Minute / SampleInterval {
		f.pass(SampleInterval)
		samples := []Sample{{Server: paused.Server}, {Server: peer.Server, Alive: true}}
		f.CheckLiveness(f.now, samples)
		equal(t, "it is probed", samples[0].Probe, false)
	}
	for _, lease := range leases {
		f.Finish(f.now, lease, Outcome{Result: scheduler.Refused, Verdict: record.VerdictFault, Chosen: true})
	}
	equal(t, "requests taken from it", len(noticesOf[Interrupted](f)), 0)
	got := f.Describe(f.now, paused)
	equal(t, "its state", fmt.Sprintf("%v %v %v %v", got.Status, got.Paused, got.Breaker, got.Reason), "healthy true closed a reason")
}

// No request is placed on a paused worker, none outstays its time, and all leave once the pauses end.
func TestPausesLoseNoRequest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{MaxOpen: rapid.SampledFrom([]int{0, 2}).Draw(t, "cap"), QueueSize: 3, QueueTimeout: time.Minute}
		f := holdingFleet(Options{Limits: limits}, 1500, Holding{}, regular(2)...)
		worker := rapid.IntRange(0, 1)
		var live []*Request
		settle := func(retry bool) {
			var left []*Request
			for _, r := range live {
				decision := f.Decision(r)
				if decision.Status == Placed {
					f.Finish(f.now, decision.Lease, served)
					if retry {
						decision = f.Submit(f.now, r)
					}
				}
				if decision.Status.Waits() || decision.Status == Placed && retry {
					left = append(left, r)
				} else {
					f.Close(f.now, r, 0)
				}
			}
			live = left
		}
		t.Repeat(map[string]func(*rapid.T){
			"submit": func(t *rapid.T) {
				r := f.request(1000)
				r.Class = rapid.SampledFrom([]record.Class{record.ClassBulk, record.ClassDefault}).Draw(t, "class")
				r.FairnessKey, r.SendBy = uint64(worker.Draw(t, "client")), f.now.Add(time.Duration(rapid.IntRange(0, 20).Draw(t, "time"))*time.Second)
				if rapid.Bool().Draw(t, "tied") {
					r.Only = f.workers[worker.Draw(t, "to")]
				}
				f.Submit(f.now, r)
				live = append(live, r)
			},
			"pause": func(t *rapid.T) {
				f.setPaused(rapid.SampledFrom([]string{"", "x"}).Draw(t, "reason"), worker.Draw(t, "worker"))
			},
			"fail": func(t *rapid.T) {
				f.changeState(worker.Draw(t, "worker"), func(s *engine.State) { s.Up = !s.Up })
			},
			"cancel": func(*rapid.T) {
				if len(live) > 0 {
					f.Cancel(f.now, live[0])
				}
			},
			"settle": func(t *rapid.T) { settle(rapid.Bool().Draw(t, "retry")) },
			"pass":   func(t *rapid.T) { f.pass(time.Duration(rapid.IntRange(1, 5000).Draw(t, "ms")) * time.Millisecond) },
			"": func(t *rapid.T) {
				for _, began := range noticesOf[LeaseBegan](f) {
					if s := began.Lease.Worker.Server; s.paused != "" && s.state.Up {
						t.Fatalf("a request was sent to %s, which is paused", s.URL)
					}
				}
				parked := 0
				for _, r := range live {
					if r.decision.Status == Held && r.entry.reason == record.HeldForPause {
						parked++
						if r.Class != record.ClassBulk && f.now.After(r.SendBy) {
							t.Fatalf("a request is held %v past its time", f.now.Sub(r.SendBy))
						}
					}
				}
				if got := f.Held()[record.HeldForPause]; got != parked {
					t.Fatalf("%d are counted as held for a pause, want %d", got, parked)
				}
			},
		})
		f.setPaused("", 0, 1)
		for rounds := 0; len(live) > 0; rounds++ {
			if rounds == 1000 {
				t.Fatalf("%d requests never leave", len(live))
			}
			f.pass(time.Second)
			settle(false)
		}
		if q := f.queue; q.open+q.held+q.waiting+len(q.clients)+f.load() != 0 {
			t.Fatalf("left behind: %d open, %d held, %d waiting, %d clients, %d leases", q.open, q.held, q.waiting, len(q.clients), f.load())
		}
	})
}

// Every request that was held is placed before such a worker's next event.
func TestNewWeightsEmptyAnIndexWhoseEventsWouldSaySoLate(t *testing.T) {
	for name, empty := range map[string]func(*testFleet){
		"another router's update": func(f *testFleet) { f.NoteFlushed(f.workers[0]) },
		"the worker's own report": func(f *testFleet) { f.changeState(0, func(s *engine.State) { s.Weights++ }) },
	} {
		f := newFleet(Options{}, regular(1)...)
		w, prompt := f.workers[0], f.request(4*index.BlockTokens).Prompt
		f.setInfo(0, engine.Info{TellsFlushLate: true})
		f.ResetEvents(w, true)
		f.FollowEvents(w)
		f.Confirm(f.now, w, []scheduler.Block{{Key: prompt.PrefixKey(index.BlockTokens), Tiers: scheduler.OnDevice}})
		matched := func() int {
			r := f.request(0)
			r.Prompt, r.Visibility = prompt, record.Visible
			lease := f.Submit(f.now, r).Lease
			f.Finish(f.now, lease, turnedAway)
			return lease.MatchedTokens
		}
		equal(t, "before "+name, matched(), index.BlockTokens)
		empty(f)
		equal(t, "after "+name, matched(), 0)
	}
}
