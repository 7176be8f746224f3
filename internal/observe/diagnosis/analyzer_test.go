package diagnosis

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// A compared request is a record with what the history would have said of it.
type compared struct {
	record.Request
	history.Comparison
	// page is what earlier replies have shown of the workers' pages.
	page int64
}

func (a *Analyzer) observe(r *compared) {
	a.count(a.model(r.Model, r.Arrived.Add(r.Duration)), &r.Request, &r.Comparison)
}

// served has 1,000 tokens, of which the worker had and the router expected none.
func served(change func(*compared)) *compared {
	r := &compared{record.Request{
		Arrived: epoch, Duration: time.Second, Model: "m", Client: "app", Status: 200, Attempts: []record.Attempt{{Worker: "w"}},
		PromptTokens: 1000, Usage: record.Usage{PromptTokens: 1000, CacheReported: true}, Sketch: new(record.Sketch),
	}, history.Comparison{}, 0}
	change(r)
	return r
}

func volatile(client string, position int) *compared {
	return served(func(r *compared) {
		r.Client, r.Change = client, history.Change{PositionTokens: position, EndTokens: 900, Part: history.Part{Role: "system"}}
	})
}

func TestEachTokenGetsItsCause(t *testing.T) {
	tests := []struct {
		name   string
		change func(*compared)
		want   Causes
	}{
		{"all five in one prompt", func(r *compared) {
			r.Usage.CachedTokens, r.MatchedTokens, r.LongestMatch, r.SeenTokens, r.Change.EndTokens = 50, 200, 400, 650, 950
		}, Causes{StaleIndex: 150, RoutedAway: 200, Evicted: 250, VolatilePrefix: 300, FirstSeen: 50}},
		{"a page's rounding is not a stale index", func(r *compared) {
			r.Usage.CachedTokens, r.MatchedTokens, r.LongestMatch, r.SeenTokens = 600, 640, 640, 640
		}, Causes{FirstSeen: 400}},
		{"nor is an answer that was quoted otherwise", func(r *compared) {
			r.Usage.CachedTokens, r.MatchedTokens, r.LongestMatch, r.SeenTokens, r.AnswerTokens = 600, 900, 900, 576, 610
		}, Causes{FirstSeen: 400}},
		{"but it is a rewriting, if the worker had generated that much", func(r *compared) {
			r.Usage.CachedTokens, r.QuotedTokens, r.Earlier = 601, 250, history.Usage{PromptTokens: 610, OutputTokens: 700}
			r.page = 1
		}, Causes{RewrittenHistory: 259, FirstSeen: 140}},
		{"unless the worker's large pages explain it", func(r *compared) {
			r.Usage.CachedTokens, r.QuotedTokens, r.Earlier = 528, 250, history.Usage{PromptTokens: 610, OutputTokens: 700}
			r.page = 1056
		}, Causes{FirstSeen: 472}},
		{"or it lacked the earlier prompt too", func(r *compared) {
			r.Usage.CachedTokens, r.QuotedTokens, r.Earlier = 301, 250, history.Usage{PromptTokens: 610, OutputTokens: 700}
			r.page = 1
		}, Causes{FirstSeen: 699}},
		{"nor a request that bypassed the cache", func(r *compared) {
			r.MatchedTokens, r.LongestMatch, r.Usage.CacheBypassed = 900, 900, true
		}, Causes{FirstSeen: 1000}},
		{"the worker had more than expected", func(r *compared) {
			r.Usage.CachedTokens, r.LongestMatch, r.SeenTokens = 700, 640, 896
		}, Causes{Evicted: 196, FirstSeen: 104}},
		{"without a report the prediction stands", func(r *compared) {
			r.Usage, r.MatchedTokens, r.LongestMatch = record.Usage{}, 640, 640
		}, Causes{FirstSeen: 360}},
		{"estimates are scaled to the worker's count", func(r *compared) {
			r.Usage.PromptTokens, r.Sketch.OfBytes, r.SeenTokens = 2000, true, 500
		}, Causes{Evicted: 1000, FirstSeen: 1000}},
		{"but not to a batch's", func(r *compared) {
			r.Usage.PromptTokens, r.Batch, r.Sketch.OfBytes, r.SeenTokens = 2000, true, true, 500
		}, Causes{Evicted: 500, FirstSeen: 1500}},
		{"prose before numbers has fewer tokens than its share", func(r *compared) {
			r.Sketch.OfBytes, r.BlockTokens, r.SeenTokens, r.MatchedTokens, r.LongestMatch = true, 64, 768, 768, 768
			r.Usage.PromptTokens, r.Usage.CachedTokens = 1500, 680
		}, Causes{FirstSeen: 820}},
		{"but not as few as this", func(r *compared) {
			r.Sketch.OfBytes, r.BlockTokens, r.SeenTokens, r.MatchedTokens, r.LongestMatch = true, 64, 768, 768, 768
			r.Usage.PromptTokens, r.Usage.CachedTokens = 1500, 400
		}, Causes{StaleIndex: 752, FirstSeen: 348}},
		{"a worker that finds a tenth less than the bytes predict is not stale", func(r *compared) {
			r.Sketch.OfBytes, r.MatchedTokens, r.LongestMatch, r.Usage.CachedTokens = true, 900, 900, 800
		}, Causes{FirstSeen: 200}},
		{"one that lacks a fifth of a repeated prompt of numbers is", func(r *compared) {
			r.Sketch.OfBytes, r.BlockTokens, r.MatchedTokens, r.LongestMatch = true, 64, 1000, 1000
			r.Usage.PromptTokens, r.Usage.CachedTokens = 3000, 2400
		}, Causes{StaleIndex: 600}},
		{"a match that is one token longer is not worth another worker", func(r *compared) {
			r.MatchedTokens, r.LongestMatch, r.Usage.CachedTokens = 639, 640, 639
		}, Causes{FirstSeen: 361}},
		{"the end of a block that the index matched in part was not evicted", func(r *compared) {
			r.MatchedTokens, r.LongestMatch, r.SeenTokens, r.Usage.CachedTokens = 620, 620, 640, 620
		}, Causes{FirstSeen: 380}},
		{"an unread prompt", func(r *compared) { r.PromptTokens, r.Sketch = 0, nil }, Causes{FirstSeen: 1000}},
	}
	for _, tt := range tests {
		r := served(tt.change)
		if got := (&split{page: r.page}).explain(&r.Request, &r.Comparison).causes; got != tt.want {
			t.Errorf("%s: got %+v, want %+v", tt.name, got, tt.want)
		}
	}
}

