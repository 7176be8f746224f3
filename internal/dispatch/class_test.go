package dispatch

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func (f *testFleet) requestIn(class record.Class, tokens int) *Request {
	r := f.request(tokens)
	r.Class = class
	return r
}

func TestALowerClassKeepsAShareOfTheCap(t *testing.T) {
	f := newFleet(Options{Limits: Limits{MaxOpen: 1, QueueSize: 100}}, regular(1)...)
	running := f.Submit(f.now, f.request(16)).Lease
	for range 10 {
		f.Submit(f.now, f.requestIn(record.ClassBulk, 16))
	}
	var started record.ByClass[int]
	for range 100 {
		f.Submit(f.now, f.requestIn(record.ClassInteractive, 16))
		f.TakeNotices(nil)
		f.Finish(f.now, running, served)
		f.Close(f.now, running.Request, 1)
		running = noticesOf[LeaseBegan](f)[0].Lease
		started[running.Class.Index()]++
	}
	equal(t, "bulk's starts in 100", started[record.ClassBulk.Index()], 5)
}

func TestBulkWhoseTimeIsUpGoesOneAtATimeAndAllOfItOnShutdown(t *testing.T) {
	f := holdingFleet(Options{}, 16_384, Holding{}, regular(1)...)
	f.Submit(f.now, f.requestIn(record.ClassInteractive, 10_000))
	for range 10 {
		f.Submit(f.now, f.requestIn(record.ClassBulk, 10_000))
	}
	f.pass(DefaultMaxHold - time.Second)
	equal(t, "held within the bound", f.heldBulk(), 10)
	f.pass(2*time.Second + 2*forcedBulkInterval)
	equal(t, "held after it", f.heldBulk(), 7)
	f.StopHolding(f.now)
	f.pass(0)
	equal(t, "held on shutdown", f.heldBulk(), 0)
}

func TestBulkThatSharesAPrefillGoesNext(t *testing.T) {
	f := holdingFleet(Options{}, 1<<20, Holding{}, regular(1)...)
	running := f.Submit(f.now, f.requestIn(record.ClassBulk, 8000)).Lease
	document, other := f.requestIn(record.ClassBulk, 8000), f.requestIn(record.ClassBulk, 8000)
	sibling := f.nextTurn(document, 64)
	sibling.Class = record.ClassBulk
	for _, r := range []*Request{document, other, sibling} {
		f.Submit(f.now, r)
		f.pass(time.Millisecond)
	}
	for _, want := range []*Request{document, sibling, other} {
		f.pass(440 * time.Millisecond)
		f.FirstToken(f.now, running)
		f.pass(0)
		if running = f.Decision(want).Lease; running == nil {
			t.Fatalf("request %d is still held", want.Fingerprint)
		}
	}
}

func (f *testFleet) heldBulk() int { return f.Waiting()[record.ClassBulk.Index()] }

func TestBulkThatIsBoundToAWorkerStillWaits(t *testing.T) {
	f := holdingFleet(Options{}, 1<<20, Holding{}, regular(1)...)
	for range 50 {
		r := f.requestIn(record.ClassBulk, 8000)
		r.Only = f.workers[0]
		f.Submit(f.now, r)
	}
	equal(t, "bulk on the worker", f.load(), 1)
}

func TestBulkThatWasNotReadStillWaits(t *testing.T) {
	f := holdingFleet(Options{}, 1<<20, Holding{}, regular(1)...)
	f.Submit(f.now, f.requestIn(record.ClassBulk, 8000))
	for range 50 {
		f.Submit(f.now, f.requestIn(record.ClassBulk, 0))
	}
	equal(t, "bulk on the worker", f.load(), 1)
}

func TestHeldBulkOutlastsAShortOutage(t *testing.T) {
	f := holdingFleet(Options{}, 1<<20, Holding{}, regular(1)...)
	for range 200 {
		f.Submit(f.now, f.requestIn(record.ClassBulk, 8000))
	}
	f.setDown(0)
	f.pass(time.Second)
	if held := f.heldBulk(); held < 190 {
		t.Errorf("after one second down, %d of 199 are still held, and the worker has %d", held, f.load())
	}
}

func TestHeldBulkDoesNotHideARequestThatFits(t *testing.T) {
	waitBeside := func(bulk int) time.Duration {
		f := holdingFleet(Options{}, 16_384, Holding{}, regular(1)...)
		f.Submit(f.now, f.request(9000))
		leaving := f.Submit(f.now, f.request(4000)).Lease
		for range bulk {
			f.Submit(f.now, f.requestIn(record.ClassBulk, 10_000))
		}
		for range 10 {
			f.Submit(f.now, f.requestIn(record.ClassInteractive, 10_000))
		}
		f.pass(time.Second)
		small := f.requestIn(record.ClassInteractive, 4000)
		equal(t, "the small one", describe(f.Submit(f.now, small)), "held")
		f.Finish(f.now, leaving, served)
		return f.waitOf(small).Hold.Duration
	}
	if alone, beside := waitBeside(0), waitBeside(512); beside > alone+time.Second {
		t.Errorf("it is held for %v alone, and %v beside bulk that only waits", alone, beside)
	}
}

func TestBulkUsesAnIdleModelWhileAnotherIsFull(t *testing.T) {
	doneBeside := func(heldElsewhere int) (done int) {
		f := holdingFleet(Options{}, 16_384, Holding{}, regular(1)...)
		full := f.model
		f.model = NewModel(full.placement)
		f.addServer(record.Regular, 1)
		f.setPools(16_384)
		for range 1 + heldElsewhere {
			r := f.request(10_000)
			r.Models = []*Model{full}
			f.Submit(f.now, r)
		}
		f.TakeNotices(nil)
		for range 200 {
			f.Submit(f.now, f.requestIn(record.ClassBulk, 8000))
		}
		for end := f.now.Add(time.Minute); f.now.Before(end); {
			began := noticesOf[LeaseBegan](f)
			f.pass(440 * time.Millisecond)
			for _, b := range began {
				if b.Lease.Class == record.ClassBulk {
					f.FirstToken(f.now, b.Lease)
					f.Finish(f.now, b.Lease, served)
					done++
				}
			}
			f.pass(0)
		}
		return done
	}
	if alone, beside := doneBeside(0), doneBeside(100); beside < alone*8/10 {
		t.Errorf("in a minute its own worker does %d, and %d while another model has held requests", alone, beside)
	}
}
