package contest

import (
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

// inBlocks turns a cache's changes into events for vllm-router's kv_aware policy,
// which needs whole blocks. A block comes and goes with its last token.
func inBlocks(emit func(cacheEvent)) func(*enginemodel.CacheChange) {
	return func(change *enginemodel.CacheChange) {
		first, end := change.From/eventBlockTokens, change.To/eventBlockTokens
		if first == end {
			return
		}
		tokens := change.IDs()
		hashes := blockHashes(tokens)
		event := cacheEvent{hashes: hashes[first:]}
		if change.Kind == enginemodel.Stored {
			event.tokens = slices.Clone(tokens[first*eventBlockTokens : end*eventBlockTokens])
			if first > 0 {
				event.parent = hashes[first-1]
			}
		}
		emit(event)
	}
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
