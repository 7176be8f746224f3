package prompt

import (
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A workspace holds the buffers for reading one body.
type workspace struct {
	fields    fields
	parser    pyjson.Parser
	parsed    [maxFields]pyjson.Value
	messages  []message      // of the chat
	variables []pyjson.Value // of the template
	text      []byte         // the rendered chat, or the canonical form
	ids       []uint32
	weight    weight // of parsed
	limits    limits
	names     Names       // of the fleet's models
	stop      func() bool // limits.expired, bound once

	room        int // the bytes that this read may still allocate
	hashedBytes int // how much of the byte form is hashed
}

// A pooled workspace keeps buffers for a prompt of about 1 MB, no more: 11 MiB with the parser's.
const (
	keptTextBytes = 2 << 20
	keptIDs       = 1 << 20
	keptMessages  = 1 << 10
	keptVariables = 64
)

var workspaces = sync.Pool{New: func() any {
	w := new(workspace)
	w.stop, w.parser.Room = w.limits.expired, &w.room
	return w
}}

func newWorkspace() *workspace {
	w := workspaces.Get().(*workspace)
	w.limits.textBytes, w.room, w.hashedBytes = maxTextBytes, math.MaxInt/2, maxTokenizedBytes
	return w
}

func (w *workspace) release() {
	w.reset()
	workspaces.Put(w)
}

func (w *workspace) reset() {
	w.fields, w.weight, w.limits, w.names = fields{}, weight{}, limits{}, nil
	w.parser.Reset()
	clear(w.parsed[:])
	clear(w.messages)
	clear(w.variables)
	w.messages, w.variables = recycled(w.messages, keptMessages), recycled(w.variables, keptVariables)
	w.text, w.ids = recycled(w.text, keptTextBytes), recycled(w.ids, keptIDs)
}

// recycled returns s emptied, or nil if it has room for more than most items.
func recycled[T any](s []T, most int) []T {
	if cap(s) > most {
		return nil
	}
	return s[:0]
}

// roomForMessages returns an empty list with room for n, which is the workspace's until reset.
func (w *workspace) roomForMessages(n int) []message {
	w.messages = emptied(w.messages, n)[:n]
	return w.messages[:0:n]
}

// tree parses a field. A null field comes back absent.
func (w *workspace) tree(name field) (pyjson.Value, error) {
	if !w.fields.has(name) {
		return pyjson.Value{}, nil
	}
	v, err := w.parser.Parse(w.fields.raw(name))
	if err != nil {
		return v, fmt.Errorf("%s: %w", name, err)
	}
	return v, nil
}

// scalar parses a field that should be a string, number or boolean. Anything
// else comes back absent. It is for names and flags: a long text is cut.
func (w *workspace) scalar(name field) pyjson.Value { return pyjson.Scalar(w.fields.raw(name)) }

// view returns text's own memory, which must not be written to.
func view(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }
