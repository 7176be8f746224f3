package diagnosis

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func healthy(count int, changes ...func(*record.Worker)) (workers []record.Worker) {
	for i := range count {
		workers = append(workers, record.Worker{URL: workerName(i), Model: "m", Status: record.WorkerHealthy, CapacityTokens: 10_000})
		if i < len(changes) {
			changes[i](&workers[i])
		}
	}
	return workers
}

func kindsOf(v Verdict) (kinds []TroubleKind) {
	for _, t := range v.Troubles {
		kinds = append(kinds, t.Kind)
	}
	return kinds
}

// A sender ends one request after each pause. Left as they are, they are quick hits.
type sender struct {
	Analyzer
	now time.Time
}

func (s *sender) send(count int, pause time.Duration, change func(*compared)) {
	for range count {
		s.now = s.now.Add(pause)
		r := served(func(r *compared) {
			r.Arrived, r.TimeToFirstToken, r.Attempts[0].Worker = s.now.Add(-time.Second), 10*time.Millisecond, "w1"
			r.SeenTokens, r.MatchedTokens, r.LongestMatch, r.Usage.CachedTokens, r.Usage.OutputTokens = 1000, 1000, 1000, 1000, 80
			change(r)
		})
		if r.Failure == "" {
			s.observe(r)
		} else {
			s.Observe(&r.Request)
		}
	}
}

func calm(*compared) {}

func failed(failure record.Failure, status int) func(*compared) {
	return func(r *compared) { r.Failure, r.TimeToFirstToken, r.Attempts[0].Status = failure, 0, status }
}

func retried(r *compared) {
	r.Attempts = []record.Attempt{{Worker: "w0", Status: 503, Error: "answered 503"}, {Worker: "w1"}}
}

func evictedWhole(r *compared) { r.MatchedTokens, r.LongestMatch, r.Usage.CachedTokens = 0, 0, 0 }

func TestATroubleShowsAndClearsAfterCalmTraffic(t *testing.T) {
	for want, trouble := range map[TroubleKind]func(*compared){
		QueueFull: failed(record.FailureQueueFull, 0), Failures: failed(record.FailureStreamCut, 0), RateLimited: failed(record.FailureTenantLimit, 0),
		WorkersRefusing: retried, Thrashing: evictedWhole,
	} {
		for _, perSecond := range []int{1, 20} {
			s, pause := &sender{now: epoch}, time.Second/time.Duration(perSecond)
			expect := func(when string, level Level, kinds ...TroubleKind) {
				d := s.Examine(s.now, healthy(2))
				if (d.Verdict.Level == Troubled) != (level == Troubled) || level == Fine && d.Verdict.Level != Fine ||
					!slices.Equal(kindsOf(d.Verdict), kinds) || level == Troubled && (d.Bottleneck.Kind == None || d.Verdict.Advice == "") {
					t.Errorf("%s at %d a second, %s: got %+v beside %+v", want, perSecond, when, d.Verdict, d.Bottleneck)
				}
			}
			s.send(240*perSecond, pause, calm)
			expect("before", Fine)
			s.send(8*perSecond, pause, trouble)
			expect("after 8 s", Troubled, want)
			s.send(60*perSecond, pause, trouble)
			expect("after a minute", Troubled, want)
			s.send(11*perSecond, pause, calm)
			expect("11 s after its end", Improvable)
		}
	}
}

func TestFailuresInLightTrafficAreNamed(t *testing.T) {
	s := &sender{now: epoch}
	s.send(20, 15*time.Second, calm)
	s.send(3, 15*time.Second, failed(record.FailureWorkerError, 500))
	for _, tt := range []struct {
		after time.Duration
		want  []TroubleKind
	}{{0, []TroubleKind{Failures}}, {14 * time.Second, []TroubleKind{Failures}}, {time.Minute, nil}} {
		if v := s.Examine(s.now.Add(tt.after), healthy(2)).Verdict; !slices.Equal(kindsOf(v), tt.want) {
			t.Errorf("%v after the third: got %+v", tt.after, v)
		}
	}
	s.send(1, 15*time.Second, calm)
	if v := s.Examine(s.now, healthy(2)).Verdict; v.Level == Troubled {
		t.Errorf("once one is served: got %+v", v)
	}
}

func TestWhatCountsAsATrouble(t *testing.T) {
	// Each is none with that many requests of 100, and one with one more.
	for _, tt := range []struct {
		name         string
		change       func(*compared)
		count, among int
		want         TroubleKind
	}{
		{"two errors", failed(record.FailureWorkerError, 500), 2, 10, Failures},
		{"errors in under 5%", failed(record.FailureWorkerError, 500), 4, 100, Failures},
		{"the workers' own full queues", failed(record.FailureWorkerError, 503), 4, 100, QueueFull},
		{"bad requests in under 25%", failed(record.FailureRejected, 400), 24, 100, Failures},
		{"a few tries with a wrong key", failed(record.FailureUnauthorized, 0), 4, 10, Failures},
		{"a tenant at its limit", failed(record.FailureTenantLimit, 0), 24, 100, RateLimited},
		{"two attempts in a row", retried, 2, 100, WorkersRefusing},
		{"evictions of under 20%", evictedWhole, 19, 100, Thrashing},
		{"four evictions", evictedWhole, 4, 10, Thrashing},
	} {
		for count, want := range map[int][]TroubleKind{tt.count: nil, tt.count + 1: {tt.want}} {
			s := &sender{now: epoch}
			s.send(tt.among-count, time.Millisecond, calm)
			s.send(count, time.Millisecond, tt.change)
			if v := s.Examine(s.now, healthy(2)).Verdict; !slices.Equal(kindsOf(v), want) {
				t.Errorf("%s, %d of %d: got %+v", tt.name, count, tt.among, v)
			}
		}
	}
	s := &sender{now: epoch}
	s.send(50, time.Millisecond, failed(record.FailureClientGone, 0))
	s.send(30, time.Millisecond, evictedWhole)
	s.send(31, time.Millisecond, func(r *compared) { evictedWhole(r); r.SeenTokens = 0 })
	if v := s.Examine(s.now, healthy(2)).Verdict; v.Level == Troubled {
		t.Errorf("clients that leave, and evictions that are under half of the work: got %+v", v)
	}
}

