package policies

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAWorkerThatLeavesMovesOnlyItsOwnKeys(t *testing.T) {
	policy := mustNew(t, "consistent_hashing", Options{})
	rapid.Check(t, func(t *rapid.T) {
		var all []Candidate
		for _, name := range rapid.SliceOfNDistinct(rapid.Uint64(), 2, 16, rapid.ID).Draw(t, "names") {
			all = append(all, Candidate{NameHash: name, Open: rapid.IntRange(0, 100).Draw(t, "open")})
		}
		gone := rapid.IntRange(0, len(all)-1).Draw(t, "gone")
		rest := slices.Delete(slices.Clone(all), gone, gone+1)
		for key := range uint64(50) {
			r := &Request{RoutingKey: 1 + key}
			before, after := all[policy.Pick(r, all).Index], rest[policy.Pick(r, rest).Index]
			if before != after && before != all[gone] {
				t.Fatalf("key %d moved from %+v to %+v", r.RoutingKey, before, after)
			}
		}
	})
}

// Simulated workers have small numbers for names.
func TestKeysSplitEvenly(t *testing.T) {
	policy, candidates, counts := mustNew(t, "consistent_hashing", Options{}), make([]Candidate, 8), make([]int, 8)
	for key := range uint64(16_000) {
		counts[pick(policy, Request{RoutingKey: 1 + key}, candidates).Index]++
	}
	if slices.Min(counts) < 1850 || slices.Max(counts) > 2150 {
		t.Errorf("split %v; want about 2000 each", counts)
	}
}

// lengthKey is a prompt whose key is the number of tokens asked for.
type lengthKey struct{}

func (lengthKey) PrefixKey(tokens int) uint64 { return uint64(tokens) }

func TestPrefixHashLeavesAnOverloadedWorker(t *testing.T) {
	tests := []struct {
		name         string
		options      Options
		home, others int
		stays        bool
	}{
		{"idle", Options{}, 0, 0, true},
		{"at the limit", Options{}, 10, 7, true},
		{"over it", Options{}, 11, 7, false},
		{"a wider limit", Options{PrefixHashLoadFactor: 2}, 11, 7, true},
		{"no limit", Options{PrefixHashLoadFactor: math.Inf(1)}, 1000, 0, true},
	}
	for _, test := range tests {
		for tokens := 1; tokens <= 20; tokens++ {
			test.options.PrefixTokenCount = tokens
			policy, candidates := mustNew(t, "prefix_hash", test.options), make([]Candidate, 4)
			home := pick(policy, Request{RoutingKey: uint64(tokens)}, candidates).Index
			for i := range candidates {
				candidates[i].Open = test.others
			}
			candidates[home].Open = test.home
			if got := pick(policy, Request{Prompt: lengthKey{}}, candidates).Index; got == home != test.stays {
				t.Errorf("%s: took worker %d for a prefix of worker %d", test.name, got, home)
			}
		}
	}
}

func TestPrefixHashOverflowsToTheLeastLoaded(t *testing.T) {
	policy := mustNew(t, "prefix_hash", Options{})
	for key := range uint64(20) { // zero is a prompt that could not be read
		if got := pick(policy, Request{RoutingKey: key}, []Candidate{{Open: 50}, {Open: 1}, {Open: 50}}); got.Index != 1 {
			t.Errorf("key %d took worker %d", key, got.Index)
		}
	}
}
