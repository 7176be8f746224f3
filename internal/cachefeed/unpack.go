package cachefeed

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// MessagePack's type bytes. The short forms have their length added to them.
const (
	packShortMap, packShortArray, packShortString  = 0x80, 0x90, 0xa0
	packNil, packFalse, packTrue                   = 0xc0, 0xc2, 0xc3
	packBinary8, packBinary32                      = 0xc4, 0xc6
	packExtension8, packExtension32                = 0xc7, 0xc9
	packFloat32, packFloat64                       = 0xca, 0xcb
	packUint8, packUint16, packUint32, packUint64  = 0xcc, 0xcd, 0xce, 0xcf
	packInt8, packInt16, packInt32, packInt64      = 0xd0, 0xd1, 0xd2, 0xd3
	packFixedExtension1, packFixedExtension16      = 0xd4, 0xd8
	packString8, packString16, packString32        = 0xd9, 0xda, 0xdb
	packArray16, packArray32, packMap16, packMap32 = 0xdc, 0xdd, 0xde, 0xdf
	packNegative, packNeverUsed                    = 0xe0, 0xc1
)

var errCutShort = errors.New("it is cut short")

// unpacker reads MessagePack without allocating. After the first error it has
// no input left, and every read gives zero.
type unpacker struct {
	rest []byte
	err  error
}

func (u *unpacker) fail(err error) {
	if u.err == nil {
		u.rest, u.err = nil, err
	}
}

func (u *unpacker) unexpected(kind byte, want string) {
	u.fail(fmt.Errorf("it has type byte %#x where %s belongs", kind, want))
}

func (u *unpacker) take(size uint64) (taken []byte) {
	if size > uint64(len(u.rest)) {
		u.fail(errCutShort)
		return nil
	}
	taken, u.rest = u.rest[:size], u.rest[size:]
	return taken
}

// number reads size bytes, big-endian.
func (u *unpacker) number(size uint64) (value uint64) {
	for _, b := range u.take(size) {
		value = value<<8 | uint64(b)
	}
	return value
}

func (u *unpacker) kind() byte {
	kind := u.peek()
	u.take(1)
	return kind
}

func (u *unpacker) peek() byte {
	if len(u.rest) == 0 {
		return packNeverUsed
	}
	return u.rest[0]
}

func isMap(kind byte) bool {
	return kind&0xf0 == packShortMap || kind == packMap16 || kind == packMap32
}

func isArray(kind byte) bool {
	return kind&0xf0 == packShortArray || kind == packArray16 || kind == packArray32
}

func isString(kind byte) bool {
	return kind&0xe0 == packShortString || kind >= packString8 && kind <= packString32
}

func isInteger(kind byte) bool {
	return kind < packShortMap || kind >= packNegative || kind >= packUint8 && kind <= packInt64
}

// null reads a nil, if one is next.
func (u *unpacker) null() bool {
	if u.peek() != packNil {
		return false
	}
	u.take(1)
	return true
}

// integer gives an unsigned value above MaxInt64 as the int64 with its bits.
func (u *unpacker) integer() int64 {
	// Nearly all of a batch is hashes and token ids, in these forms.
	if in := u.rest; len(in) > 8 {
		switch in[0] {
		case packInt64, packUint64:
			u.rest = in[9:]
			return int64(binary.BigEndian.Uint64(in[1:]))
		case packUint32:
			u.rest = in[5:]
			return int64(binary.BigEndian.Uint32(in[1:]))
		case packUint16:
			u.rest = in[3:]
			return int64(binary.BigEndian.Uint16(in[1:]))
		}
	}
	switch kind := u.kind(); {
	case !isInteger(kind):
		u.unexpected(kind, "an integer")
		return 0
	case kind >= packUint8 && kind <= packUint64:
		return int64(u.number(1 << (kind - packUint8)))
	case kind >= packInt8 && kind <= packInt64:
		size := uint64(1) << (kind - packInt8)
		return int64(u.number(size)<<(64-8*size)) >> (64 - 8*size)
	default:
		return int64(int8(kind))
	}
}

func (u *unpacker) float() float64 {
	switch u.peek() {
	case packFloat64:
		u.take(1)
		return math.Float64frombits(u.number(8))
	case packFloat32:
		u.take(1)
		return float64(math.Float32frombits(uint32(u.number(4))))
	}
	return float64(u.integer())
}

// text gives nil for a nil. Its bytes are the input's.
func (u *unpacker) text() []byte {
	switch kind := u.kind(); {
	case kind == packNil:
		return nil
	case !isString(kind):
		u.unexpected(kind, "a string")
		return nil
	case kind >= packString8:
		return u.take(u.number(1 << (kind - packString8)))
	default:
		return u.take(uint64(kind - packShortString))
	}
}

// array opens an array, and returns its length.
func (u *unpacker) array() int {
	if !isArray(u.peek()) {
		u.unexpected(u.kind(), "an array")
	}
	return u.length()
}

// length opens the array or map that is next. It never returns more than there
// are bytes left, so a length is safe to allocate by.
func (u *unpacker) length() int {
	kind := u.kind()
	length := uint64(kind & 0x0f)
	switch kind {
	case packArray16, packMap16:
		length = u.number(2)
	case packArray32, packMap32:
		length = u.number(4)
	}
	if length > uint64(len(u.rest)) {
		u.fail(errCutShort)
		return 0
	}
	return int(length)
}

// skip passes over values. It counts and does not recurse, so depth costs nothing.
func (u *unpacker) skip(values int) {
	for left := int64(values); left > 0 && u.err == nil; left-- {
		switch kind := u.peek(); {
		case isInteger(kind):
			u.integer()
		case isString(kind):
			u.text()
		case isArray(kind):
			left += int64(u.length())
		case isMap(kind):
			left += 2 * int64(u.length())
		default:
			u.skipOther()
		}
	}
}

func (u *unpacker) skipOther() {
	switch kind := u.kind(); {
	case kind == packNil, kind == packFalse, kind == packTrue:
	case kind == packFloat32, kind == packFloat64:
		u.take(4 << (kind - packFloat32))
	case kind >= packBinary8 && kind <= packBinary32:
		u.take(u.number(1 << (kind - packBinary8)))
	case kind >= packExtension8 && kind <= packExtension32:
		u.take(1 + u.number(1<<(kind-packExtension8)))
	case kind >= packFixedExtension1 && kind <= packFixedExtension16:
		u.take(1 + 1<<(kind-packFixedExtension1))
	default:
		u.unexpected(kind, "a value")
	}
}
