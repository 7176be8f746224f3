package dispatch

import (
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

// BenchmarkDrain times each event while 256 workers get through 10,000 held requests. The router holds its lock for one event.
func BenchmarkDrain(b *testing.B) {
	for name, slo := range map[string]SLO{"memory": {}, "limits": {FirstToken: 5 * time.Second, PerToken: 50 * time.Millisecond}} {
		b.Run(name, func(b *testing.B) {
			var events []time.Duration
			for b.Loop() {
				events = append(events, drain(b, slo)...)
			}
			slices.Sort(events)
			for unit, share := range map[string]float64{"µs-median": 0.5, "µs-p99": 0.99, "µs-p99.9": 0.999, "µs-longest": 1} {
				b.ReportMetric(float64(events[int(share*float64(len(events)-1))])/1e3, unit)
			}
		})
	}
}

func drain(b *testing.B, slo SLO) (events []time.Duration) {
	const workers, queued, promptTokens = 256, 10_000, 8000
	f := newFleet(Options{}, regular(workers)...)
	f.setPools(262_144)
	f.hold(Holding{MaxHold: time.Hour, SLO: slo})
	var open []*Lease
	timed := func(event func()) {
		started := time.Now()
		event()
		events = append(events, time.Since(started))
		for _, began := range noticesOf[LeaseBegan](f) {
			open = append(open, began.Lease)
		}
	}
	for prefilled := 0; f.queue.held < queued; {
		r := f.request(promptTokens)
		timed(func() { f.Submit(f.now, r) })
		if len(open)-prefilled == workers && prefilled < 24*workers {
			f.now = f.now.Add(time.Second)
			for ; prefilled < len(open); prefilled++ {
				f.FirstToken(f.now, open[prefilled])
			}
		}
	}
	for events = nil; f.queue.held > 0; {
		f.now = f.now.Add(2 * time.Millisecond)
		if len(open) > 0 {
			timed(func() {
				f.Finish(f.now, open[0], Outcome{Result: scheduler.Served, Chosen: true})
				f.Close(f.now, open[0].Request, 300)
			})
			open = open[1:]
		}
		for at, due := f.NextTick(); due && !at.After(f.now); at, due = f.NextTick() {
			timed(func() { f.Tick(f.now) })
		}
		if f.now.Sub(epoch) > time.Hour/2 {
			b.Fatalf("%d requests are still held", f.queue.held)
		}
	}
	return events
}
