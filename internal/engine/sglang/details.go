package sglang

import (
	"bytes"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A chat or completion with return_cached_tokens_details gets its hit under
// these keys, whatever the worker's flags. A miss gets neither. A stream has
// them in a chunk of their own, just before the usage chunk.
const (
	extensionKey = "sglext"
	detailsKey   = "cached_tokens_details"
)

// givesCacheDetails includes SGLang 0.5.9, which accepts the field on a stream
// too, and answers it only without one.
func givesCacheDetails(version Version, architecture string) bool {
	// For this model the field also turns off the splitting of long documents.
	if strings.HasPrefix(architecture, "UnlimitedOCR") {
		return false
	}
	return !version.Before(0, 5, 9)
}

// readDetails reports whether the extension holds the details and nothing else.
func (r *replyReader) readDetails(extension field) (alone bool) {
	found, others := false, false
	extension.members(func(key string, member field) {
		if key != detailsKey || !member.opensWith('{') {
			others = true
			return
		}
		found, r.HasDetails = true, true
		r.DetailedTokens = member.get("device").count() + member.get("host").count() + member.get("storage").count()
	})
	return found && !others
}

func (*replyReader) WithoutCacheDetails(reply []byte) []byte {
	start := bytes.IndexByte(reply, '{')
	if start < 0 {
		return reply
	}
	object := fieldOf(reply[start:])
	extension, cut, _ := object.locate(extensionKey)
	details, inner, alone := object[extension.Start:extension.End].locate(detailsKey)
	if details.End == 0 {
		return reply
	}
	if !alone {
		cut = pyjson.Span{Start: extension.Start + inner.Start, End: extension.Start + inner.End}
	}
	return slices.Delete(reply, start+cut.Start, start+cut.End)
}

// locate returns where a member's value is, and what to cut for the object to
// be without the member. Both are zero if it has none.
func (f field) locate(wanted string) (value, cut pyjson.Span, alone bool) {
	if !f.opensWith('{') {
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
