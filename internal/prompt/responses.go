package prompt

import (
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// responsesChat reads a body of /v1/responses.
func (w *workspace) responsesChat(d dialect) (*chat, error) {
	body, err := w.trees(fieldInput, fieldInstructions, fieldTools, fieldToolChoice, fieldTemplateKwargs, fieldReasoning)
	if err != nil {
		return nil, err
	}
	c := &chat{
		traits:    d.traits,
		messages:  w.roomForMessages(len(body[fieldInput].Elements()) + 2),
		harmony:   d.harmony,
		converted: true,
		kwargs:    body[fieldTemplateKwargs],
	}
	w.noteHistory(c)

	if instructions := body[fieldInstructions].Str(); instructions != "" {
		c.messages = append(c.messages, message{role: roleSystem, content: content{text: instructions}})
	}
	if text := body[fieldInput]; text.Kind == pyjson.String {
		c.messages = append(c.messages, message{role: roleUser, content: content{text: text.Text}})
	}
	var turn assistantTurn
	for _, item := range body[fieldInput].Elements() {
		m, ok := c.responseItem(item)
		if !ok {
			continue
		}
		if !turn.takes(m) {
			c.messages = turn.flush(c.messages)
		}
		if m.role == roleAssistant {
			turn.add(m)
		} else {
			c.messages = append(c.messages, m)
		}
	}
	c.messages = turn.flush(c.messages)
	if !d.inlineSystem {
		c.gatherSystemMessages()
	}

	c.addResponseTools(body[fieldTools].Elements(), body[fieldToolChoice])
	if reasoning := body[fieldReasoning]; reasoning.Kind == pyjson.Object {
		c.setEffort(reasoning.WithDefault("effort", pyjson.NewString("medium")).Get("effort"))
	}
	return c, nil
}

func (w *workspace) noteHistory(c *chat) {
	if c.continuesHistory = w.fields.has(fieldPreviousResponseID); c.continuesHistory {
		c.cannotRender("previous_response_id: the earlier turns are stored on the worker")
	}
}

// responseItem converts one input item, if it shows in the prompt.
func (c *chat) responseItem(item pyjson.Value) (message, bool) {
	call := func(arguments pyjson.Value) message {
		id := item.Get("call_id").Or(item.Get("id"))
		return message{role: roleAssistant, hasCalls: true, calls: []toolCall{{id: id, name: item.Get("name"), arguments: arguments}}}
	}
	switch item.Get("type").Str() {
	case "", "message":
		m := c.openAIMessage(item, c.responsePart)
		if item.Get("role").Str() == roleDeveloper {
			m.role, m.content = roleSystem, labelDeveloper(m.content)
		}
		return m, true
	case "function_call":
		arguments := item.Get("arguments")
		if arguments.Kind != pyjson.Object && strings.TrimSpace(arguments.Str()) == "" {
			arguments = pyjson.NewObject()
		}
		return call(arguments), true
	case "custom_tool_call":
		return call(pyjson.NewObject(pyjson.NewString(item.Get("input").Str()).Named("input"))), true
	case "function_call_output", "custom_tool_call_output":
		return message{role: roleTool, toolCallID: item.Get("call_id").Or(pyjson.Value{}), content: c.toolOutput(item.Get("output"))}, true
	case "reasoning":
		text := c.reasoningText(item, false)
		return message{role: roleAssistant, reasoning: pyjson.NewString(text)}, text != ""
	default:
		return message{role: roleUser, content: listOf([]part{c.unknownPart(item)})}, true
	}
}

func (c *chat) responsePart(v pyjson.Value) part {
	switch v.Get("type").Str() {
	case "input_text", "output_text":
		return textPart(v.Get("text").Str())
	case "input_image":
		return opaquePart(partImage, v)
	default:
		return c.openAIPart(v)
	}
}

func labelDeveloper(c content) content {
	const label = "Developer instructions:"
	if !c.isList {
		return content{text: label + "\n" + c.text}
	}
	i := slices.IndexFunc(c.parts, func(p part) bool { return p.kind == partText })
	if i < 0 {
		return listOf(slices.Insert(c.parts, 0, textPart(label)))
	}
	c.parts[i].text = label + "\n" + c.parts[i].text
	return c
}

// toolOutput is plain text, unless it holds images.
func (c *chat) toolOutput(output pyjson.Value) content {
	result := c.readContent(output, func(v pyjson.Value) part {
		if kind := v.Get("type").Str(); kind == "input_image" || kind == "image_url" {
			return opaquePart(partImage, v)
		}
		return textPart(v.Get("text").Str())
	})
	if result.isList && !slices.ContainsFunc(result.parts, func(p part) bool { return p.hash != 0 }) {
		return content{text: joinText(result.parts, "")}
	}
	return result
}

func (c *chat) reasoningText(item pyjson.Value, keepsEmptyLines bool) string {
	for _, key := range []string{"summary", "content"} {
		var texts []string
		for _, entry := range item.Get(key).Elements() {
			if text := entry.Get("text").Str(); text != "" || keepsEmptyLines {
				texts = append(texts, text)
			}
		}
		if text := strings.Join(texts, "\n"); text != "" {
			return text
		}
	}
	// SGLang's own blobs hold the text, compressed. It ignores anyone else's.
	if blob := item.Get("encrypted_content").Str(); strings.HasPrefix(blob, "sglang-reasoning-") {
		c.cannotRender("a reasoning item has only encrypted_content")
		return blob
	}
	return ""
}

// An assistantTurn merges consecutive assistant items into one message. It
// joins their texts once, at the end, so that a long run takes linear time.
type assistantTurn struct {
	merged          message
	texts, thoughts []string
	started         bool
	onlyThinking    bool
}

func (t *assistantTurn) takes(m message) bool {
	if !t.started || m.role != roleAssistant {
		return false
	}
	phase := t.merged.phase.Str()
	onlyCalls := m.hasCalls && m.phase.IsNone() && !m.content.isList && m.content.text == ""
	return phase == m.phase.Str() || t.onlyThinking || phase == "commentary" && onlyCalls
}

func (t *assistantTurn) add(m message) {
	if !t.started {
		*t = assistantTurn{started: true, onlyThinking: true, merged: m}
		t.merged.content, t.merged.calls = content{}, nil
	}
	t.onlyThinking = t.onlyThinking && m.reasoning.Truthy() && !m.hasCalls && m.phase.IsNone() && !m.content.isList && m.content.text == ""
	t.merged.phase = m.phase.Or(t.merged.phase)
	t.merged.calls = append(t.merged.calls, m.calls...)
	t.merged.hasCalls = t.merged.hasCalls || len(m.calls) > 0
	if thought := m.reasoning.Str(); thought != "" {
		t.thoughts = append(t.thoughts, thought)
	}

	// Plain texts make one text until a list comes. From then on each is a part.
	merged := &t.merged.content
	switch {
	case m.content.isList:
		if len(t.texts) > 0 {
			merged.parts, t.texts = []part{textPart(strings.Join(t.texts, "\n\n"))}, nil
		}
		*merged = listOf(append(merged.parts, m.content.parts...))
	case m.content.text == "":
	case merged.isList:
		merged.parts = append(merged.parts, textPart(m.content.text))
	default:
		t.texts = append(t.texts, m.content.text)
	}
}

// flush appends the merged message, if there is one, and starts afresh.
func (t *assistantTurn) flush(messages []message) []message {
	if !t.started {
		return messages
	}
	t.started = false
	t.merged.content.text = strings.Join(t.texts, "\n\n")
	if len(t.thoughts) > 0 {
		t.merged.reasoning = pyjson.NewString(strings.Join(t.thoughts, "\n"))
	}
	return append(messages, t.merged)
}

// gatherSystemMessages makes one leading message of them all.
func (c *chat) gatherSystemMessages() {
	var texts []part
	c.messages = slices.DeleteFunc(c.messages, func(m message) bool {
		if m.role != roleSystem {
			return false
		}
		texts = append(texts, m.content.parts...)
		if !m.content.isList {
			texts = append(texts, textPart(m.content.text))
		}
		return true
	})
	if len(texts) > 0 {
		c.messages = slices.Insert(c.messages, 0, message{role: roleSystem, content: content{text: joinText(texts, "\n\n")}})
	}
}

func (c *chat) addResponseTools(tools []pyjson.Value, choice pyjson.Value) {
	for _, tool := range tools {
		description, parameters := tool.Get("description"), tool.Get("parameters")
		switch tool.Get("type").Str() {
		case "function":
		case "custom":
			description, parameters = describeCustomTool(tool, "The payload must conform to this "), customToolParameters
		default:
			continue // built-in tools stay out of the prompt
		}
		c.tools = append(c.tools, pyjson.NewObject(pyjson.NewObject(
			tool.Get("name"),
			description.Or(null).Named("description"),
			parameters.Or(null).Named("parameters"),
			pyjson.NewBool(isTrue(tool.Get("strict"))).Named("strict"),
		).Named("function")))
	}

	name := choice.Get("name").Or(choice.Get("function").Get("name")).Str()
	if kind := choice.Get("type").Str(); name != "" && (kind == "function" || kind == "custom") {
		c.keepTool(name)
	} else if choice.Str() == "none" {
		c.tools = nil
	}
}

// A custom tool takes free text. SGLang shows it to the model as a function
// with these parameters, word for word.
var customToolParameters, _ = new(pyjson.Parser).Parse(`{
	"type": "object",
	"properties": {"input": {"type": "string", "description": "The freeform text payload for this tool."}},
	"required": ["input"],
	"additionalProperties": false
}`)

func describeCustomTool(tool pyjson.Value, beforeGrammar string) pyjson.Value {
	var texts []string
	if description := tool.Get("description").Str(); description != "" {
		texts = append(texts, description)
	}
	if format := tool.Get("format"); format.Get("type").Str() == "grammar" {
		syntax := format.Get("syntax").Or(pyjson.NewString("lark")).Str()
		texts = append(texts, beforeGrammar+syntax+" grammar:\n"+format.Get("definition").Str())
	}
	if len(texts) == 0 {
		return pyjson.Value{}
	}
	return pyjson.NewString(strings.Join(texts, "\n\n"))
}
