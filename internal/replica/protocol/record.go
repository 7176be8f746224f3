// Package protocol defines the messages between routers, and applies them.
// A Ledger lists a router's own records, an Encoder cuts them into packets, and a
// Mirror applies the packets of the others.
//
// The package reads no clock and opens no socket. Callers serialize the calls
// on each value.
package protocol

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// ID names one run of one router.
type ID uint64

// String gives 16 hexadecimal digits.
func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// A Record is one event or message. On the wire it is a kind, a length and its
// fields. A reader skips kinds that it does not know and bytes after the fields
// that it does, so both can be added without a new version.
type Record interface {
	// appendFields also returns the record's kind.
	appendFields(out []byte) (kind, []byte)
}

type kind byte

const (
	kindPlaced kind = iota + 1
	kindFirstToken
	kindFinished
	kindFlushed
	kindSnapshot
	kindGoodbye
	kindBroadcast
	kindWantIndex
	kindIndex
)

const recordHeadBytes = 5

func appendRecord(out []byte, r Record) []byte {
	start := len(out)
	k, out := r.appendFields(append(out, make([]byte, recordHeadBytes)...))
	out[start] = byte(k)
	binary.LittleEndian.PutUint32(out[start+1:], uint32(len(out)-start-recordHeadBytes))
	return out
}

type placed struct {
	lease   uint64
	worker  string
	request scheduler.Request
}

func (r placed) appendFields(out []byte) (kind, []byte) {
	out = appendField(binary.AppendUvarint(out, r.lease), r.worker)
	out = append(out, bits(r.request.Stream, r.request.QuotesAnswer), byte(r.request.Visibility), bits(r.request.Many, false))
	out = binary.AppendUvarint(out, r.request.RoutingKey)
	out = appendField(out, index.AppendPrompt(nil, r.request.Prompt))
	out = append(binary.AppendUvarint(out, r.request.Session), bits(r.request.SessionEnds, false))
	return kindPlaced, appendCounts(out, int(r.request.SLO.FirstToken.Milliseconds()), int(r.request.SLO.PerToken.Microseconds()), r.request.Class.Index())
}

func readPlaced(f *fields) (r placed) {
	r.lease, r.worker = f.number(), f.name()
	r.request.Stream, r.request.QuotesAnswer = f.bits()
	r.request.Visibility = f.visibility()
	r.request.Many, _ = f.bits()
	r.request.RoutingKey = f.number()
	prompt, err := index.ReadPrompt(f.bytes())
	if err != nil {
		f.fail()
	}
	r.request.Prompt = prompt
	if len(f.rest) > 0 { // a router that cannot hold requests stops before these
		r.request.Session = f.number()
		r.request.SessionEnds, _ = f.bits()
		r.request.SLO = scheduler.SLO{FirstToken: time.Duration(f.count()) * time.Millisecond, PerToken: time.Duration(f.count()) * time.Microsecond}
		r.request.Class = record.ClassBulk + record.Class(min(f.count(), record.ClassSystem.Index()))
	}
	return r
}

type firstToken struct{ lease uint64 }

func (r firstToken) appendFields(out []byte) (kind, []byte) {
	return kindFirstToken, binary.AppendUvarint(out, r.lease)
}

type finished struct {
	lease   uint64
	outcome scheduler.Outcome
}

func (r finished) appendFields(out []byte) (kind, []byte) {
	o := r.outcome
	out = append(binary.AppendUvarint(out, r.lease), byte(o.Result), bits(o.Reported, false))
	return kindFinished, appendCounts(out, o.OutputTokens, o.PromptTokens, o.CachedTokens)
}

func readFinished(f *fields) (r finished) {
	o := &r.outcome
	r.lease, o.Result = f.number(), scheduler.Result(f.upTo(byte(scheduler.Abandoned)))
	o.Reported, _ = f.bits()
	o.OutputTokens, o.PromptTokens, o.CachedTokens = f.count(), f.count(), f.count()
	return r
}

type flushed struct{ worker string }

