package simulate

import (
	"errors"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A worker of this model serves ten of steady's requests a second.
var (
	tenASecond = enginemodel.Model{PoolTokens: 1000, ChunkTokens: 100, MaxRunning: 9, MaxQueued: 1000, PrefillTokenNanos: 1e6}
	noWaiting  = replay.Limits{FirstToken: 101 * time.Millisecond}
)

func steady(rate float64, _ int, _ uint64) (sessions []replay.Session) {
	for i := range 200 {
		start := time.Duration(float64(i) / rate * float64(time.Second))
		sessions = append(sessions, replay.Session{Start: start, Turns: []replay.Turn{turn(1, 92, 1)}})
	}
	return sessions
}

func steadyAt(rate float64) func(int) []replay.Session {
	return func(int) []replay.Session { return steady(rate, 0, 0) }
}

func TestGoodputFindsAKnownCapacity(t *testing.T) {
	fleet := Fleet{Workers: 3, Model: tenASecond, CacheOff: true, Policy: "round_robin"}
	for _, guess := range []float64{0, 0.01, 29, 30, 5000} {
		if got, err := Goodput(t.Context(), steady, fleet, noWaiting, guess); err != nil || got < 30/rateTolerance || got > 30.01 {
			t.Errorf("from %v: goodput %v, %v; want 30", guess, got, err)
		}
	}
}

func TestWorkersNeededFindsAKnownNumber(t *testing.T) {
	for rate, want := range map[float64]int{9: 1, 45: 5, 125: 13} {
		fleet := Fleet{Model: tenASecond, CacheOff: true, Policy: "round_robin"}
		if got, err := WorkersNeeded(t.Context(), steadyAt(rate), fleet, noWaiting); got != want || err != nil {
			t.Errorf("%v a second need %d workers, %v; want %d", rate, got, err, want)
		}
	}
}

func TestALargerFleetIsTriedOnALongerRun(t *testing.T) {
	// In a run of 20 requests, 3 workers fall less than this far behind.
	patient := replay.Limits{FirstToken: 450 * time.Millisecond}
	fleet := Fleet{Workers: 1, Model: tenASecond, CacheOff: true, Policy: "round_robin"}
	growing := func(workers int) []replay.Session { return steady(50, 0, 0)[:min(200, 20*workers*workers)] }
	short := func(int) []replay.Session { return growing(1) }
	if got, err := WorkersNeeded(t.Context(), short, fleet, patient); got != 3 || err != nil {
		t.Errorf("a short run needs %d workers, %v; want 3", got, err)
	}
	if got, err := WorkersNeeded(t.Context(), growing, fleet, patient); got != 5 || err != nil {
		t.Errorf("a growing run needs %d workers, %v; want 5", got, err)
	}
}

func TestSearchesSayWhenThereIsNoAnswer(t *testing.T) {
	fleet := Fleet{Model: tenASecond, CacheOff: true}
	impossible, trivial := replay.Limits{FirstToken: time.Millisecond}, replay.Limits{FirstToken: time.Hour}
	if _, err := Goodput(t.Context(), steady, fleet, impossible, 0); !errors.Is(err, ErrUnreachable) {
		t.Errorf("an impossible goal: %v", err)
	}
	if _, err := WorkersNeeded(t.Context(), steadyAt(1), fleet, impossible); !errors.Is(err, ErrUnreachable) {
		t.Errorf("workers for an impossible goal: %v", err)
	}
	if _, err := Goodput(t.Context(), steady, fleet, trivial, 0); !errors.Is(err, ErrTooShort) {
		t.Errorf("a trivial goal: %v", err)
	}
}

func TestStoppingEarlyChangesNoVerdict(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		sessions := append(drawSessions(rt), steady(1, 0, 0)[0])
		fleet := Fleet{Workers: 2}.For(replay.Workload{PoolTokens: 4000})
		limit := time.Duration(rapid.IntRange(1, 500).Draw(rt, "limit")) * time.Millisecond
		goal := replay.Limits{FirstToken: limit}
		met := 0
		for _, result := range mustRun(t, sessions, fleet) {
			if goal.Met(&result) {
				met++
			}
		}
		if got, err := Meets(t.Context(), sessions, fleet, goal); err != nil || got != (10*met >= 9*replay.CountRequests(sessions)) {
			rt.Fatalf("Meets = %t, %v with %d of %d within the limits", got, err, met, replay.CountRequests(sessions))
		}
	})
}
