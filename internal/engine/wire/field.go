// Package wire reads what engines have in common on the wire: JSON values where they lie, and
// replies in the shapes of OpenAI and Anthropic. An engine's own package adds the rest.
package wire

import (
	"strconv"
	"strings"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A Field is the text of a JSON value, or "" for one that is missing. Replies
// are read this way because a tree of one that holds embeddings or logprobs
// takes some sixty times its size.
type Field string

// Of shares data's memory, so neither it nor its members may be kept.
func Of(data []byte) Field {
	return Field(strings.TrimSpace(unsafe.String(unsafe.SliceData(data), len(data))))
}

// Members reports whether f is a whole object.
func (f Field) Members(visit func(key string, member Field)) bool {
	return f.OpensWith('{') && pyjson.Members(string(f), func(key string, at pyjson.Span) { visit(key, f[at.Start:at.End]) }) == nil
}

// Elements visits nothing unless f is a list.
func (f Field) Elements(visit func(Field)) {
	if f.OpensWith('[') {
		_ = pyjson.Elements(string(f), func(element string) { visit(Field(element)) }) // what came before a fault still counts
	}
}

// Get takes time linear in f.
func (f Field) Get(wanted string) (found Field) {
	f.Members(func(key string, member Field) {
		if key == wanted {
			found = member
		}
	})
	return found
}

// OpensWith tells the kind of a value by its first byte.
func (f Field) OpensWith(c byte) bool { return f != "" && f[0] == c }

// IsSet reports whether f is neither missing nor null.
func (f Field) IsSet() bool { return f != "" && f != "null" }

// HasElements reports whether f is a list that is not empty.
func (f Field) HasElements() bool {
	return f.OpensWith('[') && !strings.HasPrefix(strings.TrimSpace(string(f[1:])), "]")
}

// Text returns a copy of a string's text, and "" for any other value.
func (f Field) Text() string {
	if !f.OpensWith('"') {
		return ""
	}
	value, _ := new(pyjson.Parser).Parse(string(f))
	return strings.Clone(value.Str())
}

// Count reads a positive integer. Absurd values read as zero, so sums cannot overflow.
func (f Field) Count() int {
	if !f.IsSet() {
		return 0
	}
	n, err := strconv.ParseUint(string(f), 10, 31)
	if err != nil {
		return 0
	}
	return int(n)
}

// Locate returns where a member's value is, and what to cut for the object to
// be without the member. Both are zero if it has none.
func (f Field) Locate(wanted string) (value, cut pyjson.Span, alone bool) {
	if !f.OpensWith('{') {
		return value, cut, false
	}
	count, earlierEnd := 0, len("{")
	err := pyjson.Members(string(f), func(key string, at pyjson.Span) {
		if key == wanted {
			value, cut = at, pyjson.Span{Start: earlierEnd, End: at.End}
		}
		count, earlierEnd = count+1, at.End
	})
	if err != nil || value.End == 0 {
		return pyjson.Span{}, pyjson.Span{}, false
	}
	if cut.Start == len("{") && count > 1 {
		// A first member takes the comma after it.
		cut.End += strings.IndexByte(string(f[cut.End:]), ',') + 1
	}
	return value, cut, count == 1
}
