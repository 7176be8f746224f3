package prompt

import (
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// openAIChat reads a body of /v1/chat/completions.
func (w *workspace) openAIChat(d dialect) (*chat, error) {
	body, err := w.trees(fieldMessages, fieldTools, fieldToolChoice, fieldTemplateKwargs, fieldReasoning, fieldThinking)
	if err != nil {
		return nil, err
	}
	c := &chat{
		traits:        d.traits,
		messages:      w.roomForMessages(len(body[fieldMessages].Elements())),
		tools:         body[fieldTools].Elements(),
		checksSchemas: true,
		kwargs:        body[fieldTemplateKwargs],
		continueFinal: isTrue(w.scalar(fieldContinueFinalMessage)),
	}
	for _, m := range body[fieldMessages].Elements() {
		c.messages = append(c.messages, c.openAIMessage(m, c.openAIPart))
	}

	choice := body[fieldToolChoice]
	switch name := choice.Get("function").Get("name"); {
	case choice.Str() == "none":
		c.allTools, c.tools = c.tools, nil
	case name.Kind == pyjson.String:
		c.keepTool(name.Text)
	case !choice.IsNone() && choice.Str() != "auto" && choice.Str() != "required":
		c.cannotRender("tool_choice: unknown shape")
	}

	c.openAIReasoning(w.scalar(fieldReasoningEffort), body[fieldReasoning], body[fieldThinking])
	return c, nil
}

// openAIReasoning settles the three fields that steer thinking. Later ones win.
func (c *chat) openAIReasoning(effort, reasoning, thinking pyjson.Value) {
	if c.traits.IgnoresThinkingField {
		thinking = pyjson.Value{}
	}
	if mode := thinking.Get("type"); !mode.IsNone() {
		c.defaultThinking(mode.Str() != "disabled")
	}
	c.setEffort(thinking.Get("effort").Or(reasoning.Get("effort")).Or(reasoning.Get("reasoning_effort")).Or(effort))

	enabled := reasoning.Get("enabled").Or(reasoning.Get("enable"))
	on := enabled.Truthy()
	if enabled.Kind == pyjson.String {
		on = slices.Contains([]string{"1", "true", "yes", "y", "on"}, strings.ToLower(strings.TrimSpace(enabled.Text)))
	}
	if on || thinking.Kind == pyjson.Object {
		c.defaultThinking(true)
	}
}

var otherRoles = []string{roleSystem, roleAssistant, roleTool, "function", roleDeveloper, roleReminder, "root"}

func (c *chat) openAIMessage(v pyjson.Value, readPart func(pyjson.Value) part) message {
	m := message{role: v.Get("role").Str(), content: c.readContent(v.Get("content"), readPart)}
	if m.role == roleUser {
		return m // the worker drops a user's other keys
	}
	m.role = strings.ToLower(m.role)
	if !slices.Contains(otherRoles, m.role) {
		c.cannotRender("unknown role %.40q", v.Get("role").Str())
		if v.Kind != pyjson.Object {
			m.content = c.readContent(v, readPart)
		}
	}

	optional := func(key string) pyjson.Value { return v.Get(key).Or(pyjson.Value{}) }
	m.toolCallID, m.name, m.phase = optional("tool_call_id"), optional("name"), optional("phase")
	m.reasoning, m.tools, m.prefix = optional("reasoning_content"), optional("tools"), optional("prefix")
	if alias := v.Get("reasoning"); m.role == roleAssistant && alias.Kind == pyjson.String && !c.traits.IgnoresReasoningAlias {
		m.reasoning = m.reasoning.Or(alias)
	}

	calls := v.Get("tool_calls")
	m.hasCalls = !calls.IsNone()
	m.calls = slices.Grow(m.calls, len(calls.Elements()))
	for _, call := range calls.Elements() {
		function := call.Get("function")
		if function.Kind != pyjson.Object {
			c.cannotRender("a tool call has no function")
			function = pyjson.NewObject(call.Named("arguments"))
		}
		m.calls = append(m.calls, toolCall{id: call.Get("id"), index: call.Get("index"), name: function.Get("name"), arguments: function.Get("arguments")})
	}
	return m
}

func (c *chat) readContent(v pyjson.Value, readPart func(pyjson.Value) part) content {
	switch v.Kind {
	case pyjson.Absent, pyjson.Null, pyjson.String:
		return content{text: v.Text}
	case pyjson.Array:
		parts := make([]part, len(v.Items))
		for i, item := range v.Items {
			parts[i] = readPart(item)
		}
		return listOf(parts)
	default:
		return listOf([]part{c.unknownPart(v)})
	}
}

func (c *chat) openAIPart(v pyjson.Value) part {
	switch kind := v.Get("type").Str(); kind {
	case "text":
		if text := v.Get("text"); text.Kind == pyjson.String {
			return textPart(text.Text)
		}
	case "thinking", "reasoning":
		return part{kind: partThinking, text: v.Get("thinking").Or(v.Get("text")).Str()}
	case "tool_reference":
		return part{kind: partReference, text: v.Get("name").Str()}
	case "image_url":
		return opaquePart(partImage, v.Get(kind))
	case "video_url":
		return opaquePart(partVideo, v.Get(kind))
	case "audio_url", "input_audio":
		return opaquePart(partAudio, v.Get(kind))
	}
	return c.unknownPart(v)
}
