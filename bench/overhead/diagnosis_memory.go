package overhead

import (
	"fmt"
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
	// Each prompt has the same opening, a value that changes, the same text again, and a new question.
	w := newWriter(0)
	opening, rest := w.message("system", 1200), w.message("system", 1200)
	before := harness.LiveHeapMB()
	reader, analyzer := prompt.NewReader(), new(diagnosis.Analyzer)
	reader.MakeSketches()
	for i := range requests {
		messages := fmt.Sprintf(`%s,{"role":"system","content":"%x"},%s,%s`, opening, w.random.Uint64(), rest, w.message("user", 300))
		sketch := reader.Read(prompt.Chat, chatBody(messages, false)).Sketch
		candidates := make([]record.Candidate, min(workers, record.MaxCandidates))
		candidates[0].Chosen = true
		analyzer.Observe(&record.Request{
			ID: fmt.Sprintf("%0*d", idBytes, i), Client: fmt.Sprintf("%0*d", nameBytes, w.random.IntN(clients)),
			Arrived: time.Time{}.Add(window / requests * time.Duration(i)), Duration: time.Millisecond,
			Attempts: []record.Attempt{{Worker: names[i%workers]}}, Candidates: candidates,
			PromptTokens: sketch.Tokens, MatchedTokens: 64, LongestMatch: 128, Sketch: sketch,
			Usage: record.Usage{PromptTokens: sketch.Tokens, CacheReported: true},
		})
	}
	grown := harness.LiveHeapMB() - before
	runtime.KeepAlive([]any{reader, analyzer, names})
	return grown
}
