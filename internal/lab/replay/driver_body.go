package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// The routes that a Driver can stream from.
const (
	ChatPath        = "/v1/chat/completions"
	CompletionsPath = "/v1/completions"
)

const streamMembers = `"stream":true,"stream_options":{"include_usage":true}}`

// Body is a request as a client wrote it.
type Body struct {
	// Path is ChatPath or CompletionsPath.
	Path string
	// JSON is a valid object.
	JSON []byte
}

// Without returns the body with no members of those names. The others keep
// their order and spelling, on which a prompt can depend.
func (b Body) Without(names ...string) Body {
	kept := b.appendMembers(nil, func(name, _ string) bool { return !slices.Contains(names, name) })
	return Body{b.Path, append(bytes.TrimSuffix(kept, []byte(",")), '}')}
}

// appendMembers opens an object, and appends each member that keep accepts
// with a comma after it.
func (b Body) appendMembers(out []byte, keep func(name, value string) bool) []byte {
	out = append(out, '{')
	text := string(b.JSON)
	_ = pyjson.Members(text, func(name string, span pyjson.Span) { // JSON is valid
		if value := text[span.Start:span.End]; keep(name, value) {
			out = append(append(append(append(out, quote(name)...), ':'), value...), ',')
		}
	})
	return out
}

// streamed asks for a stream that ends with usage. It names the model only if
// the body does not, and extends cache_salt only if salt is not zero.
func (b Body) streamed(model string, salt uint64) Body {
	var hasModel bool
	var ownSalt string
	out := b.appendMembers(make([]byte, 0, len(b.JSON)+2*len(streamMembers)), func(name, value string) bool {
		hasModel = hasModel || name == "model"
		if name == "cache_salt" && salt != 0 {
			_ = json.Unmarshal([]byte(value), &ownSalt) // null is no salt
			return false
		}
		return name != "stream" && name != "stream_options"
	})
	if !hasModel {
		out = fmt.Appendf(out, `"model":%s,`, quote(model))
	}
	if salt != 0 {
		out = fmt.Appendf(out, `"cache_salt":%s,`, quote(fmt.Sprintf("%016x%s", salt, ownSalt)))
	}
	return Body{b.Path, append(out, streamMembers...)}
}

// madeUpChat writes a session's chat as far as one turn. Writing it anew each
// time is cheaper than holding the text of every session that pauses.
func madeUpChat(model string, session *Session, turn int, answers [][]byte, salt uint64) Body {
	const bytesPerWord, bytesPerMessage = 6, 64
	first := turn - len(answers)
	size := 4*bytesPerMessage + len(model)
	for _, segment := range session.Prefix {
		size += segment.Tokens * bytesPerWord
	}
	for _, earlier := range session.Turns[first : turn+1] {
		size += earlier.Input.Tokens*bytesPerWord + bytesPerMessage
	}
	for _, answer := range answers {
		size += len(answer)
	}

	body := fmt.Appendf(make([]byte, 0, size), `{"model":%s,"messages":[`, quote(model))
	opening := []Segment{session.Turns[first].Input}
	switch {
	case opening[0].Tokens == 0: // A trace's prompt is all prefix, and servers want a user's message.
		opening = session.Prefix
	case len(session.Prefix) > 0:
		body = append(appendMessage(body, "system", salt, session.Prefix...), ',')
	}
	body = appendMessage(body, "user", salt, opening...)
	for i, answer := range answers {
		body = fmt.Appendf(body, `,{"role":"assistant","content":%s},`, answer)
		body = appendMessage(body, "user", salt, session.Turns[first+i+1].Input)
	}
	body = fmt.Appendf(body, `],"max_tokens":%d,"ignore_eos":true,%s`, session.Turns[turn].OutputTokens, streamMembers)
	return Body{ChatPath, body}
}

func appendMessage(body []byte, role string, salt uint64, content ...Segment) []byte {
	// Salts can be consecutive, and so can IDs; the multiplier keeps their sums apart.
	const oddMultiplier = 0x9e3779b97f4a7c15
	body = fmt.Appendf(body, `{"role":%q,"content":"`, role)
	for _, segment := range content {
		segment.ID += salt * oddMultiplier
		body = segment.AppendText(body)
	}
	return append(body, `"}`...)
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // every string can be encoded
	return quoted
}
