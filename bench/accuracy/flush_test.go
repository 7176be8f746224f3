package accuracy

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/simulate"
)

func TestAFlushIsNoticedOnAWorkerThatHasHadNoHit(t *testing.T) {
	for _, documentTokens := range []int{500, 4000} {
		sessions, fleet := questions(0, documentTokens, true), simulate.Fleet{Stream: true, Seed: 1}
		before, err := simulate.Observe(t.Context(), sessions[:flushDocuments], fleet)
		if err != nil {
			t.Fatal(err)
		}
		fleet.Flush = simulate.Flush{At: sessions[flushDocuments].Start - time.Second, Worker: before.Requests[flushDocuments-1].WorkerNumber}
		seen, err := simulate.Observe(t.Context(), sessions, fleet)
		if err != nil {
			t.Fatal(err)
		}
		if wrong := countWrong(seen.Requests[flushDocuments:]); wrong > 3 {
			t.Errorf("documents of %d tokens: %d were mispredicted, want at most 3", documentTokens, wrong)
		}
	}
}
