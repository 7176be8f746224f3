package policies

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func mustNew(t *testing.T, name string, options Options) Policy {
	t.Helper()
	policy, err := New(name, options)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// pick numbers the candidates and gives a pace and a pool to those that have none.
func pick(policy Policy, r Request, candidates []Candidate) Choice {
	if r.Rand == nil {
		r.Rand = rand.New(rand.NewPCG(1, 1))
	}
	for i := range candidates {
		candidates[i].ID, candidates[i].NameHash = uint64(i), uint64(i)
		if candidates[i].SecondsPerToken == 0 {
			candidates[i].SecondsPerToken = 50e-6
		}
		candidates[i].CapacityTokens = cmp.Or(candidates[i].CapacityTokens, 300_000)
	}
	return policy.Pick(&r, candidates)
}

func TestNewNamesTheFault(t *testing.T) {
	tests := []struct {
		policy  string
		options Options
		want    string
	}{
		{"cache-aware", Options{}, `unknown policy "cache-aware"; use one of cache_aware, cache_threshold, round_robin, random, least_requests, power_of_two`},
		{"cache_threshold", Options{CacheThreshold: 30, BalanceRelThreshold: 1}, "cache threshold 30"},
		{"cache_threshold", Options{CacheThreshold: math.NaN(), BalanceRelThreshold: 1}, "cache threshold NaN"},
		{"cache_threshold", Options{BalanceAbsThreshold: -1, BalanceRelThreshold: 1}, "absolute balance threshold -1"},
		{"cache_threshold", Options{BalanceRelThreshold: 0.5}, "relative balance threshold 0.5"},
		{"manual", Options{MaxIdle: -time.Second}, "maximum idle time -1s"},
		{"manual", Options{AssignmentMode: "min-load"}, `unknown assignment mode "min-load"; use one of random, min_load, min_group`},
		{"bucket", Options{BucketAdjustInterval: -time.Second}, "bucket adjust interval -1s"},
		{"prefix_hash", Options{PrefixTokenCount: -1}, "prefix token count -1"},
		{"prefix_hash", Options{PrefixHashLoadFactor: 0.5}, "load factor 0.5"},
		{"prefix_hash", Options{PrefixHashLoadFactor: math.NaN()}, "load factor NaN"},
	}
	for _, test := range tests {
		if _, err := New(test.policy, test.options); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("New(%q, %+v) = %v, want an error with %q", test.policy, test.options, err, test.want)
		}
	}
}

func TestSettingOneOptionLeavesTheOthersAtTheirDefaults(t *testing.T) {
	want := Options{
		CacheThreshold: 0.3, BalanceAbsThreshold: 64, BalanceRelThreshold: 1.5,
		MaxIdle: time.Minute, AssignmentMode: "random", BucketAdjustInterval: 5 * time.Second,
		PrefixTokenCount: 256, PrefixHashLoadFactor: 1.25,
	}
	if got := mustNew(t, "cache_threshold", Options{MaxIdle: time.Minute}).(cacheThreshold).options; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	want.MaxIdle = 4 * time.Hour
	if got := DefaultOptions(); got != want {
		t.Errorf("the defaults are %+v, want %+v", got, want)
	}
}

