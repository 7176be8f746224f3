package tokenizer

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// plainMerge is byte-pair encoding as it is defined.
func plainMerge(merges [][2]string, text string) []string {
	symbols := strings.Split(text, "")
	for {
		bestRank, at := len(merges), -1
		for i := range len(symbols) - 1 {
			if rank := slices.Index(merges, [2]string{symbols[i], symbols[i+1]}); rank >= 0 && rank < bestRank {
				bestRank, at = rank, i
			}
		}
		if at < 0 {
			return symbols
		}
		symbols = slices.Replace(symbols, at, at+2, symbols[at]+symbols[at+1])
	}
}

// The model splits words, caches them and merges them in two ways. None may show.
func TestModelMergesLikeThePlainRule(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		takesBytes := rapid.Bool().Draw(t, "takesBytes")
		alphabet := []rune("a▁中")
		f := newFixture(strings.Fields("a ▁ 中")).option("unk_token", "<unk>")
		if takesBytes {
			alphabet = []rune("abc")
			f = newFixture(strings.Fields("a b c")).set("pre_tokenizer", object{"type": "ByteLevel", "add_prefix_space": false})
		}
		for range rapid.IntRange(0, 15).Draw(t, "merges") {
			f.learn(rapid.SampledFrom(f.tokens).Draw(t, "left"), rapid.SampledFrom(f.tokens).Draw(t, "right"))
		}
		// Real files rank some merges before the ones that make their parts.
		copy(f.merges, rapid.Permutation(f.merges).Draw(t, "order"))
		// Put some ids past those of the small pairs.
		for i := range smallPairLimit {
			f.tokens = slices.Insert(f.tokens, 2, "<"+strconv.Itoa(i)+">")
		}
		f.tokens = append(f.tokens, "<unk>")
		tok := f.load(outer, Options{CacheBytes: -1})

		for _, length := range []int{2, 7, maxScannedSymbols, maxScannedSymbols + 1, 150} {
			text := rapid.StringOfN(rapid.RuneFrom(alphabet), length, length, -1).Draw(t, "text")
			want := plainMerge(f.merges, text)
			for range 2 {
				var got []string
				for _, id := range tok.Encode(nil, []byte(text), false) {
					got = append(got, f.tokens[id])
				}
				if !slices.Equal(got, want) {
					t.Fatalf("%q became %q, want %q", text, got, want)
				}
			}
		}
	})
}
