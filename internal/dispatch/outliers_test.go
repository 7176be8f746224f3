package dispatch

import (
	"testing"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
)

func TestWhenAWorkerThatRefusesIsAnOutlier(t *testing.T) {
	sixRefusalsThen := func(then func(*testFleet)) func(*testFleet) {
		return func(f *testFleet) {
			f.repeat(0, 6, turnedAway)
			then(f)
		}
	}
	for _, test := range []struct {
		name    string
		story   func(*testFleet)
		outlier bool
	}{
		{"after six refusals", sixRefusalsThen(func(*testFleet) {}), true},
		{"after five", func(f *testFleet) { f.repeat(0, 5, turnedAway) }, false},
		{"after refusals of requests that had to go to it", func(f *testFleet) { f.repeat(0, 20, Outcome{Result: scheduler.Refused}) }, false},
		{"whatever clients leave meanwhile", sixRefusalsThen(func(f *testFleet) { f.repeat(0, 20, abandoned) }), true},
		{"beside a peer that refuses too", sixRefusalsThen(func(f *testFleet) { f.repeat(1, 6, turnedAway) }), false},
		{"beside a peer that is down", sixRefusalsThen(func(f *testFleet) { f.setDown(1) }), false},
		{"once a peer has refused the same request", sixRefusalsThen(func(f *testFleet) { f.NoteRefusedElsewhere(f.workers[0]) }), false},
		{"once it serves again", sixRefusalsThen(func(f *testFleet) { f.repeat(0, 2, served) }), false},
	} {
		f := newFleet(Options{}, regular(2)...)
		test.story(f)
		equal(t, test.name, f.IsOutlier(f.now, f.workers[0]), test.outlier)
		equal(t, test.name+", it is at fault", f.NoteServedElsewhere(f.now, f.workers[0], engine.Refusal{Status: 400}), test.outlier)
		equal(t, test.name+", it is shown as refusing", f.Describe(f.now, f.workers[0]).Refusing, test.outlier)
	}
}

func TestARefusalWithAKnownCauseIsShownSoonerAndUntilTheWorkerServesAgain(t *testing.T) {
	const reason = "it answers 400 to requests that other workers serve: it lacks the adapter"
	f := newFleet(Options{}, regular(2)...)
	w := f.workers[0]
	f.repeat(0, 2, turnedAway)
	for range 2 {
		equal(t, "it is at fault", f.NoteServedElsewhere(f.now, w, engine.Refusal{Status: 400, Cause: "it lacks the adapter"}), false)
	}
	equal(t, "its reason", f.Describe(f.now, w).Reason, reason)
	f.repeat(0, 10, served)
	equal(t, "its reason afterwards", f.Describe(f.now, w).Reason, "")
	if got := noticesOf[RefusingChanged](f); len(got) != 2 || got[0] != (RefusingChanged{w, reason}) || got[1] != (RefusingChanged{Worker: w}) {
		t.Errorf("the notices are %v, want one when it begins and one when it stops", got)
	}
}
