package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/warmpath/warmpath/internal/base/memory"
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
	// inLines makes each line an event.
	inLines bool
	// buffer is [taken][whole events][start of an event].
	buffer       memory.Buffer
	taken, whole int
	// searched is how much of the last part is known to hold no boundary.
	searched int
	filled   bool
}

// fill reads once, and shows keep each event that is now whole, with its
// blank line. At the end of the stream, what is left counts as an event. keep
// returns what stays of the event, which it may shorten in place.
func (r *eventReader) fill(ctx context.Context, keep func(event []byte) []byte) error {
	if err := r.makeRoom(ctx); err != nil {
		return err
	}
	n, err := r.source.Read(r.buffer.Room())
	text := r.buffer.Bytes[:len(r.buffer.Bytes)+n]
	r.filled = len(text) == cap(text)

	rest := text[r.whole:]
	for len(rest) > 0 {
		size := r.firstSize(rest)
		if size == 0 && errors.Is(err, io.EOF) && (r.inLines || isLastEventWhole(rest)) {
			size = len(rest)
		}
		if size == 0 {
			break
		}
		r.whole += copy(text[r.whole:], keep(rest[:size:size]))
		rest, r.searched = rest[size:], 0
	}
	r.searched = len(rest)
	if r.whole+len(rest) < len(text) {
		text = append(text[:r.whole], rest...)
	}
	r.buffer.Bytes = text
	return err
}

// take returns the whole events not yet taken. The next fill overwrites them.
func (r *eventReader) take() []byte {
	events := r.buffer.Bytes[r.taken:r.whole]
	r.taken = r.whole
	return events
}

// makeRoom waits for the budget if an event does not fit. The worker's socket holds the rest meanwhile.
func (r *eventReader) makeRoom(ctx context.Context) error {
	buffer := &r.buffer
	if r.taken > 0 {
		buffer.Bytes = buffer.Bytes[:copy(buffer.Bytes, buffer.Bytes[r.taken:])]
		r.whole, r.taken = r.whole-r.taken, 0
		buffer.Shrink()
	}
	switch size := cap(buffer.Bytes); {
	case len(buffer.Bytes) >= r.maxBytes:
		return fmt.Errorf("a stream event is larger than %d bytes", r.maxBytes)
	case len(buffer.Room()) < minReadBytes:
		return buffer.AwaitGrowth(ctx, max(min(2*size, r.maxBytes+minReadBytes), minEventBufferBytes))
	case r.filled && size < batchBytes:
		buffer.Grow(2 * size)
	}
	return nil
}

func (r *eventReader) firstSize(text []byte) int {
	if !r.inLines {
		return eventSize(text, r.searched)
	}
	if newline := bytes.IndexByte(text[r.searched:], '\n'); newline >= 0 {
		return r.searched + newline + 1
	}
	return 0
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
