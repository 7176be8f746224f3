package router_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func TestChatsWithToolsKeepTheirWorkerAmongMixedVersions(t *testing.T) {
	t.Parallel()
	const tools = `[{"type":"function","function":{"name":"tides","description":"High water","parameters":{}}}]`
	rendered := map[string]string{
		"0.5.18": `[{"type": "function", "function": {"description": "High water", "name": "tides", "parameters": {}, "strict": false}, "defer_loading": null}]` + "\n",
		"1.0.1":  `[{"type": "function", "function": {"name": "tides", "description": "High water", "parameters": {}}}]` + "\n",
	}
	tokenizer := workertest.WriteTokenizer(t)
	workers := []*eventWorker{
		newEventWorker(t, tokenizer, eventOptions{version: "0.5.18", encoding: cachefeed.Arrays, Options: zmqtest.Options{OldReplay: true}}),
		newEventWorker(t, tokenizer, eventOptions{version: "1.0.1"}),
	}
	for _, w := range workers {
		w.Change(func(o *workertest.Options) { o.Rewrite = strings.NewReplacer(tools, rendered[w.version]).Replace })
	}
	r := serve(t, debugged, workers[0].Worker, workers[1].Worker)
	for _, w := range workers {
		w.publisher.AwaitSubscriber()
	}

	chats, homes := make([]chat, 6), make([]*eventWorker, 6)
	turn := func() {
		for i := range chats {
			if chats[i] == nil {
				chats[i] = newChat(prose(3000, i))
			}
			r.askWhile(chatPath, with(chats[i].body(), `"tools":`+tools), func(chosen *workertest.Worker) {
				w := workers[slices.Index(r.workers, chosen)]
				if homes[i] != nil && homes[i] != w {
					t.Errorf("chat %d has left the worker on %s after %d messages", i, homes[i].version, len(chats[i]))
				}
				text := rendered[w.version]
				for _, message := range chats[i] {
					text += message.Role + ": " + message.Content + "\n"
				}
				homes[i] = w
				r.publish(w, w.stores(text+"assistant: "))
			})
			chats[i] = chats[i].then(prose(200, i, len(chats[i])))
		}
	}
	turn()
	turn()
	equal(t, "both workers have chats", slices.Contains(homes, workers[0]) && slices.Contains(homes, workers[1]), true)
	eventually(t, "the worker that renders otherwise is estimated, and the other is not", func() bool {
		r.predictedBlocks(blocksOf(1))
		return r.view(workers[0].Worker).Index.Source != r.view(workers[1].Worker).Index.Source
	})
	turn()
}

func TestALostBatchIsReplayed(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", eventOptions{})
	r, x, y := serveEvents(t, w), blocksOf(4, "x"), blocksOf(3, "y")
	r.generateOn(w, x)
	equal(t, "blocks of X", r.predictedBlocks(x), 4)

	w.publisher.Drop(w.batch(w.removes(x)))
	w.batches++
	r.publish(w, w.stores(y))
	equal(t, "blocks of X and Y", fmt.Sprint(r.predictedBlocks(x), r.predictedBlocks(y)), "0 3")
	eventually(t, "the gap is counted", func() bool { return r.metric("cache_event_gaps_total") > 0 })
	equal(t, "some batch was replayed", r.view(w.Worker).Index.Events.Replayed > 0, true)
}

func TestALostBatchWithoutReplayFallsBackToEstimates(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", withoutReplay)
	r, x, ours, later := serveEvents(t, w), blocksOf(4, "x"), blocksOf(2, "ours"), blocksOf(3, "later")
	r.publish(w, w.stores(x))
	r.generateOn(w, ours)
	equal(t, "blocks of X, which another client sent", r.predictedBlocks(x), 4)

	w.publisher.Drop(w.batch(w.removes(x)))
	r.publish(w, w.stores(later))
	equal(t, "blocks of X, of the router's own prompt and of a later one",
		fmt.Sprint(r.predictedBlocks(x), r.predictedBlocks(ours), r.predictedBlocks(later)), "0 2 3")
	equal(t, "gaps", r.metric("cache_event_gaps_total"), 1)
	contains(t, "the log", r.log.String(), "replay_endpoint")
}

