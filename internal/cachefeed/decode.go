package cachefeed

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tinylib/msgp/msgp"
)

// Bounds on one batch. A prompt of a million tokens at page size 1 has a
// million hashes and as many tokens, and from older workers as many events.
const (
	maxEvents = 1 << 21
	// maxValues counts hashes and tokens together.
	maxValues = 1 << 25
	maxRank   = 1 << 16
	maxGroup  = math.MaxUint16
)

// The names on the wire.
const (
	storedName, removedName, clearedName = "BlockStored", "BlockRemoved", "AllBlocksCleared"
	deviceName, hostName, elsewhereName  = "GPU", "CPU_PINNED", "EXTERNAL"

	typeKey, hashesKey, parentKey = "type", "block_hashes", "parent_block_hash"
	tokensKey, pageTokensKey      = "token_ids", "block_size"
	adapterIDKey, adapterKey      = "lora_id", "lora_name"
	mediumKey, saltKey, ownerKey  = "medium", "cache_salt", "ownership"

	// Only vLLM has these.
	extraKeysKey, localityKey, remoteName = "extra_keys", "locality", "REMOTE"
	groupKey, groupKindKey                = "group_idx", "kv_cache_spec_kind"
)

// wholePrefixKinds are the kinds of layer that keep every page of a prefix. The others
// keep a window or a state, and their events list more tokens than pages.
var wholePrefixKinds = []string{"full_attention", "mla_attention", "sink_full_attention"}

// positions gives the fields of an event that is an array, after its name.
var positions = [...][]string{
	Stored:  {hashesKey, parentKey, tokensKey, pageTokensKey, adapterIDKey, mediumKey},
	Removed: {hashesKey, mediumKey},
	Cleared: nil,
}

// Decode reads a batch of either engine's. It passes over fields and kinds of event that it does not
// know, events of a storage backend or of another machine, and stores of layers that keep only part
// of a prefix. The batch shares no memory with payload, and takes at most about ten times its size.
func Decode(payload []byte) (Batch, error) {
	d := decoder{unpacker: unpacker{rest: payload}}
	batch := d.batch()
	if len(d.rest) > 0 {
		d.fail(errors.New("bytes follow its end"))
	}
	if d.err != nil {
		return Batch{}, fmt.Errorf("unreadable batch of cache events: %w", d.err)
	}
	return batch, nil
}

type decoder struct {
	unpacker
	values int
	// These are of the event being read.
	passOver bool
	extra    extraKeys
}

func (d *decoder) batch() (batch Batch) {
	length := d.array()
	if length < 2 {
		d.fail(errors.New("it lacks a time or a list of events"))
	}
	batch.UnixSeconds = d.float()
	events := d.array()
	if events > maxEvents {
		d.fail(fmt.Errorf("it has %d events, and the most is %d", events, maxEvents))
	}
	batch.Events = slices.Grow(batch.Events, min(events, len(d.rest)/len(removedName)))
	for ; events > 0 && d.err == nil; events-- {
		if event, known := d.event(); known {
			batch.Events = append(batch.Events, event)
		}
	}
	if length > 2 && !d.null() {
		rank := d.integer()
		if rank < 0 || rank > maxRank {
			d.fail(fmt.Errorf("its rank is %d", rank))
		}
		batch.Rank, batch.HasRank = int(rank), true
	}
	d.skip(length - 3)
	return batch
}

func (d *decoder) event() (event Event, known bool) {
	d.passOver, d.extra = false, extraKeys{}
	if d.nextType() == msgp.MapType {
		d.mapEvent(&event)
	} else {
		d.arrayEvent(&event)
	}
	switch {
	case event.Kind == 0 || d.passOver:
		return event, false
	case event.Kind != Stored:
		return Event{Kind: event.Kind, Medium: event.Medium, Group: event.Group, Hashes: event.Hashes}, true
	case len(event.Hashes) == 1:
		// A short last page may still give the full page size.
		event.PageTokens = len(event.Tokens)
	}
	switch {
	case event.PageTokens > 0 && int64(len(event.Tokens)) == int64(event.PageTokens)*int64(len(event.Hashes)):
		d.extra.apply(&event)
	case event.Medium == Device:
		d.fail(fmt.Errorf("it stores %d tokens as %d pages of %d", len(event.Tokens), len(event.Hashes), event.PageTokens))
	default:
		// A lower tier may report pages without their tokens.
		return Event{Kind: Stored, Medium: event.Medium, Group: event.Group, Hashes: event.Hashes}, event.Medium == Host && len(event.Hashes) > 0
	}
	return event, len(event.Hashes) > 0
}

