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
	w.Worker = newWorkers(t, 1, workertest.Options{Tokenizer: tokenizer, Info: info})[0]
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
func serveEvents(t *testing.T, workers ...*eventWorker) *rig {
	t.Helper()
	var plain []*workertest.Worker
	for _, w := range workers {
		plain = append(plain, w.Worker)
	}
	r := serve(t, router.Options{DebugHeaders: true}, plain...)
	for _, w := range workers {
		w.publisher.AwaitSubscriber()
		r.awaitIndex(w.Worker, "events", "")
	}
	return r
}

func (r *rig) awaitIndex(worker *workertest.Worker, source, reason string) {
	r.t.Helper()
	eventually(r.t, fmt.Sprintf("the index is from %s, for a reason with %q", source, reason), func() bool {
		index := r.view(worker).Index
		return index.Source == source && strings.Contains(index.Reason, reason)
	})
}

// publish returns once the router has applied the batch.
func (r *rig) publish(w *eventWorker, events []cachefeed.Event) {
	r.t.Helper()
	r.publishPayload(w, w.batch(events))
}

func (r *rig) publishPayload(w *eventWorker, payload []byte) {
	r.t.Helper()
	w.publisher.Send(payload)
	w.batches++
	eventually(r.t, "the batches are counted", func() bool {
		counts := r.view(w.Worker).Index.Events
		return counts.Batches+counts.Corrupt >= w.batches
	})
}

// askWhile sends a request, and has its worker do something during the prefill.
func (r *rig) askWhile(path, body string, during func(*workertest.Worker)) reply {
	r.t.Helper()
	gate := make(workertest.Gate)
	r.awaitOpen(0)
	r.script(heldInPrefill(gate))
	defer r.script(nil)
	done := r.start(path, body)
	r.awaitOpen(1)
	during(r.workers[slices.IndexFunc(r.workers, func(w *workertest.Worker) bool { return w.Open() > 0 })])
	gate.Open()
	got := receive(r.t, done).is(r.t, http.StatusOK)
	eventually(r.t, "the lease has ended", func() bool { return r.load() == 0 })
	return got
}

func generation(text string) string { return fmt.Sprintf(`{"text":%q}`, text) }

// generateOn sends a text to a router's only worker, which publishes what it stores.
func (r *rig) generateOn(w *eventWorker, text string) {
	r.t.Helper()
	r.askWhile("/generate", generation(text), func(*workertest.Worker) { r.publish(w, w.stores(text)) })
}

// predict has a request placed and then refused, which leaves the index as it was.
func (r *rig) predict(body string) reply {
	r.t.Helper()
	r.script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "only asking") })
	defer r.script(nil)
	got := r.post("/generate", body).is(r.t, http.StatusBadRequest)
	eventually(r.t, "the lease has ended", func() bool { return r.load() == 0 })
	return got
}

// predictedBlocks is how many whole blocks of a text the router expects to be cached.
func (r *rig) predictedBlocks(text string) int {
	r.t.Helper()
	return r.predict(generation(text+".")).matchedTokens() / 64
}

// blocksOf returns text of this many whole blocks.
func blocksOf(count int, name ...any) string { return prose(64*count, name...) }
