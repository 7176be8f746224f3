package simulate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	simworker "github.com/warmpath/warmpath/internal/lab/worker"
)

func mustRun(t testing.TB, sessions []replay.Session, fleet Fleet) []replay.Result {
	t.Helper()
	results, err := Run(t.Context(), sessions, fleet)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func hitRate(results []replay.Result) float64 {
	summary := replay.Summarize(results)
	rate, _ := summary.HitRate()
	return rate
}

func turn(id uint64, tokens, output int) replay.Turn {
	return replay.Turn{Input: replay.Segment{ID: id, Tokens: tokens}, OutputTokens: output}
}

func TestTokensAreCountedAsInAReplay(t *testing.T) {
	vocabulary, err := simworker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	defer vocabulary.Close()
	const speed = 1000
	server, err := simworker.New(simworker.Options{Vocabulary: vocabulary, Speed: speed})
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(ctx, listener) }) // a failure fails the requests
	defer serving.Wait()
	defer stop()

	system, document := replay.Segment{ID: 1, Tokens: 300}, replay.Segment{ID: 2, Tokens: 512}
	sessions := []replay.Session{
		{Prefix: []replay.Segment{system}, Turns: []replay.Turn{turn(3, 100, 20), turn(4, 7, 1), turn(5, 50, 9)}},
		{Prefix: []replay.Segment{system, document}, Turns: []replay.Turn{turn(6, 10, 5), turn(7, 10, 5)}, Standalone: true},
		{Turns: []replay.Turn{turn(8, 70, 30), turn(9, 1, 2)}},
		{Prefix: []replay.Segment{document, system}, Turns: []replay.Turn{turn(10, 0, 3)}},
		{Prefix: []replay.Segment{document, {ID: 1, Tokens: 40}}, Turns: []replay.Turn{turn(11, 0, 3)}},
	}
	// One session at a time, so that timing cannot change what is cached.
	var replayed []replay.Result
	for i := range sessions {
		driver := replay.Driver{URL: "http://" + listener.Addr().String(), Model: simworker.DefaultModelName, Speed: speed}
		results, err := driver.Run(ctx, sessions[i:i+1])
		if err != nil {
			t.Fatal(err)
		}
		replayed = append(replayed, results...)
		sessions[i].Start = time.Duration(i) * time.Minute
	}
	counts := func(results []replay.Result) (all []string) {
		for _, r := range results {
			all = append(all, fmt.Sprint(r.PromptTokens, r.CachedTokens, r.OutputTokens, r.Err))
		}
		return all
	}
	if got, want := counts(mustRun(t, sessions, Fleet{Workers: 1})), counts(replayed); !slices.Equal(got, want) {
		t.Errorf("prompt, cached and output tokens:\nsimulated %q\nreplayed  %q", got, want)
	}
}

func TestTimesFollowTheModel(t *testing.T) {
	model := enginemodel.Model{PoolTokens: 1000, ChunkTokens: 1000, MaxRunning: 9, MaxQueued: 9, PrefillTokenNanos: 1e6, DecodeStepNanos: 1e7}
	second := turn(2, 10, 1)
	second.Pause = time.Second
	sessions := []replay.Session{{Start: time.Minute, Turns: []replay.Turn{turn(1, 92, 11), second}}}
	const ms = time.Millisecond
	want := []replay.Result{
		{Opens: true, Due: time.Minute, FirstToken: 100 * ms, Latency: 200 * ms, PromptTokens: 100, OutputTokens: 11},
		{Closes: true, Due: time.Minute + 1200*ms, FirstToken: 21 * ms, Latency: 21 * ms, PromptTokens: 131, CachedTokens: 110, OutputTokens: 1},
	}
	for i := range want {
		want[i].CacheReported, want[i].Worker = true, "worker-1"
	}
	for _, stream := range []bool{true, false} {
		if got := mustRun(t, sessions, Fleet{Workers: 1, Model: model, Stream: stream}); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func drawSessions(t *rapid.T) []replay.Session {
	segment := rapid.Custom(func(t *rapid.T) replay.Segment {
		return replay.Segment{ID: rapid.Uint64Range(0, 3).Draw(t, "id"), Tokens: rapid.IntRange(0, 1500).Draw(t, "tokens")}
	})
	delay := rapid.Map(rapid.IntRange(0, 3000), func(ms int) time.Duration { return time.Duration(ms) * time.Millisecond })
	turn := rapid.Custom(func(t *rapid.T) replay.Turn {
		return replay.Turn{Pause: delay.Draw(t, "pause"), Input: segment.Draw(t, "input"), OutputTokens: rapid.IntRange(0, 200).Draw(t, "output")}
	})
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) replay.Session {
		return replay.Session{
			Start: delay.Draw(t, "start"), Standalone: rapid.Bool().Draw(t, "standalone"),
			Prefix: rapid.SliceOfN(segment, 0, 2).Draw(t, "prefix"), Turns: rapid.SliceOfN(turn, 0, 4).Draw(t, "turns"),
		}
	}), 0, 20).Draw(t, "sessions")
}

