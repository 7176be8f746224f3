package scheduler_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestAStandbyKeepsAsMuchRoomAsTheRouterThatItMirrors(t *testing.T) {
	const pause = 3 * time.Second
	active, standby := scheduler.New(scheduler.Options{}), scheduler.New(scheduler.Options{})
	for _, s := range []*scheduler.Scheduler{active, standby} {
		s.SetGates(scheduler.Gates{On: true})
		s.Join(epoch, 1, 200_000)
	}
	now, r := epoch, rand.New(rand.NewPCG(1, 1))
	history := randomIDs(r, 100)
	for range 10 {
		now, history = now.Add(pause), append(history, randomIDs(r, 2)...)
		turn := scheduler.Request{Prompt: blocks(history, 10)}
		active.Finish(now, active.Place(now, turn), scheduler.Outcome{OutputTokens: 100})
		standby.Finish(now, standby.Mirror(now, 1, turn), scheduler.Outcome{OutputTokens: 100})
	}

	reservedAfter := func(s *scheduler.Scheduler, idle time.Duration) int {
		s.Need(now.Add(idle), record.Regular, scheduler.SLO{}, 0, 0)
		return s.Load(1).ReservedTokens
	}
	for idle, kept := range []bool{true, true, true, true, false} {
		idle := time.Duration(idle) * time.Second
		want, got := reservedAfter(active, idle), reservedAfter(standby, idle)
		if got != want || (got > 0) != kept {
			t.Errorf("after %v the standby keeps %d tokens, and the other %d; want the same, and any room kept: %t", idle, got, want, kept)
		}
	}
}
