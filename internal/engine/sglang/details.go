package sglang

import (
	"bytes"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/engine/wire"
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
func (r *replyReader) readDetails(extension wire.Field) (alone bool) {
	found, others := false, false
	extension.Members(func(key string, member wire.Field) {
		if key != detailsKey || !member.OpensWith('{') {
			others = true
			return
		}
		found, r.HasDetails = true, true
		r.DetailedTokens = member.Get("device").Count() + member.Get("host").Count() + member.Get("storage").Count()
	})
	return found && !others
}

func (*replyReader) WithoutCacheDetails(reply []byte) []byte {
	start := bytes.IndexByte(reply, '{')
	if start < 0 {
		return reply
	}
	object := wire.Of(reply[start:])
	extension, cut, _ := object.Locate(extensionKey)
	details, inner, alone := object[extension.Start:extension.End].Locate(detailsKey)
	if details.End == 0 {
		return reply
	}
	if !alone {
		cut = pyjson.Span{Start: extension.Start + inner.Start, End: extension.Start + inner.End}
	}
	return slices.Delete(reply, start+cut.Start, start+cut.End)
}
