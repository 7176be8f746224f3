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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

var withoutReplay = eventOptions{Options: zmqtest.Options{NoReplay: true}}

func TestARouterThatStartsLateIsReplayedTheWholeCache(t *testing.T) {
	t.Parallel()
	w, gone, kept := newEventWorker(t, "", eventOptions{}), blocksOf(2, "gone"), blocksOf(3, "kept")
	for _, events := range [][]cachefeed.Event{w.clears(), w.stores(gone), w.stores(kept), w.removes(gone)} {
		w.publisher.Send(w.batch(events))
	}
	r := serveEvents(t, w)
	rt.Equal(t, "blocks of each", fmt.Sprint(predictedBlocks(r, gone), predictedBlocks(r, kept)), "0 3")
}

func TestARouterThatStartsLateWithoutReplayAdoptsTheSharedPrefix(t *testing.T) {
	t.Parallel()
	w, template := newEventWorker(t, "", withoutReplay), rt.Prose(100, "template")
	w.publisher.Send(w.batch(w.stores(template + "An earlier question")))
	r := serveEvents(t, w)
	ours, theirs := template+rt.Prose(220, "ours"), template+rt.Prose(156, "theirs")

	publish(r, w, w.stores(theirs))
	rt.Equal(t, "blocks of another client's prompt, whose parent is unknown", predictedBlocks(r, theirs), 0)
	generateOn(r, w, ours)
	rt.Equal(t, "blocks of that, and of the router's own", fmt.Sprint(predictedBlocks(r, theirs), predictedBlocks(r, ours)), "4 5")
	publish(r, w, slices.Concat(w.removes(theirs), w.removes(ours)))
	rt.Equal(t, "blocks once the template has gone too", predictedBlocks(r, ours), 0)
}

func TestEventsThatStopGiveWayToEstimates(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", withoutReplay)
	r := serveEvents(t, w)
	publish(r, w, w.clears())
	for i := range 4 {
		r.Ask("/generate", generation(blocksOf(3, i)))
	}
	rt.Eventually(t, "the silence is noticed", func() bool {
		rt.Equal(t, "blocks of a prompt that no event has shown", predictedBlocks(r, blocksOf(3, 0)), 3)
		return r.View(w.Worker).Index.Source == "estimates"
	})
	for i := range 4 {
		generateOn(r, w, blocksOf(3, "again", i))
	}
	awaitIndex(r, w.Worker, "events", "")

	w.publisher.Stop()
	awaitIndex(r, w.Worker, "estimates", w.publisher.Address)
	rt.Equal(t, "blocks with no connection", predictedBlocks(r, blocksOf(3, 1)), 3)
}

func TestARestartEmptiesWhatEventsAndEstimatesHeld(t *testing.T) {
	t.Parallel()
	for name, onlyEventsTell := range map[string]bool{"a new seed": false, "a sequence that starts again": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newEventWorker(t, "", withoutReplay)
			r, old, fresh := serveEvents(t, w), blocksOf(3, "old"), blocksOf(2, "fresh")
			generateOn(r, w, old)
			clear(w.held)
			if onlyEventsTell {
				w.publisher.Restart()
				w.publisher.AwaitSubscriber()
				awaitIndex(r, w.Worker, "estimates", "next batch")
			} else {
				// The publisher goes on counting, as a new one seems to if it has passed the old one's count.
				w.Restart()
				r.Reread()
				w.publisher.AwaitSubscriber()
			}
			publish(r, w, w.stores(fresh))
			awaitIndex(r, w.Worker, "events", "")
			rt.Equal(t, "blocks from before and after", fmt.Sprint(predictedBlocks(r, old), predictedBlocks(r, fresh)), "0 2")
		})
	}
}

