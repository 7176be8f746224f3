package enginemodel

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func newEngine(t testing.TB, model Model) *Engine {
	t.Helper()
	engine, err := New(model)
	if err != nil {
		t.Fatal(err)
	}
	return engine
}

func submit(t testing.TB, engine *Engine, r *Request) *Request {
	t.Helper()
	if err := engine.Submit(r); err != nil {
		t.Fatal(err)
	}
	return r
}

func drain(engine *Engine) (events []Event) {
	for at, busy := engine.Next(); busy; at, busy = engine.Next() {
		events = engine.Advance(at, events)
	}
	return events
}

func TestCacheRules(t *testing.T) {
	tests := []struct {
		name       string
		poolTokens int
		requests   string // prompt>output, served one at a time
		cached     []int
	}{
		{"the last prompt token is always computed", 99, "abcd>x abcd>x", []int{0, 3}},
		{"a match is exact to the token", 99, "abcd>x abxy>x", []int{0, 2}},
		{"the output is cached less its last token", 99, "ab>cde abcdef>x", []int{0, 4}},
		{"the least recently used goes first", 9, "aaaa>x bbbb>x aaaa>x cccc>x aaaa>x bbbb>x", []int{0, 0, 3, 0, 3, 0}},
		{"a leaf goes whole", 8, "aaaaaaaa>x b>x aaaaaaaa>x", []int{0, 0, 0}},
		{"an output goes before its prompt", 8, "aaaa>bbbbx c>x aaaabbbb>x", []int{0, 0, 4}},
		{"a growing output evicts", 8, "aaaa>x b>ccccx aaaa>x", []int{0, 0, 0}},
		{"a partial match renews the whole node", 8, "aaaa>x bb>x ac>x dd>x aaaa>x", []int{0, 0, 1, 0, 3}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			model := DefaultModel()
			model.PoolTokens = test.poolTokens
			engine := newEngine(t, model)
			var cached []int
			for request := range strings.FieldsSeq(test.requests) {
				prompt, output, _ := strings.Cut(request, ">")
				r := submit(t, engine, &Request{Prompt: tokensOf(prompt), Output: tokensOf(output)})
				drain(engine)
				cached = append(cached, r.CachedTokens())
			}
			if !slices.Equal(cached, test.cached) {
				t.Errorf("cached tokens = %v, want %v", cached, test.cached)
			}
		})
	}
}

func TestDefaultModelTimes(t *testing.T) {
	engine := newEngine(t, DefaultModel())
	submit(t, engine, &Request{Prompt: make([]uint32, 10_000), Output: make([]uint32, 101)})
	events := drain(engine)

	// 10,000 × 55 µs + 10,000²/2 × 1.9 ns, then 100 × (12.03 ms + 10,050 × 42 ns).
	for i, want := range []time.Duration{645 * time.Millisecond, 1890 * time.Millisecond} {
		if got := events[i].At.Round(time.Millisecond); got != want {
			t.Errorf("event %d is at %v, want %v", i, got, want)
		}
	}
}

func TestPrefillStallsDecoding(t *testing.T) {
	engine := newEngine(t, DefaultModel())
	chat := submit(t, engine, &Request{Prompt: tokensOf("hi"), Output: make([]uint32, 1000)})
	engine.Advance(time.Second, nil)
	before := chat.Generated()

	submit(t, engine, &Request{Prompt: make([]uint32, 30_000)})
	engine.Advance(3*time.Second, nil)
	if got := chat.Generated() - before; got != 1 {
		t.Errorf("%d tokens came during a long prefill, want only that of the step in progress", got)
	}
}

func TestAShortPrefillTakesTheFloor(t *testing.T) {
	engine := newEngine(t, DefaultModel())
	submit(t, engine, &Request{Prompt: tokensOf("hi")})
	if got := drain(engine)[0].At; got != 18*time.Millisecond {
		t.Errorf("the first token took %v, want 18ms", got)
	}
}

