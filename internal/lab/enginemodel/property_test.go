package enginemodel

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// twins applies every action to the engine and to the plain model.
type twins struct {
	engine   *Engine
	plain    *plainEngine
	requests []*Request
	copies   []*plainRequest
	asRuns   bool
	heard    map[string]bool // the cache, as its changes tell it
}

func drawModel(t *rapid.T) Model {
	// Whole costs add up without rounding, so the two must agree exactly.
	cost := func(name string, least, most int) float64 { return float64(rapid.IntRange(least, most).Draw(t, name)) }
	return Model{
		PoolTokens:          rapid.IntRange(12, 90).Draw(t, "pool"),
		ChunkTokens:         rapid.IntRange(1, 24).Draw(t, "chunk"),
		MaxRunning:          rapid.SampledFrom([]int{8, 1, 2, 4}).Draw(t, "running"),
		MaxQueued:           rapid.SampledFrom([]int{8, 1, 3}).Draw(t, "queued"),
		GuessOutputs:        rapid.Bool().Draw(t, "guess"),
		RenewWaiting:        rapid.Bool().Draw(t, "renew"),
		LongestMatchFirst:   rapid.Bool().Draw(t, "lpm"),
		MixedChunks:         rapid.Bool().Draw(t, "mixed"),
		PrefillFloorNanos:   cost("floor", 0, 30),
		PrefillTokenNanos:   cost("prefill token", 1, 5),
		PrefillContextNanos: cost("prefill context", 0, 1),
		DecodeStepNanos:     cost("decode step", 1, 20),
		DecodeRequestNanos:  cost("decode request", 0, 3),
		DecodeContextNanos:  cost("decode context", 0, 1),
	}
}

func (w *twins) submit(t *rapid.T) {
	letters := func(least, most int) *rapid.Generator[string] {
		return rapid.StringOfN(rapid.RuneFrom([]rune(alphabet)), least, most, -1)
	}
	partition := rapid.SampledFrom([]string{"P", "P", "P", "Q"}).Draw(t, "partition")
	prompt := letters(1, 12).Draw(t, "prompt")
	if len(w.copies) > 0 && rapid.Bool().Draw(t, "quotes") {
		earlier := rapid.SampledFrom(w.copies).Draw(t, "earlier").text[1:]
		prompt = earlier[:len(earlier)-rapid.IntRange(0, len(earlier)-1).Draw(t, "cut")] + prompt[1:]
	}
	output := letters(0, 12).Draw(t, "output") + strings.Repeat("a", rapid.SampledFrom([]int{0, 0, 25}).Draw(t, "more output"))

	id := len(w.requests)
	r := &Request{Partition: partition, Prompt: tokensOf(prompt), Output: tokensOf(output), Tag: id}
	if w.asRuns {
		r.Prompt, r.Output, r.PromptRuns, r.OutputRuns = nil, nil, runEach(r.Prompt), runEach(r.Output)
	}
	plain := &plainRequest{id: id, text: partition + prompt + output, prompt: len(prompt), output: len(output)}
	w.requests, w.copies = append(w.requests, r), append(w.copies, plain)
	if got, want := w.engine.Submit(r), w.plain.submit(plain); !errors.Is(got, want) {
		t.Fatalf("Submit = %v, want %v", got, want)
	}
}

func (w *twins) abort(t *rapid.T) {
	if len(w.requests) == 0 {
		t.Skip()
	}
	id := len(w.requests) - 1 - rapid.IntRange(0, len(w.requests)-1).Draw(t, "age")
	w.engine.Abort(w.requests[id])
	w.plain.abort(w.copies[id])
}

func (w *twins) advanceTo(t *rapid.T, now time.Duration) {
	quietUntil, _ := w.engine.Next()
	var got []string
	for _, event := range w.engine.Advance(now, nil) {
		if event.At < quietUntil {
			t.Fatalf("an event at %d, though Next said %d", event.At, quietUntil)
		}
		got = append(got, describe(event.Kind, event.At, event.Request.Tag.(int), event.Request.CachedTokens()))
	}
	if want := w.plain.advance(now); !slices.Equal(got, want) {
		t.Fatalf("events = %q, want %q", got, want)
	}
}

func (w *twins) wait(t *rapid.T) {
	w.advanceTo(t, w.plain.now+time.Duration(rapid.IntRange(0, 1000).Draw(t, "nanos")))
}

