package diagnosis

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestSmallLossesAreNoFinding(t *testing.T) {
	evicted := func(tokens int) func(int) *compared {
		return func(int) *compared { return served(func(r *compared) { r.SeenTokens = tokens }) }
	}
	routedAway := func(int) *compared { return served(func(r *compared) { r.LongestMatch = 900 }) }
	oneClient := func(int) *compared { return volatile("app", 10) }
	tenants := func(i int) *compared { return volatile(fmt.Sprint("tenant ", i), 10) }
	// Each case is a finding with one more loss, or for the first with a token more in each.
	for _, tt := range []struct {
		name          string
		loss, more    func(int) *compared
		losses, clean int
	}{
		{"less than a block each", evicted(63), evicted(64), 20, 0},
		{"two evictions", evicted(900), nil, 2, 0},
		{"evictions of under 5%", evicted(900), nil, 5, 95},
		{"a prefix that is copied to nine workers", routedAway, nil, 9, 0},
		{"copies of under 10%", routedAway, nil, 11, 89},
		{"two changes", oneClient, nil, 2, 0},
		{"changes of under 2%", oneClient, nil, 6, 294},
		{"new tenants that cost under 20%", tenants, nil, 6, 24},
	} {
		findings := func(loss func(int) *compared, losses int) int {
			var a Analyzer
			for i := range losses {
				a.observe(loss(i))
			}
			for range tt.clean {
				a.observe(served(func(*compared) {}))
			}
			return len(a.Diagnose(epoch.Add(time.Second), nil).Findings)
		}
		if tt.more == nil {
			tt.more = tt.loss
		}
		if under, over := findings(tt.loss, tt.losses), findings(tt.more, tt.losses+1); under != 0 || over != 1 {
			t.Errorf("%s: %d findings, and %d with a little more", tt.name, under, over)
		}
	}
}

func TestASilentFlushIsAStaleIndex(t *testing.T) {
	var a Analyzer
	// The worker has lost 900 tokens of each prompt.
	for _, tt := range []struct {
		name            string
		matched, queued int
		want            Cause
	}{
		{"before any sign of a flush, what the index has dropped was evicted", 0, 0, Evicted},
		{"and a queued prompt explains a miss", 900, 900, FirstSeen},
		{"the first sign", 900, 0, StaleIndex},
		{"now a queue is no excuse", 900, 900, StaleIndex},
		{"and the index has dropped what a pool this large cannot have evicted", 0, 0, StaleIndex},
	} {
		a.observe(served(func(r *compared) {
			r.SeenTokens, r.MatchedTokens, r.LongestMatch = 900, tt.matched, tt.matched
			r.Eligible, r.Candidates = 1, []record.Candidate{{Chosen: true, CapacityTokens: 100_000, QueuedTokens: tt.queued}}
		}))
		if got := a.Recent(1).Requests[0].Cause; got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.name, got, tt.want)
		}
	}
}

func TestWhatALargerCacheIsSaidToBring(t *testing.T) {
	// Two workers hold 40,000 tokens, and have evicted half of a million prompt tokens.
	size := poolSize{workers: 2, tokens: 40_000}
	for _, tt := range []struct {
		name string
		// Reuses of 10,000 tokens: after 1,000 other tokens, and after 15,000.
		soon, late   int
		droppedEarly bool
		least, most  float64 // the hit rate with twice the cache
	}{
		{"copies and answers take a part of the pool", 0, 50, false, 0.45, 0.5},
		{"the sample has missed some", 20, 30, false, 0.45, 0.5},
		{"a flush", 45, 5, true, 0, 0.11},
		{"too few reuses to tell", 10, 0, false, 0, 0},
	} {
		v := view{size: size}
		v.whole.totals = totals{prompt: 1_000_000, causes: Causes{Evicted: 500_000, FirstSeen: 500_000}}
		for depth, count := range map[int64]int{1000: tt.soon, 15_000: tt.late} {
			v.whole.reuse.count(depth, time.Second, int64(count), 10_000)
		}
		if early, rate := v.droppedEarly(), v.cacheSizes()[2].HitRate; early != tt.droppedEarly || rate < tt.least || rate > tt.most+1e-9 {
			t.Errorf("%s: dropped early: %t; the hit rate would be %.2f", tt.name, early, rate)
		}
		f := Finding{Cause: Evicted}
		v.describe(&f)
		if strings.Contains(f.Advice, "flushes") != tt.droppedEarly {
			t.Errorf("%s: got the advice %q", tt.name, f.Advice)
		}
	}
}

