package dispatch

import (
	"math"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func (f *testFleet) demands() []record.Demand { return f.Demands(f.now, f.model)[0] }

func isAbout(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 0.1*want) {
		t.Errorf("%s: got %.3f, want about %.3f", what, got, want)
	}
}

// prefillsOnly keeps the fleet's workers half busy in all, for a minute, with requests that end at their first token.
func (f *testFleet) prefillsOnly(class record.Class, each func(*Lease)) {
	for range 60 {
		r := f.request(2000)
		r.Class = class
		lease := f.Submit(f.now, r).Lease
		each(lease)
		f.pass(500 * time.Millisecond)
		for ; lease != nil; lease = lease.Prefill {
			f.FirstToken(f.now, lease)
			f.Finish(f.now, lease, served)
		}
		f.pass(500 * time.Millisecond)
	}
}

func TestTheNeedFollowsTheWorkersOwnSpeedAndFades(t *testing.T) {
	f := newFleet(Options{}, regular(2)...)
	f.prefillsOnly(record.ClassDefault, func(*Lease) {})
	isAbout(t, "prefill", f.demands()[0].Prefill, 0.5)
	if needed := f.demands()[0].Workers; needed <= 0.5 || needed > 1 {
		t.Errorf("half a worker's work needs %.3f workers", needed)
	}
	f.pass(time.Hour)
	equal(t, "an hour later", math.Round(1000*f.demands()[0].Workers), 0)
}

func TestTheNeedCountsServersAndNotRanks(t *testing.T) {
	f := newFleet(Options{})
	f.addServer(record.Regular, 4)
	f.addServer(record.Regular, 4)
	f.prefillsOnly(record.ClassDefault, func(*Lease) {})
	equal(t, "servers", f.demands()[0].Servers, 2)
	isAbout(t, "prefill", f.demands()[0].Prefill, 0.5/4)
}

func TestEachRoleOfAPairHasItsOwnNeed(t *testing.T) {
	f := newFleet(Options{}, record.Prefill, record.Decode)
	f.prefillsOnly(record.ClassDefault, func(*Lease) {})
	f.Submit(f.now, f.request(2000))
	demands := f.demands()
	equal(t, "roles", len(demands), 2)
	prefill, decode := demands[0], demands[1]
	isAbout(t, "prefill", prefill.Prefill, 0.5)
	equal(t, "the other role's work", prefill.Decode+decode.Prefill, 0)
	equal(t, "a pair waits once", prefill.OnWorkers.Requests+decode.OnWorkers.Requests, 1)
}

func TestAReplicaHasTheWholeFleetsNeed(t *testing.T) {
	f, replica := newFleet(Options{}, record.Regular), newFleet(Options{}, record.Regular)
	var mirror *Lease
	endMirror := func() {
		if mirror != nil {
			replica.FinishMirror(replica.now.Add(500*time.Millisecond), mirror, scheduler.Outcome{Result: scheduler.Served})
		}
		replica.now = f.now
	}
	f.prefillsOnly(record.ClassDefault, func(l *Lease) {
		endMirror()
		mirror = replica.Mirror(f.now, replica.workers[0], l.Placement())
	})
	endMirror()
	isAbout(t, "the replica's figure", replica.demands()[0].Workers, f.demands()[0].Workers)
}

func TestBulkAndRefusedRequestsNeedNoWorker(t *testing.T) {
	f := newFleet(Options{Limits: Limits{MaxOpen: 100, QueueSize: 100}}, record.Regular)
	f.prefillsOnly(record.ClassBulk, func(*Lease) {})
	f.Finish(f.now, f.Submit(f.now, f.request(2000)).Lease, turnedAway)
	for range 100 {
		r := f.request(2000)
		r.Class = record.ClassBulk
		f.Submit(f.now, r)
	}
	demand := f.demands()[0]
	equal(t, "workers", demand.Workers, 0)
	equal(t, "waiting", demand.InRouter.Requests+demand.OnWorkers.Requests, 0)
}

func TestRequestsForWorkersThatAreDownNeedOne(t *testing.T) {
	f := newFleet(Options{}, record.Regular)
	f.setDown(0)
	equal(t, "with no request", f.demands()[0].Workers, 0)
	f.Finish(f.now, f.Submit(f.now, f.request(100)).Lease, undelivered)
	equal(t, "after one", f.demands()[0].Workers, 1)
	f.pass(UnservedFor)
	equal(t, "later", f.demands()[0].Workers, 0)
}

func TestAWorkerWithSessionsBetweenTurnsCostsMoreToRemove(t *testing.T) {
	f := holdingFleet(Options{}, 100_000, Holding{MaxHold: time.Minute}, record.Regular)
	f.playTurns(t, 4, 5000, 4, time.Second, true)
	f.addServer(record.Regular, 1)
	f.addServer(record.Regular, 1)
	r := f.request(1000)
	r.Only = f.workers[2]
	f.Submit(f.now, r)
	equal(t, "the cheapest", f.demands()[0].Cheapest, "s1")
	f.drain(1)
	equal(t, "once that drains", f.demands()[0].Cheapest, "s2")
}
