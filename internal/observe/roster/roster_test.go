package roster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// names is a roster whose values are the names that requests count under.
func names(limit int) *Roster[string] { return New(limit, func(name string) string { return name }) }

func TestOneOffNamesTakeNoPlace(t *testing.T) {
	r := names(2)
	r.Count("rare", start)
	r.Count("rarer", start)
	for i := range 50_000 {
		// A stream is found at its first token, and counted at its end.
		name, now := fmt.Sprint("once-", i), start.Add(time.Duration(i)*time.Second)
		if first, last := r.Find(name), r.Count(name, now); first != Other || last != Other {
			t.Fatalf("%s was counted as %s and %s", name, first, last)
		}
	}
}

func TestARealNameGetsInDuringAFlood(t *testing.T) {
	// Each of the flood's names comes this often, and the real one once in a hundred requests.
	for _, repeats := range []int{1, 2, 5} {
		r, missed := names(MaxTenants), 0
		for i := range 100_000 {
			now := start.Add(time.Duration(i) * 10 * time.Millisecond)
			r.Count(fmt.Sprint("flood-", i/repeats), now)
			if i > 5000 && i%100 == 0 && r.Count("real", now) != "real" {
				missed++
			}
		}
		if missed > 5*repeats+5 || r.Find("real") != "real" {
			t.Errorf("among names that come %d times, %d of its requests were not counted apart", repeats, missed)
		}
	}
}

func TestAnIdleNameGivesWay(t *testing.T) {
	r := names(2)
	for range 1000 {
		r.Count("gone", start)
	}
	for hour := range 3 {
		now := start.Add(time.Duration(hour) * time.Hour)
		r.Count("steady", now)
		r.Count("hourly", now)
	}
	if all := fmt.Sprint(r.All()); all != "map[hourly:hourly other:other steady:steady]" {
		t.Errorf("got %s", all)
	}
}

func TestEqualNamesDoNotTakeTurns(t *testing.T) {
	made := 0
	r := New(10, func(string) int { made++; return made })
	for i := range 10_000 {
		r.Count(fmt.Sprint(i*7%30), start.Add(time.Duration(i)*time.Second))
	}
	if made != 11 {
		t.Errorf("%d values were made for 10 places and the rest", made)
	}
}

func TestPlacesAreBoundedAndKeepTheirValues(t *testing.T) {
	odd := []string{"", Other, "\xff", strings.Repeat("x", maxNameBytes+1)}
	name := rapid.OneOf(rapid.StringMatching(`[a-h]`), rapid.SampledFrom(odd))
	gap := rapid.SampledFrom([]time.Duration{0, 0, time.Second, -time.Hour, halfLife, 1000 * time.Hour})
	rapid.Check(t, func(t *rapid.T) {
		r, now := New(3, func(name string) *string { return &name }), start
		for range 100 {
			name, before := name.Draw(t, "name"), r.All()
			now = now.Add(gap.Draw(t, "gap"))
			got, after := r.Count(name, now), r.All()
			if had := before[name]; had != nil && got != had {
				t.Fatalf("%q lost its value by a request of its own", name)
			}
			if after[*got] != got || *got != name && (*got != Other || name == "") {
				t.Fatalf("%q was counted as %q", name, *got)
			}
			delete(after, "")
			delete(after, Other)
			if len(after) > 3 || after[odd[2]] != nil || after[odd[3]] != nil {
				t.Fatalf("the places are %v", after)
			}
		}
	})
}

func BenchmarkFlood(b *testing.B) {
	r, flood := names(MaxTenants), make([]string, 1<<18)
	for i := range flood {
		flood[i] = fmt.Sprint("once-", i)
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		r.Count(flood[i%len(flood)], start)
	}
}