func (w *twins) step(t *rapid.T) {
	end, busy := w.engine.NextWithin(1)
	if busy != w.plain.busy || busy && end != w.plain.stepEnd {
		t.Fatalf("NextWithin(1) = %d, %t; want %d, %t", end, busy, w.plain.stepEnd, w.plain.busy)
	}
	if busy {
		w.advanceTo(t, end)
	}
}

func runEach(ids []uint32) (runs []Run) {
	for _, id := range ids {
		runs = append(runs, Run{First: uint64(id), Tokens: 1})
	}
	return runs
}

func (w *twins) hear(t *rapid.T, c *CacheChange) {
	if c.Kind == Cleared {
		clear(w.heard)
		return
	}
	path := []byte(c.Partition)
	for _, id := range c.IDs() {
		path = append(path, byte(id))
	}
	for _, run := range c.Runs() {
		if run.Tokens == 0 || path[len(path)-1]+1 == byte(run.First) {
			t.Fatalf("%v has a run that is empty or not joined", c.Runs())
		}
		for i := range run.Tokens {
			path = append(path, byte(run.First)+byte(i))
		}
	}
	if len(path) != 1+c.To || c.From >= c.To {
		t.Fatalf("a change from %d to %d has the path %q", c.From, c.To, path)
	}
	for depth := c.From + 1; depth <= c.To; depth++ {
		key := string(path[:1+depth])
		if w.heard[key] == (c.Kind == Stored) {
			t.Fatalf("change %d of %q changes nothing", c.Kind, key)
		}
		w.heard[key] = true
		if c.Kind == Removed {
			delete(w.heard, key)
		}
	}
}

func (w *twins) check(t *rapid.T) {
	load := w.engine.Load()
	if want := w.plain.load(); load != want {
		t.Fatalf("Load = %+v, want %+v", load, want)
	}
	if load.UsedTokens+load.EvictableTokens > w.plain.model.PoolTokens {
		t.Fatalf("%+v overflows the pool", load)
	}
	if got, want := slices.Sorted(maps.Keys(w.heard)), slices.Sorted(maps.Keys(w.plain.cache)); !slices.Equal(got, want) {
		t.Fatalf("the changes add up to %q, want %q", got, want)
	}
	generated := 0
	for id, r := range w.requests {
		if got, want := r.Generated(), w.copies[id].generated; got != want {
			t.Fatalf("request %d generated %d tokens, want %d", id, got, want)
		}
		generated += r.Generated()
	}
	if got := w.engine.Totals().GeneratedTokens; got != generated {
		t.Fatalf("%d tokens generated in all, want %d", got, generated)
	}
	if got := w.engine.Totals().Retractions; got != w.plain.retractions || got > 0 && !w.plain.model.GuessOutputs {
		t.Fatalf("%d retractions, want %d", got, w.plain.retractions)
	}
}

func TestEngineAgreesWithPlainModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		model := drawModel(t)
		engine, err := New(model)
		if err != nil {
			t.Fatal(err)
		}
		w := &twins{engine: engine, plain: &plainEngine{model: model, cache: map[string]*plainToken{}}}
		w.asRuns, w.heard = rapid.Bool().Draw(t, "as runs"), map[string]bool{}
		engine.OnCacheChange(func(c *CacheChange) { w.hear(t, c) })
		// Several rounds, so that most runs fill the pool and evict.
		for range 4 {
			t.Repeat(map[string]func(*rapid.T){
				"submit": w.submit, "submit too": w.submit, "abort": w.abort, "wait": w.wait, "step": w.step, "": w.check,
			})
		}

		w.advanceTo(t, w.plain.now+time.Hour)
		w.check(t)
		if load := engine.Load(); load != (Load{EvictableTokens: load.EvictableTokens}) {
			t.Fatalf("a drained engine holds %+v", load)
		}

		engine.Flush()
		clear(w.plain.cache)
		w.check(t)
		w.submit(t)
		w.advanceTo(t, w.plain.now+time.Hour)
		w.check(t)
	})
}

func TestCommonPrefixFindsTheFirstDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := make([]uint32, rapid.IntRange(0, 300).Draw(t, "length of a"))
		b := make([]uint32, rapid.IntRange(0, 300).Draw(t, "length of b"))
		differsAt := rapid.IntRange(0, 300).Draw(t, "differs at")
		if differsAt < len(b) {
			b[differsAt] = 1
		}
		if got, want := commonPrefix(a, b), min(len(a), len(b), differsAt); got != want {
			t.Fatalf("commonPrefix = %d, want %d", got, want)
		}
	})
}
