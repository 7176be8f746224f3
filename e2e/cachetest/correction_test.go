package cachetest

import (
	"testing"

	"github.com/warmpath/warmpath/internal/index"
)

var (
	caches = map[string]config{
		"sglang states":     {engine: "sglang", Pool: 61_440, Page: 64, Layers: "states", SecondPool: 400},
		"sglang few states": {engine: "sglang", Pool: 61_440, Page: 64, Layers: "states", SecondPool: 40},
		"sglang end states": {engine: "sglang", Pool: 61_440, Page: 1, Layers: "states", SecondPool: 100, EndStatesOnly: true},
		"sglang window":     {engine: "sglang", Pool: 61_440, Page: 1, Layers: "window", SecondPool: 12_000},
		"vllm states":       {engine: "vllm", Pool: 61_440, Page: 256, Layers: "states"},
		"vllm window":       {engine: "vllm", Pool: 40_960, Page: 32, Layers: "window"},
	}
	traffics = map[string]traffic{
		"documents":       questions(60, 1500, 110),
		"rewritten chats": chats(36, false),
		"mixed":           mixed(questions(30, 1500, 30), chats(18, true)),
	}
)

func hitRate(ask func(order) reply, c config, kind traffic, corrected bool) float64 {
	const workers = 3
	r, next := newRouter(c, workers), kind(newWriter(7))
	for worker := range workers {
		ask(order{Worker: worker, Config: &c})
	}
	cachedTokens, promptTokens := 0, 0
	for range 400 {
		call := next()
		lease := r.place(call)
		cached := ask(order{Worker: int(lease.Worker), Call: call}).Cached
		r.finish(lease, call, cached, corrected)
		cachedTokens, promptTokens = cachedTokens+cached, promptTokens+len(call.Prompt)
	}
	return float64(cachedTokens) / float64(promptTokens)
}

func TestCorrectionDoesNoHarm(t *testing.T) {
	// One new chat that goes elsewhere changes all that follow. Between seeds, the difference has a deviation of up to 0.013.
	const noise, meanNoise = 0.04, 0.01
	var lost, cases float64
	for cacheName, c := range caches {
		for trafficName, kind := range traffics {
			t.Run(cacheName+"/"+trafficName, func(t *testing.T) {
				ask := live(t, c.engine)
				without, with := hitRate(ask, c, kind, false), hitRate(ask, c, kind, true)
				t.Logf("hit rate %.3f without correction, %.3f with it", without, with)
				lost, cases = lost+without-with, cases+1
				if with < without-noise {
					t.Fail()
				}
			})
		}
	}
	if lost > meanNoise*cases && cases >= 6 {
		t.Errorf("correction costs %.3f on average", lost/cases)
	}
}

// In these cases nearly every miss on a prompt that is held is for want of a state that was never saved.
func TestCorrectionKeepsWhatTheWorkerHolds(t *testing.T) {
	const requests = 200
	for _, test := range []struct{ cache, traffic string }{
		{"sglang states", "documents"}, {"sglang few states", "documents"}, {"sglang end states", "mixed"},
		{"sglang end states", "rewritten chats"}, {"vllm states", "documents"}, {"vllm window", "documents"},
	} {
		t.Run(test.cache+"/"+test.traffic, func(t *testing.T) {
			c, kind := caches[test.cache], traffics[test.traffic]
			ask, r, next := recorded(t, c.engine), newRouter(c, 1), kind(newWriter(7))
			ask(order{Config: &c})
			forgotten := 0
			for range requests {
				call := next()
				lease := r.place(call)
				found := ask(order{Call: call})
				r.finish(lease, call, found.Cached, true)
				if lease.MatchedTokens < found.Held-max(2*index.BlockTokens, c.Page) {
					forgotten++
				}
			}
			if forgotten > requests/16 {
				t.Errorf("%d of %d prompts were held further than predicted", forgotten, requests)
			}
		})
	}
}
