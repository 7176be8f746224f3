package steady

import (
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestCautions(t *testing.T) {
	// Each has 3,000 requests, at one every 4 s on average.
	even := func(i int) int { return 4 * i }
	rushed := func(i int) int { return i + 9*max(0, i-2000) }
	chats, library, unique := func(i int) int { return i / 3 }, func(i int) int { return i % 20 }, func(i int) int { return i }
	for _, test := range []struct {
		name         string
		second, text func(int) int
		rate         float64
		want         string
	}{
		{"chats that are sped up", even, chats, 1, "faster than its own 0.25 requests/s"},
		{"chats at about their own rate", even, chats, 0.3, ""},
		{"a library is the same for more users", even, library, 1, ""},
		{"nothing is shared", even, unique, 1, ""},
		{"a rush hour", rushed, unique, 0.25, "2.4 times its mean rate"},
	} {
		var recorded []replay.Session
		for i := range 3000 {
			recorded = append(recorded, replay.Session{
				Start: time.Duration(test.second(i)) * time.Second, Turns: []replay.Turn{{OutputTokens: 10}},
				Prefix: []replay.Segment{{ID: uint64(test.text(i)), Tokens: 500}},
			})
		}
		if got := strings.Join(prepared(recorded).Cautions(test.rate), " "); !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

// More users of these workloads are the same as a faster recording of them.
func TestChanceReturnsToALibraryNeedNoCaution(t *testing.T) {
	for _, name := range []string{"rag", "docqa", "agents", "tenants", "mixed"} {
		if got := prepared(window(t, name, 6, 10*time.Minute)).Cautions(60); got != nil {
			t.Errorf("%s: %q", name, got)
		}
	}
}
