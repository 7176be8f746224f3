package cachefeed

import (
	"errors"
	"fmt"

	"github.com/tinylib/msgp/msgp"
)

var errCutShort = errors.New("it is cut short")

// An unpacker wraps msgp's readers so that a caller checks for an error once:
// after the first, it has no input left and every read gives zero.
type unpacker struct {
	rest []byte
	err  error
}

func (u *unpacker) fail(err error) {
	if u.err == nil {
		u.rest, u.err = nil, err
	}
}

// read takes one value with one of msgp's readers. want names it in an error.
func read[T any](u *unpacker, want string, reader func([]byte) (T, []byte, error)) (value T) {
	got, rest, err := reader(u.rest)
	if err != nil {
		u.failToRead(want, err)
		return value
	}
	u.rest = rest
	return got
}

func (u *unpacker) failToRead(want string, err error) {
	if errors.Is(err, msgp.ErrShortBytes) {
		u.fail(errCutShort)
	} else if u.err == nil {
		u.fail(fmt.Errorf("it has type byte %#x where %s belongs", u.rest[0], want))
	}
}

func (u *unpacker) nextType() msgp.Type { return msgp.NextType(u.rest) }

// null reads a nil, if one is next.
func (u *unpacker) null() bool {
	isNil := msgp.IsNil(u.rest)
	if isNil {
		u.rest = u.rest[1:]
	}
	return isNil
}

func (u *unpacker) integer() int64 {
	var one [1]int64
	readIntegers(u, one[:])
	return one[0]
}

// readIntegers fills out. Nearly all of a batch is read by this loop.
func readIntegers[T int64 | uint32](u *unpacker, out []T) {
	in := u.rest
	for i := range out {
		value, rest, err := msgp.ReadInt64Bytes(in)
		if err != nil {
			// An unsigned value above MaxInt64 becomes the int64 with the same bits.
			u.rest = in
			value = int64(read(u, "an integer", msgp.ReadUint64Bytes))
			if u.err != nil {
				return
			}
			rest = u.rest
		}
		out[i], in = T(value), rest
	}
	u.rest = in
}

func (u *unpacker) float() float64 {
	if next := u.nextType(); next == msgp.Float32Type || next == msgp.Float64Type {
		return read(u, "a number", msgp.ReadFloat64Bytes)
	}
	return float64(u.integer())
}

// text gives nil for a nil. The result is a slice of the input.
func (u *unpacker) text() []byte {
	if u.null() {
		return nil
	}
	return read(u, "a string", msgp.ReadStringZC)
}

// array opens an array, and returns its length.
func (u *unpacker) array() int { return u.checkLength(read(u, "an array", msgp.ReadArrayHeaderBytes)) }

// pairs opens a map, and returns its length.
func (u *unpacker) pairs() int { return u.checkLength(read(u, "a map", msgp.ReadMapHeaderBytes)) }

// checkLength refuses more items than there are bytes left, so that a length is safe to allocate by.
func (u *unpacker) checkLength(length uint32) int {
	if uint64(length) > uint64(len(u.rest)) {
		u.fail(errCutShort)
		return 0
	}
	return int(length)
}

// skip passes over values. It opens containers itself, because msgp.Skip would
// recurse, and a small message could then take megabytes of stack.
func (u *unpacker) skip(values int) {
	for left := int64(values); left > 0 && u.err == nil; left-- {
		switch u.nextType() {
		case msgp.ArrayType:
			left += int64(u.array())
		case msgp.MapType:
			left += 2 * int64(u.pairs())
		default:
			read(u, "a value", skipScalar)
		}
	}
}

func skipScalar(in []byte) (struct{}, []byte, error) {
	rest, err := msgp.Skip(in)
	return struct{}{}, rest, err
}
