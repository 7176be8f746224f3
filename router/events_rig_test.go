package router_test

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// An eventWorker is a worker whose cache events the test publishes, through the real libzmq.
type eventWorker struct {
	*workertest.Worker
	publisher *zmqtest.Publisher
	eventOptions
	// held has the pages that its events have stored on the device.
	held map[int64]bool
	// batches counts those that the router should have heard of, and clock all.
	batches, clock int
}

type eventOptions struct {
	zmqtest.Options
	encoding   cachefeed.Encoding
	pageTokens int
	version    string
}

func newEventWorker(t *testing.T, tokenizer string, options eventOptions) *eventWorker {
	t.Helper()
	options.pageTokens = max(1, options.pageTokens)
	w := &eventWorker{publisher: zmqtest.Start(t, options.Options), eventOptions: options, held: map[int64]bool{}}
	info := announcing(w.publisher.Port(), w.publisher.ReplayPort(), 1)
	info["version"] = cmp.Or(options.version, "1.0.1")
	w.Worker = rt.NewWorkers(t, 1, workertest.Options{Tokenizer: tokenizer, Info: info})[0]
	return w
}

func announcing(port, replayPort, ranks int) map[string]any {
	events := map[string]any{"publisher": "zmq", "endpoint_host": "*", "endpoint_port_base": port, "topic": "", "dp_size": ranks}
	if replayPort > 0 {
		events["replay_endpoint_port_base"] = replayPort
	}
	return map[string]any{"kv_events": events}
}

func byteIDs(text string) (ids []uint32) {
	for _, id := range []byte(text) {
		ids = append(ids, uint32(id))
	}
	return ids
}

// stores returns the event for the pages of a text that are not held yet, if there are any.
func (w *eventWorker) stores(text string) []cachefeed.Event {
	hashes := cachefeed.PageHashes("", byteIDs(text), w.pageTokens)
	first := slices.IndexFunc(hashes, func(hash int64) bool { return !w.held[hash] })
	if first < 0 {
		return nil
	}
	event := cachefeed.Event{
		Kind: cachefeed.Stored, Hashes: hashes[first:], Tokens: byteIDs(text)[first*w.pageTokens : len(hashes)*w.pageTokens], PageTokens: w.pageTokens,
	}
	if first > 0 {
		event.Parent, event.HasParent = hashes[first-1], true
	}
	for _, hash := range hashes {
		w.held[hash] = true
	}
	return []cachefeed.Event{event}
}

func (w *eventWorker) removes(text string) []cachefeed.Event {
	hashes := cachefeed.PageHashes("", byteIDs(text), w.pageTokens)
	for _, hash := range hashes {
		delete(w.held, hash)
	}
	return []cachefeed.Event{{Kind: cachefeed.Removed, Hashes: hashes}}
}

func (w *eventWorker) clears() []cachefeed.Event {
	clear(w.held)
	return []cachefeed.Event{{Kind: cachefeed.Cleared}}
}

func (w *eventWorker) batch(events []cachefeed.Event) []byte {
	w.clock++
	return cachefeed.AppendBatch(nil, cachefeed.Batch{UnixSeconds: float64(w.clock), Events: events}, w.encoding)
}

// serveEvents returns a router that follows the events of all its workers.
func serveEvents(t *testing.T, workers ...*eventWorker) *rt.Rig {
	t.Helper()
	var plain []*workertest.Worker
	for _, w := range workers {
		plain = append(plain, w.Worker)
	}
	r := rt.Serve(t, router.Options{DebugHeaders: true}, plain...)
	for _, w := range workers {
		w.publisher.AwaitSubscriber()
		awaitIndex(r, w.Worker, "events", "")
	}
	return r
}

func awaitIndex(r *rt.Rig, worker *workertest.Worker, source, reason string) {
	r.T.Helper()
	rt.Eventually(r.T, fmt.Sprintf("the index is from %s, for a reason with %q", source, reason), func() bool {
		index := r.View(worker).Index
		return index.Source == source && strings.Contains(index.Reason, reason)
	})
}

// publish returns once the router has applied the batch.
func publish(r *rt.Rig, w *eventWorker, events []cachefeed.Event) {
	r.T.Helper()
	publishPayload(r, w, w.batch(events))
}

func publishPayload(r *rt.Rig, w *eventWorker, payload []byte) {
	r.T.Helper()
	w.publisher.Send(payload)
	w.batches++
	rt.Eventually(r.T, "the batches are counted", func() bool {
		counts := r.View(w.Worker).Index.Events
		return counts.Batches+counts.Corrupt >= w.batches
	})
}

// askWhile sends a request, and has its worker do something during the prefill.
func askWhile(r *rt.Rig, path, body string, during func(*workertest.Worker)) rt.Reply {
	r.T.Helper()
	gate := make(workertest.Gate)
	r.AwaitOpen(0)
	r.Script(rt.HeldInPrefill(gate))
	defer r.Script(nil)
	done := r.Start(path, body)
	r.AwaitOpen(1)
	during(r.Workers[slices.IndexFunc(r.Workers, func(w *workertest.Worker) bool { return w.Open() > 0 })])
	gate.Open()
	got := rt.Receive(r.T, done).Is(r.T, http.StatusOK)
	rt.Eventually(r.T, "the lease has ended", func() bool { return r.Load() == 0 })
	return got
}

func generation(text string) string { return fmt.Sprintf(`{"text":%q}`, text) }

// generateOn sends a text to a router's only worker, which publishes what it stores.
func generateOn(r *rt.Rig, w *eventWorker, text string) {
	r.T.Helper()
	askWhile(r, "/generate", generation(text), func(*workertest.Worker) { publish(r, w, w.stores(text)) })
}

// predict has a request placed and then refused, which leaves the index as it was.
func predict(r *rt.Rig, body string) rt.Reply {
	r.T.Helper()
	r.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "only asking") })
	defer r.Script(nil)
	got := r.Post("/generate", body).Is(r.T, http.StatusBadRequest)
	rt.Eventually(r.T, "the lease has ended", func() bool { return r.Load() == 0 })
	return got
}

// predictedBlocks is how many whole blocks of a text the router expects to be cached.
func predictedBlocks(r *rt.Rig, text string) int {
	r.T.Helper()
	return predict(r, generation(text+".")).MatchedTokens() / 64
}

// blocksOf returns text of this many whole blocks.
func blocksOf(count int, name ...any) string { return rt.Prose(64*count, name...) }
