package relay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	minEventBufferBytes = 1 << 10
	// A buffer that reads keep filling grows to this, so a fast stream takes fewer writes.
	batchBytes = 32 << 10
	// Each /generate event repeats the output so far, log probabilities included.
	maxEventBytes = 64 << 20
)

// An eventReader cuts a server-sent event stream at event boundaries, so that
// the client only ever has whole events: a keep-alive or an error can follow any of them.
type eventReader struct {
	source   io.Reader
	maxBytes int
	// buffer is [taken][whole events][start of an event].
	buffer       []byte
	taken, whole int
	// searched is how much of the last part is known to hold no boundary.
	searched int
	filled   bool
}

// fill reads once, and shows keep each event that is now whole, with its
// blank line. At the end of the stream, what is left counts as an event. keep
// returns what stays of the event, which it may shorten in place.
func (r *eventReader) fill(keep func(event []byte) []byte) error {
	if err := r.makeRoom(); err != nil {
		return err
	}
	n, err := r.source.Read(r.buffer[len(r.buffer):cap(r.buffer)])
	r.buffer = r.buffer[:len(r.buffer)+n]
	r.filled = len(r.buffer) == cap(r.buffer)

	rest := r.buffer[r.whole:]
	for len(rest) > 0 {
		size := eventSize(rest, r.searched)
		if size == 0 && errors.Is(err, io.EOF) && isLastEventWhole(rest) {
			size = len(rest)
		}
		if size == 0 {
			break
		}
		r.whole += copy(r.buffer[r.whole:], keep(rest[:size:size]))
		rest, r.searched = rest[size:], 0
	}
	r.searched = len(rest)
	if r.whole+len(rest) < len(r.buffer) {
		r.buffer = append(r.buffer[:r.whole], rest...)
	}
	return err
}

// take returns the whole events not yet taken. The next fill overwrites them.
func (r *eventReader) take() []byte {
	events := r.buffer[r.taken:r.whole]
	r.taken = r.whole
	return events
}

func (r *eventReader) makeRoom() error {
	if r.taken > 0 {
		r.buffer = r.buffer[:copy(r.buffer, r.buffer[r.taken:])]
		r.whole, r.taken = r.whole-r.taken, 0
	}
	if len(r.buffer) >= r.maxBytes {
		return fmt.Errorf("a stream event is larger than %d bytes", r.maxBytes)
	}
	if size := cap(r.buffer); len(r.buffer) == size || (r.filled && size < batchBytes) {
		r.buffer = slices.Grow(r.buffer, max(2*size, minEventBufferBytes)-len(r.buffer))
	}
	return nil
}

// eventSize returns the size of the first event in text, or 0 if it has not
// ended. The first searched bytes are known to hold no end.
func eventSize(text []byte, searched int) int {
	for at := max(0, searched-len("\n\r")); ; {
		newline := bytes.IndexByte(text[at:], '\n')
		if newline < 0 {
			return 0
		}
		at += newline + 1
		switch next := text[at:]; {
		case bytes.HasPrefix(next, []byte("\n")):
			return at + 1
		case bytes.HasPrefix(next, []byte("\r\n")):
			return at + 2
		}
	}
}

func hasBlankLine(event []byte) bool {
	return bytes.HasSuffix(event, []byte("\n\n")) || bytes.HasSuffix(event, []byte("\n\r\n"))
}

// isLastEventWhole tells a last event that only lacks its blank line from half of one.
func isLastEventWhole(rest []byte) bool {
	return bytes.HasSuffix(rest, []byte("\n")) || bytes.HasSuffix(rest, []byte("[DONE]"))
}

// eventData returns an event's data lines, joined.
func eventData(event []byte) []byte {
	var data []byte
	for line := range bytes.Lines(event) {
		value, isData := bytes.CutPrefix(line, []byte("data:"))
		switch {
		case !isData:
		case data == nil:
			data = slices.Clip(value)
		default:
			data = append(data, value...)
		}
	}
	return data
}
