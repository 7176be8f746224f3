//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"time"
)

// maxUnsentEvents is minutes of a worker's events. Beyond it they are dropped, as ZeroMQ's are.
const maxUnsentEvents = 10_000

// publisher sends cache events as vLLM does: MessagePack on a ZeroMQ PUB
// socket. It speaks just enough of ZMTP 3.0 for one subscriber to everything.
type publisher struct{ events chan cacheEvent }

func newPublisher() publisher { return publisher{make(chan cacheEvent, maxUnsentEvents)} }

func (p publisher) publish(event cacheEvent) {
	select {
	case p.events <- event:
	default:
	}
}

// serve returns once ctx has ended and listener is closed.
func (p publisher) serve(ctx context.Context, listener net.Listener) {
	for sequence := uint64(0); ; {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		release := context.AfterFunc(ctx, func() { _ = conn.Close() }) // to end a blocked write
		for err = greet(conn); err == nil; sequence++ {
			select {
			case <-ctx.Done():
				return
			case event := <-p.events:
				message := appendFrame(nil, moreFrames, nil) // no topic
				message = appendFrame(message, moreFrames, binary.BigEndian.AppendUint64(nil, sequence))
				_, err = conn.Write(appendFrame(message, 0, event.pack()))
			}
		}
		release()
		_ = conn.Close() // the subscriber has gone
	}
}

// The flags of a ZMTP frame.
const moreFrames, longFrame, commandFrame = 1, 2, 4

func greet(conn net.Conn) error {
	greeting := make([]byte, 64)
	copy(greeting, "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL")
	if _, err := conn.Write(greeting); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, greeting); err != nil {
		return err
	}
	_, err := conn.Write(appendFrame(nil, commandFrame, []byte("\x05READY\x0bSocket-Type\x00\x00\x00\x03PUB")))
	return err
}

func appendFrame(out []byte, flags byte, body []byte) []byte {
	if len(body) <= math.MaxUint8 {
		return append(append(out, flags, byte(len(body))), body...)
	}
	return append(binary.BigEndian.AppendUint64(append(out, flags|longFrame), uint64(len(body))), body...)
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
