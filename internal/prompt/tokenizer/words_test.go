package tokenizer

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestWordKeyDependsOnTheWholeWordAndNothingAfterIt(t *testing.T) {
	cache := newWordCache()
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 'a', 0xFF}), 40, 40).Draw(t, "text")
		for length := 1; length <= 20; length++ {
			word := text[:length]
			key := cache.key(word)
			if key != cache.key(slices.Clip(word)) {
				t.Fatalf("the key of %q depends on what follows", word)
			}
			if key == cache.key(text[:length+1]) {
				t.Fatalf("%q has the key of a longer word", word)
			}
			for i := range word {
				other := slices.Clone(word)
				other[i] ^= 0x80
				if key == cache.key(other) {
					t.Fatalf("%q has the key of %q", word, other)
				}
			}
		}
	})
}

func TestBatchesChangeNoIDs(t *testing.T) {
	m := pipelines()["qwen"].load(t, Options{}).model
	// The second leaves gaps between its matches.
	for _, find := range []finder{wordScanners[qwen2Pattern], findDigits(number, 3)} {
		rapid.Check(t, func(t *rapid.T) {
			text := jumble(rapid.Uint64().Draw(t, "seed"), rapid.IntRange(1, 2000).Draw(t, "bytes"), atoms)
			var batched, single encoding
			(&wordStep{find, m}).run(&batched, text, true)
			(&isolateStep{find, m}).run(&single, text, true)
			if !slices.Equal(batched.ids, single.ids) {
				t.Fatalf("%q became %v, want %v", text, batched.ids, single.ids)
			}
		})
	}
}
