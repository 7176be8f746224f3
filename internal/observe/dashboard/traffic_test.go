package dashboard

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/observe/record"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func served(at time.Duration, worker string, prompt, predicted, cached int) *record.Request {
	return &record.Request{
		Arrived: start.Add(at), Attempts: []record.Attempt{{Worker: worker}}, PromptTokens: prompt, MatchedTokens: predicted,
		Usage: record.Usage{PromptTokens: prompt, CachedTokens: cached, CacheReported: true},
	}
}

func TestPercentilesAreCloseToTheTruth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Int64Range(int64(128*time.Microsecond), int64(4*time.Hour)), 1, 300).Draw(t, "durations")
		var h durations
		for _, d := range samples {
			h.add(time.Duration(d))
		}
		slices.Sort(samples)
		got := h.percentiles()
		for percent, got := range map[int]float64{50: got.P50, 95: got.P95, 99: got.P99} {
			want := time.Duration(samples[(len(samples)*percent+99)/100-1]).Seconds()
			if math.Abs(got-want) > 0.045*want {
				t.Fatalf("p%d = %v, want about %v", percent, got, want)
			}
		}
	})
}

func TestHistogramTakesAnyDuration(t *testing.T) {
	var h durations
	h.add(-time.Second)
	h.add(math.MaxInt64)
	if got := h.percentiles(); got.P50 > 1e-4 || got.P99 < 4*3600 {
		t.Errorf("got %+v", got)
	}
}

func TestEachPointHoldsTheRequestsOfItsTime(t *testing.T) {
	gaps := rapid.SampledFrom([]time.Duration{0, time.Millisecond, 4 * time.Second, step, time.Minute, 14 * time.Minute, time.Hour - step, time.Hour})
	rapid.Check(t, func(t *rapid.T) {
		traffic, now := NewTraffic(start), time.Duration(0)
		var ends []time.Time
		for _, gap := range rapid.SliceOfN(gaps, 0, 30).Draw(t, "gaps") {
			now += gap
			traffic.Observe(served(now, "w", 100, 0, 0))
			ends = append(ends, start.Add(now))
		}
		now += gaps.Draw(t, "wait")
		window := rapid.SampledFrom([]time.Duration{5 * time.Minute, 15 * time.Minute, time.Hour}).Draw(t, "window")
		points, total := traffic.series(start.Add(now), window)
		if len(points) == 0 || len(points) > seriesPoints || total.Secs > window.Seconds() || total.Secs < min(now, window-window/seriesPoints).Seconds() {
			t.Fatalf("%d points cover %v s", len(points), total.Secs)
		}
		for i, point := range append(points, total) {
			from, want := point.End.Add(-time.Duration(math.Round(point.Secs*1000))*time.Millisecond), 0
			for _, end := range ends {
				if !end.Before(from) && (end.Before(point.End) || i >= len(points)-1) {
					want++
				}
			}
			if point.Requests != want {
				t.Fatalf("point %d of %d has %d requests, want %d", i, len(points), point.Requests, want)
			}
		}
	})
}

func TestHitRates(t *testing.T) {
	silent, batch, refused := served(0, "w", 1000, 900, 0), served(0, "w", 100, 0, 0), served(0, "w", 100, 100, 0)
	silent.Usage.CacheReported = false
	batch.Batch, batch.Usage.PromptTokens, batch.Usage.CachedTokens = true, 400, 100
	refused.Usage = record.Usage{}
	tests := []struct {
		name     string
		requests []*record.Request
		want     hitRates
	}{
		{"are weighted by tokens", []*record.Request{served(0, "w", 100, 100, 50), served(0, "w", 300, 100, 50)}, hitRates{new(0.25), new(0.5)}},
		{"are only predicted without reports", []*record.Request{silent}, hitRates{nil, new(0.9)}},
		{"take the prediction for a reply with no count", []*record.Request{silent, served(0, "w", 1000, 200, 100)}, hitRates{new(0.5), new(0.55)}},
		{"see no error in a batch", []*record.Request{batch}, hitRates{new(0.25), new(0.25)}},
		{"leave out what was not served", []*record.Request{refused}, hitRates{}},
		{"stay within 1 whatever a worker says", []*record.Request{served(0, "w", 100, 0, math.MaxInt)}, hitRates{new(1.0), new(0.0)}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			traffic := NewTraffic(start)
			for _, request := range test.requests {
				traffic.Observe(request)
			}
			if _, total := traffic.series(start, time.Hour); !reflect.DeepEqual(total.HitRate, test.want) {
				t.Errorf("got %+v", traffic.sum(0, 0).hits)
			}
		})
	}
}

