package index

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func drawRequest(t *rapid.T) Request {
	var tokens []uint32
	for _, piece := range rapid.SliceOfN(rapid.IntRange(0, 3), 1, 5).Draw(t, "pieces") {
		tokens = append(tokens, counting(1000*piece, 30+50*piece)...)
	}
	return Request{Prompt: FromTokens(nil, tokens), QuotesAnswer: rapid.Bool().Draw(t, "quotes")}
}

func TestImportedCacheMatchesAsTheExportedOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const capacity = 3000
		from, to := New(), New()
		for range 2 {
			from.AddWorker(capacity)
			to.AddWorker(capacity)
		}
		requests := rapid.SliceOfN(rapid.Custom(drawRequest), 1, 30).Draw(t, "requests")
		for _, r := range requests {
			// Worker 1's prompts split the nodes in other places.
			serve(to, 1, drawRequest(t), 0)
			serve(from, rapid.IntRange(0, 1).Draw(t, "worker"), r, rapid.IntRange(0, 200).Draw(t, "answer"))
		}
		from.Claim(0, requests[0])
		if err := to.Import(0, from.Export(0)); err != nil {
			t.Fatal(err)
		}
		if got, want := to.Usage(0), from.Usage(0).Tokens; got.Tokens != want || got.ClaimedTokens != 0 {
			t.Fatalf("imported %+v, want %d tokens", got, want)
		}
		for _, r := range requests {
			if got, want := to.Match(r).ByWorker[0], from.Match(r).ByWorker[0]; got != want {
				t.Fatalf("match %v, want %v", got, want)
			}
		}
	})
}

func TestImportKeepsTheOrderOfUse(t *testing.T) {
	from, to := New(), New()
	from.AddWorker(0)
	to.AddWorker(1300)
	a, b, c := first(counting(0, 640)), first(counting(1000, 640)), first(counting(2000, 640))
	for _, r := range []Request{a, b, c, a} {
		serve(from, 0, r, 0)
	}
	if err := to.Import(0, from.Export(0)); err != nil {
		t.Fatal(err)
	}
	wantMatches(t, to, a, Match{640, 0})
	wantMatches(t, to, b, Match{})
	wantMatches(t, to, c, Match{640, 0})
}

// A router fetches an index again after it has missed some of a peer's placements.
func TestImportingWhatIsKnownEvictsNothing(t *testing.T) {
	x := New()
	x.AddWorker(2000)
	own, shared := first(counting(0, 640)), first(counting(1000, 640))
	serve(x, 0, shared, 500)
	serve(x, 0, shared, 10) // the first answer still takes room
	exported := x.Export(0)
	serve(x, 0, own, 0)
	for range 3 {
		if err := x.Import(0, exported); err != nil {
			t.Fatal(err)
		}
	}
	wantMatches(t, x, own, Match{640, 0})
}

func samplePrompts() []Prompt {
	return []Prompt{
		{}, FromTokens(nil, counting(0, 3)), FromTokens([]byte("salt"), counting(0, 5000)), FromTokens(nil, counting(0, 128)),
		FromBytes(nil, make([]byte, 1000), 333), FromBytes(nil, make([]byte, 1024), 1), FromBlocks(nil, []uint64{1, 2}, 500),
	}
}

func TestPromptSurvivesItsBinaryForm(t *testing.T) {
	for _, want := range samplePrompts() {
		data := AppendPrompt(nil, want)
		got, err := ReadPrompt(data)
		if err != nil {
			t.Fatalf("%d tokens: %v", want.tokens, err)
		}
		if again := AppendPrompt(nil, got); !slices.Equal(again, data) || got.tokens != want.tokens {
			t.Errorf("read %+v, want %+v", got, want)
		}
		if cut, err := ReadPrompt(data[:len(data)-1]); err == nil || !reflect.DeepEqual(cut, Prompt{}) {
			t.Errorf("%d tokens: a cut prompt was read", want.tokens)
		}
	}
}

// FuzzTransfer checks that whatever is accepted leaves an index that works, and that empties.
func FuzzTransfer(f *testing.F) {
	source := New()
	source.AddWorker(0)
	for _, p := range samplePrompts() {
		f.Add(AppendPrompt(nil, p))
		serve(source, 0, Request{Prompt: p}, 20)
		f.Add(source.Export(0))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		x := New()
		x.AddWorker(10_000)
		prompts := samplePrompts()
		if p, err := ReadPrompt(data); err == nil {
			prompts = append(prompts, p, p)
		}
		if x.Import(0, data) != nil && x.Usage(0).Tokens != 0 {
			t.Fatal("a failed import changed the index")
		}
		for _, p := range prompts {
			r := Request{Prompt: p, QuotesAnswer: true}
			x.Match(r)
			claim := x.Claim(0, r)
			x.Correct(&claim, 0, 128)
			x.Release(&claim, 5)
		}
		if usage := x.Usage(0); usage.Tokens < 0 || usage.Tokens > usage.CapacityTokens || usage.ClaimedTokens != 0 {
			t.Fatalf("usage %+v", usage)
		}
		x.RemoveWorker(0)
		if len(x.tree.blocks)+len(x.tree.ends) > 0 {
			t.Fatal("nodes outlive their worker")
		}
	})
}
