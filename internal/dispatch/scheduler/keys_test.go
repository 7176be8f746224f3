package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// named returns a scheduler whose workers have these names, numbered in order.
func named(t *testing.T, policy string, options policies.Options, stickyFor time.Duration, names ...string) *scheduler.Scheduler {
	t.Helper()
	built, err := policies.New(policy, options)
	if err != nil {
		t.Fatal(err)
	}
	s := scheduler.New(scheduler.Options{Policy: built, StickyFor: stickyFor})
	for i, name := range names {
		s.Join(epoch, scheduler.WorkerID(i), roomyPool)
		s.SetName(scheduler.WorkerID(i), name)
	}
	return s
}

func TestRoutersHashAlikeWhateverOrderWorkersJoinedIn(t *testing.T) {
	names := []string{"http://a:30000", "http://b:30000", "http://c:30000", "http://d:30000"}
	reversed := []string{names[3], names[2], names[1], names[0]}
	tests := []struct {
		policy, by string
		request    func(key uint64, rest []uint64) scheduler.Request
		// Routers of other versions give the same answers, so these never change.
		want string
	}{
		{"consistent_hashing", "routing key", func(key uint64, rest []uint64) scheduler.Request {
			return scheduler.Request{RoutingKey: key, ClientKey: rest[0]}
		}, "ccdbdcbadcaccadd"},
		{"consistent_hashing", "client", func(key uint64, _ []uint64) scheduler.Request { return scheduler.Request{ClientKey: key} }, "ccdbdcbadcaccadd"},
		{"prefix_hash", "routing key", func(key uint64, rest []uint64) scheduler.Request {
			return scheduler.Request{RoutingKey: key, Prompt: blocks(rest, 0)}
		}, "ccdbdcbadcaccadd"},
		{"prefix_hash", "prefix", func(key uint64, rest []uint64) scheduler.Request {
			return scheduler.Request{ClientKey: rest[0], Prompt: blocks(append([]uint64{1, 2, 3, key}, rest...), 0)}
		}, "addabcdadccbacdb"},
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, test := range tests {
		for _, order := range [][]string{names, reversed} {
			s, got := named(t, test.policy, policies.Options{}, 0, order...), ""
			for key := range uint64(16) {
				name := order[serve(s, epoch, test.request(1+key, randomIDs(random, 4))).Worker]
				got += name[len("http://"):][:1]
			}
			if got != test.want {
				t.Errorf("%s by %s, with %s first: %s, want %s", test.policy, test.by, order[0], got, test.want)
			}
		}
	}
}

func TestKeysStickUnderEveryPolicy(t *testing.T) {
	for _, policy := range policies.Names() {
		s, random := named(t, policy, policies.Options{}, time.Hour, "a", "b", "c"), rand.New(rand.NewPCG(1, 1))
		homes := map[uint64]scheduler.WorkerID{}
		for i := range 200 {
			if i == 100 {
				s.Join(epoch, 3, roomyPool)
			}
			key := uint64(1 + i%20)
			lease := s.Place(epoch, scheduler.Request{RoutingKey: key, Prompt: blocks(randomIDs(random, 8), 0)})
			if home, found := homes[key]; found && lease.Worker != home {
				t.Fatalf("%s moved key %d from worker %d to %d", policy, key, home, lease.Worker)
			}
			homes[key] = lease.Worker
		}
		var keys []int
		for id := range scheduler.WorkerID(3) {
			keys = append(keys, s.Load(id).RoutingKeys)
		}
		if keys[0]+keys[1]+keys[2] != 20 || slices.Min(keys) == 0 {
			t.Errorf("%s: %v keys in flight, want 20 over all three workers", policy, keys)
		}
	}
}

func TestManualKeepsKeysForItsOwnIdleTime(t *testing.T) {
	s := named(t, "manual", policies.Options{MaxIdle: time.Minute}, 0, "a", "b")
	for _, step := range []struct {
		at   time.Duration
		want record.Affinity
	}{{0, record.AffinityNew}, {time.Minute, record.AffinityKept}, {3 * time.Minute, record.AffinityNew}} {
		if got := serve(s, epoch.Add(step.at), scheduler.Request{RoutingKey: 1}).Affinity; got != step.want {
			t.Errorf("at %v: affinity %d, want %d", step.at, got, step.want)
		}
	}
}

func TestAFullTableForgetsTheIdlestKey(t *testing.T) {
	const bound, regular = 1 << 18, 1
	s := named(t, "manual", policies.Options{}, 0, "a")
	for key := range uint64(bound + 1000) {
		s.Place(epoch, scheduler.Request{RoutingKey: 2 + key})
		if key%100_000 == 0 {
			s.Place(epoch, scheduler.Request{RoutingKey: regular})
		}
	}
	kept, oldest := s.Place(epoch, scheduler.Request{RoutingKey: regular}), s.Place(epoch, scheduler.Request{RoutingKey: 2})
	if keys := s.StickyKeys(epoch); keys != bound || kept.Affinity != record.AffinityKept || oldest.Affinity != record.AffinityNew {
		t.Errorf("%d keys; affinity %d for one in use and %d for the oldest", keys, kept.Affinity, oldest.Affinity)
	}
}

func TestLoadPoliciesSpreadABurst(t *testing.T) {
	prompt := blocks([]uint64{1, 2, 3, 4, 5, 6, 7, 8}, 0)
	for _, policy := range []string{"least_load", "prefix_hash", "bucket"} {
		for kind, request := range map[string]scheduler.Request{"cached": {Prompt: prompt, Stream: true}, "unread": {}} {
			t.Run(fmt.Sprint(policy, "/", kind), func(t *testing.T) {
				s := named(t, policy, policies.Options{}, 0, "a", "b", "c", "d")
				s.Finish(epoch, s.Place(epoch, request), scheduler.Outcome{OutputTokens: 200})
				served := make([]int, 4)
				for range 64 {
					served[s.Place(epoch, request).Worker]++
				}
				if slices.Max(served) > 64*35/100 {
					t.Errorf("split %v; want none over 35%%", served)
				}
			})
		}
	}
}
