package contest

import (
	"bytes"
	"math"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestCacheEventsPredictTheEnginesHits(t *testing.T) {
	engine, err := enginemodel.New(enginemodel.DefaultModel())
	if err != nil {
		t.Fatal(err)
	}
	published, removals := map[uint64]bool{}, 0
	engine.OnCacheChange(inBlocks(func(event cacheEvent) {
		if event.parent != nil && !published[event.parent.(uint64)] {
			t.Error("blocks were stored under an unknown parent")
		}
		for _, hash := range event.hashes {
			published[hash] = event.tokens != nil
		}
		if event.tokens == nil {
			removals++
		}
	}))
	predicted := map[*enginemodel.Request]int{}
	for _, session := range replay.RAG().Traffic(1000)(2, 1, 1) {
		engine.Advance(session.Start, nil)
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
	}
	engine.Advance(24*time.Hour, nil)

	var cached, wrong float64
	for r, tokens := range predicted {
		cached += float64(r.CachedTokens())
		wrong += math.Abs(float64(r.CachedTokens() - tokens))
	}
	t.Logf("the events are off by %.2f%% of the cached tokens", 100*wrong/cached)
	if wrong > 0.02*cached || removals < 100 {
		t.Errorf("%.0f of %.0f cached tokens mispredicted, with %d removals", wrong, cached, removals)
	}
}

func TestALateSubscriberMissesNoEvent(t *testing.T) {
	p, err := newPublisher(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	want := []cachefeed.Event{
		{Kind: cachefeed.Stored, Hashes: []int64{2}, Parent: 1, HasParent: true, Tokens: make([]uint32, eventBlockTokens), PageTokens: eventBlockTokens},
		{Kind: cachefeed.Removed, Hashes: []int64{2}},
	}
	p.publish(cacheEvent{hashes: []uint64{2}, parent: uint64(1), tokens: want[0].Tokens})
	conn, err := zmq.DialSub(t.Context(), p.address, "", time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	deadline := time.Now().Add(time.Minute)
	conn.SetDeadline(deadline)
	for p.socket.Subscribers() == 0 && time.Now().Before(deadline) {
		runtime.Gosched()
	}
	p.publish(cacheEvent{hashes: []uint64{2}})

	for sequence := range want {
		frames, err := conn.Receive()
		if err != nil {
			t.Fatal(err)
		}
		if batch, err := cachefeed.Decode(frames[2]); err != nil || int(frames[1][7]) != sequence || !reflect.DeepEqual(batch.Events, want[sequence:][:1]) {
			t.Errorf("message %x is %+v (%v), want %+v", frames[1], batch, err, want[sequence])
		}
		if sequence == 0 && !bytes.Contains(frames[2], []byte("lora_name")) {
			t.Error("vllm-router would drop an event without lora_name")
		}
	}
}
