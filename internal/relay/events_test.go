package relay

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/base/memory"
)

func ampleBuffer() memory.Buffer {
	return memory.Buffer{Account: new(memory.NewBudget(1 << 30).Open(0))}
}

// piecemeal gives its text in reads of the given sizes, in rotation.
type piecemeal struct {
	text  []byte
	sizes []byte
	reads int
}

func (p *piecemeal) Read(into []byte) (int, error) {
	if len(p.text) == 0 {
		return 0, io.EOF
	}
	size := len(into)
	if len(p.sizes) > 0 {
		size = min(size, 1+int(p.sizes[p.reads%len(p.sizes)]))
	}
	p.reads++
	n := copy(into[:size], p.text)
	p.text = p.text[n:]
	return n, nil
}

var blankLine = regexp.MustCompile(`\n\r?\n`)

func plainEvents(stream []byte) (events []string) {
	for end := blankLine.FindIndex(stream); end != nil; end = blankLine.FindIndex(stream) {
		events, stream = append(events, string(stream[:end[1]])), stream[end[1]:]
	}
	if isLastEventWhole(stream) {
		events = append(events, string(stream))
	}
	return events
}

// However a stream is cut into reads, and whenever the events are taken, the
// same events are seen and those kept come out unchanged.
func FuzzEventReader(f *testing.F) {
	f.Add([]byte("data: a\n\ndata: drop\n\n: c\n\ndata: [DONE]\n\n"), []byte{0})
	f.Add([]byte("event: e\r\ndata: a\r\n\r\ndata: drop\r\n\r\ndata: b\n"), []byte{2, 0, 6})
	f.Add([]byte("\n\n\n\ndata: a\n\ndata: {\"half"), []byte{})
	f.Add([]byte("data: drop\n\ndata: "+strings.Repeat("x", 5000)+"\n\ndata: [DONE]"), []byte{255})
	f.Fuzz(func(t *testing.T, stream, sizes []byte) {
		isKept := func(event string) bool { return !strings.Contains(event, "drop") }
		reader := eventReader{source: &piecemeal{text: stream, sizes: sizes}, maxBytes: maxEventBytes, buffer: ampleBuffer()}
		var seen []string
		var sent []byte
		for fills, err := 0, error(nil); err == nil; fills++ {
			err = reader.fill(t.Context(), func(event []byte) []byte {
				seen = append(seen, string(event))
				eventData(event)
				if !isKept(string(event)) {
					return nil
				}
				return event
			})
			if fills%3 != 1 || err != nil {
				sent = append(sent, reader.take()...)
			}
		}
		want := plainEvents(stream)
		if !slices.Equal(seen, want) {
			t.Fatalf("saw %q, want %q", seen, want)
		}
		if kept := strings.Join(slices.DeleteFunc(want, func(event string) bool { return !isKept(event) }), ""); string(sent) != kept {
			t.Fatalf("sent %q, want %q", sent, kept)
		}
	})
}

func TestEndlessEventIsRefused(t *testing.T) {
	reader := eventReader{source: bytes.NewReader(make([]byte, 1<<20)), maxBytes: 64 << 10, buffer: ampleBuffer()}
	var err error
	for err == nil {
		err = reader.fill(t.Context(), func(event []byte) []byte { return event })
	}
	if errors.Is(err, io.EOF) || cap(reader.buffer.Bytes) > 256<<10 {
		t.Errorf("got %v with a buffer of %d bytes; want an error near the bound", err, cap(reader.buffer.Bytes))
	}
}

func TestEventData(t *testing.T) {
	for event, want := range map[string]string{
		"data: a\n\n":                   "a",
		"data:a\r\n\r\n":                "a",
		"event: x\ndata: a\ndata:b\n\n": "a\nb",
		": data: a\n\n":                 "",
	} {
		text := []byte(event)
		if got := string(bytes.TrimSpace(eventData(text))); got != want || string(text) != event {
			t.Errorf("eventData(%q) = %q and left %q; want %q", event, got, text, want)
		}
	}
}