func TestAnyRunIsSoundAndRepeats(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		sessions := drawSessions(rt)
		fleet := Fleet{
			Workers: rapid.IntRange(1, 5).Draw(rt, "workers"), Policy: rapid.SampledFrom(PolicyNames()).Draw(rt, "policy"),
			Stream: rapid.Bool().Draw(rt, "stream"), CacheOff: rapid.Bool().Draw(rt, "cache off"), MixedSpeeds: rapid.Bool().Draw(rt, "mixed"),
		}.For(replay.Workload{PoolTokens: rapid.IntRange(1000, 12_000).Draw(rt, "pool")})
		results := mustRun(t, sessions, fleet)
		if !reflect.DeepEqual(results, mustRun(t, sessions, fleet)) {
			rt.Fatal("one seed gave two results")
		}
		failed := false
		for i, r := range results {
			failed = failed || r.Err != nil
			served := r.FirstToken > 0 && r.Latency >= r.FirstToken && r.CachedTokens < r.PromptTokens
			if i > 0 && r.Due < results[i-1].Due || fleet.CacheOff && r.CachedTokens > 0 || served == errors.Is(r.Err, enginemodel.ErrTooLong) {
				rt.Fatalf("result %d is %+v", i, r)
			}
		}
		if !failed && len(results) != replay.CountRequests(sessions) {
			rt.Fatalf("%d results for %d requests", len(results), replay.CountRequests(sessions))
		}
	})
}

func TestEverySecondWorkerCanBeSlow(t *testing.T) {
	sessions := []replay.Session{{Turns: []replay.Turn{turn(1, 1000, 100)}}, {Turns: []replay.Turn{turn(2, 1000, 100)}}}
	results := mustRun(t, sessions, Fleet{Workers: 2, Policy: "round_robin", MixedSpeeds: true})
	if ratio := float64(results[1].Latency) / float64(results[0].Latency); math.Abs(ratio-2) > 1e-6 {
		t.Errorf("the second worker took %v times as long", ratio)
	}
}

func TestAThousandWorkersAllServe(t *testing.T) {
	const workers = 1024
	results := mustRun(t, replay.RAG().Traffic(3*workers)(3*workers, workers, 1), Fleet{Workers: workers, Stream: true})
	if summary := replay.Summarize(results); summary.Failed > 0 || len(summary.Served) < workers*9/10 {
		t.Errorf("%d requests failed, and %d workers served", summary.Failed, len(summary.Served))
	}
}

func TestPooledCacheIsAsLargeAsTheFleet(t *testing.T) {
	sessions := replay.RAG().Traffic(2000)(1, 8, 1)
	fleet := Fleet{Policy: "round_robin"}.For(replay.Workload{PoolTokens: 100_000})
	pooled, err := PooledHitRate(t.Context(), sessions, fleet)
	if err != nil {
		t.Fatal(err)
	}
	one := hitRate(mustRun(t, sessions, Fleet{Workers: 1}.For(replay.Workload{PoolTokens: 800_000})))
	if split := hitRate(mustRun(t, sessions, fleet)); math.Abs(pooled-one) > 0.005 || split > pooled-0.1 {
		t.Errorf("pooled %.3f, one large worker %.3f, round robin %.3f", pooled, one, split)
	}
}

func TestABadFleetIsNamed(t *testing.T) {
	for want, fleet := range map[string]Fleet{
		"-1 workers":          {Workers: -1},
		"use 1 to 16384":      {Workers: MaxWorkers + 1},
		"dynamo, llm-d":       {Policy: "llmd"},
		"ChunkTokens is 0":    {Model: enginemodel.Model{PoolTokens: 1}},
		"overlap weight -1 i": {OverlapWeight: -1},
	} {
		if _, err := Run(t.Context(), nil, fleet); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestCancelEndsARun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, replay.RAG().Traffic(10)(1, 8, 1), Fleet{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkRun(b *testing.B) {
	const requests = 20_000
	for _, workers := range []int{8, 64, 1024} {
		sessions := replay.RAG().Traffic(requests)(3*float64(workers), workers, 1)
		b.Run(fmt.Sprint(workers, " workers"), func(b *testing.B) {
			for b.Loop() {
				mustRun(b, sessions, Fleet{Workers: workers, Stream: true})
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*requests), "ns/request")
		})
	}
}

func TestTheRoutersQueueRunsInVirtualTime(t *testing.T) {
	sessions := make([]replay.Session, 4)
	for i := range sessions {
		sessions[i].Turns = []replay.Turn{turn(uint64(i+1), 1000, 100)}
	}
	alone := mustRun(t, sessions[:1], Fleet{Workers: 2})[0].Latency
	limits := dispatch.Limits{MaxOpen: 1, QueueSize: 2, QueueTimeout: alone * 3 / 2}
	results, err := Run(t.Context(), sessions, Fleet{Workers: 2, Limits: limits})
	if err != nil {
		t.Fatal(err)
	}
	if results[0].Latency != alone || results[1].Latency != 2*alone {
		t.Errorf("the first two took %v and %v; want one to run after the other, in %v each", results[0].Latency, results[1].Latency, alone)
	}
	if !errors.Is(results[2].Err, dispatch.ErrQueueTimeout) || !errors.Is(results[3].Err, dispatch.ErrQueueFull) {
		t.Errorf("the others ended with %v and %v; want a timeout and a full queue", results[2].Err, results[3].Err)
	}
}