func TestFailuresHaveNoLatencyAndAClientThatLeavesIsNone(t *testing.T) {
	traffic := NewTraffic(start)
	for _, failure := range []record.Failure{record.FailureClientGone, record.FailureAborted, record.FailureNoWorkers} {
		traffic.Observe(&record.Request{Arrived: start, Duration: time.Second, Failure: failure})
	}
	if _, total := traffic.series(start.Add(time.Second), time.Hour); total.Requests != 3 || total.Failed != 1 || total.Latency != nil {
		t.Errorf("got %+v", total)
	}
}

func TestEachWorkerIsCreditedWithItsOwnPart(t *testing.T) {
	request := served(0, "", 100, 50, 50)
	request.TimeToFirstToken = 3 * time.Second
	request.Attempts = []record.Attempt{
		{Worker: "broken", Verdict: record.VerdictFault},
		{Worker: "decode", Began: 2 * time.Second, Prefill: &record.Attempt{Worker: "prefill", Began: 2 * time.Second}},
	}
	traffic := NewTraffic(start)
	traffic.ObserveFirstToken(request)
	traffic.Observe(request)
	for worker, want := range map[string]workerTally{
		"broken":  {attempts: 1, faults: 1},
		"decode":  {attempts: 1},
		"prefill": {attempts: 1, hits: hits{reported: ratio{50, 100}, checked: ratio{50, 100}}, firstToken: ratio{1, 1}},
	} {
		if got := traffic.lastMinute(worker, start.Add(time.Minute-1)); got != want {
			t.Errorf("%s: got %+v, want %+v", worker, got, want)
		}
		if got := traffic.lastMinute(worker, start.Add(time.Minute)); got != (workerTally{}) {
			t.Errorf("%s after a minute: got %+v", worker, got)
		}
	}
}

func TestWorkersAreBoundedAndForgotten(t *testing.T) {
	traffic := NewTraffic(start)
	for i := range maxWorkers + 10 {
		traffic.Observe(served(0, strconv.Itoa(i), 1, 0, 0))
	}
	if len(traffic.workers) != maxWorkers {
		t.Errorf("%d workers are kept", len(traffic.workers))
	}
	traffic.Observe(served(time.Minute, "new", 1, 0, 0))
	if len(traffic.workers) != 1 || traffic.lastMinute("new", start.Add(time.Minute)).attempts != 1 {
		t.Errorf("%d workers are kept a minute later", len(traffic.workers))
	}
}

func BenchmarkObserve(b *testing.B) {
	traffic, request := NewTraffic(start), served(0, "http://10.0.0.1:30000", 4000, 2000, 2000)
	request.TimeToFirstToken, request.Duration = time.Second/10, time.Second
	b.ReportAllocs()
	for b.Loop() {
		traffic.ObserveFirstToken(request)
		traffic.Observe(request)
	}
}

func BenchmarkOverviewOfAnHour(b *testing.B) {
	traffic, snapshot := NewTraffic(start), record.Snapshot{Workers: make([]record.Worker, 256)}
	for at := time.Duration(0); at < time.Hour; at += step {
		traffic.Observe(served(at, "", 4000, 2000, 2000))
	}
	route := Overview{Traffic: traffic}
	for b.Loop() {
		route.describe(&snapshot, start.Add(time.Hour), time.Hour)
	}
}
