package router_test

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

var withoutReplay = eventOptions{Options: zmqtest.Options{NoReplay: true}}

func TestARouterThatStartsLateIsReplayedTheWholeCache(t *testing.T) {
	t.Parallel()
	w, gone, kept := newEventWorker(t, "", eventOptions{}), blocksOf(2, "gone"), blocksOf(3, "kept")
	for _, events := range [][]cachefeed.Event{w.clears(), w.stores(gone), w.stores(kept), w.removes(gone)} {
		w.publisher.Send(w.batch(events))
	}
	r := serveEvents(t, w)
	equal(t, "blocks of each", fmt.Sprint(r.predictedBlocks(gone), r.predictedBlocks(kept)), "0 3")
}

func TestARouterThatStartsLateWithoutReplayAdoptsTheSharedPrefix(t *testing.T) {
	t.Parallel()
	w, template := newEventWorker(t, "", withoutReplay), prose(100, "template")
	w.publisher.Send(w.batch(w.stores(template + "An earlier question")))
	r := serveEvents(t, w)
	ours, theirs := template+prose(220, "ours"), template+prose(156, "theirs")

	r.publish(w, w.stores(theirs))
	equal(t, "blocks of another client's prompt, whose parent is unknown", r.predictedBlocks(theirs), 0)
	r.generateOn(w, ours)
	equal(t, "blocks of that, and of the router's own", fmt.Sprint(r.predictedBlocks(theirs), r.predictedBlocks(ours)), "4 5")
	r.publish(w, slices.Concat(w.removes(theirs), w.removes(ours)))
	equal(t, "blocks once the template has gone too", r.predictedBlocks(ours), 0)
}

func TestEventsThatStopGiveWayToEstimates(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", withoutReplay)
	r := serveEvents(t, w)
	r.publish(w, w.clears())
	for i := range 4 {
		r.ask("/generate", generation(blocksOf(3, i)))
	}
	eventually(t, "the silence is noticed", func() bool {
		equal(t, "blocks of a prompt that no event has shown", r.predictedBlocks(blocksOf(3, 0)), 3)
		return r.view(w.Worker).Index.Source == "estimates"
	})
	for i := range 4 {
		r.generateOn(w, blocksOf(3, "again", i))
	}
	r.awaitIndex(w.Worker, "events", "")

	w.publisher.Stop()
	r.awaitIndex(w.Worker, "estimates", w.publisher.Address)
	equal(t, "blocks with no connection", r.predictedBlocks(blocksOf(3, 1)), 3)
}

func TestARestartEmptiesWhatEventsAndEstimatesHeld(t *testing.T) {
	t.Parallel()
	for name, onlyEventsTell := range map[string]bool{"a new seed": false, "a sequence that starts again": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newEventWorker(t, "", withoutReplay)
			r, old, fresh := serveEvents(t, w), blocksOf(3, "old"), blocksOf(2, "fresh")
			r.generateOn(w, old)
			clear(w.held)
			if onlyEventsTell {
				w.publisher.Restart()
				w.publisher.AwaitSubscriber()
				r.awaitIndex(w.Worker, "estimates", "next batch")
			} else {
				// The publisher goes on counting, as a new one seems to if it has passed the old one's count.
				w.Restart()
				r.reread()
				w.publisher.AwaitSubscriber()
			}
			r.publish(w, w.stores(fresh))
			r.awaitIndex(w.Worker, "events", "")
			equal(t, "blocks from before and after", fmt.Sprint(r.predictedBlocks(old), r.predictedBlocks(fresh)), "0 2")
		})
	}
}

func TestOnlyALiveFlushEmptiesTheEstimates(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", eventOptions{})
	r, text := serveEvents(t, w), blocksOf(3)
	// An adapter's prompts are always matched by estimates.
	adapted := with(generation(text+"."), `"lora_path":"`+workertest.Adapter+`"`)
	r.askWhile("/generate", adapted, func(*workertest.Worker) {})
	w.publisher.Drop(w.batch(w.clears()))
	w.batches++
	r.publish(w, nil)
	equal(t, "estimated blocks after a replayed flush", r.predict(adapted).matchedTokens()/64, 3)

	// Should replay happen to bring this flush first, the next is live.
	r.generateOn(w, text)
	eventually(t, "a live flush has emptied the estimates", func() bool {
		r.publish(w, w.clears())
		return r.predict(adapted).matchedTokens() == 0
	})
	equal(t, "confirmed blocks", r.predictedBlocks(text), 0)
}

func TestAHitOnTheHostCountsButLessThanOneOnTheDevice(t *testing.T) {
	t.Parallel()
	tokenizer, text := workertest.WriteTokenizer(t), blocksOf(60)
	workers := []*eventWorker{newEventWorker(t, tokenizer, eventOptions{pageTokens: 64}), newEventWorker(t, tokenizer, eventOptions{pageTokens: 64})}
	r := serveEvents(t, workers...)
	onHost := func(events []cachefeed.Event) []cachefeed.Event {
		events[0].Medium = cachefeed.Host
		return events
	}
	best := func() string {
		got := r.predict(generation(text + "."))
		return fmt.Sprint(slices.Index(r.workers, r.servedBy(got)), got.matchedTokens()/64)
	}
	for i, w := range workers {
		r.publish(w, w.stores(text))
		equal(t, "the worker that has it on the device, and its blocks", best(), fmt.Sprint(i, 60))
		r.publish(w, slices.Concat(w.removes(text), onHost(w.stores(text))))
	}
	r.publish(workers[0], onHost(workers[0].removes(text)))
	equal(t, "the worker that has it on the host, and its blocks", best(), "1 60")
	r.publish(workers[1], onHost(workers[1].removes(text)))
	equal(t, "blocks when neither has it", r.predictedBlocks(text), 0)
}

