package diagnosis

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

func chats() replay.Workload {
	return replay.Workload{
		Name: "chats", Prefixes: []replay.Prefix{{Count: 1, Tokens: replay.Fixed(600)}},
		Opening: replay.Uniform(400, 1200), FollowUp: replay.Uniform(100, 300), Output: replay.Uniform(40, 120),
		Turns: replay.Uniform(3, 8), PauseSeconds: replay.Uniform(2, 10),
	}
}

func questions(documents, documentTokens, questionTokens, outputTokens int) replay.Workload {
	return replay.Workload{
		Name: "questions", Prefixes: []replay.Prefix{{Count: documents, Tokens: replay.Fixed(float64(documentTokens))}},
		Opening: replay.Uniform(float64(questionTokens)/2, float64(questionTokens)*1.5), Output: replay.Uniform(float64(outputTokens)/2, float64(outputTokens)*1.5),
	}
}

// clock is a value of 9 to 11 tokens that changes that often.
func clock(tick time.Duration) func(time.Duration) []uint32 {
	return func(now time.Duration) []uint32 {
		ticks := uint32(now / tick)
		return []uint32{300, 301, 302, 303, 304, 305, 306, 1000 + ticks, 307, 308, 309}[:9+ticks%3]
	}
}

func TestEachPlantedCauseComesFirst(t *testing.T) {
	tests := []struct {
		name  string
		fleet *fleet
		want  Cause
	}{
		{"clean chats", &fleet{workload: chats()}, ""},
		{"clean questions", &fleet{workload: questions(4, 2000, 200, 50)}, ""},
		{"a small cache", &fleet{workload: questions(40, 2000, 100, 20), poolTokens: 8000, sessionsPerSecond: 4}, Evicted},
		{"round robin", &fleet{workload: chats(), policy: "round_robin"}, RoutedAway},
		{"silent flushes", &fleet{workload: questions(4, 2000, 100, 20), forgetEvery: 5 * time.Second}, StaleIndex},
		{"a value for each request", &fleet{workload: chats(), stamp: clock(time.Millisecond)}, VolatilePrefix},
		{"a value for each three seconds", &fleet{workload: chats(), stamp: clock(3 * time.Second)}, VolatilePrefix},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			tt.fleet.duration, tt.fleet.sessionsPerSecond = time.Minute, max(1, tt.fleet.sessionsPerSecond)
			d := tt.fleet.run(t)
			t.Logf("%d requests, %d tokens: %+v", d.Requests, d.PromptTokens, d.Causes)
			if tt.want == "" {
				if len(d.Findings) > 0 || d.Bottleneck.Kind != None {
					t.Fatalf("found %+v and %+v", d.Findings, d.Bottleneck)
				}
				return
			}
			if len(d.Findings) == 0 || d.Findings[0].Cause != tt.want || d.Findings[0].Client != "app" {
				t.Fatalf("found %+v, want %s first", d.Findings, tt.want)
			}
		})
	}
}

func TestTheSavingIsWhatMovingTheValueBrings(t *testing.T) {
	run := func(stamp func(time.Duration) []uint32) Diagnosis {
		return (&fleet{workload: chats(), sessionsPerSecond: 1, duration: time.Minute, workers: 1, stamp: stamp}).run(t)
	}
	fixed := run(clock(time.Hour))
	for _, tick := range []time.Duration{time.Millisecond, 3 * time.Second} {
		d := run(clock(tick))
		saved := ratio(d.UncachedTokens, d.PromptTokens) - ratio(fixed.UncachedTokens, fixed.PromptTokens)
		if len(d.Findings) != 1 {
			t.Fatalf("each %v: found %+v", tick, d.Findings)
		}
		f := d.Findings[0]
		t.Logf("each %v: promised %.3f, saved %.3f", tick, f.Share, saved)
		if f.Share < 0.7*saved || f.Share > 1.1*saved || *f.PositionTokens > 64 {
			t.Errorf("each %v: promised %.3f at token %d, and saved %.3f", tick, f.Share, *f.PositionTokens, saved)
		}
	}
}

