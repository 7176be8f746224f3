package overhead

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
)

// diagnosisHeap fills diagnosis with five minutes of requests that miss for every cause, and returns its megabytes.
func diagnosisHeap(workers, clients, nameBytes, idBytes int) float64 {
	const requests, window = 100_000, 5 * time.Minute
	names := make([]string, workers)
	for i := range names {
		names[i] = fmt.Sprint("http://worker-", i)
	}
	before := harness.LiveHeapMB()
	reader, analyzer := prompt.NewReader(), new(diagnosis.Analyzer)
	reader.MakeSketches()
	reader.Read(prompt.Chat, chatBody(newWriter(0).message("user", 4000), false))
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
	grown := harness.LiveHeapMB() - before
	runtime.KeepAlive([]any{reader, analyzer, names})
	return grown
}
