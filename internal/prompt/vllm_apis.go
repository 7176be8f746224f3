package prompt

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// noContent is a null content, which a template that takes parts gets as an empty list.
var noContent = listOf(nil)

func (w *workspace) newVLLMChat(d dialect, messages int) *chat {
	return &chat{
		traits: d.traits, messages: w.roomForMessages(messages), kwargs: w.parsed[fieldTemplateKwargs],
		harmony: d.harmony, asSent: d.harmony || d.format == mistral,
	}
}

// addSystem takes a system prompt that the worker has made of other fields.
func (c *chat) addSystem(text string) {
	c.addVLLMMessage(pyjson.NewObject(pyjson.NewString(roleSystem).Named("role"), pyjson.NewString(text).Named("content")))
}

// vllmChat reads a body of /v1/chat/completions, as vLLM does.
func (w *workspace) vllmChat(d dialect) (*chat, error) {
	body, err := w.trees(fieldMessages, fieldTools, fieldTemplateKwargs, fieldDocuments)
	if err != nil {
		return nil, err
	}
	cue, cueIsSet := asBool(w.scalar(fieldAddGenerationPrompt))
	c := w.newVLLMChat(d, len(body[fieldMessages].Elements()))
	c.tools, c.effort, c.omitsCue = body[fieldTools].Elements(), w.scalar(fieldReasoningEffort), cueIsSet && !cue
	c.continueFinal, c.addsSpecialTokens = isTrue(w.scalar(fieldContinueFinalMessage)), isTrue(w.scalar(fieldAddSpecialTokens))
	if documents := body[fieldDocuments]; !documents.IsNone() {
		c.kwargs = c.kwargs.With("documents", documents)
	}
	for _, name := range []field{fieldChatTemplate, fieldTruncatePrompt} {
		if w.fields.has(name) {
			c.cannotRender("%s is not supported", name)
		}
	}
	for _, m := range body[fieldMessages].Elements() {
		c.addVLLMMessage(m)
	}
	return c, nil
}

func (c *chat) addVLLMMessage(v pyjson.Value) {
	m := message{role: v.Get("role").Str(), content: c.vllmContentOf(v.Get("content"))}
	if name := v.Get("name"); name.Kind == pyjson.String {
		m.name = name
	}
	switch m.role {
	case roleAssistant:
		m.reasoning = v.Get("reasoning").Or(v.Get("reasoning_content")).Or(pyjson.Value{})
		if refusal := v.Get("refusal").Str(); refusal != "" && !c.asSent && !v.Get("content").Truthy() {
			m.content = content{text: refusal}
		}
		for _, call := range v.Get("tool_calls").Elements() {
			function := call.Get("function")
			m.calls = append(m.calls, toolCall{id: call.Get("id"), name: function.Get("name"), arguments: function.Get("arguments")})
		}
	case roleTool:
		m.toolCallID = v.Get("tool_call_id")
	case roleDeveloper:
		m.tools = v.Get("tools")
	case roleSystem:
		if !c.asSent {
			m.content = withoutBillingLines(m.content)
		}
	}
	c.messages = append(c.messages, m)
}

func (c *chat) vllmContentOf(v pyjson.Value) content {
	if v.IsNone() {
		return noContent
	}
	return c.readContent(v, func(v pyjson.Value) part {
		switch kind := v.Get("type").Str(); {
		case v.Kind == pyjson.String:
			return textPart(v.Text)
		case kind == "thinking" && !c.asSent, kind == "refusal":
			return textPart(v.Get(kind).Str())
		}
		return c.responsePart(v)
	})
}

