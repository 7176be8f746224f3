package steady

import (
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

func prepared(sessions []replay.Session) *Recording {
	return New(sessions, replay.Scaled(sessions), replay.LongPromptLimits())
}

// window is what a recording holds of a workload that has been running for a while, with answers of 5 s.
func window(t *testing.T, name string, rate float64, length time.Duration) (recorded []replay.Session) {
	t.Helper()
	w, err := replay.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	const before = 10 * time.Minute
	for _, session := range w.Traffic(int(1.2*rate*(before+length).Seconds()))(rate, 8, 1) {
		at, seen := session.Start-before, replay.Session{Prefix: session.Prefix}
		for _, turn := range session.Turns {
			turn.Took, at = 5*time.Second, at+turn.Pause
			switch {
			case at < 0:
				seen.Prefix = append(slices.Clip(seen.Prefix), replay.Segment{ID: turn.Input.ID, Tokens: turn.Input.Tokens + turn.OutputTokens})
			case at+turn.Took > length:
			case len(seen.Turns) == 0:
				seen.Start, turn.Pause = at, 0
				fallthrough
			default:
				seen.Turns = append(seen.Turns, turn)
			}
			at += turn.Took
		}
		if len(seen.Turns) > 0 {
			recorded = append(recorded, seen)
		}
	}
	slices.SortFunc(recorded, func(a, b replay.Session) int { return int(a.Start - b.Start) })
	return recorded
}

func TestCutSessionsGetTheirWholeLength(t *testing.T) {
	recorded := window(t, "agents", 10, 10*time.Minute)
	meanTurns := func(sessions []replay.Session) float64 {
		return float64(replay.CountRequests(sessions)) / float64(len(sessions))
	}
	r := prepared(recorded)
	extended := r.Traffic(40, 28, 1)
	if before, after := meanTurns(recorded), meanTurns(extended); before > 14 || math.Abs(after-17) > 1 {
		t.Errorf("sessions have %.1f turns as recorded and %.1f extended, want 17", before, after)
	}
	if err := errors.Join(r.Check(40, 28, 307_000), CheckRun(extended, r.limits)); err != nil || math.Abs(replay.Rate(extended)-40) > 0.1 {
		t.Errorf("%v, at %.1f a second", err, replay.Rate(extended))
	}
}

func TestCopiesShareOnlyWhatLasts(t *testing.T) {
	// Under one system prompt, each document is asked about three times in a row.
	var recorded []replay.Session
	for i := range 300 {
		recorded = append(recorded, replay.Session{
			Start: time.Duration(i) * time.Second, Turns: []replay.Turn{{OutputTokens: 10}},
			Prefix: []replay.Segment{{ID: 1, Tokens: 64}, {ID: 2, Tokens: 64}, {ID: uint64(1000 + i/3), Tokens: 500}, {ID: uint64(2000 + i), Tokens: 20}},
		})
	}
	uses := map[replay.Segment]int{}
	extended := prepared(recorded).Traffic(1, 3, 1)
	for _, session := range extended {
		for _, segment := range session.Prefix {
			uses[segment]++
		}
	}
	for segment, n := range uses {
		if want := map[int]int{128: 3000, 500: 3, 20: 1}[segment.Tokens]; n != want {
			t.Fatalf("%v is in %d of %d requests, want %d", segment, n, len(extended), want)
		}
	}
}

func TestARefusalSaysWhyAndHowMuchToRecord(t *testing.T) {
	uneven := window(t, "unique", 1, 10*time.Minute)
	uneven[300].Turns = []replay.Turn{{Input: replay.Segment{Tokens: 100_000}, OutputTokens: 20_000}}
	for want, recorded := range map[string][]replay.Session{
		"it has only":                         window(t, "hot", 0.1, 10*time.Minute),
		"a turn with its pause can take":      window(t, "sys1k", 10, 2*time.Minute),
		"are still going when it ends":        window(t, "swe", 10, 3*time.Minute),
		"sessions begin well inside it":       window(t, "agents", 0.5, 14*time.Minute),
		"mean cost is known only to":          uneven,
		"hit rate is still rising at its end": window(t, "batch", 1, 10*time.Minute),
	} {
		err := prepared(recorded).Check(40, 28, 307_000)
		short, refused := errors.AsType[*ShortError](err)
		if !refused || !errors.Is(err, ErrShort) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "record at least") ||
			short.Requests < replay.CountRequests(recorded) || short.Span < 9*time.Minute {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheAmountAskedForIsEnough(t *testing.T) {
	for name, length := range map[string]time.Duration{"agents": time.Minute, "sys1k": 2 * time.Minute, "swe": 3 * time.Minute, "rag": time.Minute} {
		short, refused := errors.AsType[*ShortError](prepared(window(t, name, 4, length)).Check(40, 28, 307_000))
		if !refused {
			t.Fatalf("%v of %s passed", length, name)
		}
		if err := prepared(window(t, name, 4, short.Span)).Check(40, 28, 307_000); err != nil {
			t.Errorf("%s asked for %v, and then: %v", name, short.Span, err)
		}
	}
}

func TestALongRecordingIsPlayedAsItIs(t *testing.T) {
	recorded := window(t, "rag", 3, time.Hour)
	r := prepared(recorded)
	if !reflect.DeepEqual(r.Traffic(6, 8, 1), replay.Scaled(recorded)(6, 8, 1)) || r.Check(6, 8, 1<<30) != nil {
		t.Error("an hour was changed or refused")
	}
	if !r.Extends(60, 8) || !r.Extends(6, 64) {
		t.Error("it would last three minutes, or give each worker 170 requests, and is not extended")
	}
}

func TestAnyRecordingIsExtendedOrRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		scale := func(name string) int { return rapid.SampledFrom([]int{1, 3, 1000}).Draw(t, name) }
		gap, pause, took, turns := scale("gap"), scale("pause"), scale("took"), min(scale("turns"), 8)
		recorded := make([]replay.Session, rapid.SampledFrom([]int{1, 2, 40, 300}).Draw(t, "sessions"))
		for i := range recorded {
			s := &recorded[i]
			if i > 0 {
				s.Start = recorded[i-1].Start + time.Duration(random.IntN(gap))*time.Second
			}
			for range random.IntN(3) {
				s.Prefix = append(s.Prefix, replay.Segment{ID: random.Uint64N(3), Tokens: 64})
			}
			for range 1 + random.IntN(turns) {
				s.Turns = append(s.Turns, replay.Turn{
					Pause: time.Duration(min(len(s.Turns), 1)*random.IntN(pause)) * time.Second, Took: time.Duration(random.IntN(took)) * time.Second,
					Input: replay.Segment{Tokens: random.IntN(99)}, OutputTokens: 1,
				})
			}
		}
		r := prepared(recorded)
		played := r.Traffic(0.1, 1, 1)
		if err := r.Check(0.1, 1, 1000); err == nil && replay.CountRequests(played) < longRequestsPerWorker || err != nil && !errors.Is(err, ErrShort) {
			t.Fatalf("%d requests are played, and Check says %v", replay.CountRequests(played), err)
		}
		if !slices.IsSortedFunc(played, func(a, b replay.Session) int { return int(a.Start - b.Start) }) || played[0].Start < 0 {
			t.Fatal("the starts are out of order")
		}
	})
}
