package simulate

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/prefixindex"
)

func TestTheIndexMatchesTheBlocksThatPromptsShare(t *testing.T) {
	runs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) enginemodel.Run {
		return runOf(replay.Segment{ID: rapid.Uint64Range(0, 1).Draw(t, "id"), Tokens: rapid.SampledFrom([]int{100, 1, 28, 64, 200}).Draw(t, "tokens")})
	}), 1, 6)
	spelledOut := func(runs []enginemodel.Run) (tokens []uint64) {
		for _, run := range runs {
			for i := range uint64(run.Tokens) {
				tokens = append(tokens, run.First+i)
			}
		}
		return tokens
	}
	rapid.Check(t, func(t *rapid.T) {
		first, second := runs.Draw(t, "first"), runs.Draw(t, "second")
		a, b, shared := spelledOut(first), spelledOut(second), 0
		for shared < min(len(a), len(b)) && a[shared] == b[shared] {
			shared++
		}
		var hasher blockHasher
		index := prefixindex.New()
		index.Claim(index.AddWorker(0), prefixindex.Request{Prompt: hasher.prompt(first)})
		got := index.Match(prefixindex.Request{Prompt: hasher.prompt(second)}).ByWorker[0].PromptTokens
		if want := shared - shared%prefixindex.BlockTokens; got != want {
			t.Fatalf("matched %d tokens, want %d", got, want)
		}
	})
}
