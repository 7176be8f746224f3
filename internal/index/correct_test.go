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
	number int
	room   int
	held   []int // oldest first
}

func newCheckedWorker(room, toldRoom int) *checkedWorker {
	return newCheckedFleet(toldRoom, room)[0]
}

// newCheckedFleet returns workers that share an index, and all report the same size.
func newCheckedFleet(toldRoom int, rooms ...int) (fleet []*checkedWorker) {
	x := New()
	for _, room := range rooms {
		fleet = append(fleet, &checkedWorker{Index: x, number: x.AddWorker(toldRoom * documentTokens), room: room})
	}
	return fleet
}

func documentRequest(document int) Request {
	return Request{Prompt: FromBlocks(nil, slices.Repeat([]uint64{uint64(document)}, documentTokens/BlockTokens), documentTokens)}
}

// ask reports whether the index foresaw the result. With bypass, the worker uses no cache.
func (w *checkedWorker) ask(document int, bypass bool) (foreseen bool) {
	r, cached := documentRequest(document), 0
	if at := slices.Index(w.held, document); at >= 0 {
		w.held = slices.Delete(w.held, at, at+1)
		if !bypass {
			cached = documentTokens
		}
	}
	w.held = append(w.held, document)
	w.held = w.held[max(0, len(w.held)-w.room):]

	foreseen = w.Match(r).ByWorker[w.number].PromptTokens == cached
	claim := w.Claim(w.number, r)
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

// mistakesAfterFlush empties the worker in silence, and asks for what it had, newest first.
func (w *checkedWorker) mistakesAfterFlush() (mistakes int) {
	earlier := w.held
	w.held = nil
	for _, document := range slices.Backward(earlier) {
		if !w.ask(document, false) {
			mistakes++
		}
	}
	return mistakes
}

func (w *checkedWorker) learnedRoom() int { return w.Usage(w.number).CapacityTokens / documentTokens }

func TestCapacityIsLearned(t *testing.T) {
	for _, told := range []int{25, 50, 100, 200, 400} {
		w, random := newCheckedWorker(100, told), rand.New(rand.NewPCG(1, 1))
		w.mistakes(random, 1500, 300)
		if wrong, room := w.mistakes(random, 1000, 300), w.learnedRoom(); wrong > 40 || room < 90 || room > 115 {
			t.Errorf("told %d for 100: learned %d, with %d mistakes in 1,000", told, room, wrong)
		}
		learned := w.learnedRoom()
		w.SetCapacity(0, told*documentTokens)
		if w.learnedRoom() != learned {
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
		if wrong := w.mistakesAfterFlush(); wrong != 2 || w.learnedRoom() != 100 {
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
			asked++
			if !foreseen {
				forgotten++
			}
		}
	}
	if forgotten > asked/20 {
		t.Errorf("%d of %d hits were not foreseen", forgotten, asked)
	}
}

// Running requests take a little more or less of the pool than the index thinks.
func TestARightCapacityIsLeftAlone(t *testing.T) {
	w, random := newCheckedWorker(100, 100), rand.New(rand.NewPCG(1, 1))
	for _, w.room = range []int{95, 105, 95} {
		w.mistakes(random, 1000, 200)
		if room := w.learnedRoom(); room != 100 {
			t.Errorf("with room for %d, the capacity went from 100 to %d", w.room, room)
		}
	}
}

func TestALearnedCapacityEndsCloseToTheRealOne(t *testing.T) {
	for seed := range uint64(5) {
		w := newCheckedWorker(100, 200)
		w.mistakes(rand.New(rand.NewPCG(seed, 1)), 2000, 300)
		if room := w.learnedRoom(); room < 95 || room > 105 {
			t.Errorf("seed %d: learned %d for 100", seed, room)
		}
	}
}

func TestWorkersOfOneSizeShareWhatTheyLearn(t *testing.T) {
	for _, room := range []int{50, 200} {
		fleet, random := newCheckedFleet(100, room, room, room), rand.New(rand.NewPCG(1, 1))
		for _, w := range fleet[:2] {
			w.mistakes(random, 1500, 3*room)
		}
		if got := fleet[2].learnedRoom(); got < room*85/100 || got > room*115/100 {
			t.Errorf("the idle worker's capacity is %d documents, want %d", got, room)
		}
	}
}

// Workers that report no size are all given the same one.
func TestUnequalWorkersKeepTheirOwnCapacities(t *testing.T) {
	for _, rooms := range [][]int{{50, 50, 200}, {200, 50, 50}} {
		fleet, random := newCheckedFleet(100, rooms...), rand.New(rand.NewPCG(1, 1))
		for _, w := range fleet {
			w.mistakes(random, 1500, 3*w.room)
		}
		for _, w := range fleet {
			if got := w.learnedRoom(); got < w.room*85/100 || got > w.room*115/100 {
				t.Errorf("of %v, the capacity of worker %d is %d documents", rooms, w.number, got)
			}
		}
	}
}

// A state-space model can resume a prompt only where it saved its state.
func TestPartialHitsOnRecentPromptsExpireNothing(t *testing.T) {
	w := newCheckedWorker(100, 100)
	for document := range 100 {
		w.ask(document, false)
	}
	for document := 90; document < 100; document++ {
		claim := w.Claim(0, documentRequest(document))
		if w.Correct(&claim, documentTokens/2, 128) {
			t.Fatalf("half of document %d expired the older ones", document)
		}
		w.Release(&claim, 0)
	}
}

func TestAFlushIsNoticedAgainOnceRandomMissesStop(t *testing.T) {
	w, random := newCheckedWorker(100, 100), rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		w.ask(random.IntN(80), random.IntN(5) == 0)
	}
	w.mistakes(random, 500, 80)
	if wrong := w.mistakesAfterFlush(); wrong > 2 {
		t.Errorf("%d mistakes, want 2", wrong)
	}
}

// The engine and the index disagree a little on which of the oldest entries goes first.
func TestDisorderAmongOldEntriesDoesNotHideAFlush(t *testing.T) {
	w, random := newCheckedWorker(100, 100), rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		document := random.IntN(130)
		age := len(w.held) - slices.Index(w.held, document)
		w.ask(document, age > 70 && random.IntN(2) == 0)
	}
	if wrong := w.mistakesAfterFlush(); wrong > 2 {
		t.Errorf("%d mistakes, want 2", wrong)
	}
}
