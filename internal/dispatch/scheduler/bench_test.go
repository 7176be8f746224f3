package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

// BenchmarkPlace places the next turn of a 64k-token chat on workers that are
// full of such chats, and busy. ns/op covers a request's whole life, building
// its prompt from block ids included; the percentiles are of Place alone.
func BenchmarkPlace(b *testing.B) {
	for _, size := range []struct{ workers, turns int }{{64, 32}, {64, 250}, {8, 32}, {1024, 32}} {
		b.Run(fmt.Sprintf("workers=%d/turns=%d", size.workers, size.turns), func(b *testing.B) {
			const systemBlocks, chatBlocks = 24, 1000
			r := rand.New(rand.NewPCG(1, 1))
			s, now := scheduler.New(scheduler.Options{}), epoch
			system := randomIDs(r, systemBlocks)
			var chats [][]uint64
			for id := range scheduler.WorkerID(size.workers) {
				s.Join(now, id, roomyPool)
				here := func(other scheduler.WorkerID) bool { return other == id }
				serve(s, now, scheduler.Request{Prompt: blocks(randomIDs(r, 4000), 0), Eligible: here}) // evicted by the chats
				for range 4 {
					chat := slices.Concat(system, randomIDs(r, chatBlocks))
					for turn := 1; turn <= size.turns; turn++ {
						prompt := blocks(chat[:systemBlocks+chatBlocks*turn/size.turns], 10)
						serve(s, now, scheduler.Request{Prompt: prompt, QuotesAnswer: turn > 1, Eligible: here})
					}
					chats = append(chats, chat)
				}
				s.FirstToken(now, s.Place(now, scheduler.Request{Stream: true, Eligible: here}))
			}

			var placing []time.Duration
			var matched, prompted int
			everyone := func(scheduler.WorkerID) bool { return true }
			ids := make([]uint64, 0, systemBlocks+chatBlocks+4)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				now = now.Add(time.Millisecond)
				ids = append(append(ids[:0], chats[i%len(chats)]...), r.Uint64(), 1, 2, 3)
				request := scheduler.Request{Prompt: blocks(ids, 10), Stream: true, QuotesAnswer: true, Eligible: everyone}
				start := time.Now()
				lease := s.Place(now, request)
				placing = append(placing, time.Since(start))
				s.FirstToken(now, lease)
				s.Finish(now, lease, scheduler.Outcome{OutputTokens: 100})
				matched, prompted = matched+lease.MatchedTokens, prompted+lease.PromptTokens
			}
			slices.Sort(placing)
			b.ReportMetric(float64(placing[b.N/2]), "place-p50-ns")
			b.ReportMetric(float64(placing[b.N*9/10]), "place-p90-ns")
			b.ReportMetric(100*float64(matched)/float64(prompted), "%matched")
		})
	}
}
