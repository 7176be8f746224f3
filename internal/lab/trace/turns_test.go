package trace

import (
	"slices"
	"testing"
	"time"
)

func TestLinkTurns(t *testing.T) {
	// Each request takes a second, writes 10 tokens, and ends in a partial block.
	at := func(second int, quotes bool, whole ...uint64) request {
		return request{
			at: time.Duration(second) * time.Second, duration: time.Second, quotesAnswer: quotes,
			promptTokens: 64*len(whole) + 5, outputTokens: 10, blocks: append(whole, 1000+uint64(second)), blockTokens: 64,
		}
	}
	thinking := at(0, false, 1, 2)
	thinking.outputTokens = 500
	full := at(2, true, 1, 2)
	full.promptTokens, full.blocks = 128, full.blocks[:2]
	tests := []struct {
		name     string
		requests []request
		nextTurn []int
	}{
		{"two chats under one system prompt", []request{
			at(0, false, 1, 2), at(1, false, 1, 7), at(2, true, 1, 2, 3), at(3, true, 1, 7, 8), at(4, true, 1, 2, 3, 4),
		}, []int{2, 3, 4, 0, 0}},
		{"a longer prompt that quotes no answer", []request{at(0, false, 1), at(2, false, 1, 2), at(4, true, 9)}, []int{0, 0, 0}},
		{"a request that came before the answer", []request{at(0, false, 1), at(0, true, 1, 2)}, []int{0, 0}},
		{"an answer that is not quoted in full", []request{thinking, at(2, true, 1, 2, 3)}, []int{0, 0}},
		{"a fork leaves the turns before it as blocks", []request{
			at(0, false, 1), at(2, true, 1, 2), at(4, true, 1, 2, 3), at(6, true, 1, 2, 4),
		}, []int{0, 3, 0, 0}},
		{"a prompt that fills its last block", []request{at(0, false, 1), full, at(4, true, 1, 2, 3)}, []int{1, 2, 0}},
		{"a turn that was sent twice", []request{at(0, false, 1), at(2, true, 1, 2), at(4, true, 1, 2)}, []int{0, 0, 0}},
	}
	for _, test := range tests {
		if got, _ := linkTurns(test.requests); !slices.Equal(got, test.nextTurn) {
			t.Errorf("%s: next turns %v, want %v", test.name, got, test.nextTurn)
		}
	}
}
