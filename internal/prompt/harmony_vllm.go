package prompt

import (
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// tokenizeHarmonyAsVLLM is like tokenizeHarmony, but vLLM takes Harmony for every API.
func (w *workspace) tokenizeHarmonyAsVLLM(e *Encoder, c *chat) error {
	h, messages := harmonyWriter{w.newPieceWriter(e, chattemplate.CompactSerde)}, c.messages
	functions := bareFunctions(c.tools)
	h.system(c.effort.Str(), len(functions) > 0)
	var instructions pyjson.Value
	if role := messages[0].role; role == roleSystem || role == roleDeveloper {
		instructions, messages = pyjson.NewString(strings.Join(harmonyTexts(&messages[0]), "")), messages[1:]
	}
	if instructions.Truthy() || len(functions) > 0 {
		h.developer(instructions, functions)
	}

	// Reasoning is shown only after the last final answer.
	isFinal := func(m *message) bool {
		return m.role == roleAssistant && len(m.calls) == 0 && (harmonyTexts(m)[0] != "" || m.phase.Truthy())
	}
	lastFinal, names := -1, map[string]string{}
	for i := range messages {
		if isFinal(&messages[i]) {
			lastFinal = i
		}
		for _, call := range messages[i].calls {
			names[call.id.Str()] = call.name.Str()
		}
	}
	for i := range messages {
		m := &messages[i]
		texts := harmonyTexts(m)
		joined := strings.Join(texts, "")
		if len(m.calls) > 0 && joined != "" {
			h.message(roleAssistant, "commentary", joined)
		}
		if m.reasoning.Truthy() && i > lastFinal {
			h.message(roleAssistant, "analysis", m.reasoning.Text)
		}
		for _, call := range m.calls {
			if w.parsed[fieldMessages].IsNone() { // only on /v1/responses does a result ignore later calls with its id
				names[call.id.Str()] = call.name.Str()
			}
			h.call(call.name.Str(), call.arguments, chattemplate.PythonASCII)
		}
		switch {
		case m.role == roleTool:
			h.message("functions."+names[m.toolCallID.Str()], "commentary to=assistant", joined)
		case m.role == roleSystem || m.role == roleDeveloper:
			h.developer(pyjson.NewString(joined), nil)
		case isFinal(m):
			h.message(roleAssistant, "final", texts...)
		case m.role != roleAssistant || m.content.isFinal:
			h.message(m.role, "", texts...)
		}
	}
	return h.cue()
}

// harmonyTexts has at least one text. A part that is no text counts as an empty one.
func harmonyTexts(m *message) []string {
	texts := make([]string, max(1, len(m.content.parts)))
	texts[0] = m.content.text
	for i, p := range m.content.parts {
		if p.kind == partText {
			texts[i] = p.text
		}
	}
	return texts
}

// addHarmonyItem gives each item of /v1/responses a message of its own.
func (c *chat) addHarmonyItem(item pyjson.Value) {
	switch kind, role := item.Get("type").Str(), item.Get("role").Str(); {
	case kind == "function_call":
		call := toolCall{id: item.Get("call_id"), name: item.Get("name"), arguments: item.Get("arguments")}
		c.messages = append(c.messages, message{role: roleAssistant, calls: []toolCall{call}})
	case kind == "reasoning":
		var texts []string
		for _, entry := range item.Get("content").Elements() {
			texts = append(texts, entry.Get("text").Str())
		}
		// One without content stays, as an empty message on no channel.
		c.messages = append(c.messages, message{role: roleAssistant, reasoning: pyjson.NewString(strings.Join(texts, "\n")), content: content{isFinal: texts == nil}})
	case role == roleAssistant:
		c.messages = append(c.messages, message{role: role, content: c.vllmContentOf(item.Get("content")), phase: pyjson.NewString("final_answer")})
	default:
		c.addVLLMItem(item)
		isEmpty := !slices.ContainsFunc(harmonyTexts(&c.messages[len(c.messages)-1]), func(text string) bool { return text != "" })
		if isEmpty && len(c.messages) > 1 && (role == roleSystem || role == roleDeveloper) {
			c.messages = c.messages[:len(c.messages)-1]
		}
	}
}
