package health_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/health"
)

// Each story is a string of steps: f fails, s succeeds and . waits 10 s.
func TestBreakerStories(t *testing.T) {
	options := health.BreakerOptions{FailureThreshold: 3, SuccessThreshold: 2, Pause: 20 * time.Second, Window: 30 * time.Second}
	tests := []struct {
		name, steps    string
		allow, tripped bool
	}{
		{"too few failures", "ff", true, false},
		{"a run of failures trips it", "fff", false, true},
		{"a success ends the run", "ffsff", true, false},
		{"an old run is forgotten", "ff....f", true, false},
		{"the pause ends in a trial", "fff..", true, true},
		{"stragglers do not prolong the pause", "fff.f.", true, true},
		{"stragglers do not reset it", "fffss..", true, true},
		{"one failure on trial trips it again", "fff..sf", false, true},
		{"a late failure on trial still does", "fff......f", false, true},
		{"each trial starts from nothing", "fff..sf..s", true, true},
		{"a run of successes resets it", "fff..ss", true, false},
		{"a reset breaker needs a whole new run", "fff..ssff", true, false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			breaker, now := health.NewBreaker(options), time.Unix(1000, 0)
			for _, step := range test.steps {
				switch step {
				case 'f':
					breaker.Fail(now)
				case 's':
					breaker.Succeed(now)
				default:
					now = now.Add(10 * time.Second)
				}
			}
			if allow, tripped := breaker.Allow(now), breaker.Tripped(); allow != test.allow || tripped != test.tripped {
				t.Errorf("after %q: allow %v, tripped %v; want %v, %v", test.steps, allow, tripped, test.allow, test.tripped)
			}
		})
	}
}

func TestRunsCountTheLatestResultsInARow(t *testing.T) {
	breaker, now := health.NewBreaker(health.BreakerOptions{FailureThreshold: 3}), time.Unix(1000, 0)
	steps := []struct {
		record              func(time.Time)
		failures, successes int
	}{
		{breaker.Succeed, 0, 1}, {breaker.Succeed, 0, 2}, {breaker.Fail, 1, 0}, {breaker.Succeed, 0, 1},
		{breaker.Fail, 1, 0}, {breaker.Fail, 2, 0}, {breaker.Fail, 3, 0},
		{breaker.Fail, 3, 0}, // during the pause
	}
	for i, step := range steps {
		step.record(now)
		if failures, successes := breaker.Runs(); failures != step.failures || successes != step.successes {
			t.Fatalf("step %d: %d failures and %d successes, want %d and %d", i, failures, successes, step.failures, step.successes)
		}
	}
}

func TestDisabledBreakerNeverTrips(t *testing.T) {
	breaker, now := health.NewBreaker(health.BreakerOptions{Disabled: true}), time.Unix(1000, 0)
	for range 100 {
		breaker.Fail(now)
	}
	if !breaker.Allow(now) || breaker.Tripped() {
		t.Error("a disabled breaker tripped")
	}
}

func TestMonitorFollowsTheLatestFullRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		failures, successes := rapid.IntRange(1, 4).Draw(t, "failures"), rapid.IntRange(1, 4).Draw(t, "successes")
		monitor := health.NewMonitor(health.ProbeOptions{FailureThreshold: failures, SuccessThreshold: successes})
		results := rapid.SliceOf(rapid.Bool()).Draw(t, "results")
		endsWith := func(history []bool, n int, result bool) bool {
			return len(history) >= n && !slices.Contains(history[len(history)-n:], !result)
		}
		healthy := true
		for i, passed := range results {
			healthy = endsWith(results[:i+1], successes, true) || (healthy && !endsWith(results[:i+1], failures, false))
			wantWait := time.Second
			if healthy {
				wantWait = time.Minute
			}
			if wait := monitor.Record(passed); monitor.Healthy() != healthy || wait != wantWait {
				t.Fatalf("after %v: healthy %v, wait %v; want %v, %v", results[:i+1], monitor.Healthy(), wait, healthy, wantWait)
			}
		}
	})
}
