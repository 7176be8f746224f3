package protocol

import (
	"encoding/binary"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// maxCount keeps sums of tokens far from overflowing.
	maxCount = 1 << 30
	// maxNameBytes bounds a worker's URL and a topic.
	maxNameBytes = 4096
)

func appendField[T string | []byte](out []byte, value T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(value))), value...)
}

func appendCounts(out []byte, counts ...int) []byte {
	for _, count := range counts {
		out = binary.AppendUvarint(out, uint64(min(max(0, count), maxCount)))
	}
	return out
}

func bits(first, second bool) (b byte) {
	if first {
		b |= 1
	}
	if second {
		b |= 2
	}
	return b
}

// fields reads values in turn. After a failure it gives only zeros.
type fields struct {
	rest   []byte
	failed bool
}

func (f *fields) fail() { f.rest, f.failed = nil, true }

func (f *fields) take(size uint64) []byte {
	if size > uint64(len(f.rest)) {
		f.fail()
		return nil
	}
	taken := f.rest[:size:size]
	f.rest = f.rest[size:]
	return taken
}

func (f *fields) number() uint64 {
	number, size := binary.Uvarint(f.rest)
	if size <= 0 {
		f.fail()
		return 0
	}
	f.rest = f.rest[size:]
	return number
}

func (f *fields) count() int { return int(min(f.number(), maxCount)) }

func (f *fields) bytes() []byte { return f.take(f.number()) }

func (f *fields) name() string {
	name := f.bytes()
	if len(name) > maxNameBytes {
		f.fail()
		return ""
	}
	return string(name)
}

func (f *fields) upTo(highest byte) byte {
	taken := f.take(1)
	if f.failed || taken[0] > highest {
		f.fail()
		return 0
	}
	return taken[0]
}

func (f *fields) bits() (first, second bool) {
	b := f.upTo(0xff)
	return b&1 != 0, b&2 != 0
}

func (f *fields) visibility() record.Visibility {
	return record.Visibility(f.upTo(byte(record.Aliased)))
}
