//go:build linux

package main

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
)

// maxUnsentEvents is minutes of a worker's events. Beyond it they are dropped, as ZeroMQ's are.
const maxUnsentEvents = 10_000

// publisher sends cache events as vLLM does: MessagePack on a ZeroMQ PUB socket.
type publisher struct {
	socket   *zmq.Pub
	sequence uint64
	// unsent waits for a subscriber, so that one that joins late misses nothing.
	unsent []cacheEvent
}

func newPublisher() *publisher { return &publisher{socket: zmq.NewPub(maxUnsentEvents)} }

// publish is called under the worker's lock.
func (p *publisher) publish(event cacheEvent) {
	p.unsent = append(p.unsent, event)
	if p.socket.Subscribers() == 0 {
		p.unsent = p.unsent[:min(len(p.unsent), maxUnsentEvents)]
		return
	}
	for _, event := range p.unsent {
		p.socket.Send(nil, binary.BigEndian.AppendUint64(nil, p.sequence), event.pack())
		p.sequence++
	}
	p.unsent = nil
}

// MessagePack's type bytes. The first three have a small length added to them.
const (
	packMap, packArray, packString                            = 0x80, 0x90, 0xa0
	packNil, packFloat, packUint32, packUint64, packLongArray = 0xc0, 0xcb, 0xce, 0xcf, 0xdd
)

// pack makes a batch of one event: [time, [event], rank]. Hashes are unsigned,
// since vllm-router refuses the negative ones that SGLang sends.
func (e cacheEvent) pack() []byte {
	out := binary.BigEndian.AppendUint64([]byte{packArray + 3, packFloat}, math.Float64bits(float64(time.Now().UnixMicro())/1e6))
	text := func(words ...string) {
		for _, word := range words {
			out = append(append(out, packString+byte(len(word))), word...)
		}
	}
	if out = append(out, packArray+1); e.tokens == nil {
		out = append(out, packMap+3)
		text("type", "BlockRemoved")
	} else {
		out = append(out, packMap+8)
		text("type", "BlockStored", "block_size")
		out = append(out, eventBlockTokens) // a number under 128 is its own byte
		if text("parent_block_hash"); e.parent == 0 {
			out = append(out, packNil)
		} else {
			out = binary.BigEndian.AppendUint64(append(out, packUint64), e.parent)
		}
		for _, unused := range []string{"lora_id", "lora_name"} {
			text(unused)
			out = append(out, packNil)
		}
		text("token_ids")
		out = binary.BigEndian.AppendUint32(append(out, packLongArray), uint32(len(e.tokens)))
		for _, token := range e.tokens {
			out = binary.BigEndian.AppendUint32(append(out, packUint32), token)
		}
	}
	text("medium", "GPU", "block_hashes")
	out = binary.BigEndian.AppendUint32(append(out, packLongArray), uint32(len(e.hashes)))
	for _, hash := range e.hashes {
		out = binary.BigEndian.AppendUint64(append(out, packUint64), hash)
	}
	return append(out, 0)
}
