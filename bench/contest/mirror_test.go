//go:build linux

package main

import (
	"math"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestCacheEventsPredictTheEnginesHits(t *testing.T) {
	engine, err := enginemodel.New(enginemodel.DefaultModel())
	if err != nil {
		t.Fatal(err)
	}
	published, removals := map[uint64]bool{}, 0
	mirror := newCacheMirror(func(event cacheEvent) {
		if event.parent != 0 && !published[event.parent] {
			t.Error("blocks were stored under an unknown parent")
		}
		for _, hash := range event.hashes {
			published[hash] = event.tokens != nil
		}
		if event.tokens == nil {
			removals++
		}
	})
	predicted := map[*enginemodel.Request]int{}
	advance := func(to time.Duration) {
		for next, busy := engine.Next(); busy && next <= to; next, busy = engine.Next() {
			for _, event := range engine.Advance(next, nil) {
				mirror.Reached(event, engine.Load())
			}
		}
		engine.Advance(to, nil)
	}
	for _, session := range replay.RAG().Traffic(1000)(2, 1, 1) {
		advance(session.Start)
		turn := session.Turns[0]
		r := &enginemodel.Request{Prompt: tokenIDs(session.Prefix[0], session.Prefix[1], turn.Input), Output: make([]uint32, turn.OutputTokens)}
		for _, hash := range blockHashes(r.Prompt) {
			if published[hash] {
				predicted[r] += eventBlockTokens
			}
		}
		if err := engine.Submit(r); err != nil {
			t.Fatal(err)
		}
		mirror.Submitted(r)
	}
	advance(24 * time.Hour)

	var cached, wrong float64
	for r, tokens := range predicted {
		cached += float64(r.CachedTokens())
		wrong += math.Abs(float64(r.CachedTokens() - tokens))
	}
	t.Logf("the events are off by %.2f%% of the cached tokens", 100*wrong/cached)
	if wrong > 0.02*cached || removals < 100 || len(mirror.holding) > 0 {
		t.Errorf("%.0f of %.0f cached tokens mispredicted, with %d removals and %d requests still held", wrong, cached, removals, len(mirror.holding))
	}
}
