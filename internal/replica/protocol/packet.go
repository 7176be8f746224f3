package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A packet is one NATS message:
//
//	"wp", version, flags, sender (8 bytes), sequence number (8 bytes), body
//
// A body is whole records, unless flags say that it is a part of a longer one.
// The parts of a body have consecutive numbers.
const (
	magic       = "wp"
	version     = 1
	headerBytes = len(magic) + 2 + 8 + 8

	flagContinues  = 1 // an earlier packet began this body
	flagUnfinished = 2 // a later one goes on with it
	flagDirect     = 4 // it is for one router, and numbered apart from those for all

	// MaxIndexBytes bounds one worker's index. At 8 bytes a block, it is a cache
	// of hundreds of millions of tokens.
	MaxIndexBytes = 32 << 20
	maxBodyBytes  = MaxIndexBytes + 1<<20

	// maxPacketBytes keeps one large body from holding up other records.
	maxPacketBytes = 256 << 10
)

// The reasons for which a packet is rejected.
var (
	ErrVersion   = errors.New("it has another version of the format")
	ErrMalformed = errors.New("it is not a router's message")
	ErrTooMany   = errors.New("the group has too many routers")
)

type packet struct {
	flags    byte
	sender   ID
	sequence uint64
	body     []byte
}

func readPacket(data []byte) (packet, error) {
	switch {
	case len(data) <= len(magic) || string(data[:len(magic)]) != magic:
		return packet{}, ErrMalformed
	case data[len(magic)] != version:
		return packet{}, fmt.Errorf("%w: %d, and this router has %d", ErrVersion, data[len(magic)], version)
	case len(data) < headerBytes:
		return packet{}, ErrMalformed
	}
	return packet{
		flags: data[3], sender: ID(binary.LittleEndian.Uint64(data[4:])), sequence: binary.LittleEndian.Uint64(data[12:]),
		body: data[headerBytes:],
	}, nil
}

// eachRecord stops at the first record that it cannot read.
func eachRecord(body []byte, apply func(Record)) error {
	for len(body) > 0 {
		if len(body) < recordHeadBytes {
			return ErrMalformed
		}
		rest := fields{rest: body[recordHeadBytes:]}
		own := fields{rest: rest.take(uint64(binary.LittleEndian.Uint32(body[1:])))}
		r := readRecord(kind(body[0]), &own)
		if rest.failed || own.failed {
			return ErrMalformed
		}
		if r != nil {
			apply(r)
		}
		body = rest.rest
	}
	return nil
}

// An Encoder numbers one of a router's two series of packets.
type Encoder struct {
	Sender ID
	// Direct says that each packet goes to one router only.
	Direct bool

	sequence     uint64
	body, packet []byte
}

// Encode passes send as few packets as hold the records, none longer than
// limit. Each packet's bytes are overwritten by the next.
func (e *Encoder) Encode(records []Record, limit int, send func(packet []byte)) {
	room := max(1, min(limit, maxPacketBytes)-headerBytes)
	body := e.body[:0]
	for _, r := range records {
		earlier := len(body)
		body = appendRecord(body, r)
		if len(body) > room && earlier > 0 {
			e.sendBody(body[:earlier], room, send)
			body = append(body[:0], body[earlier:]...)
		}
	}
	e.sendBody(body, room, send)
	if cap(body) <= 2*maxPacketBytes {
		e.body = body
	}
}

func (e *Encoder) sendBody(body []byte, room int, send func([]byte)) {
	for at := 0; at < len(body); at += room {
		end := min(at+room, len(body))
		flags := bits(at > 0, end < len(body))
		if e.Direct {
			flags |= flagDirect
		}
		e.sequence++
		e.packet = append(append(e.packet[:0], magic...), version, flags)
		e.packet = binary.LittleEndian.AppendUint64(e.packet, uint64(e.Sender))
		e.packet = binary.LittleEndian.AppendUint64(e.packet, e.sequence)
		e.packet = append(e.packet, body[at:end]...)
		send(e.packet)
	}
}

// A series is one sender's packets, for all or for this router, as they arrive.
type series struct {
	latest uint64
	// parts is the start of a body whose end is still to come.
	parts []byte
}

// add takes a packet that is newer than the latest, and returns the body that
// it completes, if any. A body that has lost a part, or needs more than room,
// is dropped.
func (s *series) add(p packet, room int) (body []byte) {
	earlier, follows := s.parts, p.sequence == s.latest+1
	s.latest, s.parts = p.sequence, nil
	switch {
	case p.flags&(flagContinues|flagUnfinished) == 0:
		return p.body
	case p.flags&flagContinues == 0:
		earlier = nil
	case !follows || earlier == nil:
		return nil
	}
	if len(earlier)+len(p.body) > min(room, maxBodyBytes) {
		return nil
	}
	earlier = append(earlier, p.body...)
	if p.flags&flagUnfinished != 0 {
		s.parts = earlier
		return nil
	}
	return earlier
}