func TestTheBenchmarksWorkloadsHaveNothingToFix(t *testing.T) {
	for _, name := range replay.WorkloadNames() {
		workload, err := replay.Lookup(name)
		if err != nil {
			t.Fatal(err)
		}
		f := &fleet{workload: workload, sessionsPerSecond: 0.2, duration: 150 * time.Second, workers: 2, poolTokens: 1 << 20}
		if name == "agents" || name == "docqa" {
			f.sessionsPerSecond = 0.04
		}
		if d := f.run(t); len(d.Findings) > 0 || d.Causes.VolatilePrefix > 0 || d.Requests < minTimedRequests {
			t.Errorf("%s: %d requests, %+v, %+v", name, d.Requests, d.Causes, d.Findings)
		}
	}
}

func TestEachPlantedBottleneckIsNamed(t *testing.T) {
	slowTwo := func(worker int, m *enginemodel.Model) {
		if worker == 2 {
			m.PrefillTokenNanos, m.DecodeStepNanos, m.DecodeContextNanos = 2*m.PrefillTokenNanos, 2*m.DecodeStepNanos, 2*m.DecodeContextNanos
		}
	}
	// Its steps are five times as quick as the reference's, and so are its prefills.
	quick := func(_ int, m *enginemodel.Model) {
		m.PrefillTokenNanos, m.DecodeStepNanos = m.PrefillTokenNanos/5, m.DecodeStepNanos/5
	}
	tests := []struct {
		name  string
		fleet func() *fleet
		want  Limit
	}{
		{"light load", func() *fleet { return &fleet{workload: questions(2, 1000, 200, 200), sessionsPerSecond: 3} }, None},
		{"light load on a quicker engine", func() *fleet {
			return &fleet{workload: questions(2, 1000, 200, 200), sessionsPerSecond: 3, tune: quick}
		}, None},
		{"long new prompts", func() *fleet { return &fleet{workload: questions(0, 4000, 100, 20), sessionsPerSecond: 3, workers: 1} }, Prefill},
		{"prefills that fill the memory", func() *fleet {
			return &fleet{workload: questions(0, 4000, 100, 40), sessionsPerSecond: 4.5, workers: 1, poolTokens: 50_000}
		}, Prefill},
		{"long prompts behind a timestamp", func() *fleet {
			return &fleet{workload: questions(1, 4000, 100, 20), sessionsPerSecond: 3, workers: 1, stamp: clock(time.Millisecond)}
		}, CacheMisses},
		{"large batches", func() *fleet { return &fleet{workload: questions(1, 64, 20, 500), sessionsPerSecond: 40, workers: 1} }, DecodeContention},
		{"a small pool", func() *fleet {
			return &fleet{workload: questions(0, 800, 100, 300), sessionsPerSecond: 4, workers: 2, poolTokens: 8000}
		}, KVHeadroom},
		{"a slow worker", func() *fleet {
			return &fleet{workload: questions(0, 500, 200, 200), sessionsPerSecond: 8, tune: slowTwo}
		}, SlowWorker},
	}
	for _, tt := range tests {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, stream %t", tt.name, stream), func(t *testing.T) {
				f := tt.fleet()
				f.stream, f.duration = stream, 30*time.Second
				b := f.run(t).Bottleneck
				t.Log(b.Evidence)
				if b.Kind != tt.want || len(b.Evidence) < 2 || (b.Advice == "") != (tt.want == None) || (b.Worker == "w2") != (tt.want == SlowWorker) {
					t.Errorf("got %+v, want %s", b, tt.want)
				}
			})
		}
	}
}

// In a burst each request finds only those ahead of it, and all end together.
func TestTheBottleneckOfALoadTestIsNamed(t *testing.T) {
	alike := func(documents, documentTokens, outputTokens int) replay.Workload {
		w := questions(documents, documentTokens, 20, 0)
		w.Output = replay.Fixed(float64(outputTokens))
		return w
	}
	fourAtOnce := func(_ int, m *enginemodel.Model) { m.MaxRunning = 4 }
	for _, tt := range []struct {
		name     string
		fleet    func() *fleet
		requests float64
		want     Limit
	}{
		{"two at a time", func() *fleet { return &fleet{workload: alike(1, 500, 40), inFlight: 2} }, 30, None},
		{"long new prompts", func() *fleet { return &fleet{workload: alike(0, 4000, 8), inFlight: 4} }, 30, Prefill},
		{"a large batch", func() *fleet { return &fleet{workload: alike(1, 500, 200), inFlight: 200} }, 400, DecodeContention},
		{"a long shared prefix", func() *fleet { return &fleet{workload: alike(1, 4000, 200), inFlight: 64} }, 130, DecodeContention},
		{"a cap on the batch", func() *fleet { return &fleet{workload: alike(1, 500, 100), inFlight: 24, tune: fourAtOnce} }, 60, DecodeContention},
		{"prompts that fill the pool", func() *fleet { return &fleet{workload: alike(0, 800, 200), inFlight: 15, poolTokens: 6000} }, 40, KVHeadroom},
		{"answers that fill the pool", func() *fleet { return &fleet{workload: alike(0, 50, 800), inFlight: 20, poolTokens: 4000} }, 40, KVHeadroom},
	} {
		for _, stream := range []bool{true, false} {
			f := tt.fleet()
			f.stream, f.workers, f.duration = stream, 1, 2*time.Minute
			f.sessionsPerSecond = tt.requests / f.duration.Seconds()
			if d := f.run(t); d.Bottleneck.Kind != tt.want || len(d.Findings) > 0 {
				t.Errorf("%s, stream %t: got %+v and %+v, want %s", tt.name, stream, d.Bottleneck, d.Findings, tt.want)
			}
		}
	}
}

func TestAnEngineUnlikeTheReferenceIsPricedByItsTimes(t *testing.T) {
	f := fleet{workload: questions(1, 2000, 20, 0), workers: 1, inFlight: 6, sessionsPerSecond: 0.43, duration: 2 * time.Minute}
	f.workload.Output = replay.Fixed(4)
	f.tune = func(_ int, m *enginemodel.Model) {
		m.PrefillTokenNanos, m.DecodeStepNanos = m.PrefillTokenNanos/5, 4*m.DecodeStepNanos
	}
	if b := f.run(t).Bottleneck; b.Kind != None {
		t.Errorf("with quick prefills and slow steps: got %+v", b)
	}
}

func TestABurstOnAColdCacheIsNoFault(t *testing.T) {
	f := fleet{workload: questions(3, 1000, 20, 20), workers: 1, inFlight: 24, sessionsPerSecond: 1, duration: 40 * time.Second}
	if d := f.run(t); len(d.Findings) > 0 || d.Causes.FirstSeen < 6000 {
		t.Errorf("got %+v from %+v", d.Findings, d.Causes)
	}
}

func TestOtherCacheSizesAreEstimated(t *testing.T) {
	popular := questions(300, 1000, 100, 20)
	popular.Prefixes[0].Zipf = 0.8
	slowChats := chats()
	slowChats.PauseSeconds = replay.LogNormal(15, 1, 100)
	for _, tt := range []struct {
		workload          replay.Workload
		sessionsPerSecond float64
		poolTokens        int
		tolerance         float64
	}{{popular, 5, 24_000, 0.025}, {slowChats, 1, 24_000, 0.06}} {
		run := func(scale float64) Diagnosis {
			f := fleet{workload: tt.workload, sessionsPerSecond: tt.sessionsPerSecond, duration: 3 * time.Minute, workers: 2, poolTokens: int(scale * float64(tt.poolTokens))}
			return f.run(t)
		}
		sizes := run(1).CacheSizes
		if len(sizes) != 4 {
			t.Fatalf("got %+v", sizes)
		}
		for _, size := range []CacheSize{sizes[0], sizes[2], sizes[3]} {
			simulated := *run(size.Scale).HitRate.Reported
			t.Logf("%s at %v times the cache: estimated %.3f, simulated %.3f, from %.3f", tt.workload.Name, size.Scale, size.HitRate, simulated, sizes[1].HitRate)
			if math.Abs(size.HitRate-simulated) > tt.tolerance {
				t.Errorf("%s at %v times the cache: estimated %.3f, simulated %.3f", tt.workload.Name, size.Scale, size.HitRate, simulated)
			}
		}
	}
}
