package simulate

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

func mustObserve(t *testing.T, sessions []replay.Session, fleet Fleet) *Observation {
	t.Helper()
	seen, err := Observe(t.Context(), sessions, fleet)
	if err != nil {
		t.Fatal(err)
	}
	return seen
}

// askAbout is one short question every ten seconds, each on a document of 2,000 tokens.
func askAbout(documents ...uint64) (sessions []replay.Session) {
	for i, id := range documents {
		sessions = append(sessions, replay.Session{
			Start:  time.Duration(i) * 10 * time.Second,
			Prefix: []replay.Segment{{ID: id, Tokens: 2000}},
			Turns:  []replay.Turn{turn(uint64(1000+i), 20, 50)},
		})
	}
	return sessions
}

func TestWhatARouterKnowsOfAnEarlierPrompt(t *testing.T) {
	small := enginemodel.DefaultModel()
	small.PoolTokens = 5000
	flush, restart := Flush{At: 5 * time.Second}, Restart{At: 15 * time.Second}
	tests := []struct {
		name             string
		fleet            Fleet
		documents        []uint64
		predicted, found bool // the last request's document
	}{
		{"its own", Fleet{}, []uint64{1, 1}, true, true},
		{"another router's is unknown", Fleet{Routers: 2}, []uint64{1, 1}, false, true},
		{"unless leases are shared", Fleet{Routers: 2, ShareLeases: true}, []uint64{1, 1}, true, true},
		{"or events show it", Fleet{Routers: 2, Events: true}, []uint64{1, 1}, true, true},
		{"a flush is silent", Fleet{Flush: flush}, []uint64{1, 1}, true, false},
		{"but for events", Fleet{Flush: flush, Events: true}, []uint64{1, 1}, false, false},
		{"an eviction is foreseen", Fleet{Model: small}, []uint64{1, 2, 3, 1}, false, false},
		{"but not with too large a capacity", Fleet{Model: small, ToldCapacity: 2}, []uint64{1, 2, 3, 1}, true, false},
		{"unless events show it", Fleet{Model: small, ToldCapacity: 2, Events: true}, []uint64{1, 2, 3, 1}, false, false},
		{"a restarted router asks a peer", Fleet{Routers: 2, ShareLeases: true, Restart: restart}, []uint64{1, 2, 1}, true, true},
		{"a cold one has forgotten", Fleet{Routers: 2, ShareLeases: true, Restart: Restart{At: restart.At, Cold: true}}, []uint64{1, 2, 1}, false, true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			test.fleet.Workers, test.fleet.InTurn = 1, true
			last := mustObserve(t, askAbout(test.documents...), test.fleet).Requests[len(test.documents)-1]
			if last.PredictedTokens > 1000 != test.predicted || last.CachedTokens > 1000 != test.found {
				t.Errorf("predicted %d cached tokens and found %d", last.PredictedTokens, last.CachedTokens)
			}
		})
	}
}

func TestEventsOfARunningRequestWaitForTheirBatch(t *testing.T) {
	// The first request keeps the engine from going idle when the second ends.
	sessions := []replay.Session{{Turns: []replay.Turn{turn(1, 10, 500)}}, {Turns: []replay.Turn{turn(2, 10, 130)}}}
	s, err := newSimulation(Fleet{Workers: 1, Events: true})
	if err != nil {
		t.Fatal(err)
	}
	var waiting []int
	s.onResult = func(*call) {
		for _, steps := range []time.Duration{1, stepsPerBatch} {
			s.after(steps*13*time.Millisecond, func() { waiting = append(waiting, len(s.workers[0].unpublished.blocks)) })
		}
	}
	if err := s.play(t.Context(), sessions); err != nil {
		t.Fatal(err)
	}
	if want := []int{2, 0}; !slices.Equal(waiting, want) {
		t.Errorf("blocks unpublished a step and a batch after an answer: %v, want %v", waiting, want)
	}
}

func TestARouterSeesTheOthersLoad(t *testing.T) {
	sessions := slices.Repeat([]replay.Session{{Turns: []replay.Turn{turn(1, 3000, 2000)}}}, 3)
	for fleet, want := range map[Fleet]int{
		{}:                  0,
		{LoadReports: true}: 3,
		{ShareLeases: true}: 3,
		// The restarted router's own request is lost to all.
		{ShareLeases: true, Restart: Restart{At: time.Second}}: 2,
	} {
		fleet.Workers, fleet.Routers, fleet.InTurn = 1, 4, true
		s, err := newSimulation(fleet)
		if err != nil {
			t.Fatal(err)
		}
		var idle, restarted int
		s.onResult = func(*call) {}
		othersOpen := func(r *router) int { return r.Describe(s.time(), r.workers[0]).OthersOpen }
		s.after(5*time.Second, func() { idle, restarted = othersOpen(s.routers[3]), othersOpen(s.routers[0]) })
		if err := s.play(t.Context(), sessions); err != nil {
			t.Fatal(err)
		}
		if idle != want || restarted != min(want, 2) {
			t.Errorf("%+v: the last router sees %d requests of others and the first %d, want %d and %d", fleet, idle, restarted, want, min(want, 2))
		}
	}
}

func TestFaultsUnderLoadLoseNoRequestAndReplay(t *testing.T) {
	sessions := replay.Agents().Traffic(800)(2, 2, 1)
	fleet := Fleet{
		Workers: 2, Stream: true, Routers: 3, Events: true, LoadReports: true, ShareLeases: true,
		Restart: Restart{At: time.Minute}, Flush: Flush{At: 80 * time.Second, Worker: 1},
	}
	seen := mustObserve(t, sessions, fleet)
	served := 0
	for _, r := range seen.Requests {
		if r.CacheReported {
			served++
		}
	}
	if want := replay.CountRequests(sessions); served != want || seen.Workers[0].EvictedTokens == 0 {
		t.Errorf("served %d of %d requests on %+v", served, want, seen.Workers)
	}
	if !reflect.DeepEqual(seen, mustObserve(t, sessions, fleet)) {
		t.Error("the same seed gave other results")
	}
}

func TestImpossibleRoutersAndFaultsAreRefused(t *testing.T) {
	for _, fleet := range []Fleet{
		{Routers: -1}, {Routers: MaxRouters + 1}, {ToldCapacity: -1}, {Flush: Flush{At: 1, Worker: 8}}, {Restart: Restart{At: -1}},
	} {
		if _, err := Run(t.Context(), askAbout(1), fleet); err == nil {
			t.Errorf("%+v was accepted", fleet)
		}
	}
}
