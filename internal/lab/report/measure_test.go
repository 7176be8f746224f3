package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// hundred is 100 requests, due a second apart. The nth waits n×step for the
// first of 11 tokens, and 20 ms for each of the others. From the 51st on, 800
// of the 1,000 prompt tokens are cached. Worker b gets every fourth.
func hundred(step time.Duration) []replay.Result {
	results := make([]replay.Result, 100)
	for i := range results {
		wait := time.Duration(i+1) * step
		results[i] = replay.Result{
			Due: time.Duration(i) * time.Second, FirstToken: wait, Latency: wait + 200*time.Millisecond,
			PromptTokens: 1000, CachedTokens: i / 50 * 800, OutputTokens: 11, CacheReported: true,
			Worker: []string{"http://a", "http://a", "http://a", "http://b"}[i%4],
		}
	}
	return results
}

const step = 8 * time.Millisecond // makes the run last 100 s, with an answer every 1.008 s

func setup(name string) Setup {
	return Setup{
		Name: name, Workload: "rag", Kind: Simulated, Workers: 4, Rate: 1, Seed: 1,
		Limits:        replay.Limits{FirstToken: 600 * time.Millisecond, PerToken: 50 * time.Millisecond},
		PooledHitRate: 0.5, GPUs: 8, GPUHourCost: 4.5,
	}
}

func changed(results []replay.Result, change func(i int, result *replay.Result)) []replay.Result {
	for i := range results {
		change(i, &results[i])
	}
	return results
}

func failing(n int) []replay.Result {
	return changed(hundred(step), func(i int, result *replay.Result) {
		if i < n {
			result.Err = &replay.StatusError{Status: 503, Message: "cannot serve: my secret prompt"}
		}
	})
}

func TestFigures(t *testing.T) {
	results := hundred(step)
	slices.Reverse(results)
	run := Measure(results, setup("a"))
	for name, figures := range map[string][2]Figure{
		"first token p50": {run.FirstToken.P50, 0.4},
		"first token p95": {run.FirstToken.P95, 0.76},
		"first token p99": {run.FirstToken.P99, 0.792},
		"first token p1":  {run.FirstToken.Curve[0], 0.008},
		"per token p95":   {run.PerToken.P95, 0.02},
		"end to end p50":  {run.EndToEnd.P50, 0.6},
		"seconds":         {run.Seconds, 100},
		"requests/s":      {run.RequestsPerSecond, 0.99206},
		"tokens/s":        {run.OutputTokensPerSecond, 10.913},
		"within limits":   {run.WithinLimits, 0.75},
		"hit rate":        {run.HitRate, 0.4},
		"pooled":          {run.PooledHitRate, 0.5},
		"cost":            {measured(float64(run.CostPerRequest())), 0.01008},
	} {
		if figures[0] != figures[1] {
			t.Errorf("%s = %v, want %v", name, figures[0], figures[1])
		}
	}
	if !slices.Equal(run.Load.Requests, []int{75, 25}) || !slices.Equal(run.Load.UncachedTokens, []int{45_400, 14_600}) {
		t.Errorf("load = %+v", run.Load)
	}
	if run.Failed != 0 || run.Behind {
		t.Errorf("a clean run has %d failures, behind %t", run.Failed, run.Behind)
	}
}

func TestFailuresNeverImproveAFigure(t *testing.T) {
	run := Measure(failing(3), setup("a"))
	// The three fastest failed, and now rank last.
	if got := run.FirstToken; got.P50 != 0.424 || got.P95 != 0.784 || got.P99 != failed {
		t.Errorf("first token = %v, %v, %v", got.P50, got.P95, got.P99)
	}
	if run.WithinLimits != 0.72 || !maps.Equal(run.Failures, map[string]int{"status 503": 3}) {
		t.Errorf("within limits %v, failures %v", run.WithinLimits, run.Failures)
	}

	all := Measure(failing(100), setup("a"))
	if all.FirstToken.P50 != failed || all.WithinLimits != 0 || all.HitRate.Known() || all.CostPerRequest().Known() {
		t.Errorf("a run with no answers = %+v", all)
	}
}

func TestThroughput(t *testing.T) {
	straggler := hundred(step)
	straggler[99].Latency = time.Hour
	for _, test := range []struct {
		name    string
		results []replay.Result
		want    Figure
	}{
		{"one long answer does not set it", straggler, 0.99206},
		{"failures do not count", failing(50), 0.49603},
		{"a few requests count in full", hundred(0)[:2], 1.6667},
	} {
		if got := Measure(test.results, setup("a")).RequestsPerSecond; got != test.want {
			t.Errorf("%s: %v requests/s, want %v", test.name, got, test.want)
		}
	}
}