// traffic is requests that are alike, each sent when the one before has ended. Zero fields
// mean 20 streams of 1,000 cached tokens, with a first token after 20 ms and then 40 steps of 12 ms.
type traffic struct {
	worker                   string
	requests, prompt, steps  int
	uncached, open, running  int
	firstToken, step, jitter time.Duration
	queued                   time.Duration
	whole                    bool
	hold                     record.Hold
	class                    record.Class
}

func bottleneckOf(all ...traffic) Bottleneck {
	var a Analyzer
	now := epoch
	for _, tr := range all {
		prompt, steps, firstToken := cmp.Or(tr.prompt, 1000), cmp.Or(tr.steps, 40), cmp.Or(tr.firstToken, 20*time.Millisecond)
		for i := range cmp.Or(tr.requests, 20) {
			a.observe(served(func(r *compared) {
				r.Arrived, r.Duration = now, firstToken+time.Duration(steps)*(cmp.Or(tr.step, 12*time.Millisecond)+time.Duration(i%2)*tr.jitter)
				if !tr.whole {
					r.TimeToFirstToken = tr.hold.Duration + firstToken
				}
				r.Hold, r.Attempts[0].Began, r.Duration = tr.hold, tr.hold.Duration, r.Duration+tr.hold.Duration
				r.Queued = tr.queued
				r.PromptTokens, r.Attempts[0].Worker, r.Class = prompt, cmp.Or(tr.worker, "w"), tr.class
				r.Usage = record.Usage{PromptTokens: prompt, CachedTokens: prompt - tr.uncached, OutputTokens: steps + 1, CacheReported: true}
				r.Candidates = []record.Candidate{{Chosen: true, Open: tr.open, RunningTokens: tr.running, CapacityTokens: 1_000_000}}
				now = now.Add(r.Duration)
			}))
		}
	}
	return a.Diagnose(now, nil).Bottleneck
}

func TestWhatTimesAndLoadsShow(t *testing.T) {
	const ms = time.Millisecond
	for _, tt := range []struct {
		name    string
		traffic []traffic
		want    Limit
		says    string
	}{
		{"nine requests", []traffic{{requests: 9}}, Unknown, ""},
		{"a pool that is 85% full", []traffic{{open: 3, running: 850_000}}, KVHeadroom, ""},
		{"one prompt that nearly fills the pool", []traffic{{prompt: 900_000, running: 900_000, step: 50 * ms}}, None, ""},
		{"a long context alone", []traffic{{prompt: 400_000, step: 30 * ms}}, None, ""},
		{"short answers after prefills of 30 ms", []traffic{{uncached: 500, firstToken: 30 * ms, steps: 4}}, None, ""},
		{"prefills of 30 ms that are most of the time", []traffic{{uncached: 500, firstToken: 30 * ms, steps: 1}}, Prefill, "would not help"},
		{"slow prefills behind others", []traffic{{open: 1, uncached: 500, firstToken: 2 * time.Second}}, Prefill, "add workers"},
		{"a wait for the router's cap", []traffic{{queued: time.Second}}, Admission, "--max-concurrent-requests"},
		{"slow prefills with nobody to wait for", []traffic{{uncached: 500, firstToken: 2 * time.Second}}, Prefill, ""},
		{"a wait for a place in the batch", []traffic{{open: 20, firstToken: 2 * time.Second}}, DecodeContention, "wait for others to finish"},
		{"slow steps in a pool never seen idle", []traffic{{open: 11, step: 100 * ms}}, DecodeContention, "share each step"},
		{"a long hold before quick answers", []traffic{{hold: record.Hold{Duration: 2 * time.Second, Reason: record.HeldForMemory}}}, Holding, "live sessions"},
		{"a short hold, which is no worker's doing", []traffic{{open: 3, hold: record.Hold{Duration: 200 * ms, Reason: record.HeldForAnswers}}}, None, ""},
		{"short answers that came in one write", []traffic{{requests: 3, steps: 2, step: ms / 10}, {open: 6}}, None, ""},
	} {
		if got := bottleneckOf(tt.traffic...); got.Kind != tt.want || !strings.Contains(got.Summary+got.Advice, tt.says) {
			t.Errorf("%s: got %+v, want %s", tt.name, got, tt.want)
		}
	}
}

