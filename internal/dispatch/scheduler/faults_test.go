package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
)

const roomyPool = 307_000

func TestHotSpotIsSpread(t *testing.T) {
	for _, promptTokens := range []int{50, 200, 1000, 4000, 16_000} {
		for _, warmWorkers := range []int{0, 1, 4} {
			// Replies can be so quick that the chats do not overlap at all.
			for _, inFlight := range []int{32, 1} {
				t.Run(fmt.Sprintf("%d tokens/%d warm/%d in flight", promptTokens, warmWorkers, inFlight), func(t *testing.T) {
					inEveryMode(t, 2, func(t *testing.T, f *fleet) {
						f.grow(4, roomyPool)
						shared := f.text(promptTokens * 9 / 10)
						chat := func() *call {
							return &call{prompt: slices.Concat(shared, f.text(promptTokens/10)), answer: f.text(20)}
						}
						for id := range scheduler.WorkerID(warmWorkers) {
							c := chat()
							c.only = []scheduler.WorkerID{id}
							f.send(c)
						}
						f.run()

						if served := f.served(f.keepInFlight(inFlight, 32, chat)); slices.Max(served)*100 > 32*35 {
							t.Errorf("workers served %v; want none over 35%%", served)
						}
					})
				})
			}
		}
	}
}

func TestHotSpotIsSpreadWhenChatsPartlyOverlap(t *testing.T) {
	for _, warmWorkers := range []int{0, 1} {
		for _, within := range []time.Duration{400 * time.Millisecond, 1600 * time.Millisecond, 6400 * time.Millisecond} {
			for seed := range uint64(10) {
				if served := overlappingChats(t, seed, warmWorkers, within); slices.Max(served)*100 > 32*35 {
					t.Errorf("%d warm, within %v, seed %d: workers served %v; want none over 35%%", warmWorkers, within, seed, served)
				}
			}
		}
	}
}

// While the other workers compute their copies, the holder looks cheapest for the whole burst.
func TestABurstDoesNotPileUpOnAWarmWorker(t *testing.T) {
	for seed := range uint64(40) {
		if served := overlappingChats(t, seed, 1, 400*time.Millisecond); slices.Max(served)*100 > 32*35 {
			t.Errorf("seed %d: workers served %v; want none over 35%%", seed, served)
		}
	}
}

// overlappingChats sends 32 chats that share 90% of their prompt to 4 workers, and counts what each served.
func overlappingChats(t *testing.T, seed uint64, warmWorkers int, within time.Duration) []int {
	f := newFleet(t, scheduler.Options{Seed: seed}, realistic, seed%2 == 0).grow(4, roomyPool)
	shared := f.text(3600)
	chat := func() *call { return &call{prompt: slices.Concat(shared, f.text(400)), answer: f.text(20)} }
	f.keepInFlight(1, warmWorkers, chat)
	for range 32 {
		f.after(time.Duration(f.rand.Int64N(int64(within))), func() { f.send(chat()) })
	}
	return f.served(f.run())
}

// Before any answer has been seen, a repeated prompt must not look free to the worker that has it.
func TestAFirstBurstOfEqualPromptsIsSpread(t *testing.T) {
	f := newFleet(t, scheduler.Options{}, realistic, true).grow(4, roomyPool)
	prompt := f.text(1000)
	for i := range 8 {
		f.after(time.Duration(i)*time.Second, func() { f.send(&call{prompt: prompt, answer: f.text(4000)}) })
	}
	if served := f.served(f.run()); slices.Max(served) > 3 {
		t.Errorf("workers served %v; want about 2 each", served)
	}
}

// Every decode step reads the context of the whole batch.
func TestShortPromptsAvoidAWorkerWithLongContexts(t *testing.T) {
	f := newFleet(t, scheduler.Options{}, realistic, true).grow(2, 10*roomyPool)
	for id, prompts := range [][]int{{100_000}, {500, 500, 500, 500}} {
		for _, tokens := range prompts {
			f.send(&call{prompt: f.text(tokens), answer: f.text(8000), only: []scheduler.WorkerID{scheduler.WorkerID(id)}})
		}
	}
	f.after(time.Minute, func() {
		if c := f.send(&call{prompt: f.text(200), answer: f.text(300)}); c.lease.Worker != 1 {
			t.Error("the request went to the worker with the longer decode steps")
		}
	})
	f.run()
}

