package sglangrule

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// chat has a message for each pair of an id and a length.
func chat(pairs ...int) (c Chat) {
	for pair := range slices.Chunk(pairs, 2) {
		c = append(c, []replay.Segment{{ID: uint64(pair[0]), Tokens: pair[1]}})
	}
	return c
}

func wantPlace(t *testing.T, r *Router, now time.Duration, c Chat, worker int, why Reason) {
	t.Helper()
	if got, reason := r.Place(now, c); got != worker || reason != why {
		t.Fatalf("%v went to %d for reason %d, want %d for %d", c, got, reason, worker, why)
	}
}

func TestRequestsThatComeOneAtATimeAllGoToTheFirstWorker(t *testing.T) {
	r := New(3, DefaultOptions())
	for id := range 20 {
		wantPlace(t, r, 0, chat(id, 100), 0, Miss)
		r.Finish(0)
	}
}

func TestAMatchMustExceedTheThreshold(t *testing.T) {
	r := New(3, DefaultOptions())
	wantPlace(t, r, 0, chat(1, 1000, 2, 10), 0, Miss)
	wantPlace(t, r, 0, chat(1, 1000, 3, 2300), 0, Match)
	wantPlace(t, r, 0, chat(1, 1000, 4, 2400), 1, Miss)
	wantPlace(t, r, 0, chat(1, 1000, 4, 2400, 5, 50), 1, Match)
}

func TestAMatchIgnoresLoadUntilTheFleetIsOutOfBalance(t *testing.T) {
	r, same := New(2, DefaultOptions()), chat(1, 100)
	wantPlace(t, r, 0, same, 0, Miss)
	for range 64 {
		wantPlace(t, r, 0, same, 0, Match)
	}
	wantPlace(t, r, 0, same, 1, Imbalance)
	// Both hold the text now, but the tree still names the first.
	wantPlace(t, r, 0, same, 0, Match)
}

func TestANewQuestionFollowsTheOneWithTheSameFirstLetter(t *testing.T) {
	letter := func(id int) byte { return replay.Segment{ID: uint64(id), Tokens: 1}.AppendText(nil)[1] }
	unlike, like := 11, 11
	for letter(unlike) == letter(10) {
		unlike++
	}
	for like == unlike || letter(like) != letter(unlike) {
		like++
	}
	r := New(2, DefaultOptions())
	wantPlace(t, r, 0, chat(1, 100, 10, 10), 0, Miss)
	wantPlace(t, r, 0, chat(1, 100, unlike, 1000), 1, Miss)
	wantPlace(t, r, 0, chat(1, 100, like, 10), 1, Match)
}

func TestEvictionWaitsForItsIntervalAndTakesTheOldest(t *testing.T) {
	options := DefaultOptions()
	options.MaxTreeSize = 1100
	r := New(1, options)
	for id := range 3 {
		wantPlace(t, r, 0, chat(id, 100), 0, Miss)
	}
	wantPlace(t, r, 59*time.Second, chat(0, 100), 0, Match)
	wantPlace(t, r, time.Minute, chat(2, 100), 0, Match)
	wantPlace(t, r, time.Minute, chat(0, 100), 0, Match)
	wantPlace(t, r, time.Minute, chat(1, 100), 0, Miss)
}

func TestTheTreeCountsWhatItHolds(t *testing.T) {
	message := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) replay.Segment {
		return replay.Segment{ID: rapid.Uint64Range(0, 3).Draw(t, "id"), Tokens: rapid.SampledFrom([]int{0, 2, 5, 200}).Draw(t, "tokens")}
	}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		r, limit := New(3, Options{CacheThreshold: 0.5, BalanceAbsThreshold: 2, BalanceRelThreshold: 1}), rapid.IntRange(0, 3000).Draw(t, "limit")
		for _, c := range rapid.SliceOfN(rapid.SliceOfN(message, 0, 3), 1, 30).Draw(t, "chats") {
			r.Place(0, c)
			if _, chars := r.tree.match(&r.text); chars != r.text.charsTo(len(r.text.bytes)) {
				t.Fatalf("%d characters of %v match after it was sent", chars, c)
			}
			r.tree.evict(limit)
			counted := make([]int, 3)
			for nodes := slices.Clone(r.tree.root.children); len(nodes) > 0; nodes = append(nodes[1:], nodes[0].children...) {
				for _, h := range nodes[0].holders {
					counted[h.worker] += nodes[0].depth - nodes[0].parent.depth
					if parent := nodes[0].parent; parent != &r.tree.root && parent.holder(h.worker) == nil {
						t.Fatal("a worker holds a text without its start")
					}
				}
			}
			if !slices.Equal(counted, r.tree.chars) || slices.Max(counted) > limit {
				t.Fatalf("the tree holds %v and counts %v, with a limit of %d", counted, r.tree.chars, limit)
			}
		}
	})
}