func TestOnlyALiveFlushEmptiesTheEstimates(t *testing.T) {
	t.Parallel()
	w := newEventWorker(t, "", eventOptions{})
	r, text := serveEvents(t, w), blocksOf(3)
	// An adapter's prompts are always matched by estimates.
	adapted := rt.With(generation(text+"."), `"lora_path":"`+workertest.Adapter+`"`)
	askWhile(r, "/generate", adapted, func(*workertest.Worker) {})
	w.publisher.Drop(w.batch(w.clears()))
	w.batches++
	publish(r, w, nil)
	rt.Equal(t, "estimated blocks after a replayed flush", predict(r, adapted).MatchedTokens()/64, 3)

	// Should replay happen to bring this flush first, the next is live.
	generateOn(r, w, text)
	rt.Eventually(t, "a live flush has emptied the estimates", func() bool {
		publish(r, w, w.clears())
		return predict(r, adapted).MatchedTokens() == 0
	})
	rt.Equal(t, "confirmed blocks", predictedBlocks(r, text), 0)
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
		got := predict(r, generation(text+"."))
		return fmt.Sprint(slices.Index(r.Workers, r.ServedBy(got)), got.MatchedTokens()/64)
	}
	for i, w := range workers {
		publish(r, w, w.stores(text))
		rt.Equal(t, "the worker that has it on the device, and its blocks", best(), fmt.Sprint(i, 60))
		publish(r, w, slices.Concat(w.removes(text), onHost(w.stores(text))))
	}
	publish(r, workers[0], onHost(workers[0].removes(text)))
	rt.Equal(t, "the worker that has it on the host, and its blocks", best(), "1 60")
	publish(r, workers[1], onHost(workers[1].removes(text)))
	rt.Equal(t, "blocks when neither has it", predictedBlocks(r, text), 0)
}

// publishOnRanks finds two free ports in a row, which libzmq's peers cannot be told to take.
func publishOnRanks(t *testing.T) [2]*cachefeed.Publisher {
	t.Helper()
	for range 100 {
		first := rt.Must(cachefeed.Listen(cachefeed.PublisherOptions{Address: "127.0.0.1:0"}))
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
	worker := rt.NewWorkers(t, 1, workertest.Options{Ranks: 2, Info: announcing(publishers[0].Port(), 0, 2)})[0]
	awaitSubscribers := func(want string) {
		t.Helper()
		rt.Eventually(t, "the ranks have these subscribers: "+want, func() bool { return fmt.Sprint(publishers[0].Subscribers(), publishers[1].Subscribers()) == want })
	}
	r := rt.Serve(t, router.Options{RouteToRanks: true, DebugHeaders: true}, worker)
	awaitSubscribers("1 1")
	for rank, publisher := range publishers {
		text, pages := blocksOf(4, rank), &eventWorker{eventOptions: eventOptions{pageTokens: 1}, held: map[int64]bool{}}
		publisher.Publish(pages.stores(text)...)
		rt.Eventually(t, "the rank is credited", func() bool { return predictedBlocks(r, text) == 4 })
		rt.Equal(t, "the rank", predict(r, generation(text)).Header.Get("X-Warmpath-Worker"), ranksOf(worker, 2)[rank])
	}

	reconfigure := func(ranks int, info map[string]any) {
		worker.Change(func(o *workertest.Options) { o.Ranks, o.Info = ranks, info })
		r.Reread()
	}
	reconfigure(1, announcing(publishers[1].Port(), 0, 1))
	awaitSubscribers("0 1")
	reconfigure(1, announcing(publishers[0].Port(), 0, 1))
	awaitSubscribers("1 0")
	reconfigure(1, nil)
	awaitSubscribers("0 0")
	awaitIndex(r, worker, "estimates", "publishes no")
	reconfigure(2, announcing(publishers[0].Port(), 0, 2))
	awaitSubscribers("1 1")

	r.Operate(http.MethodDelete, "/workers/"+r.View(worker).ID, "").Is(t, http.StatusAccepted)
	awaitSubscribers("0 0")
	r.Operate(http.MethodPost, "/workers", fmt.Sprintf(`{"url":%q}`, worker.URL)).Is(t, http.StatusAccepted)
	awaitSubscribers("1 1")
}

func TestEventsThatCannotBeUsedLeaveEstimatesAndAReason(t *testing.T) {
	t.Parallel()
	publisher := rt.Must(cachefeed.Listen(cachefeed.PublisherOptions{Address: "127.0.0.1:0"}))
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
			worker := rt.NewWorkers(t, 1, test.worker)[0]
			if test.decode {
				test.router.WorkerURLs, test.router.Disaggregation.DecodeURLs = []string{}, []string{worker.URL}
			}
			awaitIndex(rt.Serve(t, test.router, worker), worker, "estimates", reason)
		})
	}
}