func TestFailuresAreBlamedOnWhoCausedThem(t *testing.T) {
	for _, tt := range []struct {
		name                string
		served, bad, broken int
		status              int
		title, advice       string
	}{
		{"one error beside two bad requests", 12, 2, 1, 500, "No trouble, and no bottleneck", ""},
		{"errors among more bad requests", 70, 20, 10, 500, "30% of requests fail", "their logs"},
		{"bad requests alone", 60, 40, 0, 0, "40% of requests fail, most by the clients' own errors", "clients must"},
		{"a 503 need not mean a full queue", 50, 0, 50, 503, "The workers refuse 50% of requests", "last errors"},
	} {
		s := &sender{now: epoch}
		s.send(tt.served, time.Millisecond, calm)
		s.send(tt.bad, time.Millisecond, failed(record.FailureRejected, 400))
		s.send(tt.broken, time.Millisecond, failed(record.FailureWorkerError, tt.status))
		if v := s.Examine(s.now, healthy(2)).Verdict; v.Title != tt.title || !strings.Contains(v.Advice, tt.advice) {
			t.Errorf("%s: got %+v", tt.name, v)
		}
	}
}

func TestACordonedModelIsNotToldToRestart(t *testing.T) {
	workers := healthy(2, func(w *record.Worker) { w.Model, w.Status = "other", record.WorkerCordoned })
	if v := new(Analyzer).Examine(epoch, workers).Verdict; v.Level != Troubled || !strings.Contains(v.Advice, "lift a cordon") {
		t.Errorf("got %+v", v)
	}
}

func TestAFlushIsNoThrashing(t *testing.T) {
	s := &sender{now: epoch}
	s.send(20, time.Millisecond, evictedWhole)
	if v := s.Examine(s.now, healthy(1, func(w *record.Worker) { w.CapacityTokens = 1 << 20 })).Verdict; v.Level != Improvable {
		t.Errorf("got %+v", v)
	}
}

func TestEachStateOfTheWorkersIsNamed(t *testing.T) {
	status := func(status record.WorkerStatus) func(*record.Worker) {
		return func(w *record.Worker) { w.Status = status }
	}
	down := status(record.WorkerUnhealthy)
	for _, tt := range []struct {
		workers []record.Worker
		title   string
		want    []TroubleKind
	}{
		{nil, "The router has no workers", []TroubleKind{NoWorkers}},
		{healthy(1, down), "The only worker is down", []TroubleKind{NoWorkers}},
		{healthy(2, down, status(record.WorkerPending)), "All 2 workers are down", []TroubleKind{NoWorkers}},
		{healthy(1, status(record.WorkerCordoned)), "No worker takes requests", []TroubleKind{NoWorkers}},
		{healthy(1, status(record.WorkerPending)), "The only worker is not up yet", []TroubleKind{NoWorkers}},
		{healthy(3, status(record.WorkerPending)), "1 of 3 workers is not up yet", []TroubleKind{WorkersDown}},
		{healthy(2, func(w *record.Worker) { w.Model, w.Status = "retired", record.WorkerDraining }), "Too few requests to tell", nil},
		{healthy(9, down, down, down, down), "4 of 9 workers are down", []TroubleKind{WorkersDown}},
		{healthy(2, func(w *record.Worker) { down(w); w.Model = "other" }), `No worker serves "other"`, []TroubleKind{NoWorkers, WorkersDown}},
		{healthy(1, func(w *record.Worker) { w.Role = record.Prefill }), `No worker serves "m"`, []TroubleKind{NoWorkers}},
		{healthy(3, func(w *record.Worker) { down(w); w.Silent = true }), "1 of 3 workers is frozen or silent", []TroubleKind{WorkersSilent}},
		{healthy(3, func(w *record.Worker) { w.Refusing, w.LastErrorAt = true, epoch }, func(w *record.Worker) { w.Breaker = record.BreakerOpen }), "2 of 3 workers are refusing requests", []TroubleKind{WorkersRefusing}},
		{healthy(4, status(record.WorkerCordoned), status(record.WorkerDraining), func(w *record.Worker) { w.Paused = true }), "Too few requests to tell", nil},
	} {
		if v := new(Analyzer).Examine(epoch, tt.workers).Verdict; v.Title != tt.title || !slices.Equal(kindsOf(v), tt.want) || v.Troubles == nil {
			t.Errorf("got %+v, want %q", v, tt.title)
		}
	}
}

func TestNoAdviceIsToAddWorkersWhileSomeAreOut(t *testing.T) {
	s := &sender{now: epoch}
	s.send(100, 10*time.Millisecond, failed(record.FailureQueueFull, 0))
	s.send(100, 10*time.Millisecond, func(r *compared) {
		evictedWhole(r)
		r.TimeToFirstToken, r.Candidates = 900*time.Millisecond, []record.Candidate{{Chosen: true, Open: 1}}
	})
	for advised, workers := range map[bool][]record.Worker{true: healthy(3), false: healthy(3, func(w *record.Worker) { w.Status = record.WorkerUnhealthy })} {
		if text := strings.ToLower(fmt.Sprint(s.Examine(s.now, workers))); strings.Contains(text, "add workers") != advised {
			t.Errorf("with all up %t: got %s", advised, text)
		}
	}
}
