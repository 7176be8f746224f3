package sglang

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/engine/wire"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

const expertsKey = "routed_experts"

// MergePrefill implements engine.Protocol. It adds the prompt's log probabilities, in whatever form, and its tokens' experts.
func (Engine) MergePrefill(prefillReply []byte) func([]byte) []byte {
	computed := map[int]wire.Field{}
	// A prompt's last event repeats all that the earlier ones had.
	eachResult(prefillReply, func(position, _ int, result wire.Field) { computed[position] = result })
	return func(reply []byte) []byte {
		merged, copied := make([]byte, 0, len(reply)+len(prefillReply)), 0
		eachResult(reply, func(position, start int, result wire.Field) {
			merged, copied = appendMerged(append(merged, reply[copied:start]...), computed[position], result), start+len(result)
		})
		return append(merged, reply[copied:]...)
	}
}

// eachResult visits the objects of a reply, of a batch's or of a run of events, each with its prompt's position in the batch.
func eachResult(reply []byte, visit func(position, start int, result wire.Field)) {
	end := 0
	found := func(position int, result wire.Field) {
		if result.OpensWith('{') {
			start := end + bytes.IndexByte(reply[end:], '{')
			visit(position, start, result)
			end = start + len(result)
		}
	}
	switch whole := wire.Of(reply); {
	case whole.OpensWith('{'):
		found(0, whole)
	case whole.OpensWith('['):
		for position, result := range objectsOf(whole) {
			found(position, result)
		}
	default:
		next := 0
		for line := range bytes.Lines(reply) {
			end, next = next, next+len(line)
			// The events of a batch's prompts come in any order.
			data := wire.Of(bytes.TrimPrefix(line, []byte("data:")))
			found(data.Get("index").Count(), data)
		}
	}
}

// objectsOf returns nil unless the list has objects alone.
func objectsOf(list wire.Field) (objects []wire.Field) {
	list.Elements(func(element wire.Field) { objects = append(objects, element) })
	if slices.ContainsFunc(objects, func(element wire.Field) bool { return !element.OpensWith('{') }) {
		return nil
	}
	return objects
}

// appendMerged appends the decode worker's object, with what the prefill worker's has about the prompt.
func appendMerged(out []byte, prefill, decode wire.Field) []byte {
	var keys []string
	values, unfinished, separator := map[string]wire.Field{}, false, ""
	decodeIsWhole := decode.Members(func(key string, member wire.Field) {
		unfinished, separator = unfinished || key == "finish_reason" && !member.IsSet(), ","
	})
	if !decodeIsWhole || !prefill.Members(func(key string, member wire.Field) {
		if member.IsSet() && (isLogprobs(key) || key == expertsKey && !unfinished || key == "meta_info" || key == "choices" || key == extensionKey) {
			keys, values[key] = append(keys, key), member
		}
	}) {
		return append(out, decode...)
	}
	copied := 0
	_ = pyjson.Members(string(decode), func(key string, at pyjson.Span) { // it is whole
		if value, found := values[key]; found {
			out, copied = appendJoined(append(out, decode[copied:at.Start]...), key, value, decode[at.Start:at.End]), at.End
			delete(values, key)
		}
	})
	out = append(out, decode[copied:len(decode)-1]...)
	// The flat forms are missing without rows, and the experts if the first token was the last.
	for _, key := range keys {
		if value, missing := values[key]; missing && (isLogprobs(key) || key == expertsKey || value.Get(expertsKey).IsSet() && key == extensionKey) {
			out, separator = appendJoined(append(out, separator+`"`+key+`":`...), key, value, "null"), ","
		}
	}
	return append(out, '}')
}

func isLogprobs(key string) bool {
	return strings.HasPrefix(key, "input_") && strings.Contains(key, "logprobs") && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789_") == ""
}

// appendJoined appends one member's value.
func appendJoined(out []byte, key string, prefill, decode wire.Field) []byte {
	switch {
	case key == expertsKey:
		first, firstErr := base64.StdEncoding.DecodeString(prefill.Text())
		rows, err := base64.StdEncoding.AppendDecode(first, []byte(decode.Text()))
		if firstErr != nil || err != nil {
			return append(out, "null"...) // rather than rows in the wrong places
		}
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), rows), '"')
	case strings.HasSuffix(key, "_logprobs") && decode.HasElements():
		if !prefill.HasElements() {
			return append(out, decode...)
		}
		return append(append(append(out, prefill[:len(prefill)-1]...), ','), decode[1:]...)
	case isLogprobs(key):
		return append(out, prefill...)
	case key == "choices":
		computed, choices := objectsOf(prefill), objectsOf(decode)
		if len(computed) != len(choices) || len(choices) == 0 {
			return append(out, decode...)
		}
		separator := byte('[')
		for i := range choices {
			out, separator = appendMerged(append(out, separator), computed[i], choices[i]), ','
		}
		return append(out, ']')
	case key == extensionKey && !decode.IsSet() && prefill.Get(expertsKey).IsSet():
		decode = "{}"
	}
	return appendMerged(out, prefill, decode)
}
