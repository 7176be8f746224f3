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
	held := func() int { return f.Waiting()[record.ClassBulk.Index()] }
	f.pass(DefaultMaxHold - time.Second)
	equal(t, "held within the bound", held(), 10)
	f.pass(2*time.Second + 2*forcedBulkInterval)
	equal(t, "held after it", held(), 7)
	f.StopHolding(f.now)
	f.pass(0)
	equal(t, "held on shutdown", held(), 0)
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