func TestBulkIsNoPartOfTheVerdict(t *testing.T) {
	held := traffic{class: record.ClassBulk, hold: record.Hold{Duration: 3 * time.Second, Reason: record.HeldForClass}}
	for _, tt := range []struct {
		name    string
		traffic []traffic
		want    Limit
	}{
		{"long holds beside quick answers", []traffic{held, {}}, None},
		{"slow prefills beside them", []traffic{{class: record.ClassBulk, uncached: 1000, firstToken: 3 * time.Second}, {}}, None},
		{"bulk alone", []traffic{held}, Unknown},
		{"a worker that is slow with it", []traffic{{class: record.ClassBulk, worker: "other", step: 24 * time.Millisecond}, {}}, SlowWorker},
	} {
		if got := bottleneckOf(tt.traffic...); got.Kind != tt.want || !strings.Contains(fmt.Sprint(got.Evidence), "Bulk requests (20)") {
			t.Errorf("%s: got %+v, want %s", tt.name, got, tt.want)
		}
	}
	for uncached, advice := range map[int]string{0: "add workers", 20_000: "load is bulk"} {
		job := traffic{class: record.ClassBulk, prompt: 20_000, uncached: uncached, steps: 2}
		if got := bottleneckOf(job, traffic{open: 1, uncached: 500, firstToken: 2 * time.Second}); got.Kind != Prefill || !strings.Contains(got.Advice, advice) {
			t.Errorf("slow prefills beside bulk of %d new tokens: got %+v", uncached, got)
		}
	}
}

func TestTheBottleneckIsThatOfTheLatestRequests(t *testing.T) {
	if got := bottleneckOf(traffic{requests: 40, uncached: 1000, firstToken: 3 * time.Second}, traffic{requests: 200}); got.Kind != None {
		t.Errorf("100 s after the slow prefills: got %+v", got)
	}
}

func TestASlowWorkerIsNamedOnlyOnGoodEvidence(t *testing.T) {
	const ms = time.Millisecond
	for _, tt := range []struct {
		name         string
		usual, other traffic
		slow         bool
	}{
		{"twice as slow", traffic{}, traffic{step: 24 * ms}, true},
		{"a third slower", traffic{}, traffic{step: 16 * ms}, false},
		{"in three requests", traffic{}, traffic{step: 24 * ms, requests: 3}, false},
		{"in every other of six requests", traffic{}, traffic{jitter: 60 * ms, requests: 6}, false},
		{"by a few milliseconds a request", traffic{firstToken: ms, step: ms / 10}, traffic{firstToken: ms, step: ms / 3}, false},
		{"for its work, but it gets the easy requests", traffic{prompt: 300_000, step: 24 * ms}, traffic{step: 26 * ms}, false},
		{"because its streams wait for memory", traffic{}, traffic{open: 1, running: 900_000, firstToken: time.Second}, false},
		{"because its whole replies do", traffic{whole: true}, traffic{whole: true, open: 1, running: 900_000, firstToken: time.Second}, false},
	} {
		tt.other.worker = "other"
		if got := bottleneckOf(tt.usual, tt.other); (got.Worker == "other") != tt.slow {
			t.Errorf("%s: got %+v", tt.name, got)
		}
	}
}

func TestALongAnswerAmongShortOnesIsNoContention(t *testing.T) {
	var a Analyzer
	send := func(arrived time.Duration, steps int) {
		a.observe(served(func(r *compared) {
			r.Arrived, r.Duration = epoch.Add(arrived), time.Duration(steps)*12*time.Millisecond
			r.Usage.CachedTokens, r.Usage.OutputTokens, r.Candidates = 1000, steps+1, []record.Candidate{{Chosen: true, Open: 1}}
		}))
	}
	for i := range 120 {
		send(time.Duration(i)*150*time.Millisecond, 10)
	}
	send(0, 2000)
	if got := a.Diagnose(epoch.Add(25*time.Second), nil).Bottleneck; got.Kind != None {
		t.Errorf("got %+v", got)
	}
}