// vllmMessages reads a body of /v1/messages, as vLLM does.
func (w *workspace) vllmMessages(d dialect) (*chat, error) {
	body, err := w.trees(fieldMessages, fieldSystem, fieldTools, fieldTemplateKwargs, fieldThinking, fieldOutputConfig)
	if err != nil {
		return nil, err
	}
	turns := body[fieldMessages].Elements()
	c := w.newVLLMChat(d, len(turns)+1)
	c.converted = true

	// The worker skips a block that starts with the billing line, whatever follows that.
	texts := func(blocks pyjson.Value) []string {
		return slices.DeleteFunc(append(blockTexts(blocks, "text"), blocks.Str()), func(text string) bool { return text == "" || isBillingLine(text) })
	}
	addSystem := func(texts []string) {
		if len(texts) > 0 {
			c.addSystem(strings.Join(texts, ""))
		}
	}
	system := texts(body[fieldSystem])
	if text := body[fieldSystem].Str(); text != "" {
		system = []string{text}
	}
	for _, turn := range turns {
		if !d.inlineSystem && turn.Get("role").Str() == roleSystem {
			system = append(system, texts(turn.Get("content"))...)
		}
	}
	addSystem(system)
	for _, turn := range turns {
		blocks := turn.Get("content")
		if slices.ContainsFunc(blocks.Elements(), func(block pyjson.Value) bool { return !block.Get("tool").IsNone() }) {
			c.cannotRender("tools that are added or removed in mid-chat are not supported")
		}
		if role := turn.Get("role").Str(); role != roleSystem {
			c.addVLLMTurn(role, blocks)
		} else if d.inlineSystem {
			addSystem(texts(blocks))
		}
	}

	for _, tool := range body[fieldTools].Elements() {
		c.addFunction(tool, tool.Get("description"), tool.Get("input_schema").WithDefault("type", pyjson.NewString("object")))
	}
	c.effort = body[fieldOutputConfig].Get("effort")
	if mode := body[fieldThinking].Get("type").Str(); mode == "disabled" || mode == "between_tools" {
		c.effort = pyjson.NewString(cmp.Or(d.effortWithoutThinking, "none")).Named("effort")
	}
	return c, nil
}

func (c *chat) addFunction(tool, description, parameters pyjson.Value) {
	function := pyjson.NewObject(tool.Get("name"), description.Named("description"), parameters.Named("parameters"), tool.Get("strict"), tool.Get("defer_loading"))
	c.tools = append(c.tools, pyjson.NewObject(function.Named("function")))
}

// addVLLMTurn puts a turn's tool results before the rest of it.
func (c *chat) addVLLMTurn(role string, blocks pyjson.Value) {
	if blocks.Kind != pyjson.Array {
		c.messages = append(c.messages, message{role: role, content: c.readContent(blocks, c.unknownPart)})
		return
	}
	m := message{role: role}
	var parts []part
	var thoughts []string
	for _, block := range blocks.Items {
		switch kind := block.Get("type").Str(); {
		case kind == "text" || kind == "image":
			parts = appendResultPart(parts, block)
		case kind == "thinking" && role == roleAssistant:
			thoughts = append(thoughts, block.Get("thinking").Str())
		case kind == "tool_use" && role == roleAssistant:
			m.calls = append(m.calls, toolCall{id: block.Get("id"), name: block.Get("name"), arguments: block.Get("input").Or(pyjson.NewObject())})
		case kind == "tool_result" && role == roleUser:
			c.addVLLMResult(block)
		case kind != "redacted_thinking" && kind != "tool_reference":
			parts = append(parts, c.unknownPart(block))
		}
	}
	if thoughts != nil {
		m.reasoning = pyjson.NewString(strings.Join(thoughts, ""))
	}
	if m.content = compact(parts); len(parts) > 0 || role != roleUser {
		c.messages = append(c.messages, m)
	}
}

// addVLLMResult gives a result's images a message of the user's.
func (c *chat) addVLLMResult(block pyjson.Value) {
	result := block.Get("content")
	var references, images []part
	var texts []string
	for _, item := range result.Elements() {
		switch item.Get("type").Str() {
		case "text":
			texts = append(texts, item.Get("text").Str())
		case "image":
			images = appendResultPart(images, item)
		case "tool_reference":
			references = appendResultPart(references, item)
		}
	}
	text := cmp.Or(result.Str(), strings.Join(texts, "\n"))
	if text != "" || references == nil {
		references = append(references, textPart(text))
	}
	c.messages = append(c.messages, message{role: roleTool, toolCallID: pyjson.NewString(block.Get("tool_use_id").Str()), content: compact(references)})
	if images != nil {
		c.messages = append(c.messages, message{role: roleUser, content: listOf(images)})
	}
}