// The other side of spreading a hot spot: a copy that would take little work
// off the holder is not worth its miss.
func TestQuestionsStayWithTheirDocument(t *testing.T) {
	inEveryMode(t, 3, func(t *testing.T, f *fleet) {
		document := f.grow(4, roomyPool).text(8000)
		calls := f.keepInFlight(1, 10, func() *call {
			return &call{prompt: slices.Concat(document, f.text(100)), answer: f.text(100)}
		})
		if served := f.served(calls); slices.Max(served) != 10 {
			t.Errorf("workers served %v; want all on one", served)
		}
	})
}

func TestAFewQuestionsAtOnceStayWithTheirDocument(t *testing.T) {
	inEveryMode(t, 3, func(t *testing.T, f *fleet) {
		document := f.grow(4, roomyPool).text(30_000)
		question := func() *call { return &call{prompt: slices.Concat(document, f.text(50)), answer: f.text(5)} }
		f.keepInFlight(1, 1, question)
		if served := f.served(f.keepInFlight(3, 3, question)); slices.Max(served) != 3 {
			t.Errorf("workers served %v; want all on one", served)
		}
	})
}

func TestLoneChatStaysPut(t *testing.T) {
	for _, question := range []int{10, 600} {
		inEveryMode(t, 3, func(t *testing.T, f *fleet) {
			calls := f.grow(64, roomyPool).chat(chats{count: 1, turns: 30, inFlight: 1, system: 300, question: question, answer: 150})
			if served := f.served(calls); slices.Max(served) != 30 {
				t.Errorf("workers served %v; want all on one", served)
			}
		})
	}
}

func TestLightLoadIsNotLopsided(t *testing.T) {
	tests := []struct{ system, question, busiestPercent int }{
		{300, 100, 35},
		{1500, 300, 35},
		{1500, 1000, 35},
		{8000, 1000, 35},
		{8000, 300, 35},
		// A copy of the system prompt costs as much as 80 of these questions.
		{8000, 100, 50},
	}
	for _, test := range tests {
		for _, inFlight := range []int{2, 3} {
			t.Run(fmt.Sprintf("%d+%d tokens/%d in flight", test.system, test.question, inFlight), func(t *testing.T) {
				traffic := chats{count: 24, turns: 6, inFlight: inFlight, system: test.system, question: test.question, answer: 100}
				poolTokens := test.system + 12*6*(test.question+100) // room for half the chats
				pooled := hitRate(newFleet(t, scheduler.Options{}, realistic, true).grow(1, 4*poolTokens).chat(traffic))

				inEveryMode(t, 2, func(t *testing.T, f *fleet) {
					calls := f.grow(4, poolTokens).chat(traffic)
					if served := f.served(calls); slices.Max(served)*100 > len(calls)*test.busiestPercent {
						t.Errorf("workers served %v; want none over %d%%", served, test.busiestPercent)
					}
					if got := hitRate(calls); got < 0.97*pooled {
						t.Errorf("hit rate %.3f; one pooled cache gets %.3f", got, pooled)
					}
				})
			})
		}
	}
}

func TestBurstDoesNotHerd(t *testing.T) {
	for _, promptTokens := range []int{0, 10, 2000} { // 0 cannot be read
		inEveryMode(t, 3, func(t *testing.T, f *fleet) {
			f.grow(4, roomyPool)
			served := make([]int, 4)
			for range 64 {
				served[f.Place(epoch, scheduler.Request{Prompt: index.FromTokens(nil, f.text(promptTokens)), Stream: f.stream}).Worker]++
			}
			if !slices.Equal(served, []int{16, 16, 16, 16}) {
				t.Errorf("prompts of %d tokens went %v; want 16 each", promptTokens, served)
			}
		})
	}
}