func TestCausesAddUpWhateverIsReported(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var a Analyzer
		number := func() int { return rapid.OneOf(rapid.IntRange(0, 3000), rapid.IntRange(0, 1<<40)).Draw(t, "number") }
		flag := func() bool { return rapid.Bool().Draw(t, "flag") }
		var uncached int64
		for range rapid.IntRange(1, 15).Draw(t, "requests") {
			a.observe(served(func(r *compared) {
				r.PromptTokens, r.MatchedTokens, r.LongestMatch, r.Batch = number()%1e7, number()%1e7, number()%1e7, flag()
				r.Usage = record.Usage{PromptTokens: number(), CachedTokens: number(), OutputTokens: number(), CacheReported: flag()}
				r.Duration, r.TimeToFirstToken = time.Duration(number()%1e9), time.Duration(number()%1e9)
				r.Candidates = []record.Candidate{{Chosen: true, Open: number(), RunningTokens: number(), CapacityTokens: number(), CostSeconds: math.NaN()}}
				r.Sketch.OfBytes, r.SeenTokens, r.Change.EndTokens = flag(), number()%1e7, number()%1e7
			}))
			e, sum := a.Recent(1).Requests[0], int64(0)
			for _, cause := range e.Causes.List() {
				sum += cause.Tokens
				if cause.Tokens < 0 {
					t.Fatalf("got %+v", e)
				}
			}
			uncached += sum
			if sum != e.PromptTokens-e.CachedTokens || sum != e.UncachedTokens {
				t.Fatalf("the causes add up to %d in %+v", sum, e)
			}
		}
		d := a.Diagnose(epoch.Add(time.Second), []record.Worker{{Model: "m", Status: record.WorkerHealthy, CapacityTokens: number()}})
		if _, err := json.Marshal([]any{d, a.Recent(15)}); err != nil || d.UncachedTokens != uncached || d.SinceStart.UncachedTokens != uncached {
			t.Fatalf("%d tokens were uncached; got %+v, %v", uncached, d, err)
		}
	})
}