func TestUnsentRequestsAreMisses(t *testing.T) {
	s := setup("a")
	s.Sessions = []replay.Session{{Turns: make([]replay.Turn, 150)}}
	run := Measure(hundred(step), s)
	if run.Requests != 150 || run.Failures["never sent"] != 50 || run.WithinLimits != 0.5 || run.EndToEnd.P95 != failed {
		t.Errorf("run = %+v", run)
	}
}

func TestWhatWasNotMeasuredIsUnknown(t *testing.T) {
	silent := changed(hundred(step), func(_ int, r *replay.Result) {
		*r = replay.Result{Due: r.Due, FirstToken: r.FirstToken, Latency: r.Latency}
	})
	for _, results := range [][]replay.Result{silent, nil} {
		run := Measure(results, Setup{Name: "a", Workload: "w", Kind: Real})
		for i, figure := range []Figure{run.HitRate, run.PooledHitRate, run.WithinLimits, run.PerToken.P50, run.OutputTokensPerSecond, run.CostPerRequest()} {
			if !math.IsNaN(float64(figure)) {
				t.Errorf("with %d results, figure %d = %v", len(results), i, figure)
			}
		}
	}
}

func TestACountLeftOutIsAMiss(t *testing.T) {
	results := changed(hundred(step), func(_ int, r *replay.Result) { r.CacheReported = r.CachedTokens > 0 })
	if got := Measure(results, setup("a")).HitRate; got != 0.4 {
		t.Errorf("hit rate = %v, want 0.4", got)
	}
}

func TestBehindAndOverloaded(t *testing.T) {
	late := func(n int) []replay.Result {
		return changed(hundred(step), func(i int, r *replay.Result) {
			if i < n {
				r.Lag = time.Second
			}
		})
	}
	tests := []struct {
		name               string
		results            []replay.Result
		behind, overloaded bool
	}{
		{"a few late sends", late(5), false, false},
		{"many late sends", late(6), true, false},
		{"waits grow past the limit", hundred(time.Second), false, true},
		{"waits are long but level", changed(hundred(step), func(_ int, r *replay.Result) { r.FirstToken, r.Latency = time.Minute, time.Minute }), false, false},
	}
	for _, test := range tests {
		s := setup("a")
		s.Limits.FirstToken = 2 * time.Second
		if run := Measure(test.results, s); run.Behind != test.behind || run.Overloaded != test.overloaded {
			t.Errorf("%s: behind %t, overloaded %t", test.name, run.Behind, run.Overloaded)
		}
	}
}

func TestALongRunStaysSmall(t *testing.T) {
	results := changed(make([]replay.Result, 60_000), func(i int, r *replay.Result) {
		*r = replay.Result{Due: time.Duration(i) * time.Second, PromptTokens: 10, CachedTokens: i / 30_000 * 9, CacheReported: true, Worker: strconv.Itoa(i % 1024)}
	})
	run := Measure(results, setup("a"))
	if want := slices.Concat(make([]Figure, 30), slices.Repeat([]Figure{0.9}, 30)); !slices.Equal(run.Timeline.HitRate, want) {
		t.Errorf("timeline = %v", run.Timeline.HitRate)
	}
	if size := len(stored(t, File{Runs: []Run{run}})); size > 15_000 {
		t.Errorf("the file has %d bytes", size)
	}
}

func TestFailureCauses(t *testing.T) {
	for want, err := range map[string]error{
		"status 429":                   &replay.StatusError{Status: 429, Message: "stream aborted"},
		"error event in the stream":    errors.New(`error event: "a prompt"`),
		"timed out":                    fmt.Errorf("reading the stream: %w", context.DeadlineExceeded),
		"connection refused":           fmt.Errorf("dial: %w", syscall.ECONNREFUSED),
		"connection failed":            io.EOF,
		"broken stream":                errors.New("the stream ended before the answer did"),
		"too long for a worker's pool": enginemodel.ErrTooLong,
		"a worker's queue was full":    enginemodel.ErrQueueFull,
		"other error":                  errors.New("a prompt"),
	} {
		if got := failureCause(err); got != want {
			t.Errorf("failureCause(%v) = %q, want %q", err, got, want)
		}
	}
}
