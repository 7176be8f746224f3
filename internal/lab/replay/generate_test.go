package replay

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"
)

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if math.Abs(got-want) > tolerance*want {
		t.Errorf("%s = %.4g, want %.4g within %.0f%%", what, got, want, 100*tolerance)
	}
}

func TestSeedFixesTheTraffic(t *testing.T) {
	schedule := Schedule{SessionsPerSecond: 2, Duration: time.Minute, Seed: 1}
	first := Generate(Agents(), schedule)
	if !reflect.DeepEqual(first, Generate(Agents(), schedule)) {
		t.Error("one seed gave two kinds of traffic")
	}
	schedule.Seed++
	if reflect.DeepEqual(first, Generate(Agents(), schedule)) {
		t.Error("two seeds gave the same traffic")
	}
}

func TestRAGHasItsShape(t *testing.T) {
	sessions := Generate(RAG(), Schedule{SessionsPerSecond: 10, Duration: time.Hour, Seed: 1})
	near(t, "sessions", float64(len(sessions)), 36_000, 0.02)

	asked := map[Segment]int{}
	var mostAsked, outputTokens int
	for _, session := range sessions {
		document := session.Prefix[1]
		if session.Prefix[0] != sessions[0].Prefix[0] || len(session.Turns) != 1 || document.Tokens < 2000 || document.Tokens > 8000 {
			t.Fatalf("a session is %+v", session)
		}
		asked[document]++
		mostAsked = max(mostAsked, asked[document])
		outputTokens += session.Turns[0].OutputTokens
	}
	// The 2,000th harmonic number is 8.178.
	near(t, "the top document's share", float64(mostAsked)/float64(len(sessions)), 1/8.178, 0.05)
	near(t, "documents asked about", float64(len(asked)), 1950, 0.025)
	near(t, "mean output", float64(outputTokens)/float64(len(sessions)), 250, 0.02)
}

func TestPrefixSets(t *testing.T) {
	tests := []struct {
		name   string
		prefix Prefix
		texts  int // 0: one a session
	}{
		{"a fixed set ignores the fleet", Prefix{Count: 3}, 3},
		{"a growing set follows it", Prefix{Count: 3, GrowsWithFleet: true}, 12},
		{"no count means nothing is shared", Prefix{}, 0},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			sessions := Generate(Workload{Prefixes: []Prefix{test.prefix}}, Schedule{SessionsPerSecond: 10, Duration: time.Minute, Workers: 32})
			texts := map[uint64]bool{}
			for _, session := range sessions {
				texts[session.Prefix[0].ID] = true
			}
			if test.texts == 0 {
				test.texts = len(sessions)
			}
			if len(texts) != test.texts {
				t.Errorf("%d texts, want %d", len(texts), test.texts)
			}
		})
	}
}

func TestSessionsEndWithinTheDuration(t *testing.T) {
	sessions := Generate(Agents(), Schedule{SessionsPerSecond: 5, Duration: 2 * time.Minute})
	if CountRequests(sessions) < 4*len(sessions) {
		t.Fatalf("only %d turns in %d sessions", CountRequests(sessions), len(sessions))
	}
	for _, session := range sessions {
		end := session.Start
		for _, turn := range session.Turns {
			end += turn.Pause + time.Duration(turn.OutputTokens)*expectedPerToken
		}
		if end > 2*time.Minute {
			t.Fatalf("a session is expected to end at %v", end)
		}
	}
}

func TestUniformCountsIncludeBothEndsEvenly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	drawn := map[int]float64{}
	for range 30_000 {
		drawn[Uniform(4, 6).drawCount(random)]++
	}
	for count := 4; count <= 6; count++ {
		near(t, "draws", drawn[count], 10_000, 0.04)
	}
}

func TestSegmentTextDependsOnIDAlone(t *testing.T) {
	long, short, other := Segment{1, 50}.AppendText(nil), Segment{1, 20}.AppendText(nil), Segment{2, 20}.AppendText(nil)
	if len(bytes.Fields(long)) != 50 || !bytes.HasPrefix(long, short) || bytes.HasPrefix(long, other) {
		t.Errorf("long %q\nshort %q\nother %q", long, short, other)
	}
}
