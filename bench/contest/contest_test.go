//go:build linux

package main

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

func chatOf(start time.Duration, pauses ...time.Duration) replay.Session {
	session := replay.Session{Workload: "w", Start: start}
	for i, pause := range append([]time.Duration{0}, pauses...) {
		session.Turns = append(session.Turns, replay.Turn{Pause: pause, Input: replay.Segment{ID: uint64(i), Tokens: 5}, OutputTokens: 2})
	}
	return session
}

func TestARunEndsWithItsLastMeasuredAnswer(t *testing.T) {
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	defer vocabulary.Close()
	fleet, err := startFleet(vocabulary, 1, false)
	if err != nil {
		t.Fatal(err)
	}
	defer fleet.stop()

	sessions := []replay.Session{chatOf(0, time.Millisecond, 2*time.Hour), chatOf(time.Millisecond), chatOf(3 * time.Hour)}
	results, err := playUntil(t.Context(), replay.Driver{URL: fleet.urls[0], Speed: 1}, sessions, time.Hour, time.Hour)
	if summary := replay.Summarize(results); err != nil || summary.Requests != 3 || summary.Failed != 0 || results[0].Workload != "w" {
		t.Errorf("got %+v (%v), want the three requests due in the first hour", results, err)
	}
}

func TestAnUnansweredRequestCountsAsFailed(t *testing.T) {
	stalled := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // or the server would not see the client leave
		<-r.Context().Done()
	}))
	defer stalled.Close()
	results, err := playUntil(t.Context(), replay.Driver{URL: stalled.URL, Speed: 100}, []replay.Session{chatOf(0, 0)}, time.Second, time.Second)
	if err != nil || len(results) != 1 || !errors.Is(results[0].Err, errUnanswered) {
		t.Errorf("got %+v (%v), want one unanswered request", results, err)
	}
}

func TestTimersFollowTheSpeedUnlessSet(t *testing.T) {
	got := strings.Join(smg.arguments([]string{"--eviction-interval-secs", "7"}, 30, ""), " ")
	if want := "--load-monitor-interval 1 --worker-warmup-secs 2 --eviction-interval-secs 7"; !strings.HasSuffix(got, "autoload "+want) {
		t.Errorf("arguments = %s, want them to end in %s", got, want)
	}
}

func runWith(name string, seed uint64, within, p95 report.Figure) report.Run {
	run := report.Measure(nil, report.Setup{Name: name, Workload: rag, Kind: report.SimulatedWorkers, Seed: seed})
	run.WithinLimits, run.FirstToken.P95, run.HitRate = within, p95, 0.5
	return run
}

func TestTargetsAreJudgedSeedBySeed(t *testing.T) {
	late := runWith(simulatedName, 2, 1, 2)
	late.Behind = true
	file := &report.File{Runs: []report.Run{
		runWith(ours.name, 1, 0.90, 1), runWith(ours.name, 2, 0.80, 3), runWith(ours.name, 3, 0, 100),
		runWith(baseline.name, 2, 0.85, 4), runWith(baseline.name, 1, 0.94, 2),
		runWith("sglang_router tuned", 1, 0.91, 1), runWith("sglang_router tuned", 2, 0.82, 1),
		runWith("smg tuned", 1, 0.91, 1), runWith("smg tuned", 2, 0.78, 1),
		late,
	}}
	var out strings.Builder
	writeTargets(&out, file, &event{name: rag, targetRatio: 0.8})
	for _, want := range []string{
		"| ≤ 0.8 | 0.62 (0.50 to 0.75) | met |",
		"sglang_router tuned | rag | ≥ 0, within the spread | -1.5 pt (-2.0 pt to -1.0 pt) | **missed** |",
		"smg tuned | rag | ≥ 0, within the spread | +0.5 pt (-1.0 pt to +2.0 pt) | met |",
		"vllm-router tuned | rag | ≥ 0, within the spread |  | not run |",
		"− sglang_router | rag | ≥ 0, within the spread | -4.5 pt",
		"| 1.50 | **missed**, but a run did not keep up |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
}

func TestResumingKeepsOnlyGoodRuns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	saved, err := openResults(options{output: path, resume: true}, "")
	if err != nil {
		t.Fatal(err)
	}
	late := runWith("b", 1, 1, 1)
	late.Behind = true
	if err := errors.Join(saved.add(runWith("a", 1, 1, 1)), saved.add(late), saved.add(runWith("c", 1, 1, 1))); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		options options
		want    []string
	}{
		{options{output: path}, nil},
		{options{output: path, resume: true}, []string{"a", "c"}},
		{options{output: path, resume: true, again: "c"}, []string{"a"}},
	} {
		opened, err := openResults(test.options, "")
		if err != nil {
			t.Fatal(err)
		}
		kept := slices.DeleteFunc([]string{"a", "b", "c"}, func(name string) bool { return !opened.has(name, rag, 1) })
		if !slices.Equal(kept, test.want) {
			t.Errorf("with %+v, kept %v, want %v", test.options, kept, test.want)
		}
	}
}
