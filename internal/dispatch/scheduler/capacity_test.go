package scheduler_test

import (
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
)

// askAbout makes calls about documents that are picked at random.
func (f *fleet) askAbout(documents, tokens int) func() *call {
	texts := make([][]uint32, documents)
	for i := range texts {
		texts[i] = f.text(tokens)
	}
	return func() *call {
		return &call{prompt: slices.Concat(texts[f.rand.IntN(documents)], f.text(100)), answer: f.text(20)}
	}
}

// The index makes room for requests that a frozen worker never computes. What it evicts for them is still there.
func TestAFreezeDoesNotRaiseTheCapacity(t *testing.T) {
	const pool = 60_000
	for name, thaw := range map[string]func(*fleet, *call){
		"the requests wait": func(f *fleet, c *call) { f.submit(c) },
		"their clients give up": func(f *fleet, c *call) {
			f.Finish(epoch.Add(f.now), c.lease, scheduler.Outcome{Result: scheduler.Abandoned})
		},
		"they are tried again, and the worker runs both": func(f *fleet, c *call) {
			f.Finish(epoch.Add(f.now), c.lease, scheduler.Outcome{Result: scheduler.Refused})
			f.submit(c)
			f.send(&call{prompt: c.prompt, answer: c.answer})
		},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(6) {
				f := newFleet(t, scheduler.Options{Seed: seed}, realistic, seed%2 == 0).grow(1, pool)
				next := f.askAbout(60, 2000)
				f.keepInFlight(2, 100, next)
				var stuck []*call
				for range 30 {
					stuck = append(stuck, f.place(next()))
					f.after(time.Second, func() {})
					f.run()
				}
				for _, c := range stuck {
					thaw(f, c)
				}
				most := 0
				f.keepInFlight(2, 100, func() *call {
					most = max(most, f.Load(0).CapacityTokens)
					return next()
				})
				if most > pool {
					t.Errorf("seed %d: the capacity rose to %d", seed, most)
				}
			}
		})
	}
}

func TestASmallPoolOfUnknownSizeIsLearned(t *testing.T) {
	const pool = 4096
	for seed := range uint64(4) {
		f := newFleet(t, scheduler.Options{Seed: seed}, realistic, true).grow(2, pool)
		f.SetCapacity(0, 0)
		f.SetCapacity(1, 0)
		if seed%2 == 0 {
			f.keepInFlight(1, 400, f.askAbout(20, 600))
		} else {
			// Chats that take turns show only that the pool is smaller than one round, so the rounds shrink.
			for count := 30; count > 4; count -= 2 {
				f.chat(chats{count: count, turns: 4, inFlight: 1, system: 200, question: 150, answer: 100})
			}
		}
		for id := range scheduler.WorkerID(2) {
			if got := f.Load(id).CapacityTokens; got < pool*3/4 || got > pool*5/4 {
				t.Errorf("seed %d: worker %d has %d tokens, not %d; it began with %d", seed, id, got, pool, index.DefaultCapacityTokens)
			}
		}
	}
}
