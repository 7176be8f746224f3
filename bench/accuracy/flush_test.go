package accuracy

import (
	"testing"

	"github.com/warmpath/warmpath/internal/lab/simulate"
)

func TestAFlushIsNoticedOnAWorkerThatHasHadNoHit(t *testing.T) {
	for _, documentTokens := range []int{500, 4000} {
		wrong, _, err := flushWhileIdle(t.Context(), questions(0, documentTokens, true), simulate.Fleet{Stream: true, Seed: 1})
		if err != nil {
			t.Fatal(err)
		}
		if wrong > 3 {
			t.Errorf("documents of %d tokens: %d were mispredicted, want at most 3", documentTokens, wrong)
		}
	}
}
