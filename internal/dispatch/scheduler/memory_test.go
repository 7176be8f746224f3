package scheduler_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
)

func liveBytes() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func randomIDs(r *rand.Rand, count int) []uint64 {
	ids := make([]uint64, count)
	for i := range ids {
		ids[i] = r.Uint64()
	}
	return ids
}

func blocks(ids []uint64, extraTokens int) index.Prompt {
	return index.FromBlocks(nil, ids, len(ids)*index.BlockTokens+extraTokens)
}

func serve(s *scheduler.Scheduler, now time.Time, request scheduler.Request) *scheduler.Lease {
	lease := s.Place(now, request)
	s.FirstToken(now, lease)
	s.Finish(now, lease, scheduler.Outcome{OutputTokens: 100})
	return lease
}

func TestMemoryLevelsOffAndHotPrefixesStillHit(t *testing.T) {
	for name, capacity := range map[string]int{"known capacity": 100_000, "unknown capacity": 0} {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(1, 1))
			empty := liveBytes()
			s := scheduler.New(scheduler.Options{})
			for id := range scheduler.WorkerID(4) {
				s.Join(epoch, id, capacity)
			}
			hot := randomIDs(r, 32)
			serve(s, epoch, scheduler.Request{Prompt: blocks(hot, 10)})
			var hotRequests, hotHits int
			fill := func(times int) {
				for left, i := times*4*s.Load(0).CapacityTokens, 0; left > 0; i++ {
					left -= serve(s, epoch, scheduler.Request{Prompt: blocks(randomIDs(r, 1+r.IntN(100)), 10)}).PromptTokens
					if i%20 == 0 {
						hotRequests++
						if serve(s, epoch, scheduler.Request{Prompt: blocks(slices.Concat(hot, randomIDs(r, 2)), 10)}).MatchedTokens >= 2048 {
							hotHits++
						}
					}
				}
			}
			fill(5)
			full := liveBytes() - empty
			fill(45)
			if hotHits < hotRequests*99/100 {
				t.Errorf("%d of %d requests for the hot prefix hit", hotHits, hotRequests)
			}

			for id := scheduler.WorkerID(100); id < 600; id++ {
				s.Join(epoch, id, capacity)
				for range 20 { // never finished
					s.Place(epoch, scheduler.Request{
						Prompt:   blocks(slices.Concat(hot[:r.IntN(len(hot))], randomIDs(r, 20)), 10),
						Eligible: func(other scheduler.WorkerID) bool { return other == id },
					})
				}
				s.Leave(id)
			}
			if last := liveBytes() - empty; last > full*3/2+100_000 {
				t.Errorf("the scheduler grew from %d bytes when first full to %d", full, last)
			}
			runtime.KeepAlive(s)
		})
	}
}