func TestBothEncodingsAreIndexedPastACorruptBatch(t *testing.T) {
	t.Parallel()
	tokenizer := workertest.WriteTokenizer(t)
	arrays, maps := newEventWorker(t, tokenizer, eventOptions{encoding: cachefeed.Arrays}), newEventWorker(t, tokenizer, eventOptions{pageTokens: 16})
	r := serveEvents(t, arrays, maps)
	publish := func(w *eventWorker, text string) {
		payload := w.batch(w.stores(text))
		if w == maps {
			// The event's map has "type" first. Give it one more key, whose value is [1, {}].
			at := bytes.Index(payload, []byte("\xa4type"))
			payload[at-1]++
			payload = slices.Insert(payload, at, []byte("\xa6future\x92\x01\x80")...)
		}
		r.publishPayload(w, payload)
		got := r.predict(generation(text + "."))
		equal(t, "the worker and its blocks", fmt.Sprint(r.servedBy(got), got.matchedTokens()), fmt.Sprint(w.Worker, len(text)))
	}
	for i, w := range []*eventWorker{arrays, maps} {
		publish(w, blocksOf(4, "before", i))
		whole := w.batch(w.stores(blocksOf(1, "cut", i)))
		r.publishPayload(w, whole[:len(whole)/2])
		publish(w, blocksOf(5, "after", i))
	}
	equal(t, "corrupt batches", r.metric("cache_event_corrupt_batches_total"), 2)

	for range 3 {
		r.publishPayload(maps, []byte("not MessagePack"))
	}
	r.awaitIndex(maps.Worker, "estimates", "cannot be read")
	r.publish(maps, nil)
	r.awaitIndex(maps.Worker, "events", "")
}

func TestAnAdaptersEventsGiveTheBaseModelNoCredit(t *testing.T) {
	t.Parallel()
	tokenizer := workertest.WriteTokenizer(t)
	workers := []*eventWorker{newEventWorker(t, tokenizer, eventOptions{}), newEventWorker(t, tokenizer, eventOptions{})}
	r := serveEvents(t, workers...)
	// Before 1.0.1, events do not tell an adapter's pages from the base model's.
	for _, named := range []bool{true, false} {
		text := blocksOf(8, named)
		body := with(generation(text+"."), `"lora_path":"`+workertest.Adapter+`"`)
		first := r.askWhile("/generate", body, func(chosen *workertest.Worker) {
			w := workers[slices.Index(r.workers, chosen)]
			events := w.stores(text)
			if named {
				events[0].Adapter = workertest.Adapter
				cachefeed.ScopeToAdapter(events[0].Hashes, "its id")
			}
			r.publish(w, events)
		})
		second := r.askWhile("/generate", body, func(*workertest.Worker) {})
		equal(t, "the second request's worker", r.servedBy(second), r.servedBy(first))
		equal(t, "its blocks, and the base model's", fmt.Sprint(second.matchedTokens()/64, r.predictedBlocks(text)), "8 0")
	}
}

func TestAMessageThatIsTooLargeIsNotBlamedOnAClosedPort(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", eventOptions{})
	r := serveEvents(t, w)
	r.publish(w, w.stores(blocksOf(1, "x")))
	w.publisher.SendFrames(slices.Repeat([][]byte{[]byte("x")}, 100)...)
	eventually(t, "the cause is logged", func() bool { return strings.Contains(r.log.String(), "too large") })
	equal(t, "it says to open the port", strings.Contains(r.log.String(), "open that port"), false)
	r.awaitIndex(w.Worker, "events", "")
}