func TestAFixedPromptStopsBeingReported(t *testing.T) {
	var a Analyzer
	for range 10 {
		a.observe(volatile("app", 10))
	}
	later := func(d time.Duration) Diagnosis {
		a.observe(served(func(r *compared) { r.Arrived = epoch.Add(d) }))
		return a.Diagnose(epoch.Add(d+time.Second), nil)
	}
	if d := later(4 * time.Minute); len(d.Findings) != 1 || d.Requests != 11 {
		t.Errorf("after four minutes: %+v", d)
	}
	if d := later(5 * time.Minute); len(d.Findings) != 0 || d.Requests != 2 || d.SinceStart.Causes.VolatilePrefix != 9000 {
		t.Errorf("after five: %+v", d)
	}
}

func TestFindingsKeepModelsClientsAndValuesApart(t *testing.T) {
	var a Analyzer
	for i := range 20 {
		a.observe(volatile("a", 60+i%2*10)) // one value, in two blocks
		if i < 10 {
			a.observe(volatile("a", 500))
		}
		if other := volatile("a", 60); i < 7 {
			other.Model = "other"
			a.observe(other)
		}
		if i < 5 {
			a.observe(volatile("b", 60))
		}
	}
	a.observe(volatile("once", 60))
	var got []string
	for _, f := range a.Diagnose(epoch.Add(time.Second), nil).Findings {
		got = append(got, fmt.Sprintf("%s %s %d %d", f.Model, f.Client, *f.PositionTokens, f.Requests))
	}
	if want := []string{"m a 60 20", "m a 500 10", "other a 60 7", "m b 60 5"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestReorderedToolsAreOneFindingAndAFewTenantsNone(t *testing.T) {
	var a Analyzer
	for i := range 30 {
		r := volatile("agent", 100+i/10*300)
		r.Change.Part = history.Part{Role: history.ToolsRole}
		a.observe(r)
		if i < minOwnChanges-1 {
			a.observe(volatile("tenants", 10))
		}
	}
	if found := a.Diagnose(epoch.Add(time.Second), nil).Findings; len(found) != 1 || found[0].Requests != 30 || *found[0].PositionTokens != 100 {
		t.Errorf("got %+v", found)
	}
}

func TestWithoutATokenizerTheWorkersHitPlacesAChange(t *testing.T) {
	// The bytes put the change at 400 of 1,000 tokens, which scales to 600 of the worker's.
	for _, tt := range []struct {
		name                  string
		matched, cached, want int
	}{
		{"the worker had the start", 384, 371, 371},
		{"in pages of 64", 384, 320, 320},
		{"in pages of 256", 384, 512, 600},
		{"it had a part of the start", 128, 130, 600},
		{"it had lost the start", 384, 3, 600},
	} {
		var a Analyzer
		for i := range 10 {
			r := volatile("app", 400)
			r.Sketch.OfBytes, r.BlockTokens, r.SeenTokens, r.Usage.PromptTokens = true, 64, 384, 1500
			if i%2 == 1 { // the others met a cold worker
				r.MatchedTokens, r.LongestMatch, r.Usage.CachedTokens = tt.matched, tt.matched, tt.cached
			}
			a.observe(r)
		}
		found, last := a.Diagnose(epoch.Add(time.Second), nil).Findings[0], a.Recent(1).Requests[0]
		if *found.PositionTokens != tt.want || *last.PositionTokens != tt.want {
			t.Errorf("%s: got %d and %d, want %d", tt.name, *found.PositionTokens, *last.PositionTokens, tt.want)
		}
	}
}

func TestLightTrafficOnALargePoolShowsItsReuse(t *testing.T) {
	var a Analyzer
	send := func(at time.Duration, key int) {
		a.observe(served(func(r *compared) {
			r.Arrived, r.Eligible, r.Candidates = epoch.Add(at), 8, []record.Candidate{{Chosen: true, CapacityTokens: 2 << 20}}
			r.Sketch.Keys = []uint64{uint64(key * keySampling)}
		}))
	}
	for i := range 200 {
		send(time.Duration(i/100)*11*time.Second, i%100)
	}
	if seconds, known := a.ReuseSeconds(epoch.Add(time.Minute), 0.9); !known || seconds < 8 || seconds > 12 {
		t.Errorf("got %v, %v; want about 10 s", seconds, known)
	}
	for i := range 20 * stackKeys {
		send(time.Minute, i)
	}
	if got := a.models["m"].stack.sampling; got != 256 {
		t.Errorf("heavy traffic is sampled at one block in %d, want 256", got)
	}
}

func TestTheFirstOfABurstAreNotLightlyLoaded(t *testing.T) {
	var a Analyzer
	send := func(at, step time.Duration, open int) {
		a.observe(served(func(r *compared) {
			r.Arrived, r.TimeToFirstToken, r.Duration = epoch.Add(at), time.Millisecond, time.Millisecond+20*step
			r.Usage.CachedTokens, r.Usage.OutputTokens, r.Candidates = 999, 21, []record.Candidate{{Chosen: true, Open: open}}
		}))
	}
	for i := range 3 {
		send(time.Duration(i)*time.Second, 6*time.Millisecond, 0)
	}
	for i := range 12 {
		send(5*time.Second+time.Duration(i)*time.Millisecond, 30*time.Millisecond, i)
	}
	if got := a.models["m"].pace.lightStep(); math.Abs(got-0.006) > 0.0005 {
		t.Errorf("a step under light load takes %v s, want 0.006", got)
	}
}

func TestAnUnmeasuredPaceIsAdmitted(t *testing.T) {
	var a Analyzer
	for range 20 {
		a.observe(served(func(r *compared) {
			r.Usage.CachedTokens, r.Usage.OutputTokens, r.Candidates = 990, 40, []record.Candidate{{Chosen: true, Open: 11}}
		}))
	}
	b := a.Diagnose(epoch.Add(time.Second), nil).Bottleneck
	if b.Kind != None || !strings.Contains(strings.Join(b.Evidence, " "), "not been seen under light load") {
		t.Errorf("got %+v", b)
	}
}

func TestBlocksOfTextCountAsTheirOwnTokens(t *testing.T) {
	var a Analyzer
	// 20 keys of 8 blocks of 200 tokens go round: too many for the cache, but not for twice as much.
	for i := range 200 {
		a.observe(served(func(r *compared) {
			r.PromptTokens, r.Usage.PromptTokens = 1600, 1600
			r.BlockTokens, r.SeenTokens = 200, min(i/20, 1)*1600
			r.Sketch = &record.Sketch{OfBytes: true, Keys: []uint64{uint64(i % 20 * keySampling)}}
		}))
	}
	d := a.Diagnose(epoch.Add(time.Second), []record.Worker{{Model: "m", Status: record.WorkerHealthy, CapacityTokens: 24_000}})
	if d.CacheSizes[1].HitRate != 0 || d.CacheSizes[2].HitRate < 0.85 || !strings.HasPrefix(d.Findings[0].Advice, "Give the pool more cache") {
		t.Errorf("got %+v and %+v", d.CacheSizes, d.Findings)
	}
}

func TestEndlessNamesAreBoundedAndStillCounted(t *testing.T) {
	var a Analyzer
	const clients = KeptRequests + 100
	for i := range clients {
		r := volatile(fmt.Sprint("user ", i), 10)
		r.ID, r.Attempts[0].Worker = fmt.Sprint(i), fmt.Sprint(i)
		a.observe(r)
	}
	d, m := a.Diagnose(epoch.Add(time.Second), nil), a.models["m"]
	if p := &m.window.periods[0]; len(p.sources) > maxSources+1 || len(p.workers) > maxWorkers || len(m.pace.ends) > maxWorkers {
		t.Errorf("kept %d sources and %d workers", len(p.sources), len(p.workers))
	}
	if len(d.Findings) != 1 || d.Findings[0].Tokens != 900*clients {
		t.Errorf("got %+v", d.Findings)
	}
	_, tooOld := a.Explain("99")
	if _, oldest := a.Explain("100"); tooOld || !oldest {
		t.Errorf("found request 99: %t, and 100: %t", tooOld, oldest)
	}
	for i := range 2 * maxModels {
		a.observe(served(func(r *compared) { r.Model = fmt.Sprint(i) }))
	}
	if len(a.models) != maxModels {
		t.Errorf("kept %d models", len(a.models))
	}
}

func TestUnreadPromptsAreCountedButNotSampled(t *testing.T) {
	var a Analyzer
	for range 10 {
		a.observe(volatile("app", 10))
		a.observe(served(func(r *compared) { r.Sketch = nil }))
	}
	d := a.Diagnose(epoch.Add(time.Second), nil)
	if d.SampledShare != 0.5 || d.UncachedTokens != 20_000 || len(d.Findings) != 1 || math.Abs(d.Findings[0].Share-0.45) > 0.01 {
		t.Errorf("got %+v", d)
	}
}

// document is a request whose prompt has the same 16 blocks every time.
func document(arrived, duration time.Duration) *record.Request {
	r := &served(func(r *compared) { r.Arrived, r.Duration = epoch.Add(arrived), duration }).Request
	r.Sketch = &record.Sketch{Bytes: 4096, Tokens: 1000, Digest: record.NewDigest(make([]byte, 4096), false)}
	for i := range 16 {
		r.Sketch.Keys = append(r.Sketch.Keys, blockkey.Chain(1, uint64(i)))
	}
	return r
}

func TestARefusedRequestIsNeitherCountedNorRemembered(t *testing.T) {
	var a Analyzer
	refused := document(0, time.Second)
	refused.ID, refused.Attempts, refused.Failure = "id", nil, record.FailureQueueFull
	a.Observe(refused)
	e, found := a.Explain("id")
	if d := a.Diagnose(epoch, nil); d.SinceStart.Requests != 0 || !found || e.Summary != "The request reached no worker: the router's queue was full." {
		t.Errorf("got %+v and %+v", d, e)
	}
	for i, want := range []Causes{{FirstSeen: 1000}, {Evicted: 1000}} {
		a.Observe(document(time.Duration(i+1)*time.Minute, time.Second))
		if got := a.Recent(1).Requests[0].Causes; got != want {
			t.Errorf("sent again, time %d: got %+v, want %+v", i+1, got, want)
		}
	}
}

func TestARequestThatEndsLastIsNotBlamedOnEviction(t *testing.T) {
	var a Analyzer
	quick := document(time.Second, time.Second)
	quick.MatchedTokens, quick.LongestMatch, quick.Usage.CachedTokens = 1000, 1000, 1000
	a.Observe(quick)
	a.Observe(document(0, time.Minute))
	if got := a.Diagnose(epoch.Add(time.Minute), nil).Causes; got != (Causes{FirstSeen: 1000}) {
		t.Errorf("got %+v", got)
	}
}

func TestANewModelReplacesThoseLongIdle(t *testing.T) {
	var a Analyzer
	for name, idle := range []time.Duration{2 * time.Hour, time.Minute, 0} {
		a.observe(served(func(r *compared) { r.Model, r.Arrived = fmt.Sprint(name), epoch.Add(-idle) }))
	}
	if got := slices.Sorted(maps.Keys(a.models)); !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("kept the models %q", got)
	}
}

func TestAFullHitIsNotCalledAMiss(t *testing.T) {
	var a Analyzer
	a.observe(served(func(r *compared) { r.MatchedTokens, r.Usage.CachedTokens = 999, 999 }))
	if got := a.Recent(1).Requests[0].Summary; !strings.HasSuffix(got, "999 of its 1,000 prompt tokens were reported as cached.") {
		t.Errorf("got %q", got)
	}
}

func TestASlowDecodeWorkerIsToldFromItsPrefillWorkers(t *testing.T) {
	var a Analyzer
	for i := range 60 {
		a.observe(served(func(r *compared) {
			prefill := &record.Attempt{Worker: fmt.Sprint("p", i%2), Role: record.Prefill, Ended: 60 * time.Millisecond}
			r.Attempts = []record.Attempt{{Worker: fmt.Sprint("d", i%3), Role: record.Decode, Prefill: prefill}}
			r.Arrived, r.Usage.OutputTokens = epoch.Add(time.Duration(i)*time.Second), 80
			if i%3 == 1 {
				r.Duration *= 2
			}
		}))
	}
	if b := a.Diagnose(epoch.Add(62*time.Second), nil).Bottleneck; b.Kind != SlowWorker || b.Worker != "d1" {
		t.Errorf("got %+v", b)
	}
}

func TestTheStackAgreesWithAList(t *testing.T) {
	var (
		s         stack
		got, want reuse
		list      []uint64
	)
	random := rand.New(rand.NewPCG(1, 2))
	for range stackSlots + 1000 {
		key := uint64(random.IntN(1+random.IntN(200))) * keySampling
		s.touch(&record.Request{Sketch: &record.Sketch{Keys: []uint64{key}}}, new(history.Comparison), epoch, &got)
		if i := slices.Index(list, key); i >= 0 {
			want.count(int64(len(list)-i)*512, 0, 1, 512)
			list = slices.Delete(list, i, i+1)
		}
		list = append(list, key)
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestReuseSeconds(t *testing.T) {
	var a Analyzer
	if _, known := a.ReuseSeconds(epoch, 0.5); known {
		t.Error("known without requests")
	}
	for i := range 200 {
		a.observe(served(func(r *compared) {
			r.Arrived, r.Sketch.Keys = epoch.Add(time.Duration(i)*time.Second), []uint64{uint64(i % 41 * keySampling)}
		}))
	}
	if seconds, known := a.ReuseSeconds(epoch.Add(200*time.Second), 0.9); !known || math.Abs(seconds-40) > 6 {
		t.Errorf("got %v s, %t; want 40 s", seconds, known)
	}
}

func TestTheBillingLineIsNamedWithItsTwoCures(t *testing.T) {
	for _, hasLine := range []bool{true, false} {
		var a Analyzer
		for range 10 {
			r := volatile("claude-cli", 30)
			r.Sketch.BillingLine = hasLine
			a.observe(r)
		}
		f := a.Diagnose(epoch.Add(time.Second), nil).Findings[0]
		for _, name := range []string{"x-anthropic-billing-header", "--drop-billing-line", "CLAUDE_CODE_ATTRIBUTION_HEADER=0"} {
			if strings.Contains(f.Summary+f.Advice, name) != hasLine {
				t.Errorf("with the line %t, %s: got %+v", hasLine, name, f)
			}
		}
	}
}
