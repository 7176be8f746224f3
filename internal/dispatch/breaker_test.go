package dispatch

import (
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// repeat sends a worker several requests, one after another, which end alike.
func (f *testFleet) repeat(worker, times int, outcome Outcome) {
	for range times {
		f.Finish(f.now, f.sendTo(worker), outcome)
	}
}

func TestABreakerOpensPausesAndClosesAgain(t *testing.T) {
	f := newFleet(Options{}, regular(2)...).inOrder()
	next := func() string { return describe(f.Submit(f.now, f.request(0))) }
	f.repeat(0, defaults.BreakerFailureThreshold-1, failed)
	equal(t, "it is available one fault short", f.Available(f.now, f.workers[0]), true)
	f.repeat(0, 1, failed)
	f.pass(defaults.BreakerPause - time.Millisecond)
	equal(t, "a request's worker in the pause", next(), "w1")
	f.pass(time.Millisecond)
	equal(t, "it is available after the pause", f.Available(f.now, f.workers[0]), true)
	f.repeat(0, 1, failed)
	equal(t, "a request's worker after one more fault", next(), "w1")
	f.pass(defaults.BreakerPause)
	f.repeat(0, defaults.BreakerSuccessThreshold, served)

	var states []record.BreakerState
	for _, change := range noticesOf[BreakerChanged](f) {
		states = append(states, change.To)
	}
	want := []record.BreakerState{record.BreakerOpen, record.BreakerHalfOpen, record.BreakerOpen, record.BreakerHalfOpen, record.BreakerClosed}
	if !slices.Equal(states, want) {
		t.Errorf("the notices give the states %d, want %d", states, want)
	}
}

func TestWhichFaultsABreakerCounts(t *testing.T) {
	// refuse leaves a lease for which the worker may be blamed later.
	refuse := func(f *testFleet) *Lease {
		lease := f.sendTo(0)
		f.Finish(f.now, lease, turnedAway)
		return lease
	}
	restart := func(state *engine.State) { state.Incarnation++ }
	for _, test := range []struct {
		name   string
		story  func(*testFleet)
		faults int
	}{
		{"each error", func(f *testFleet) { f.repeat(0, 3, failed) }, 3},
		{"no refusal", func(f *testFleet) { f.repeat(0, 3, turnedAway) }, 0},
		{"no client that leaves", func(f *testFleet) { f.repeat(0, 3, abandoned) }, 0},
		{"each connection that is cut after another", func(f *testFleet) { f.repeat(0, 3, reset) }, 3},
		{"one for connections that are cut together", func(f *testFleet) {
			for _, lease := range []*Lease{f.sendTo(0), f.sendTo(0), f.sendTo(0)} {
				f.Finish(f.now, lease, reset)
			}
		}, 1},
		{"none from before an answer", func(f *testFleet) {
			f.repeat(0, 3, failed)
			f.repeat(0, 1, served)
		}, 0},
		{"none from before a restart", func(f *testFleet) {
			f.repeat(0, 3, failed)
			f.changeState(0, restart)
		}, 0},
		{"none from an outage that is over", func(f *testFleet) {
			f.repeat(0, 3, undelivered)
			f.changeState(0, func(state *engine.State) { state.Up, state.Unreachable, state.Joins = true, false, 2 })
		}, 0},
		{"but a state from before the outage does not end it", func(f *testFleet) {
			f.repeat(0, 3, undelivered)
			f.changeState(0, func(state *engine.State) { state.Up, state.Unreachable = true, false })
			equal(t, "available", f.Available(f.now, f.workers[0]), false)
		}, 3},
		{"a refusal that is blamed later", func(f *testFleet) { f.Blame(f.now, refuse(f)) }, 1},
		{"unless the worker has answered since", func(f *testFleet) {
			lease := refuse(f)
			f.repeat(0, 1, served)
			f.Blame(f.now, lease)
		}, 0},
		{"or has restarted", func(f *testFleet) {
			lease := refuse(f)
			f.changeState(0, restart)
			f.Blame(f.now, lease)
		}, 0},
	} {
		f := newFleet(Options{}, record.Regular)
		test.story(f)
		equal(t, test.name, f.Describe(f.now, f.workers[0]).Faults, test.faults)
	}
}

func TestOnlyARefusedConnectionTakesAServerOutAtOnce(t *testing.T) {
	f := newFleet(Options{Breaker: health.BreakerOptions{Disabled: true}})
	f.addServer(record.Regular, 2)
	f.repeat(0, 1, reset)
	equal(t, "calls for its metadata after a reset", len(noticesOf[Outdated](f)), 1)
	equal(t, "it is then available", f.Available(f.now, f.workers[0]), true)
	f.repeat(0, 1, undelivered)
	equal(t, "notices that it is unreachable", len(noticesOf[Unreachable](f)), 1)
	for _, rank := range f.workers {
		equal(t, "a rank's status", f.Describe(f.now, rank).Status, record.WorkerUnhealthy)
	}
}
