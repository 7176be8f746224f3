package contest

import (
	"container/list"
	"context"
	"encoding/binary"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/tinylib/msgp/msgp"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// eventBlockTokens is larger than vLLM's 16, to save CPU. A match loses 32 tokens on average.
const eventBlockTokens = 64

// maxUnsentEvents is minutes of a worker's events. Beyond it they are dropped, as ZeroMQ's are.
const maxUnsentEvents = 10_000

// cacheEvent is one change to a cache: blocks stored, with their tokens, or blocks removed.
type cacheEvent struct {
	// hashes are unsigned, since vllm-router refuses the negative ones that SGLang sends.
	hashes []uint64
	// parent is the hash of the block before the first stored one, or nil.
	parent any
	tokens []uint32
}

// encode makes a batch of one event as vLLM does. vllm-router drops one that lacks any of these fields.
func (e cacheEvent) encode() []byte {
	fields := map[string]any{"type": "BlockRemoved", "medium": "GPU", "block_hashes": e.hashes}
	if e.tokens != nil {
		maps.Copy(fields, map[string]any{
			"type": "BlockStored", "block_size": eventBlockTokens, "parent_block_hash": e.parent, "token_ids": e.tokens, "lora_id": nil, "lora_name": nil,
		})
	}
	const rank = 0
	batch, _ := msgp.AppendIntf(nil, []any{float64(time.Now().UnixMicro()) / 1e6, []any{fields}, rank}) // it knows all these types
	return batch
}

// A publisher holds events until there is a subscriber, so that one that joins late misses nothing.
type publisher struct {
	address  string
	socket   *zmq.Pub
	sequence uint64
	unsent   []cacheEvent
}

// newPublisher listens until ctx ends.
func newPublisher(ctx context.Context) (*publisher, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &publisher{address: listener.Addr().String(), socket: zmq.NewPub(maxUnsentEvents)}
	go p.socket.Serve(ctx, listener)
	return p, nil
}

// publish is called under the worker's lock.
func (p *publisher) publish(event cacheEvent) {
	p.unsent = append(p.unsent[:min(len(p.unsent), maxUnsentEvents)], event)
	if p.socket.Subscribers() == 0 {
		return
	}
	for _, event := range p.unsent {
		p.socket.Send(nil, binary.BigEndian.AppendUint64(nil, p.sequence), event.encode())
		p.sequence++
	}
	p.unsent = nil
}

// blockTracker works out a worker's cache events for vllm-router's kv_aware
// policy, which needs whole blocks. It sees what the engine stores and how much of that is left, and
// removes blocks in the engine's order, least recently used first.
type blockTracker struct {
	emit    func(cacheEvent)
	blocks  map[uint64]*block
	unused  list.List // of hashes, the oldest first
	holding map[*enginemodel.Request][]uint64
}

type block struct {
	holders int
	unused  *list.Element // nil while it has holders
}

func newBlockTracker(emit func(cacheEvent)) *blockTracker {
	return &blockTracker{emit: emit, blocks: map[uint64]*block{}, holding: map[*enginemodel.Request][]uint64{}}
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
	var removed []uint64
	for t.unused.Len()*eventBlockTokens > load.EvictableTokens {
		hash := t.unused.Remove(t.unused.Front()).(uint64)
		delete(t.blocks, hash)
		removed = append(removed, hash)
	}
	if len(removed) > 0 {
		t.emit(cacheEvent{hashes: removed})
	}
}

func (t *blockTracker) matched(hashes []uint64) (blocks int) {
	for blocks < len(hashes) && t.blocks[hashes[blocks]] != nil {
		blocks++
	}
	return blocks
}

func (t *blockTracker) store(r *enginemodel.Request, tokens []uint32) {
	hashes := blockHashes(tokens)
	if known := t.matched(hashes); known < len(hashes) {
		event := cacheEvent{hashes: hashes[known:], tokens: tokens[known*eventBlockTokens : len(hashes)*eventBlockTokens]}
		if known > 0 {
			event.parent = hashes[known-1]
		}
		for _, hash := range event.hashes {
			t.blocks[hash] = &block{}
		}
		t.emit(event)
	}
	t.hold(r, hashes)
}

// hold extends what r holds to all of hashes.
func (t *blockTracker) hold(r *enginemodel.Request, hashes []uint64) {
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
func blockHashes(tokens []uint32) []uint64 {
	hashes := make([]uint64, len(tokens)/eventBlockTokens)
	var hash uint64
	var encoded []byte
	for i := range hashes {
		encoded = binary.LittleEndian.AppendUint64(encoded[:0], hash)
		for _, token := range tokens[i*eventBlockTokens:][:eventBlockTokens] {
			encoded = binary.LittleEndian.AppendUint32(encoded, token)
		}
		hash = xxhash.Sum64(encoded)
		hashes[i] = hash
	}
	return hashes
}