// publishOnRanks finds two free ports in a row, which libzmq's peers cannot be told to take.
func publishOnRanks(t *testing.T) [2]*cachefeed.Publisher {
	t.Helper()
	for range 100 {
		first := must(cachefeed.Listen(cachefeed.PublisherOptions{Address: "127.0.0.1:0"}))
		t.Cleanup(first.Close)
		if second, err := cachefeed.Listen(cachefeed.PublisherOptions{Address: net.JoinHostPort("127.0.0.1", strconv.Itoa(first.Port()+1))}); err == nil {
			t.Cleanup(second.Close)
			return [2]*cachefeed.Publisher{first, second}
		}
	}
	t.Fatal("found no two free ports in a row")
	return [2]*cachefeed.Publisher{}
}

func TestEachRanksEventsAreFollowedForAsLongAsItIsThere(t *testing.T) {
	t.Parallel()
	publishers := publishOnRanks(t)
	worker := newWorkers(t, 1, workertest.Options{Ranks: 2, Info: announcing(publishers[0].Port(), 0, 2)})[0]
	awaitSubscribers := func(want string) {
		t.Helper()
		eventually(t, "the ranks have these subscribers: "+want, func() bool { return fmt.Sprint(publishers[0].Subscribers(), publishers[1].Subscribers()) == want })
	}
	r := serve(t, router.Options{RouteToRanks: true, DebugHeaders: true}, worker)
	awaitSubscribers("1 1")
	for rank, publisher := range publishers {
		text, pages := blocksOf(4, rank), &eventWorker{eventOptions: eventOptions{pageTokens: 1}, held: map[int64]bool{}}
		publisher.Publish(pages.stores(text)...)
		eventually(t, "the rank is credited", func() bool { return r.predictedBlocks(text) == 4 })
		equal(t, "the rank", r.predict(generation(text)).header.Get("X-Warmpath-Worker"), ranksOf(worker, 2)[rank])
	}

	reconfigure := func(ranks int, info map[string]any) {
		worker.Change(func(o *workertest.Options) { o.Ranks, o.Info = ranks, info })
		r.reread()
	}
	reconfigure(1, announcing(publishers[1].Port(), 0, 1))
	awaitSubscribers("0 1")
	reconfigure(1, announcing(publishers[0].Port(), 0, 1))
	awaitSubscribers("1 0")
	reconfigure(1, nil)
	awaitSubscribers("0 0")
	r.awaitIndex(worker, "estimates", "publishes no")
	reconfigure(2, announcing(publishers[0].Port(), 0, 2))
	awaitSubscribers("1 1")

	r.operate(http.MethodDelete, "/workers/"+r.view(worker).ID, "").is(t, http.StatusAccepted)
	awaitSubscribers("0 0")
	r.operate(http.MethodPost, "/workers", fmt.Sprintf(`{"url":%q}`, worker.URL)).is(t, http.StatusAccepted)
	awaitSubscribers("1 1")
}

func TestEventsThatCannotBeUsedLeaveEstimatesAndAReason(t *testing.T) {
	t.Parallel()
	publisher := must(cachefeed.Listen(cachefeed.PublisherOptions{Address: "127.0.0.1:0"}))
	t.Cleanup(publisher.Close)
	announced := announcing(publisher.Port(), 0, 1)
	config := func(text string) map[string]any { return map[string]any{"kv_events_config": text} }
	for reason, test := range map[string]struct {
		worker workertest.Options
		router router.Options
		decode bool
	}{
		"--disable-cache-events": {worker: workertest.Options{Info: announced}, router: router.Options{IgnoreCacheEvents: true}},
		"--dp-aware":             {worker: workertest.Options{Ranks: 2, Info: announcing(publisher.Port(), 0, 2)}},
		"--dp-size":              {worker: workertest.Options{Info: announcing(publisher.Port(), 0, 2)}},
		"connects out":           {worker: workertest.Options{Info: config(fmt.Sprintf(`{"publisher":"zmq","endpoint":"tcp://127.0.0.1:%d"}`, publisher.Port()))}},
		"not on a TCP port":      {worker: workertest.Options{Info: config(`{"publisher":"zmq","endpoint":"ipc://events"}`)}},
		"--tokenizer-path":       {worker: workertest.Options{Info: announced, Tokenizer: t.TempDir()}},
		"decode worker":          {worker: workertest.Options{Info: announced}, decode: true},
	} {
		t.Run(reason, func(t *testing.T) {
			worker := newWorkers(t, 1, test.worker)[0]
			if test.decode {
				test.router.WorkerURLs, test.router.Disaggregation.DecodeURLs = []string{}, []string{worker.URL}
			}
			serve(t, test.router, worker).awaitIndex(worker, "estimates", reason)
		})
	}
}
