package prompt

import "github.com/warmpath/warmpath/internal/pyjson"

// The canonical form's separators. UTF-8 has no use for these bytes, so no text can forge one.
const (
	startField   = 0xF8
	endItems     = 0xFA
	startMessage = 0xFB
)

// canonical returns the bytes that stand for a prompt whose ids are not known.
// They do not depend on how the JSON was spelled, and a later turn of a chat
// extends an earlier one.
func (w *workspace) canonical(in input) []byte {
	text := w.text[:0]
	switch {
	case in.chat != nil:
		text = in.chat.appendCanonical(text)
	case in.media != 0:
		position := mediaPosition(in.text)
		text = appendMediaBytes(append(text, in.text[:position]...), in.media, mediaTokens)
		text = append(text, in.text[position:]...)
	default:
		return view(in.text)
	}
	w.text = text
	return text
}

// appendCanonical follows most templates: settings, the system prompt, the tools, and then the turns.
func (c *chat) appendCanonical(text []byte) []byte {
	text = appendValue(text, c.kwargs)
	text = appendValue(text, c.effort)
	turns, mediumTokens := c.messages, tokensPerMedium(len(c.media()))
	if len(turns) > 0 && (turns[0].role == roleSystem || turns[0].role == roleDeveloper) {
		text, turns = turns[0].appendCanonical(text, mediumTokens), turns[1:]
	}
	for _, tool := range c.tools {
		text = appendValue(text, tool)
	}
	for i := range turns {
		text = turns[i].appendCanonical(text, mediumTokens)
	}
	return text
}

func (m *message) appendCanonical(text []byte, mediumTokens int) []byte {
	text = append(append(text, startMessage), m.role...)
	for _, v := range []pyjson.Value{m.name, m.toolCallID, m.phase, m.tools, m.reasoning} {
		text = appendValue(text, v.Named(""))
	}
	// Clients switch between plain text and one text part as cache marks move.
	if !m.content.isList {
		text = append(append(text, startField), m.content.text...)
	}
	for _, p := range m.content.parts {
		text = append(append(text, startField), p.text...)
		if p.hash != 0 {
			text = appendMediaBytes(text, p.hash, mediumTokens)
		}
	}
	for _, call := range m.calls {
		text = appendValue(appendValue(text, call.name.Named("call")), call.arguments.Named(""))
	}
	return text
}

func appendValue(text []byte, v pyjson.Value) []byte {
	if v.IsNone() && v.Key == "" {
		return text
	}
	text = append(append(text, startField), v.Key...)
	text = append(append(text, byte(v.Kind)), v.Text...)
	if len(v.Items) == 0 {
		return text
	}
	for _, item := range v.Items {
		text = appendValue(text, item)
	}
	return append(text, endItems)
}
