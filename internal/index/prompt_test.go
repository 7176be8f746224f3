package index

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// counting returns n tokens that count up from first.
func counting(first, n int) []uint32 {
	tokens := make([]uint32, n)
	for i := range tokens {
		tokens[i] = uint32(first + i)
	}
	return tokens
}

// matchAfter returns the match for later on a worker that has served earlier.
func matchAfter(earlier, later Prompt) int {
	x := New()
	worker := x.AddWorker(0)
	serve(x, worker, Request{Prompt: earlier}, 0)
	return x.Match(Request{Prompt: later}).ByWorker[worker].PromptTokens
}

func TestWhatMatches(t *testing.T) {
	tokens := counting(0, 200)
	sameBytes, _ := binary.Append(nil, binary.NativeEndian, tokens)
	text := bytes.Repeat([]byte("0123456789"), 100)
	tests := []struct {
		name           string
		earlier, later Prompt
		want           int
	}{
		{"a repeat matches in full", FromTokens(nil, tokens), FromTokens(nil, tokens), 200},
		{"so does one shorter than a block", FromTokens(nil, tokens[:10]), FromTokens(nil, tokens[:10]), 10},
		{"a longer prompt matches whole blocks", FromTokens(nil, tokens[:150]), FromTokens(nil, tokens), 128},
		{"so does a shorter one", FromTokens(nil, tokens), FromTokens(nil, tokens[:150]), 128},
		{"equal blocks after a difference do not", FromTokens(nil, tokens), FromTokens(nil, slices.Concat(counting(900, 64), tokens[64:])), 0},
		{"nor do equal blocks at another position", FromTokens(nil, tokens), FromTokens(nil, tokens[64:]), 0},
		{"partitions are apart", FromTokens([]byte("a"), tokens), FromTokens([]byte("b"), tokens), 0},
		{"even within the first block", FromTokens([]byte("a"), tokens[:10]), FromTokens([]byte("b"), tokens[:10]), 0},
		{"text never matches tokens", FromTokens(nil, tokens), FromBytes(nil, sameBytes, 200), 0},
		{"text is counted by the later estimate", FromBytes(nil, text[:600], 100), FromBytes(nil, text, 500), 256},
		{"a repeat never exceeds its own estimate", FromBytes(nil, text, 900), FromBytes(nil, text, 100), 100},
		{"block ids match by position", FromBlocks(nil, []uint64{1, 2, 3}, 200), FromBlocks(nil, []uint64{1, 2, 4}, 200), 128},
		{"tokens with no id match nothing", FromBlocks(nil, []uint64{1}, 200), FromBlocks(nil, []uint64{1}, 200), 64},
		{"ids with no tokens are ignored", FromBlocks(nil, []uint64{1, 2}, 128), FromBlocks(nil, []uint64{1, 2}, 100), 64},
		{"an unread prompt matches nothing", Prompt{}, Prompt{}, 0},
		{"nor does an empty one", FromTokens(nil, nil), FromBytes(nil, nil, 5), 0},
	}
	for _, test := range tests {
		if got := matchAfter(test.earlier, test.later); got != test.want {
			t.Errorf("%s: matched %d tokens, want %d", test.name, got, test.want)
		}
	}
}

func TestMatchStopsAtTheBlockOfAnyChangedToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens := counting(0, BlockTokens*rapid.IntRange(1, 100).Draw(t, "blocks"))
		earlier := FromTokens(nil, tokens)
		at := rapid.IntRange(0, len(tokens)-1).Draw(t, "position")
		tokens[at] ^= 1 << rapid.IntRange(0, 31).Draw(t, "bit")
		if got, want := matchAfter(earlier, FromTokens(nil, tokens)), at/BlockTokens*BlockTokens; got != want {
			t.Fatalf("matched %d tokens, want %d", got, want)
		}
	})
}

func TestPrefixKey(t *testing.T) {
	forkAt := func(shared, length int) Prompt {
		return FromTokens(nil, slices.Concat(counting(0, shared), counting(9000, length-shared)))
	}
	long, text := forkAt(1000, 1000), bytes.Repeat([]byte("0123456789"), 200)
	tests := []struct {
		name   string
		a, b   Prompt
		tokens int
		same   bool
	}{
		{"what follows does not count", long, forkAt(256, 300), 256, true},
		{"the last token does", long, forkAt(255, 300), 256, false},
		{"a part of a block does not", long, forkAt(64, 300), 100, true},
		{"unless it is the first", long, forkAt(30, 300), 10, false},
		{"a short prompt is hashed to its end", forkAt(100, 100), forkAt(80, 100), 256, false},
		{"and from its start", FromTokens(nil, slices.Concat(counting(5000, 64), counting(64, 36))), forkAt(100, 100), 256, false},
		{"and equals its repeat", forkAt(20, 20), forkAt(20, 20), 256, true},
		{"even under one block", forkAt(20, 20), forkAt(10, 20), 256, false},
		{"partitions are apart", long, FromTokens([]byte("a"), counting(0, 1000)), 256, false},
		{"text is cut by bytes, whatever its estimate", FromBytes(nil, text, 900), FromBytes(nil, text[:1024], 100), 256, true},
	}
	for _, test := range tests {
		if a, b := test.a.PrefixKey(test.tokens), test.b.PrefixKey(test.tokens); a == b != test.same || a == 0 {
			t.Errorf("%s: keys %x and %x", test.name, a, b)
		}
	}
	if key := (Prompt{}).PrefixKey(256); key != 0 {
		t.Errorf("an unread prompt has the key %x", key)
	}
}

func BenchmarkFromTokens(b *testing.B) {
	tokens := counting(0, 64<<10)
	b.SetBytes(int64(len(tokens)) * tokenBytes)
	b.ReportAllocs()
	for b.Loop() {
		FromTokens(nil, tokens)
	}
}