// vllmResponses reads a body of /v1/responses, as vLLM does.
func (w *workspace) vllmResponses(d dialect) (*chat, error) {
	body, err := w.trees(fieldInput, fieldInstructions, fieldTools, fieldTemplateKwargs, fieldReasoning)
	if err != nil {
		return nil, err
	}
	items := body[fieldInput].Elements()
	c := w.newVLLMChat(d, len(items)+2)
	c.converted, c.effort = true, body[fieldReasoning].Get("effort")
	c.addsSpecialTokens = true // even if that doubles the BOS
	addItem := c.addVLLMItem
	if c.harmony {
		addItem = c.addHarmonyItem
	}
	w.noteHistory(c)
	if instructions := body[fieldInstructions]; instructions.Truthy() || c.harmony && !instructions.IsNone() {
		c.addSystem(instructions.Str())
	}
	if text := body[fieldInput]; text.Kind == pyjson.String {
		c.messages = append(c.messages, message{role: roleUser, content: content{text: text.Text}})
	}
	for _, item := range items {
		addItem(item)
		kind, status := item.Get("type").Str(), item.Get("status").Str()
		c.continueFinal = (kind == "" || kind == "message" || kind == "reasoning") && (status == "in_progress" || status == "incomplete")
	}
	c.omitsCue = c.continueFinal

	for _, tool := range body[fieldTools].Elements() {
		switch kind := tool.Get("type").Str(); kind {
		case "function":
			c.addFunction(tool, tool.Get("description"), tool.Get("parameters"))
		case "custom":
			c.addFunction(tool, describeCustomTool(tool, "The `input` argument must match this "), vllmCustomParameters)
		case "namespace", "tool_search":
			c.cannotRender("tools of type %s are not supported", kind)
		}
	}
	return c, nil
}

// vllmCustomParameters is like customToolParameters.
var vllmCustomParameters, _ = new(pyjson.Parser).Parse(`{
	"type": "object",
	"properties": {"input": {"type": "string", "description": "The text payload for this tool."}},
	"required": ["input"],
	"additionalProperties": false
}`)

func (c *chat) addVLLMItem(item pyjson.Value) {
	// answer returns the last message, if it is the assistant's and has room for the item. Or else it adds one.
	answer := func(hasRoom func(*message) bool) *message {
		if n := len(c.messages); n == 0 || c.messages[n-1].role != roleAssistant || !hasRoom(&c.messages[n-1]) {
			c.messages = append(c.messages, message{role: roleAssistant, content: noContent})
		}
		return &c.messages[len(c.messages)-1]
	}
	firstText := func(list pyjson.Value) string {
		if len(list.Elements()) == 0 {
			return list.Str()
		}
		return list.Items[0].Get("text").Str()
	}
	switch kind := cmp.Or(item.Get("type").Str(), "message"); {
	case kind == "function_call" || kind == "custom_tool_call":
		call := toolCall{id: item.Get("call_id"), name: item.Get("name"), arguments: item.Get("arguments"), nameFirst: true}
		if kind == "custom_tool_call" {
			call.arguments = pyjson.NewObject(pyjson.NewString(item.Get("input").Str()).Named("input"))
		}
		m := answer(func(*message) bool { return true })
		m.calls = append(m.calls, call)
	case kind == "function_call_output" || kind == "custom_tool_call_output":
		output := c.vllmContentOf(item.Get("output"))
		if c.asSent && output.isList && kind == "custom_tool_call_output" {
			output = noContent // the worker can read this list only once, and has
		}
		c.messages = append(c.messages, message{role: roleTool, toolCallID: item.Get("call_id"), content: output})
	case kind == "reasoning":
		thought := item.Get("content")
		if !thought.Truthy() {
			thought = item.Get("summary")
		}
		answer(func(m *message) bool { return m.reasoning.IsNone() }).reasoning = pyjson.NewString(firstText(thought))
	case kind != "message":
		c.messages = append(c.messages, message{role: roleUser, content: listOf([]part{c.unknownPart(item)})})
	case item.Get("role").Str() == roleAssistant:
		answer(func(m *message) bool { return m.content.isList }).content = content{text: firstText(item.Get("content"))}
	default:
		c.addVLLMMessage(item)
	}
}