func (d *decoder) mapEvent(event *Event) {
	// An unknown kind may use the same keys for other things, so the kind is
	// looked up before any field is read. Workers put it first.
	start := d.rest
	for pairs := d.pairs(); d.err == nil; pairs-- {
		if pairs == 0 {
			d.fail(errors.New("an event has no type"))
		}
		if string(d.text()) == typeKey {
			event.Kind = kindNamed(d.text())
			break
		}
		d.skip(1)
	}
	if d.err != nil {
		return
	}
	d.rest = start
	if event.Kind == 0 {
		d.skip(1)
	} else {
		d.fields(event)
	}
}

func (d *decoder) arrayEvent(event *Event) {
	length := d.array()
	if length == 0 {
		d.fail(errors.New("an event has no type"))
	}
	event.Kind = kindNamed(d.text())
	if event.Kind == 0 {
		d.skip(length - 1)
		return
	}
	keys := positions[event.Kind]
	for i := 0; i < length-1 && d.err == nil; i++ {
		switch {
		case i < len(keys):
			d.field(event, keys[i])
		case d.nextType() == msgp.MapType:
			d.fields(event)
		default:
			d.skip(1)
		}
	}
}

func (d *decoder) fields(event *Event) {
	for pairs := d.pairs(); pairs > 0 && d.err == nil; pairs-- {
		d.field(event, string(d.text()))
	}
}

func (d *decoder) field(event *Event, key string) {
	if d.null() {
		return
	}
	switch key {
	case hashesKey:
		event.Hashes = make([]int64, d.list())
		d.hashes(event.Hashes)
	case parentKey:
		var parent [1]int64
		d.hashes(parent[:])
		event.Parent, event.HasParent = parent[0], true
	case tokensKey:
		d.tokens(event)
	case pageTokensKey:
		event.PageTokens = int(min(max(d.integer(), 0), maxValues))
	case mediumKey:
		event.Medium = mediumNamed(d.text())
	case saltKey:
		event.Salt = string(d.text())
	case adapterKey:
		event.Adapter = string(d.text())
	case ownerKey:
		d.passOver = true
		d.skip(1)
	case localityKey:
		d.passOver = string(d.text()) == remoteName || d.passOver
	case groupKindKey:
		d.passOver = !slices.Contains(wholePrefixKinds, string(d.text())) || d.passOver
	case groupKey:
		event.Group = uint16(min(max(d.integer(), 0), maxGroup))
	case extraKeysKey:
		d.extra.read(&d.unpacker)
	default:
		d.skip(1)
	}
}

// hashes fills out. Of a hash in bytes it takes the last eight, as vLLM does to make an integer of one.
func (d *decoder) hashes(out []int64) {
	if d.nextType() != msgp.BinType {
		readIntegers(&d.unpacker, out)
		return
	}
	for i := range out {
		digest := read(&d.unpacker, "a hash in bytes", msgp.ReadBytesZC)
		for _, b := range digest[max(0, len(digest)-8):] {
			out[i] = out[i]<<8 | int64(b)
		}
	}
}

func (d *decoder) tokens(event *Event) {
	event.Tokens = make([]uint32, d.list())
	event.Paired, event.Following = len(event.Tokens) > 0 && d.nextType() == msgp.ArrayType, 0
	if !event.Paired {
		readIntegers(&d.unpacker, event.Tokens)
		return
	}
	for i := 0; i < len(event.Tokens) && d.err == nil; i++ {
		if d.array() != 2 {
			d.fail(errors.New("a pair of tokens is not two"))
		}
		event.Tokens[i] = uint32(d.integer())
		event.Following = uint32(d.integer())
	}
}

// list opens an array of hashes or tokens.
func (d *decoder) list() int {
	length := d.array()
	d.values += length
	if d.values > maxValues {
		d.fail(fmt.Errorf("it has more than %d hashes and tokens", maxValues))
		return 0
	}
	return length
}

// kindNamed is zero for a kind that is not known.
func kindNamed(name []byte) Kind { return Kind(max(0, slices.Index(kindNames[:], string(name)))) }

func mediumNamed(name []byte) Medium {
	switch string(name) {
	case deviceName:
		return Device
	case hostName, "CPU":
		return Host
	}
	return Elsewhere
}
