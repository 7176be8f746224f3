package worker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// followed is a worker, and the events that it announces.
type followed struct {
	*served
	events chan cachefeed.Event
	gaps   chan cachefeed.Notice
}

func follow(t *testing.T, options Options, encoding cachefeed.Encoding) followed {
	options.Events = &EventOptions{Address: "127.0.0.1:0", ReplayAddress: "127.0.0.1:0", Topic: "kv", Encoding: encoding}
	f := followed{serve(t, options), make(chan cachefeed.Event, 10_000), make(chan cachefeed.Notice, 1000)}
	announced := f.json("/server_info", "").Get("kv_events")
	expect(t, announced, `publisher="zmq"`, `endpoint_host="127.0.0.1"`, `topic="kv"`, `block_size=1`, `dp_size=1`)
	subscriber := cachefeed.NewSubscriber(cachefeed.SubscriberOptions{
		Address:       fmt.Sprint("127.0.0.1:", announced.Int("endpoint_port_base")),
		ReplayAddress: fmt.Sprint("127.0.0.1:", announced.Int("replay_endpoint_port_base")),
		Silence:       10 * time.Millisecond,
	}, func(n cachefeed.Notice) {
		for _, event := range n.Batch.Events {
			f.events <- event
		}
		if n.Kind == cachefeed.Gap {
			f.gaps <- n
		}
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { subscriber.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	if first := f.next(); first.Kind != cachefeed.Cleared {
		t.Fatalf("the first event is %+v", first)
	}
	return f
}

func (f followed) next() (event cachefeed.Event) {
	f.t.Helper()
	select {
	case event = <-f.events:
	case <-time.After(30 * time.Second):
		f.t.Fatal("no event came")
	}
	return event
}

func (f followed) generate(tokens []uint32, more string) (cachedTokens int) {
	f.t.Helper()
	body := fmt.Sprintf(`{"input_ids":%s,"sampling_params":{"max_new_tokens":1}%s}`, mustMarshal(tokens), more)
	return f.json("/generate", body).Int("meta_info", "cached_tokens")
}

func TestEventsPredictEveryHitUnderEviction(t *testing.T) {
	model := enginemodel.DefaultModel()
	model.PoolTokens, model.ChunkTokens = 200, 16
	f := follow(t, Options{Model: model}, cachefeed.Maps)
	held, removed, hits := map[int64]bool{}, 0, 0
	for i := range uint32(30) {
		tokens := slices.Concat(slices.Repeat([]uint32{i * i % 7}, 30), slices.Repeat([]uint32{100 + i}, 25))
		hashes := cachefeed.PageHashes("", tokens, 1)
		predicted := slices.IndexFunc(hashes, func(hash int64) bool { return !held[hash] })
		if cached := f.generate(tokens, ""); cached != predicted {
			t.Fatalf("request %d found %d tokens, and the events said %d", i, cached, predicted)
		}
		hits += predicted
		for !held[hashes[len(hashes)-1]] {
			event := f.next()
			if event.HasParent && !held[event.Parent] {
				t.Fatalf("%+v has no parent in the cache", event)
			}
			for _, hash := range event.Hashes {
				if held[hash] == (event.Kind == cachefeed.Stored) {
					t.Fatalf("%+v changes nothing", event)
				}
				held[hash] = !held[hash]
			}
			removed += len(event.Hashes) - len(event.Tokens)
		}
	}
	if removed == 0 || hits == 0 {
		t.Errorf("%d tokens were removed, and %d hit", removed, hits)
	}

	f.worker.events.publisher.Drop(cachefeed.Event{Kind: cachefeed.Removed, Hashes: []int64{1}})
	f.call("/flush_cache", "")
	if event := f.next(); event.Kind != cachefeed.Removed {
		t.Errorf("replay gave %+v", event)
	}
	if event := f.next(); event.Kind != cachefeed.Cleared {
		t.Errorf("a flush gave %+v", event)
	}
	if gap := <-f.gaps; !gap.Filled {
		t.Errorf("a dropped batch gave %+v", gap)
	}
}

func TestEventsOfPartitions(t *testing.T) {
	tokens := []uint32{1, 2, 3}
	for _, encoding := range []cachefeed.Encoding{cachefeed.Maps, cachefeed.Arrays} {
		f := follow(t, Options{}, encoding)
		for _, test := range []struct {
			field, salt string
			named       bool
		}{
			{field: `,"extra_key":"k"`},
			{field: `,"cache_salt":"a\"é"`, salt: `a"é`},
			{field: `,"lora_path":"sql"`, named: encoding == cachefeed.Maps},
		} {
			f.generate(tokens, test.field)
			event := f.next()
			if plain := slices.Equal(event.Hashes, cachefeed.PageHashes(test.salt, tokens, 1)); plain == test.named ||
				(event.Adapter == "sql") != test.named || event.Salt != test.salt || !slices.Equal(event.Tokens, tokens) {
				t.Errorf("encoding %d with %s: %+v", encoding, test.field, event)
			}
		}
	}
}

func TestCachedTokensDetailsNeedNoCacheReport(t *testing.T) {
	s := serve(t, Options{NoCacheReport: true})
	const path, chat = "/v1/chat/completions", `{"messages":[{"role":"user","content":"hi"}],"max_tokens":2`
	const asking = chat + `,"return_cached_tokens_details":true`
	if miss, unasked := s.json(path, asking+"}"), s.json(path, chat+"}"); miss.Get("sglext") != "" || unasked.Get("sglext") != "" {
		t.Errorf("details in %s or %s", miss, unasked)
	}
	hit := s.json(path, asking+"}")
	want := fmt.Sprintf(`sglext.cached_tokens_details={"device":%d,"host":0}`, hit.Int("usage", "prompt_tokens")-1)
	expect(t, hit, want, "usage.prompt_tokens_details=null")

	_, stream := s.call(path, asking+`,"stream":true,"stream_options":{"include_usage":true}}`)
	chunks := events(t, stream)
	expect(t, chunks[len(chunks)-2], want, "choices=[]")
	if strings.Count(stream, "sglext") != 1 {
		t.Errorf("the stream is %s", stream)
	}
}

func TestAWrongPoolSizeIsReportedEverywhere(t *testing.T) {
	s := serve(t, Options{ReportedPoolTokens: 10})
	expect(t, s.json("/server_info", ""), "max_total_num_tokens=10", "kv_events=null")
	expect(t, s.json("/v1/loads", ""), "loads.0.max_total_num_tokens=10")
	expect(t, s.json("/generate", `{"input_ids":[1,2,3]}`), "meta_info.completion_tokens=128")
}
