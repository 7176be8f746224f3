package index

import (
	"math/rand/v2"
	"slices"
	"testing"
)

const documentTokens = 640

// A checkedWorker caches whole documents by last use, and reports to an index.
type checkedWorker struct {
	*Index
	room int
	held []int // oldest first
}

func newCheckedWorker(room, toldRoom int) *checkedWorker {
	w := &checkedWorker{Index: New(), room: room}
	w.AddWorker(toldRoom * documentTokens)
	return w
}

// ask reports whether the index foresaw the result. With bypass, the worker uses no cache.
func (w *checkedWorker) ask(document int, bypass bool) (foreseen bool) {
	r := Request{Prompt: FromBlocks(nil, slices.Repeat([]uint64{uint64(document)}, documentTokens/BlockTokens), documentTokens)}
	cached := 0
	if at := slices.Index(w.held, document); at >= 0 {
		if w.held = slices.Delete(w.held, at, at+1); !bypass {
			cached = documentTokens
		}
	}
	w.held = append(w.held, document)
	w.held = w.held[max(0, len(w.held)-w.room):]

	foreseen = w.Match(r).ByWorker[0].PromptTokens == cached
	claim := w.Claim(0, r)
	w.Correct(&claim, cached, 128)
	w.Release(&claim, 0)
	return foreseen
}

// mistakes asks for documents at random, and counts the results that were not foreseen.
func (w *checkedWorker) mistakes(random *rand.Rand, requests, documents int) (mistakes int) {
	for range requests {
		if !w.ask(random.IntN(documents), false) {
			mistakes++
		}
	}
	return mistakes
}

func (w *checkedWorker) learnedRoom() int { return w.Usage(0).CapacityTokens / documentTokens }

func TestCapacityIsLearned(t *testing.T) {
	for _, told := range []int{25, 50, 100, 200, 400} {
		w, random := newCheckedWorker(100, told), rand.New(rand.NewPCG(1, 1))
		w.mistakes(random, 1500, 300)
		if wrong, room := w.mistakes(random, 1000, 300), w.learnedRoom(); wrong > 40 || room < 90 || room > 115 {
			t.Errorf("told %d for 100: learned %d, with %d mistakes in 1,000", told, room, wrong)
		}
		learned := w.learnedRoom()
		if w.SetCapacity(0, told*documentTokens); w.learnedRoom() != learned {
			t.Errorf("told %d again, it forgot what it had learned", told)
		}
	}
}

func TestLoweredCapacityComesBack(t *testing.T) {
	w, random := newCheckedWorker(50, 100), rand.New(rand.NewPCG(1, 1))
	w.mistakes(random, 1000, 200)
	w.room = 100
	w.mistakes(random, 1000, 200)
	if room := w.learnedRoom(); room < 90 || room > 110 {
		t.Errorf("the capacity is %d documents, want 100", room)
	}
}

func TestFlushesCostTwoMistakesAndNoCapacity(t *testing.T) {
	w, random := newCheckedWorker(100, 100), rand.New(rand.NewPCG(1, 1))
	for range 5 {
		w.mistakes(random, 300, 200)
		earlier, wrong := w.held, 0
		w.held = nil
		for _, document := range slices.Backward(earlier) {
			if !w.ask(document, false) {
				wrong++
			}
		}
		if wrong != 2 || w.learnedRoom() != 100 {
			t.Fatalf("%d mistakes, and a capacity of %d documents; want 2 and 100", wrong, w.learnedRoom())
		}
	}
}

func TestMissesAtRandomLeaveTheIndexWhole(t *testing.T) {
	w, random := newCheckedWorker(100, 100), rand.New(rand.NewPCG(1, 1))
	forgotten, asked := 0, 0
	for range 5000 {
		bypass := random.IntN(5) == 0
		if foreseen := w.ask(random.IntN(80), bypass); !bypass {
			if asked++; !foreseen {
				forgotten++
			}
		}
	}
	if forgotten > asked/20 {
		t.Errorf("%d of %d hits were not foreseen", forgotten, asked)
	}
}