func (r flushed) appendFields(out []byte) (kind, []byte) {
	return kindFlushed, appendField(out, r.worker)
}

// A snapshot is the whole of a router's load.
type snapshot struct {
	// uptime is the age of its connection, and so how long it has heard the others.
	uptime time.Duration
	// changes counts the router's placements and flushes so far, sent or not.
	changes uint64
	leases  []openLease
}

type openLease struct {
	id                          uint64
	worker                      string
	promptTokens, matchedTokens int
	stream, sawToken            bool
}

// appendFields numbers the workers as they come, and spells each out once.
func (r snapshot) appendFields(out []byte) (kind, []byte) {
	out = binary.AppendUvarint(out, r.changes)
	out = appendCounts(out, int(r.uptime/uptimeUnit), len(r.leases))
	numbers := make(map[string]int)
	for _, lease := range r.leases {
		number, known := numbers[lease.worker]
		if known {
			out = appendCounts(out, number)
		} else {
			out = appendField(appendCounts(out, len(numbers)), lease.worker)
			numbers[lease.worker] = len(numbers)
		}
		out = append(binary.AppendUvarint(out, lease.id), bits(lease.stream, lease.sawToken))
		out = appendCounts(out, lease.promptTokens, lease.matchedTokens)
	}
	return kindSnapshot, out
}

// In this unit, the largest count is three years.
const uptimeUnit = 100 * time.Millisecond

func readSnapshot(f *fields) (r snapshot) {
	r.changes, r.uptime = f.number(), time.Duration(f.count())*uptimeUnit
	count := f.count()
	if count > maxLeases {
		f.fail()
	}
	var workers []string
	for len(r.leases) < count && !f.failed {
		number := f.count()
		if number == len(workers) {
			workers = append(workers, f.name())
		} else if number > len(workers) {
			f.fail()
			break
		}
		lease := openLease{worker: workers[number], id: f.number()}
		lease.stream, lease.sawToken = f.bits()
		lease.promptTokens, lease.matchedTokens = f.count(), f.count()
		lease.matchedTokens = min(lease.matchedTokens, lease.promptTokens)
		r.leases = append(r.leases, lease)
	}
	return r
}

// Goodbye is the last record of a router that stops.
type Goodbye struct{}

func (Goodbye) appendFields(out []byte) (kind, []byte) { return kindGoodbye, out }

// Broadcast carries a message for another package, such as the experiments.
type Broadcast struct {
	Topic   string
	Payload []byte
}

func (r Broadcast) appendFields(out []byte) (kind, []byte) {
	return kindBroadcast, appendField(appendField(out, r.Topic), r.Payload)
}

// WantIndex asks one router for a worker's index.
type WantIndex struct{ Worker string }

func (r WantIndex) appendFields(out []byte) (kind, []byte) {
	return kindWantIndex, appendField(out, r.Worker)
}

// Index answers a WantIndex.
type Index struct {
	Worker string
	// Known is false if the router has no such healthy worker.
	Known bool
	// Exported has at most MaxIndexBytes.
	Exported []byte
}

func (r Index) appendFields(out []byte) (kind, []byte) {
	return kindIndex, appendField(append(appendField(out, r.Worker), bits(r.Known, false)), r.Exported)
}

// readRecord returns nil for a kind that it does not know. Byte slices in the
// record are parts of f's.
func readRecord(k kind, f *fields) Record {
	switch k {
	case kindPlaced:
		return readPlaced(f)
	case kindFirstToken:
		return firstToken{f.number()}
	case kindFinished:
		return readFinished(f)
	case kindFlushed:
		return flushed{f.name()}
	case kindSnapshot:
		return readSnapshot(f)
	case kindGoodbye:
		return Goodbye{}
	case kindBroadcast:
		return Broadcast{f.name(), f.bytes()}
	case kindWantIndex:
		return WantIndex{f.name()}
	case kindIndex:
		r := Index{Worker: f.name()}
		r.Known, _ = f.bits()
		r.Exported = f.bytes()
		return r
	}
	return nil
}