func TestColdRequestsSpreadHoweverTheyOverlap(t *testing.T) {
	for _, promptTokens := range []int{10, 2000} {
		for _, inFlight := range []int{1, 8} {
			inEveryMode(t, 5, func(t *testing.T, f *fleet) {
				f.grow(4, roomyPool)
				calls := f.keepInFlight(inFlight, 64, func() *call { return &call{prompt: f.text(promptTokens), answer: f.text(20)} })
				if served := f.served(calls); slices.Min(served) < 8 || slices.Max(served) > 24 {
					t.Errorf("prompts of %d tokens, %d at a time, went %v; want 8 to 24 each", promptTokens, inFlight, served)
				}
			})
		}
	}
}

func TestAffinitySurvivesLoad(t *testing.T) {
	const a, b, c = 0, 1, 2
	inEveryMode(t, 3, func(t *testing.T, f *fleet) {
		f.grow(3, roomyPool)
		first := f.send(&call{prompt: f.text(8000), answer: f.text(300), only: []scheduler.WorkerID{b}})
		f.run()
		for id, open := range []int{a: 100, b: 6, c: 4} {
			for range open {
				f.send(&call{prompt: f.text(500), answer: f.text(300), only: []scheduler.WorkerID{scheduler.WorkerID(id)}})
			}
		}
		if next := f.send(&call{prompt: slices.Concat(first.prompt, first.answer, f.text(200)), quotes: true}); next.lease.Worker != b {
			t.Errorf("the next turn went to worker %d, not to the one that holds the chat", next.lease.Worker)
		}
	})
}

func TestNewWorkersReachAFairShare(t *testing.T) {
	for _, system := range []int{0, 2000} {
		t.Run(fmt.Sprintf("system %d", system), func(t *testing.T) {
			inEveryMode(t, 2, func(t *testing.T, f *fleet) {
				prefix := f.grow(4, roomyPool).text(system)
				next := func() *call {
					return &call{prompt: slices.Concat(prefix, f.text(300)), answer: f.text(20 + f.rand.IntN(60))}
				}
				f.keepInFlight(16, 300, next)
				f.grow(4, roomyPool)

				mostOpen := 0
				f.keepInFlight(16, 150, func() *call {
					for id := range scheduler.WorkerID(8) {
						mostOpen = max(mostOpen, f.Load(id).Open)
					}
					return next()
				})
				if mostOpen > 6 {
					t.Errorf("one worker had %d of the 16 requests in flight", mostOpen)
				}
				if served := f.served(f.keepInFlight(16, 400, next)); slices.Min(served) < 30 || slices.Max(served) > 70 {
					t.Errorf("workers served %v; want about 50 each", served)
				}
			})
		})
	}
}

func TestSlowWorkerGetsLess(t *testing.T) {
	f := newFleet(t, scheduler.Options{}, realistic, true).grow(1, roomyPool)
	f.timing.speedup = 0.25
	f.grow(1, roomyPool)
	served := f.served(f.keepInFlight(1, 200, func() *call { return &call{prompt: f.text(2000), answer: f.text(20)} }))
	if served[1] > 40 {
		t.Errorf("workers served %v; want few on the second, which is four times slower", served)
	}
}

func TestSlowWorkerIsFoundWithoutStreams(t *testing.T) {
	f := newFleet(t, scheduler.Options{}, realistic, false).grow(1, roomyPool)
	f.timing.speedup = 0.25
	f.grow(1, roomyPool)
	served := f.served(f.keepInFlight(1, 200, func() *call { return &call{prompt: f.text(2000), answer: f.text(20)} }))
	if served[1] > 40 {
		t.Errorf("workers served %v; want few on the second, which is four times slower", served)
	}
}

func TestSlowFirstRequestDoesNotStarveAWorker(t *testing.T) {
	f := newFleet(t, scheduler.Options{}, realistic, true).grow(4, roomyPool)
	next := func() *call { return &call{prompt: f.text(2000), answer: f.text(20)} }
	f.timing.lag = func(*rand.Rand) time.Duration { return 30 * time.Second } // compiling kernels
	f.keepInFlight(1, 1, next)
	f.timing = realistic
	f.after(5*time.Minute, func() {})
	f.run()
	if served := f.served(f.keepInFlight(1, 100, next)); slices.Min(served) < 20 {
		t.Errorf("workers served %v; want about 25 each", served)
	}
}
