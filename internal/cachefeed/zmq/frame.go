package zmq

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
)

// The flags of a frame.
const (
	moreFlag    = 1
	longFlag    = 2
	commandFlag = 4
)

// firstReadBytes is the most that is allocated for a frame before any of it has arrived.
const firstReadBytes = 64 << 10

func appendFrame(out []byte, flags byte, body []byte) []byte {
	if len(body) <= math.MaxUint8 {
		return append(append(out, flags, byte(len(body))), body...)
	}
	return append(binary.BigEndian.AppendUint64(append(out, flags|longFlag), uint64(len(body))), body...)
}

func encodeMessage(frames [][]byte) (out []byte) {
	for i, frame := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = moreFlag
		}
		out = appendFrame(out, flags, frame)
	}
	return out
}

// appendCommand takes a name of the protocol's, which is always short.
func appendCommand(out []byte, name string, data []byte) []byte {
	return appendFrame(out, commandFlag, slices.Concat([]byte{byte(len(name))}, []byte(name), data))
}

// readFrame refuses a body of more than room bytes.
func readFrame(in *bufio.Reader, room int) (flags byte, body []byte, err error) {
	header, err := in.Peek(2)
	if err != nil {
		return 0, nil, err
	}
	flags = header[0]
	if flags > moreFlag|longFlag|commandFlag {
		return 0, nil, fmt.Errorf("%w: a frame has the flags %#x", ErrProtocol, flags)
	}
	size := uint64(header[1])
	if flags&longFlag != 0 {
		header, err = in.Peek(9)
		if err != nil {
			return 0, nil, err
		}
		size = binary.BigEndian.Uint64(header[1:])
	}
	if size > uint64(room) {
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes, with room for %d", ErrTooLarge, size, room)
	}
	_, _ = in.Discard(len(header)) // it is buffered
	body, err = readGrowing(in, int(size))
	return flags, body, err
}

// readGrowing reads size bytes. Its buffer grows only as they arrive.
func readGrowing(in io.Reader, size int) ([]byte, error) {
	var body []byte
	for len(body) < size {
		grown := make([]byte, min(size, max(firstReadBytes, 4*len(body))))
		if _, err := io.ReadFull(in, grown[copy(grown, body):]); err != nil {
			return nil, err
		}
		body = grown
	}
	return body, nil
}

// cutSizedString splits off a string that has its length in one byte before it.
func cutSizedString(data []byte) (text string, rest []byte, ok bool) {
	if len(data) == 0 || int(data[0]) >= len(data) {
		return "", nil, false
	}
	end := 1 + int(data[0])
	return string(data[1:end]), data[end:], true
}
