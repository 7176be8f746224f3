package sglang

import (
	"strconv"
	"strings"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A field is the text of a JSON value, or "" for one that is missing. Replies
// are read this way because a tree of one that holds embeddings or logprobs
// takes some sixty times its size.
type field string

// fieldOf shares data's memory, so neither it nor its members may be kept.
func fieldOf(data []byte) field {
	return field(strings.TrimSpace(unsafe.String(unsafe.SliceData(data), len(data))))
}

// members reports whether f is a whole object.
func (f field) members(visit func(key string, member field)) bool {
	return f.opensWith('{') && pyjson.Members(string(f), func(key string, at pyjson.Span) { visit(key, f[at.Start:at.End]) }) == nil
}

func (f field) elements(visit func(field)) {
	if f.opensWith('[') {
		_ = pyjson.Elements(string(f), func(element string) { visit(field(element)) }) // what came before a fault still counts
	}
}

// get takes time linear in f.
func (f field) get(wanted string) (found field) {
	f.members(func(key string, member field) {
		if key == wanted {
			found = member
		}
	})
	return found
}

func (f field) opensWith(c byte) bool { return f != "" && f[0] == c }

func (f field) isSet() bool { return f != "" && f != "null" }

func (f field) hasElements() bool {
	return f.opensWith('[') && !strings.HasPrefix(strings.TrimSpace(string(f[1:])), "]")
}

// text returns a copy of a string's text, and "" for any other value.
func (f field) text() string {
	if !f.opensWith('"') {
		return ""
	}
	value, _ := new(pyjson.Parser).Parse(string(f))
	return strings.Clone(value.Str())
}

// count reads a positive integer. Absurd values read as zero, so sums cannot overflow.
func (f field) count() int {
	if !f.isSet() {
		return 0
	}
	n, err := strconv.ParseUint(string(f), 10, 31)
	if err != nil {
		return 0
	}
	return int(n)
}