func TestOutputsThatOutgrowTheGuessAreRetractedAndStillEnd(t *testing.T) {
	for guess, want := range map[bool]int{true: 1, false: 0} {
		model := DefaultModel()
		model.PoolTokens, model.GuessOutputs = 1900, guess
		engine := newEngine(t, model)
		submit(t, engine, &Request{Prompt: tokensOf("a"), Output: make([]uint32, 1000)})
		second := submit(t, engine, &Request{Prompt: tokensOf("b"), Output: make([]uint32, 1000)})
		events := drain(engine)
		if got := engine.Totals().Retractions; got != want || len(events) != 4 || second.Generated() != 1000 {
			t.Errorf("guessing %t: %d retractions, %d events and %d tokens; want %d, 4 and 1000", guess, got, len(events), second.Generated(), want)
		}
	}
}

func TestLongestMatchGoesFirst(t *testing.T) {
	for _, lpm := range []bool{false, true} {
		model := DefaultModel()
		model.MaxRunning, model.LongestMatchFirst = 1, lpm
		engine := newEngine(t, model)
		submit(t, engine, &Request{Prompt: tokensOf("aaaa")})
		submit(t, engine, &Request{Prompt: tokensOf("bbbb")})
		warm := submit(t, engine, &Request{Prompt: tokensOf("aaaac")})
		if overtook := drain(engine)[2].Request == warm; overtook != lpm {
			t.Errorf("with lpm %t, the cached prompt went first: %t", lpm, overtook)
		}
	}
}

func TestMixedChunksGiveATokenEach(t *testing.T) {
	model := DefaultModel()
	model.MixedChunks = true
	engine := newEngine(t, model)
	chat := submit(t, engine, &Request{Prompt: tokensOf("hi"), Output: make([]uint32, 1000)})
	engine.Advance(time.Second, nil)
	before := chat.Generated()

	submit(t, engine, &Request{Prompt: make([]uint32, 30_000)})
	engine.Advance(3*time.Second, nil)
	if got := chat.Generated() - before; got != 4 {
		t.Errorf("%d tokens came, want that of the step in progress and those of three chunks", got)
	}
}

func TestFlushNeedsAnIdleEngine(t *testing.T) {
	engine := newEngine(t, DefaultModel())
	submit(t, engine, &Request{Prompt: tokensOf("abcd")})
	if engine.Flush() {
		t.Error("flushed under a running request")
	}
	drain(engine)
	if !engine.Flush() || engine.Load() != (Load{}) {
		t.Errorf("after a flush, Load = %+v", engine.Load())
	}
}

func TestBadInputIsRefused(t *testing.T) {
	if err := newEngine(t, DefaultModel()).Submit(&Request{}); !errors.Is(err, ErrEmptyPrompt) {
		t.Errorf("Submit of an empty prompt = %v", err)
	}
	for field, spoil := range map[string]func(*Model){
		"ChunkTokens":       func(m *Model) { m.ChunkTokens = 0 },
		"DecodeStepNanos":   func(m *Model) { m.DecodeStepNanos = math.NaN() },
		"PrefillTokenNanos": func(m *Model) { m.PrefillTokenNanos = -1 },
	} {
		model := DefaultModel()
		spoil(&model)
		if _, err := New(model); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("New with a bad %s = %v", field, err)
		}
	}
}

// BenchmarkRequest is the cost of simulating one request of a busy worker: a
// prompt of 12,000 tokens, half of them cached, and an output of 350.
func BenchmarkRequest(b *testing.B) {
	engine := newEngine(b, DefaultModel())
	output := make([]uint32, 350)
	var events []Event
	for i := 0; b.Loop(); i++ {
		prompt := make([]uint32, 12_000)
		prompt[0], prompt[6000] = uint32(i%8), uint32(i)
		events = engine.Advance(time.Duration(i)*time.Second, events[:0])
		submit(b, engine, &Request{Prompt: prompt, Output: output})
	}
}