func TestCacheAware(t *testing.T) {
	chat := Request{PromptTokens: 10_000, PrefixUses: 1, PrefixHolders: 1}
	popular := Request{PromptTokens: 10_000, PrefixUses: 10, PrefixHolders: 1}
	inFlight := Request{PromptTokens: 10_000, PrefixUses: 2, PrefixHolders: 1, PrefixOpen: 1}
	tests := []struct {
		name       string
		request    Request
		candidates []Candidate
		want       Choice
	}{
		{"a chat stays on a busier worker", chat, []Candidate{{}, {MatchedTokens: 9000, Open: 30, Intake: 8}}, Choice{1, ReasonCacheHit}},
		{"but not behind a very long queue", chat, []Candidate{{MatchedTokens: 9000, QueuedTokens: 200_000}, {}}, Choice{1, ReasonImbalance}},
		{"a popular prefix is copied", popular, []Candidate{{MatchedTokens: 9000, Intake: 2}, {}}, Choice{1, ReasonImbalance}},
		{"unless its users bring little that is new", popular, []Candidate{{}, {MatchedTokens: 9900, Intake: 2}}, Choice{1, ReasonCacheHit}},
		{"a prefix in flight is copied to a stale cache", inFlight, []Candidate{{MatchedTokens: 9000, Open: 3, Intake: 2}, {}}, Choice{1, ReasonImbalance}},
		{"but not to one in use", inFlight, []Candidate{{Intake: 0.5}, {MatchedTokens: 9000, Open: 3, Intake: 2}}, Choice{1, ReasonCacheHit}},
		{"a small match is still a miss", chat, []Candidate{{}, {MatchedTokens: 1000}}, Choice{1, ReasonCacheMiss}},
		{"new work avoids requests in flight", chat, []Candidate{{Open: 1}, {}}, Choice{1, ReasonCacheMiss}},
		{"and queues", chat, []Candidate{{QueuedTokens: 100}, {}}, Choice{1, ReasonCacheMiss}},
		{"and caches that turn over fast", chat, []Candidate{{Intake: 1.1}, {Intake: 0.9}}, Choice{1, ReasonCacheMiss}},
		{"and slow workers", chat, []Candidate{{SecondsPerToken: 200e-6}, {Open: 2}}, Choice{1, ReasonCacheMiss}},
		{"a long answer avoids interruptions", Request{PromptTokens: 100, MeanDecodeSeconds: 10}, []Candidate{{Busy: 0.5}, {Open: 9}}, Choice{1, ReasonCacheMiss}},
		{"a pool that is a third full is no risk to a stream", Request{PromptTokens: 100, MeanDecodeSeconds: 10, Stream: true}, []Candidate{{RunningTokens: 3000, CapacityTokens: 10_000}, {Open: 9}}, Choice{0, ReasonCacheMiss}},
		{"but is avoided without one", Request{PromptTokens: 100, MeanDecodeSeconds: 10}, []Candidate{{RunningTokens: 3000, CapacityTokens: 10_000}, {Open: 9}}, Choice{1, ReasonCacheMiss}},
		{"and long contexts", Request{PromptTokens: 100, MeanOutputTokens: 1000}, []Candidate{{RunningTokens: 50_000}, {Open: 9}}, Choice{1, ReasonCacheMiss}},
		{"and a full pool", Request{PromptTokens: 100, MeanDecodeSeconds: 10}, []Candidate{{RunningTokens: 9000, CapacityTokens: 10_000}, {Open: 9}}, Choice{1, ReasonCacheMiss}},
		{"an unread prompt goes by load", Request{}, []Candidate{{Open: 50}, {Open: 1, QueuedTokens: 200}}, Choice{1, ReasonCacheMiss}},
	}
	for _, test := range tests {
		if got := pick(mustNew(t, "", Options{}), test.request, test.candidates); got != test.want {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}

func TestCacheThreshold(t *testing.T) {
	zeros := Options{BalanceRelThreshold: 1}
	tests := []struct {
		name       string
		options    Options
		candidates []Candidate
		want       Choice
	}{
		{"a match over the threshold wins, whatever its load", Options{}, []Candidate{{}, {MatchedTokens: 301, Open: 64}}, Choice{1, ReasonCacheHit}},
		{"one at the threshold does not", Options{}, []Candidate{{MatchedTokens: 300, Open: 1}, {}}, Choice{1, ReasonCacheMiss}},
		{"equal matches go by load", Options{}, []Candidate{{MatchedTokens: 900, Open: 2}, {MatchedTokens: 900, Open: 1}, {}}, Choice{1, ReasonCacheHit}},
		{"imbalance overrides the cache", Options{}, []Candidate{{MatchedTokens: 900, Open: 65}, {}}, Choice{1, ReasonImbalance}},
		{"only if it is relative too", Options{}, []Candidate{{Open: 200}, {MatchedTokens: 900, Open: 300}}, Choice{1, ReasonCacheHit}},
		{"a cache threshold of zero takes any match", zeros, []Candidate{{}, {MatchedTokens: 1}}, Choice{1, ReasonCacheHit}},
		{"an absolute threshold of zero takes any imbalance", zeros, []Candidate{{MatchedTokens: 900, Open: 1}, {}}, Choice{1, ReasonImbalance}},
	}
	for _, test := range tests {
		if got := pick(mustNew(t, "cache_threshold", test.options), Request{PromptTokens: 1000}, test.candidates); got != test.want {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}

func countPicks(policy Policy, picks int, candidates []Candidate) []int {
	r := Request{PromptTokens: 1000, Rand: rand.New(rand.NewPCG(1, 1))}
	counts := make([]int, len(candidates))
	for range picks {
		r.Now = r.Now.Add(100 * time.Millisecond)
		counts[pick(policy, r, candidates).Index]++
	}
	return counts
}

func TestIdleWorkersShareRequestsThatComeOneAtATime(t *testing.T) {
	for _, name := range Names() {
		if counts := countPicks(mustNew(t, name, Options{}), 4000, make([]Candidate, 4)); slices.Min(counts) < 900 || slices.Max(counts) > 1100 {
			t.Errorf("%s picked %v; want about 1000 each", name, counts)
		}
	}
}

func TestLeastRequestsIgnoresTheCache(t *testing.T) {
	counts := countPicks(mustNew(t, "least_requests", Options{}), 100, []Candidate{{Open: 2, MatchedTokens: 999}, {Open: 1}, {Open: 3}})
	if counts[1] != 100 {
		t.Errorf("picked %v; want only the second", counts)
	}
}

func TestPowerOfTwoTakesTheBetterOfAPair(t *testing.T) {
	counts := countPicks(mustNew(t, "power_of_two", Options{}), 3000, []Candidate{{Open: 2}, {Open: 1, QueuedTokens: 10}, {Open: 1}})
	if counts[0] != 0 || counts[1] < 900 || counts[1] > 1100 {
		t.Errorf("picked %v; want about 0, 1000 and 2000", counts)
	}
}

func TestLeastLoad(t *testing.T) {
	tests := []struct {
		name       string
		candidates []Candidate // the second is the answer
	}{
		{"tokens count, not requests", []Candidate{{Open: 1, QueuedTokens: 20_000}, {Open: 5, QueuedTokens: 500}}},
		{"at each worker's pace", []Candidate{{QueuedTokens: 1000, SecondsPerToken: 200e-6}, {QueuedTokens: 3000}}},
		{"so do answers to come", []Candidate{{Open: 10}, {Open: 1, QueuedTokens: 1000}}},
		{"a nearly full pool is worse than a queue", []Candidate{{RunningTokens: 285_000}, {QueuedTokens: 20_000}}},
		{"a half-empty one is not", []Candidate{{QueuedTokens: 20_000}, {RunningTokens: 150_000}}},
		{"an overfull one is no bargain", []Candidate{{RunningTokens: 400_000}, {RunningTokens: 290_000}}},
		{"the cache is no load, and no draw", []Candidate{{Open: 1, MatchedTokens: 999}, {CachedTokens: 300_000}}},
	}
	for _, test := range tests {
		if got := pick(mustNew(t, "least_load", Options{}), Request{PromptTokens: 1000, MeanOutputTokens: 256}, test.candidates); got != (Choice{Index: 1}) {
			t.Errorf("%s: got %+v", test.name, got)
		}
	}
}

func TestManualAssignsByItsMode(t *testing.T) {
	for mode, want := range map[string][]bool{"": {true, true, true}, "min_load": {false, true, false}, "min_group": {true, false, true}} {
		candidates := []Candidate{{Open: 9, RoutingKeys: 1}, {Open: 2, RoutingKeys: 2}, {Open: 5, RoutingKeys: 1}}
		counts := countPicks(mustNew(t, "manual", Options{AssignmentMode: mode}), 100, candidates)
		if !slices.EqualFunc(counts, want, func(count int, picked bool) bool { return count > 0 == picked }) {
			t.Errorf("mode %q picked %v, want %v", mode, counts, want)
		}
	}
}

func TestRoundRobinPassesNoWorkerOverTwiceForTheSameOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const workers = 5
		policy := newRoundRobin()
		var passedOverFor [workers][workers]bool // since the worker's last turn
		for _, eligible := range rapid.SliceOfN(rapid.IntRange(1, 1<<workers-1), 20, 200).Draw(t, "eligible sets") {
			var candidates []Candidate
			for id := range uint64(workers) {
				if eligible>>id&1 == 1 {
					candidates = append(candidates, Candidate{ID: id})
				}
			}
			chosen := candidates[policy.Pick(nil, candidates).Index].ID
			for _, c := range candidates {
				if passedOverFor[c.ID][chosen] {
					t.Fatalf("worker %d had two turns while %d waited", chosen, c.ID)
				}
				passedOverFor[c.ID][chosen] = true
			}
			passedOverFor[chosen] = [workers]bool{}
		}
	})
}

func TestRoundRobinForgetsWorkersThatLeft(t *testing.T) {
	policy := newRoundRobin()
	for id := range uint64(5 * rememberedTurns) {
		policy.Pick(nil, []Candidate{{ID: id}})
	}
	if got := len(policy.lastTurn); got > 2*rememberedTurns {
		t.Errorf("%d workers remembered", got)
	}
}

func TestEveryPolicyStaysInRangeAndReplays(t *testing.T) {
	for _, name := range Names() {
		a, b := mustNew(t, name, Options{}), mustNew(t, name, Options{})
		rapid.Check(t, func(t *rapid.T) {
			r := Request{
				PromptTokens:  rapid.IntRange(0, 1<<20).Draw(t, "prompt"),
				RoutingKey:    rapid.Uint64Range(0, 3).Draw(t, "key"),
				PrefixUses:    rapid.Float64Range(0, 1000).Draw(t, "uses"),
				PrefixHolders: rapid.IntRange(0, 8).Draw(t, "holders"),
			}
			candidates := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Candidate {
				return Candidate{MatchedTokens: rapid.IntRange(0, max(0, r.PromptTokens-1)).Draw(t, "matched"), Open: rapid.IntRange(0, 200).Draw(t, "open")}
			}), 1, 8).Draw(t, "candidates")
			got, again := pick(a, r, candidates), pick(b, r, candidates)
			if got != again || got.Index < 0 || got.Index >= len(candidates) {
				t.Fatalf("%s chose %+v, then %+v, of %d", name, got, again, len(candidates))
			}
		})
	}
}
