package contest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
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
	f, stop, err := job{workload: &workload{schedule: schedule{workers: 1, speed: 1}}, contender: ours}.startWorkers(t.Context(), vocabulary)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()

	sessions := []replay.Session{chatOf(0, time.Millisecond, 2*time.Hour), chatOf(time.Millisecond), chatOf(3 * time.Hour)}
	results, err := playUntil(t.Context(), ours.client("", f.urls[0], f), sessions, time.Hour, time.Hour)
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
	results, err := playUntil(t.Context(), ours.client("", stalled.URL, fleet{speed: 100}), []replay.Session{chatOf(0, 0)}, time.Second, time.Second)
	if err != nil || len(results) != 1 || !errors.Is(results[0].Err, errUnanswered) {
		t.Errorf("got %+v (%v), want one unanswered request", results, err)
	}
}

func TestTimersFollowTheSpeedUnlessSet(t *testing.T) {
	smg, err := parseContender(`smg --eviction-interval-secs 7 --more {"a":<3e-3s>,"b":<60s>}`)
	if err != nil {
		t.Fatal(err)
	}
	got := strings.Join(smg.arguments(rag, fleet{speed: 30}), " ")
	if want := `--load-monitor-interval 1 --worker-warmup-secs 2 --eviction-interval-secs 7 --more {"a":0.0001,"b":2}`; got != want {
		t.Errorf("arguments = %s, want %s", got, want)
	}
	if got := strings.Join(ours.arguments(swe, fleet{speed: 20}), " "); got != "--max-hold-secs 15" {
		t.Errorf("warmpath's arguments = %s, want only its longest hold, scaled", got)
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
	s := new(suite)
	s.Runs = []report.Run{
		runWith(ours.name, 1, 0.90, 1), runWith(ours.name, 2, 0.80, 3), runWith(ours.name, 3, 0, 100),
		runWith(baseline.name, 2, 0.85, 4), runWith(baseline.name, 1, 0.94, 2),
		runWith("sglang_router tuned", 1, 0.91, 1), runWith("sglang_router tuned", 2, 0.82, 1),
		runWith("smg tuned", 1, 0.91, 1), runWith("smg tuned", 2, 0.78, 1),
		late,
	}
	var out strings.Builder
	s.printTargets(&harness.Page{Writer: &out}, rag)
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

// fakeRuns has the contest's flags and file, and makes the runs that these lack.
type fakeRuns struct {
	suite
	made []string
}

func (f *fakeRuns) Measure(_ context.Context, file *harness.File) error {
	if err := f.open(file, ""); err != nil {
		return err
	}
	for _, name := range []string{"a", "late", "c"} {
		if f.lacks(report.Case{Name: name, Workload: rag, Seed: 1}) {
			run := runWith(name, 1, 1, 1)
			run.Behind, f.made = name == "late", append(f.made, name)
			if err := f.add(run); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestResumingKeepsOnlyGoodRuns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	for _, test := range []struct{ args, made string }{
		{"--resume", "a late c"},
		{"", "a late c"},
		{"--resume", "late"},
		{"--resume --again c", "late c"},
		{"--resume --again c --only c", "c"},
	} {
		f := &fakeRuns{suite: suite{parallel: 1}}
		err := harness.Run(t.Context(), "contest", "", f, append(strings.Fields(test.args), "--output", path), io.Discard)
		if made := strings.Join(f.made, " "); err != nil || made != test.made {
			t.Errorf("with %q, made %q (%v), want %q", test.args, made, err, test.made)
		}
	}
}
