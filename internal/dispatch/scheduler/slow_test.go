package scheduler_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/policies"
)

// Eight chats, two at a time, on two workers as slow as a CPU. No prompt is
// long enough for an ordinary pace sample.
func TestShortChatsStayPutOnSlowWorkers(t *testing.T) {
	for _, slowdown := range []float64{1, 3, 15} {
		moved, runsWithMove := 0, 0
		for seed := range uint64(50) {
			n := movesOnSlowWorkers(t, seed, slowdown)
			moved += n
			runsWithMove += min(1, n)
		}
		if moved > 0 {
			t.Errorf("slowdown %v: %d of 800 later turns moved, in %d of 50 runs", slowdown, moved, runsWithMove)
		}
	}
}

func movesOnSlowWorkers(t *testing.T, seed uint64, slowdown float64) (moved int) {
	policy, err := policies.New("", policies.Options{})
	if err != nil {
		t.Fatal(err)
	}
	s, random, now := scheduler.New(scheduler.Options{Policy: policy, Seed: seed}), rand.New(rand.NewPCG(seed, 1)), time.Unix(1e9, 0)
	s.Join(now, 1, 4096)
	s.Join(now, 2, 4096)
	type event struct {
		at time.Time
		do func()
	}
	var events []event
	seconds := func(x float64) time.Duration { return time.Duration(x * slowdown * (0.8 + 0.4*random.Float64()) * 1e9) }
	var chats [8][]uint32
	var home [8]scheduler.WorkerID
	var prefillEnds [3]time.Time
	grow := func(chat, tokens int) {
		for range tokens {
			chats[chat] = append(chats[chat], random.Uint32())
		}
	}
	for turn := range 3 {
		next := 0
		var start func()
		start = func() {
			chat := next
			next++
			if chat >= len(chats) {
				return
			}
			output := 8
			if chat < 2 && turn <= chat {
				output = 160
			}
			grow(chat, 95)
			if turn == 0 {
				grow(chat, 375)
			}
			lease := s.Place(now, scheduler.Request{Prompt: index.FromTokens(nil, chats[chat]), Stream: true, QuotesAnswer: turn > 0})
			if turn > 0 && lease.Worker != home[chat] {
				moved++
			}
			home[chat] = lease.Worker
			grow(chat, output)
			first := slices.MaxFunc([]time.Time{now, prefillEnds[lease.Worker]}, time.Time.Compare).
				Add(seconds((0.6*float64(lease.PromptTokens) + 0.4*float64(lease.PromptTokens-lease.MatchedTokens)) / 450))
			prefillEnds[lease.Worker] = first
			events = append(events, event{first, func() { s.FirstToken(now, lease) }}, event{first.Add(seconds(float64(output) / 20)), func() {
				s.Finish(now, lease, scheduler.Outcome{Result: scheduler.Served, OutputTokens: output})
				start()
			}})
		}
		start()
		start()
		for len(events) > 0 {
			slices.SortStableFunc(events, func(a, b event) int { return a.at.Compare(b.at) })
			e := events[0]
			now, events = e.at, events[1:]
			e.do()
		}
	}
	return moved
}
