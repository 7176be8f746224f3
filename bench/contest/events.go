package contest

import (
	"container/list"
	"context"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// eventBlockTokens is larger than vLLM's 16, to save CPU. A match loses 32 tokens on average.
const eventBlockTokens = 64

// maxUnsentEvents is minutes of a worker's events. Beyond it they are dropped, as ZeroMQ's are.
const maxUnsentEvents = 10_000

// A publisher holds events until there is a subscriber, so that one that joins late misses nothing.
type publisher struct {
	*cachefeed.Publisher
	unsent []cachefeed.Event
}

// newPublisher listens until ctx ends.
func newPublisher(ctx context.Context) (*publisher, error) {
	socket, err := cachefeed.Listen(cachefeed.PublisherOptions{Address: "127.0.0.1:0"})
	if err == nil {
		context.AfterFunc(ctx, socket.Close)
	}
	return &publisher{Publisher: socket}, err
}

// publish is called under the worker's lock.
func (p *publisher) publish(event cachefeed.Event) {
	p.unsent = append(p.unsent[:min(len(p.unsent), maxUnsentEvents)], event)
	if p.Subscribers() > 0 {
		p.Publish(p.unsent...)
		p.unsent = nil
	}
}

// blockTracker works out a worker's cache events for vllm-router's kv_aware
// policy, which needs whole blocks. It sees what the engine stores and how much of that is left, and
// removes blocks in the engine's order, least recently used first.
type blockTracker struct {
	emit    func(cachefeed.Event)
	blocks  map[int64]*block
	unused  list.List // of hashes, the oldest first
	holding map[*enginemodel.Request][]int64
}

type block struct {
	holders int
	unused  *list.Element // nil while it has holders
}

func newBlockTracker(emit func(cachefeed.Event)) *blockTracker {
	return &blockTracker{emit: emit, blocks: map[int64]*block{}, holding: map[*enginemodel.Request][]int64{}}
}

func (t *blockTracker) Submitted(r *enginemodel.Request) {
	hashes := blockHashes(r.Prompt)
	t.hold(r, hashes[:t.matched(hashes)])
}

func (t *blockTracker) Reached(event enginemodel.Event, load enginemodel.Load) {
	r := event.Request
	if event.Kind == enginemodel.FirstToken {
		t.store(r, r.Prompt)
	} else {
		t.store(r, slices.Concat(r.Prompt, r.Output[:max(0, len(r.Output)-1)]))
		for _, hash := range slices.Backward(t.holding[r]) {
			b := t.blocks[hash]
			b.holders--
			if b.holders == 0 {
				b.unused = t.unused.PushBack(hash)
			}
		}
		delete(t.holding, r)
	}
	var removed []int64
	for t.unused.Len()*eventBlockTokens > load.EvictableTokens {
		hash := t.unused.Remove(t.unused.Front()).(int64)
		delete(t.blocks, hash)
		removed = append(removed, hash)
	}
	if len(removed) > 0 {
		t.emit(cachefeed.Event{Kind: cachefeed.Removed, Hashes: removed})
	}
}

func (t *blockTracker) matched(hashes []int64) (blocks int) {
	for blocks < len(hashes) && t.blocks[hashes[blocks]] != nil {
		blocks++
	}
	return blocks
}

func (t *blockTracker) store(r *enginemodel.Request, tokens []uint32) {
	hashes := blockHashes(tokens)
	if known := t.matched(hashes); known < len(hashes) {
		event := cachefeed.Event{
			Kind: cachefeed.Stored, Hashes: hashes[known:], PageTokens: eventBlockTokens,
			Tokens: tokens[known*eventBlockTokens : len(hashes)*eventBlockTokens],
		}
		if known > 0 {
			event.Parent, event.HasParent = hashes[known-1], true
		}
		for _, hash := range event.Hashes {
			t.blocks[hash] = &block{}
		}
		t.emit(event)
	}
	t.hold(r, hashes)
}

// hold extends what r holds to all of hashes.
func (t *blockTracker) hold(r *enginemodel.Request, hashes []int64) {
	for _, hash := range hashes[len(t.holding[r]):] {
		b := t.blocks[hash]
		b.holders++
		if b.unused != nil {
			t.unused.Remove(b.unused)
			b.unused = nil
		}
	}
	t.holding[r] = hashes
}

// blockHashes names each whole block by its tokens and all before them.
func blockHashes(tokens []uint32) []int64 {
	hashes := make([]int64, len(tokens)/eventBlockTokens)
	var hash uint64
	var spelt []byte
	for i := range hashes {
		spelt = binary.LittleEndian.AppendUint64(spelt[:0], hash)
		for _, token := range tokens[i*eventBlockTokens:][:eventBlockTokens] {
			spelt = binary.LittleEndian.AppendUint32(spelt, token)
		}
		hash = xxhash.Sum64(spelt)
		hashes[i] = int64(hash >> 1) // vllm-router refuses the negative ones that SGLang sends
	}
	return hashes
}
