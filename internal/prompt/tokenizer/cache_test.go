package tokenizer

import (
	"bytes"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// meter counts the bytes that miss the segment cache.
type meter struct {
	bytes int
	next  step
}

func (m *meter) run(e *encoding, piece []byte, first bool) {
	m.bytes += len(piece)
	m.next.run(e, piece, first)
}

func cacheOf(tok *Tokenizer) *cacheStep {
	s := tok.pipeline
	for added, ok := s.(*addedStep); ok; added, ok = s.(*addedStep) {
		s = added.next
	}
	return s.(*cacheStep)
}

func TestCutsChangeNoIDs(t *testing.T) {
	for name, f := range pipelines() {
		cached, plain := f.load(t, Options{}), f.load(t, Options{CacheBytes: -1})
		t.Run(name, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				// The first cut falls in what follows the padding.
				text := bytes.Repeat([]byte("! "), segmentBytes/2)
				text = append(text, texts().Draw(t, "before")...)
				text = append(text, rapid.SampledFrom([]string{" ", "\n", "。", "，"}).Draw(t, "cut")...)
				text = append(text, texts().Draw(t, "after")...)
				if got, want := cached.Encode(nil, text, true), plain.Encode(nil, text, true); !slices.Equal(got, want) {
					t.Fatalf("cutting changed the ids of %q", text[segmentBytes:])
				}
			})
		})
	}
}

func TestOnlyNewTextIsTokenized(t *testing.T) {
	words := []string{"hello ", "world\n\n", "中文。", "a, "}
	turn := func(seed uint64, size int) []byte { return append([]byte("<s>"), jumble(seed, size, words)...) }
	for _, name := range []string{"deepseek", "qwen", "gptoss", "gemma", "llama2"} {
		tok := pipelines()[name].load(t, Options{})
		missed := &meter{next: cacheOf(tok).next}
		cacheOf(tok).next = missed
		wantMissed := func(what string, text []byte, most int) {
			missed.bytes = 0
			tok.Encode(nil, text, false)
			if missed.bytes == 0 || missed.bytes > most {
				t.Errorf("%s: %s tokenized %d of %d bytes, want at most %d", name, what, missed.bytes, len(text), most)
			}
		}
		chat := slices.Concat(turn(1, 500), turn(2, 50_000))
		wantMissed("a first request", chat, len(chat))
		wantMissed("a new turn", slices.Concat(chat, turn(3, 500)), 510)
		wantMissed("a new end to a long turn", slices.Concat(chat, []byte("why?")), segmentBytes+100)
	}
}

func TestSegmentIsCachedApartAtTheStart(t *testing.T) {
	f := pipelines()["llama2"]
	segment := jumble(1, minCachedBytes, []string{"hello "})
	text := slices.Concat(segment, []byte("<s>"), segment)
	got, want := f.load(t, Options{}).Encode(nil, text, false), f.load(t, Options{CacheBytes: -1}).Encode(nil, text, false)
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSegmentCacheKeepsTheRecentWithinItsBytes(t *testing.T) {
	const maxBytes = 1 << 18
	cache := newSegmentCache(maxBytes)
	ids := make([]uint32, 100)
	favourite := segmentKey(0)
	cache.put(favourite, ids)
	for i := range uint64(5000) {
		cache.put(segmentKey(i+1), ids)
		if _, ok := cache.get(favourite); !ok {
			t.Fatalf("the entry in use was evicted by entry %d", i)
		}
	}
	cache.put(^segmentKey(0), make([]uint32, maxBytes))
	var held int64
	for i := range cache.shards {
		for _, ids := range cache.shards[i].entries.Values() {
			held += entryBytes(cap(ids))
		}
	}
	if held > maxBytes || held < maxBytes*9/10 {
		t.Errorf("the cache holds %d bytes, want just under %d", held, maxBytes)
	}
}

func TestConcurrentUse(t *testing.T) {
	f := pipelines()["qwen"]
	shared, alone := f.load(t, Options{CacheBytes: 1 << 17}), f.load(t, Options{CacheBytes: -1})
	var texts [][]byte
	var want [][]uint32
	for seed := range uint64(60) {
		texts = append(texts, jumble(seed, 2000, atoms))
		want = append(want, alone.Encode(nil, texts[seed], false))
	}
	var wg sync.WaitGroup
	for range 6 {
		wg.Go(func() {
			for i, text := range texts {
				got := shared.Encode(nil, text, false)
				if !slices.Equal(got, want[i]) {
					t.Errorf("text %d got other ids", i)
				}
				clear(got) // must not reach the cache
			}
		})
	}
	wg.Wait()
}

func TestWordCacheRejectsAHalfWrittenSlot(t *testing.T) {
	cache := newWordCache()
	const key, rival = 5, 5 + wordCacheSlots
	mine := []uint32{1, 2, 3, 4, 5, maxID}
	cache.put(key, mine)
	var got []uint32
	if cache.appendTo(&got, rival) || !cache.appendTo(&got, key) || !slices.Equal(got, mine) {
		t.Fatalf("got %v, want %v under one key alone", got, mine)
	}
	cache.slots[key].ids[1].Store(9)
	if cache.appendTo(&got, key) {
		t.Error("a slot with part of another write was served")
	}
}
