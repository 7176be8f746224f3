package replay

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEveryWorkloadComesAtItsRateAndLength(t *testing.T) {
	for _, name := range WorkloadNames() {
		workload, err := Lookup(strings.ToUpper(name))
		if err != nil || workload.Limits == (Limits{}) || workload.Summary == "" {
			t.Fatalf("Lookup(%q) = %+v, %v", name, workload, err)
		}
		sessions := workload.Traffic(0)(10, 4, 1)
		if got := CountRequests(sessions); got != workload.Requests/2 || !slices.IsSortedFunc(sessions, byStart) {
			t.Errorf("%s has %d requests on 4 workers, want %d in order", name, got, workload.Requests/2)
		}
		near(t, name+"'s rate", Rate(sessions), 10, 0.15)
	}
}

func TestLookupListsTheWorkloads(t *testing.T) {
	if _, err := Lookup("ragg"); err == nil || !strings.Contains(err.Error(), "agents, rag, mixed") {
		t.Errorf("got %v", err)
	}
}

func TestTheRateChangesOnlyTheStarts(t *testing.T) {
	generated := Agents().Traffic(500)
	for _, traffic := range []Traffic{generated, Scaled(generated(3, 8, 2))} {
		slow, fast := traffic(1, 8, 1), traffic(4, 8, 1)
		near(t, "speed-up", Rate(fast)/Rate(slow), 4, 1e-6)
		for i := range slow {
			slow[i].Start = fast[i].Start
		}
		if !reflect.DeepEqual(slow, fast) {
			t.Error("two rates gave different requests")
		}
	}
}

func startingAt(starts ...time.Duration) (sessions []Session) {
	for i, start := range starts {
		sessions = append(sessions, Session{Start: start * time.Second, Turns: []Turn{{OutputTokens: i}}})
	}
	return sessions
}

func TestScaledKeepsExactTimesAndSpreadsCoarseOnes(t *testing.T) {
	exact := startingAt(0, 1, 1, 7, 20)
	if got := Scaled(exact)(0, 8, 1); !reflect.DeepEqual(got, exact) {
		t.Errorf("exact times became %v", got)
	}

	coarse := startingAt(0, 0, 0, 3, 3, 3, 6, 6, 30, 30)
	spread := Scaled(coarse)(0, 8, 1)
	for i, session := range spread {
		delay := session.Start - coarse[session.Turns[0].OutputTokens].Start
		if delay < 0 || delay >= 3*time.Second || i > 0 && session.Start <= spread[i-1].Start {
			t.Fatalf("coarse times became %v", spread)
		}
	}
}

func TestScaledGivesTimesToAFileWithNone(t *testing.T) {
	near(t, "rate", Rate(Scaled(startingAt(make([]time.Duration, 2000)...))(5, 8, 1)), 5, 0.1)
}

func TestLimits(t *testing.T) {
	limits := Limits{FirstToken: time.Second, PerToken: 50 * time.Millisecond}
	tests := []struct {
		name   string
		limits Limits
		result Result
		met    bool
	}{
		{"on both limits", limits, Result{FirstToken: time.Second, Latency: 2 * time.Second, OutputTokens: 21}, true},
		{"a late first token", limits, Result{FirstToken: time.Second + 1, Latency: 2 * time.Second, OutputTokens: 99}, false},
		{"slow tokens", limits, Result{FirstToken: time.Second, Latency: 2 * time.Second, OutputTokens: 20}, false},
		{"one token has no gaps", limits, Result{Latency: time.Minute, OutputTokens: 1}, true},
		{"a failure", limits, Result{Err: errors.New("refused")}, false},
		{"no limits", Limits{}, Result{FirstToken: time.Hour, Latency: 2 * time.Hour, OutputTokens: 2}, true},
	}
	for _, test := range tests {
		if got := test.limits.Met(&test.result); got != test.met {
			t.Errorf("%s: Met = %t", test.name, got)
		}
	}
}

func TestARunIsTooShortIfItsSessionsOutlastTheirStarts(t *testing.T) {
	for rate, want := range map[float64]bool{12: false, 100: true} {
		if got := TooShort(Agents().Traffic(0)(rate, ReferenceWorkers, 1)); got != want {
			t.Errorf("at %v a second, TooShort = %t", rate, got)
		}
	}
}
