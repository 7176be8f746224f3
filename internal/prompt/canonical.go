package prompt

import (
	"encoding/binary"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// The canonical form's separators. UTF-8 has no use for these bytes, so no text can forge one.
const (
	startField   = "\xF8"
	endItems     = "\xFA"
	startMessage = "\xFB"
)

// canonical returns the bytes that stand for a prompt whose ids are not known,
// as far as w.hashedBytes, and the size of them all. They do not depend on how
// the JSON was spelled, and a later turn of a chat extends an earlier one.
func (w *workspace) canonical(in input) (start []byte, size int) {
	f := byteForm{start: w.text[:0], limit: w.hashedBytes}
	switch {
	case in.chat != nil:
		f.start = emptied(f.start, min(w.weight.textBytes, f.limit/2))
		f.chat(in.chat)
	case in.spelled != nil:
		for _, json := range in.spelled {
			f.write(json)
		}
	case in.media != 0:
		position := mediaPosition(in.text)
		f.write(in.text[:position])
		f.medium(in.media, mediaTokens)
		f.write(in.text[position:])
	default:
		return view(in.text[:min(len(in.text), f.limit)]), len(in.text)
	}
	w.text = f.start
	return f.start, f.size
}

// A byteForm keeps the start of what is written to it, and counts the rest.
type byteForm struct {
	start       []byte
	limit, size int
}

func (f *byteForm) write(text string) {
	f.size += len(text)
	text = text[:min(len(text), f.limit-len(f.start))]
	if needed := len(f.start) + len(text); needed > cap(f.start) {
		f.start = append(make([]byte, 0, min(2*needed, f.limit)), f.start...)
	}
	f.start = append(f.start, text...)
}

// medium writes a hash at four bytes a token.
func (f *byteForm) medium(hash uint64, tokens int) {
	var spelled [8]byte
	binary.LittleEndian.PutUint64(spelled[:], hash)
	for range tokens / 2 {
		f.write(string(spelled[:]))
	}
}

// chat follows most templates: settings, the system prompt, the tools, and then the turns.
func (f *byteForm) chat(c *chat) {
	f.member(c.kwargs.Key, &c.kwargs)
	f.member(c.effort.Key, &c.effort)
	turns, mediumTokens := c.messages, tokensPerMedium(len(c.media()))
	if len(turns) > 0 && (turns[0].role == roleSystem || turns[0].role == roleDeveloper) {
		f.message(&turns[0], mediumTokens)
		turns = turns[1:]
	}
	f.members(c.tools)
	for i := range turns {
		f.message(&turns[i], mediumTokens)
	}
}

func (f *byteForm) message(m *message, mediumTokens int) {
	f.write(startMessage)
	f.write(m.role)
	for _, v := range [...]*pyjson.Value{&m.name, &m.toolCallID, &m.phase, &m.tools, &m.reasoning} {
		f.member("", v)
	}
	// Clients switch between plain text and one text part as cache marks move.
	if !m.content.isList {
		f.write(startField)
		f.write(m.content.text)
	}
	for _, p := range m.content.parts {
		f.write(startField)
		f.write(p.text)
		if p.hash != 0 {
			f.medium(p.hash, mediumTokens)
		}
	}
	for i := range m.calls {
		f.member("call", &m.calls[i].name)
		f.member("", &m.calls[i].arguments)
	}
}

func (f *byteForm) member(key string, v *pyjson.Value) {
	if v.IsNone() && key == "" {
		return
	}
	f.write(startField)
	f.write(key)
	f.write(string([]byte{byte(v.Kind)}))
	f.write(v.Text)
	if len(v.Items) > 0 {
		f.members(v.Items)
		f.write(endItems)
	}
}

func (f *byteForm) members(values []pyjson.Value) {
	for i := range values {
		f.member(values[i].Key, &values[i])
	}
}
