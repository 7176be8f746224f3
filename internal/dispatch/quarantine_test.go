package dispatch

import (
	"testing"
	"time"
)

// crash kills the worker of these leases.
func (f *testFleet) crash(leases ...*Lease) {
	for _, lease := range leases {
		f.Finish(f.now, lease, reset)
		f.NoteCrash(f.now, lease, !lease.hasToken)
	}
	server := leases[0].Worker.Server
	state := server.state
	state.Up, state.Cause = false, reset.ConnectionErr
	f.SetState(f.now, server, state)
}

func (f *testFleet) latest(r *Request) string { return describe(f.Decision(r)) }

// afterACrash returns requests that were together on the first worker when it died, and have been submitted again.
func afterACrash(workers, requests int) (*testFleet, []*Request) {
	f := newFleet(Options{}, regular(workers)...).inOrder()
	var leases []*Lease
	for range requests {
		leases = append(leases, f.Submit(f.now, f.request(0)).Lease)
	}
	f.pass(time.Second)
	f.crash(leases...)
	var cut []*Request
	for _, lease := range leases {
		f.Submit(f.now, lease.Request)
		cut = append(cut, lease.Request)
	}
	return f, cut
}

func TestRequestsThatSawACrashWaitBrieflyAndThenRunApart(t *testing.T) {
	f, cut := afterACrash(3, 2)
	f.pass(crashSettleTime - time.Millisecond)
	equal(t, "at first", f.latest(cut[0])+" "+f.latest(cut[1]), "quarantined quarantined")
	equal(t, "another request", describe(f.Submit(f.now, f.request(0))), "w1")
	f.pass(time.Millisecond)
	equal(t, "then", f.latest(cut[0])+" "+f.latest(cut[1]), "w1 w2")
	equal(t, "notices", len(noticesOf[Decided](f)), 2)
}

func TestWhatEndsAWaitForAServerOfItsOwn(t *testing.T) {
	for _, test := range []struct {
		name  string
		event func(f *testFleet, cut []*Request)
		want  string
	}{
		{"nothing yet", func(f *testFleet, _ []*Request) { f.pass(firstQuarantine - time.Second) }, "quarantined"},
		{"its bound", func(f *testFleet, _ []*Request) { f.pass(firstQuarantine - crashSettleTime) }, "w1"},
		{"another's first token", func(f *testFleet, cut []*Request) { f.FirstToken(f.now, f.Decision(cut[1]).Lease) }, "w2"},
		{"another's end", func(f *testFleet, cut []*Request) { f.Finish(f.now, f.Decision(cut[1]).Lease, served) }, "w2"},
		{"having only one server left", func(f *testFleet, _ []*Request) { f.setDown(1) }, "w2"},
		{"an answer to a copy", func(f *testFleet, cut []*Request) { f.NoteHarmless(cut[2]) }, "w1"},
		{"its client", func(f *testFleet, cut []*Request) {
			f.Cancel(f.now, cut[2])
			f.pass(time.Hour)
		}, "unplaced"},
	} {
		f, cut := afterACrash(3, 3)
		f.pass(crashSettleTime)
		test.event(f, cut)
		f.pass(reviewInterval)
		equal(t, test.name, f.latest(cut[2]), test.want)
	}
}

func TestACopyJoinsTheOneThatRuns(t *testing.T) {
	f, cut := afterACrash(3, 2)
	f.pass(crashSettleTime)
	f.Finish(f.now, f.Decision(cut[0]).Lease, served) // so the policy's choice would be free
	again := f.request(0)
	again.Fingerprint = cut[1].Fingerprint
	equal(t, "its worker", describe(f.Submit(f.now, again)), "w2")
}

func TestASecondCrashShowsWhichRequestIsPoison(t *testing.T) {
	f, cut := afterACrash(4, 2)
	f.pass(time.Second)
	f.crash(f.Decision(cut[0]).Lease)
	equal(t, "the one that crashed again", f.Submit(f.now, cut[0]).Err, ErrPoison)
	equal(t, "the other", f.latest(cut[1]), "w2")
	f.pass(crashMemory)
	equal(t, "the first, while it is remembered", f.Submit(f.now, cut[0]).Err, ErrPoison)
	f.pass(time.Millisecond)
	equal(t, "the first, afterwards", describe(f.Submit(f.now, cut[0])), "w2")
}

func TestRequestsThatCouldNotBePartedArePoisonOnlyAtTheThirdCrash(t *testing.T) {
	f, cut := afterACrash(2, 2)
	for _, want := range []string{"quarantined", ErrPoison.Error()} {
		f.pass(time.Second)
		f.crash(f.Decision(cut[0]).Lease, f.Decision(cut[1]).Lease)
		f.addServer(f.workers[0].Role, 1)
		for _, r := range cut {
			equal(t, "the decision", describe(f.Submit(f.now, r)), want)
		}
	}
}

func TestCopiesThatMeetOneDeathCountAsOneCrash(t *testing.T) {
	f := newFleet(Options{}, regular(2)...).inOrder()
	var copies []*Lease
	for range 2 * maxCrashes {
		r := f.request(0)
		r.Fingerprint = 1
		lease := f.Submit(f.now, r).Lease
		f.pass(time.Millisecond)
		f.Finish(f.now, lease, reset)
		f.pass(time.Millisecond)
		copies = append(copies, lease)
	}
	// Only now does the first of them learn that the worker is dead.
	for _, lease := range copies {
		equal(t, "poison", f.NoteCrash(f.now, lease, true), false)
	}
}

func TestALargeQuarantineIsReviewedInTurns(t *testing.T) {
	f, cut := afterACrash(2, 3*maxReviewed)
	f.pass(crashSettleTime)
	equal(t, "placed by the first review", len(noticesOf[Decided](f)), maxReviewed)
	f.pass(2 * reviewInterval)
	equal(t, "by the next two", len(noticesOf[Decided](f)), len(cut)-maxReviewed)
}
