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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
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
	r := rt.Serve(t, rt.Debugged, workers[0].Worker, workers[1].Worker)
	for _, w := range workers {
		w.publisher.AwaitSubscriber()
	}

	chats, homes := make([]rt.Chat, 6), make([]*eventWorker, 6)
	turn := func() {
		for i := range chats {
			if chats[i] == nil {
				chats[i] = rt.NewChat(rt.Prose(3000, i))
			}
			askWhile(r, rt.ChatPath, rt.With(chats[i].Body(), `"tools":`+tools), func(chosen *workertest.Worker) {
				w := workers[slices.Index(r.Workers, chosen)]
				if homes[i] != nil && homes[i] != w {
					t.Errorf("chat %d has left the worker on %s after %d messages", i, homes[i].version, len(chats[i]))
				}
				text := rendered[w.version]
				for _, message := range chats[i] {
					text += message.Role + ": " + message.Content + "\n"
				}
				homes[i] = w
				publish(r, w, w.stores(text+"assistant: "))
			})
			chats[i] = chats[i].Then(rt.Prose(200, i, len(chats[i])))
		}
	}
	turn()
	turn()
	rt.Equal(t, "both workers have chats", slices.Contains(homes, workers[0]) && slices.Contains(homes, workers[1]), true)
	rt.Eventually(t, "the worker that renders otherwise is estimated, and the other is not", func() bool {
		predictedBlocks(r, blocksOf(1))
		return r.View(workers[0].Worker).Index.Source != r.View(workers[1].Worker).Index.Source
	})
	turn()
}

func TestALostBatchIsReplayed(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", eventOptions{})
	r, x, y := serveEvents(t, w), blocksOf(4, "x"), blocksOf(3, "y")
	generateOn(r, w, x)
	rt.Equal(t, "blocks of X", predictedBlocks(r, x), 4)

	w.publisher.Drop(w.batch(w.removes(x)))
	w.batches++
	publish(r, w, w.stores(y))
	rt.Equal(t, "blocks of X and Y", fmt.Sprint(predictedBlocks(r, x), predictedBlocks(r, y)), "0 3")
	rt.Eventually(t, "the gap is counted", func() bool { return r.Metric("cache_event_gaps_total") > 0 })
	rt.Equal(t, "some batch was replayed", r.View(w.Worker).Index.Events.Replayed > 0, true)
}

func TestALostBatchWithoutReplayFallsBackToEstimates(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", withoutReplay)
	r, x, ours, later := serveEvents(t, w), blocksOf(4, "x"), blocksOf(2, "ours"), blocksOf(3, "later")
	publish(r, w, w.stores(x))
	generateOn(r, w, ours)
	rt.Equal(t, "blocks of X, which another client sent", predictedBlocks(r, x), 4)

	w.publisher.Drop(w.batch(w.removes(x)))
	publish(r, w, w.stores(later))
	rt.Equal(t, "blocks of X, of the router's own prompt and of a later one",
		fmt.Sprint(predictedBlocks(r, x), predictedBlocks(r, ours), predictedBlocks(r, later)), "0 2 3")
	rt.Equal(t, "gaps", r.Metric("cache_event_gaps_total"), 1)
	rt.Contains(t, "the log", r.Log.String(), "replay_endpoint")
}

func TestBothEncodingsAreIndexedPastACorruptBatch(t *testing.T) {
	t.Parallel()
	tokenizer := workertest.WriteTokenizer(t)
	arrays, maps := newEventWorker(t, tokenizer, eventOptions{encoding: cachefeed.Arrays}), newEventWorker(t, tokenizer, eventOptions{pageTokens: 16})
	r := serveEvents(t, arrays, maps)
	publishText := func(w *eventWorker, text string) {
		payload := w.batch(w.stores(text))
		if w == maps {
			// The event's map has "type" first. Give it one more key, whose value is [1, {}].
			at := bytes.Index(payload, []byte("\xa4type"))
			payload[at-1]++
			payload = slices.Insert(payload, at, []byte("\xa6future\x92\x01\x80")...)
		}
		publishPayload(r, w, payload)
		got := predict(r, generation(text+"."))
		rt.Equal(t, "the worker and its blocks", fmt.Sprint(r.ServedBy(got), got.MatchedTokens()), fmt.Sprint(w.Worker, len(text)))
	}
	for i, w := range []*eventWorker{arrays, maps} {
		publishText(w, blocksOf(4, "before", i))
		whole := w.batch(w.stores(blocksOf(1, "cut", i)))
		publishPayload(r, w, whole[:len(whole)/2])
		publishText(w, blocksOf(5, "after", i))
	}
	rt.Equal(t, "corrupt batches", r.Metric("cache_event_corrupt_batches_total"), 2)

	for range 3 {
		publishPayload(r, maps, []byte("not MessagePack"))
	}
	awaitIndex(r, maps.Worker, "estimates", "cannot be read")
	publish(r, maps, nil)
	awaitIndex(r, maps.Worker, "events", "")
}

func TestAnAdaptersEventsGiveTheBaseModelNoCredit(t *testing.T) {
	t.Parallel()
	tokenizer := workertest.WriteTokenizer(t)
	workers := []*eventWorker{newEventWorker(t, tokenizer, eventOptions{}), newEventWorker(t, tokenizer, eventOptions{})}
	r := serveEvents(t, workers...)
	// Before 1.0.1, events do not tell an adapter's pages from the base model's.
	for _, named := range []bool{true, false} {
		text := blocksOf(8, named)
		body := rt.With(generation(text+"."), `"lora_path":"`+workertest.Adapter+`"`)
		first := askWhile(r, "/generate", body, func(chosen *workertest.Worker) {
			w := workers[slices.Index(r.Workers, chosen)]
			events := w.stores(text)
			if named {
				events[0].Adapter = workertest.Adapter
				cachefeed.ScopeToAdapter(events[0].Hashes, "its id")
			}
			publish(r, w, events)
		})
		second := askWhile(r, "/generate", body, func(*workertest.Worker) {})
		rt.Equal(t, "the second request's worker", r.ServedBy(second), r.ServedBy(first))
		rt.Equal(t, "its blocks, and the base model's", fmt.Sprint(second.MatchedTokens()/64, predictedBlocks(r, text)), "8 0")
	}
}

func TestAMessageThatIsTooLargeIsNotBlamedOnAClosedPort(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", eventOptions{})
	r := serveEvents(t, w)
	publish(r, w, w.stores(blocksOf(1, "x")))
	w.publisher.SendFrames(slices.Repeat([][]byte{[]byte("x")}, 100)...)
	rt.Eventually(t, "the cause is logged", func() bool { return strings.Contains(r.Log.String(), "too large") })
	rt.Equal(t, "it says to open the port", strings.Contains(r.Log.String(), "open that port"), false)
	awaitIndex(r, w.Worker, "events", "")
}
