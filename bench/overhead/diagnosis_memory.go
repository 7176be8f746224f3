//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
)

func printDiagnosisMemory(text prose) {
	fmt.Println("\n| Live heap of diagnosis, one model | |\n|---|---|")
	fmt.Printf("| 8 workers, 8 clients, generated ids | %.1f MB |\n", diagnosisHeap(text, 8, 8, 12, 33))
	fmt.Printf("| Every bound reached | %.1f MB |\n", diagnosisHeap(text, 1024, 1<<30, 128, 512))
}

// diagnosisHeap fills diagnosis with five minutes of requests that miss for every cause.
func diagnosisHeap(text prose, workers, clients, nameBytes, idBytes int) float64 {
	const requests, window = 100_000, 5 * time.Minute
	names := make([]string, workers)
	for i := range names {
		names[i] = fmt.Sprint("http://worker-", i)
	}
	before := liveHeap()
	reader, analyzer := prompt.NewReader(), new(diagnosis.Analyzer)
	reader.MakeSketches()
	reader.Read(prompt.Chat, chatBody(text.message("user", 4000), false))
	for i := range requests {
		candidates := make([]record.Candidate, min(workers, record.MaxCandidates))
		candidates[0].Chosen = true
		analyzer.Observe(&record.Request{
			ID: fmt.Sprintf("%0*d", idBytes, i), Client: fmt.Sprintf("%0*d", nameBytes, rand.IntN(clients)),
			Arrived: time.Time{}.Add(window / requests * time.Duration(i)), Duration: time.Millisecond,
			Attempts: []record.Attempt{{Worker: names[i%workers]}}, Candidates: candidates,
			PromptTokens: 5000, MatchedTokens: 1000, LongestMatch: 2000, Usage: record.Usage{PromptTokens: 5000, CacheReported: true},
			Sketch: &record.Sketch{Compared: true, SeenTokens: 3000, Change: record.Change{EndTokens: 4000}, Keys: []uint64{rand.Uint64() * record.KeySampling}},
		})
	}
	grown := liveHeap() - before
	runtime.KeepAlive([]any{reader, analyzer, names})
	return grown / 1e6
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves pooled buffers
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
