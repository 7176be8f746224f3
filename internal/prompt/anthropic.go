package prompt

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// anthropicChat reads a body of /v1/messages.
func (w *workspace) anthropicChat(d dialect) (*chat, error) {
	body, err := w.trees(fieldMessages, fieldSystem, fieldTools, fieldToolChoice, fieldThinking, fieldOutputConfig)
	if err != nil {
		return nil, err
	}
	c := &chat{traits: d.traits, converted: true, checksSchemas: true}
	turns := withoutClearedTurns(body[fieldMessages].Elements())
	c.messages = w.roomForMessages(len(turns) + 1)

	system := blockTexts(body[fieldSystem], "text")
	if text := body[fieldSystem].Str(); chattemplate.Strip(text) != "" {
		system = []string{text}
	}
	for ; !d.inlineSystem && len(turns) > 0 && turns[0].Get("role").Str() == roleSystem; turns = turns[1:] {
		system = append(system, systemTexts(turns[0])...)
	}
	if len(system) > 0 {
		c.messages = append(c.messages, message{role: roleSystem, content: content{text: strings.Join(system, "\n")}})
	}

	var notes []string
	for _, turn := range turns {
		if turn.Get("role").Str() != roleSystem || d.inlineSystem {
			c.attachNotes(notes)
			notes = nil
			c.addAnthropicTurn(turn, d)
		} else if texts := systemTexts(turn); len(texts) > 0 {
			notes = append(notes, "<system>"+strings.Join(texts, "\n")+"</system>")
		}
	}
	c.attachNotes(notes)

	c.addAnthropicTools(body[fieldTools].Elements(), body[fieldToolChoice])
	if thinking := body[fieldThinking]; !thinking.IsNone() {
		d.thinkingSwitch.set(c, thinking.Get("type").Str() != "disabled")
	}
	c.effort = body[fieldOutputConfig].Get("effort").Or(c.effort)
	if c.effort.Str() == "xhigh" {
		c.effort = pyjson.NewString("max")
	}
	return c, nil
}

// withoutClearedTurns drops the system turns that last only until the next user turn.
func withoutClearedTurns(turns []pyjson.Value) []pyjson.Value {
	kept := make([]pyjson.Value, 0, len(turns))
	userFollows := false
	for _, turn := range slices.Backward(turns) {
		if !userFollows || turn.Get("clear_at").Str() != "next_user_message" {
			kept = append(kept, turn)
		}
		userFollows = userFollows || turn.Get("role").Str() == roleUser
	}
	slices.Reverse(kept)
	return kept
}

// blockTexts returns the texts that are not empty, from the blocks of one type.
// A block's text is the member that is named as its type is.
func blockTexts(blocks pyjson.Value, kind string) (texts []string) {
	for _, block := range blocks.Elements() {
		if text := block.Get(kind).Str(); text != "" && block.Get("type").Str() == kind {
			texts = append(texts, text)
		}
	}
	return texts
}

func systemTexts(turn pyjson.Value) []string {
	texts := append(blockTexts(turn.Get("content"), "text"), turn.Get("content").Str())
	for i := range texts {
		texts[i] = chattemplate.Strip(texts[i])
	}
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

// attachNotes passes on system turns that the template would not show in mid-chat.
func (c *chat) attachNotes(notes []string) {
	if len(notes) == 0 {
		return
	}
	if n := len(c.messages); n == 0 || c.messages[n-1].role != roleUser && c.messages[n-1].role != roleTool {
		c.messages = append(c.messages, message{role: roleUser})
	}
	last := &c.messages[len(c.messages)-1].content
	if last.isList {
		for _, note := range notes {
			last.parts = append(last.parts, textPart(note))
		}
		return
	}
	if last.text != "" {
		notes = slices.Insert(notes, 0, last.text)
	}
	last.text = strings.Join(notes, "\n\n")
}

func (c *chat) addAnthropicTurn(turn pyjson.Value, d dialect) {
	m := message{role: turn.Get("role").Str()}
	if m.role != roleUser && m.role != roleAssistant && m.role != roleSystem {
		c.cannotRender("unknown role %.40q", m.role)
	}
	blocks := turn.Get("content")
	if blocks.Kind != pyjson.Array {
		m.content = c.readContent(blocks, c.unknownPart)
		c.messages = append(c.messages, m)
		return
	}

	var parts []part
	if m.role == roleAssistant {
		m.reasoning, parts = c.earlierThinking(blocks, d)
	}
	for _, block := range blocks.Items {
		switch block.Get("type").Str() {
		case "text":
			parts = append(parts, textPart(block.Get("text").Str()))
		case "image", "search_result":
			parts = appendResultPart(parts, block)
		case "tool_use":
			arguments := block.Get("input").Or(pyjson.NewObject())
			m.calls = append(m.calls, toolCall{id: block.Get("id"), name: block.Get("name"), arguments: arguments})
		case "tool_result":
			if m.role != roleUser {
				parts = append(parts, textPart("Tool result: "+joinText(resultParts(block), "\n")))
				continue
			}
			if len(parts) > 0 {
				c.messages = append(c.messages, message{role: roleUser, content: compact(parts)})
			}
			parts = nil
			c.addToolResult(block)
		case "thinking", "tool_reference":
		default:
			parts = append(parts, c.unknownPart(block))
		}
	}

	m.hasCalls = len(m.calls) > 0 && m.role != roleUser
	if len(parts) > 0 {
		m.content = compact(parts)
	} else if m.role == roleUser {
		return
	}
	c.messages = append(c.messages, m)
}

// earlierThinking returns an assistant's thinking blocks as reasoning_content
// or as a text part. A worker without a reasoning parser drops them.
func (c *chat) earlierThinking(blocks pyjson.Value, d dialect) (pyjson.Value, []part) {
	thoughts := blockTexts(blocks, "thinking")
	if len(thoughts) == 0 || d.reasoningParser == "" {
		return pyjson.Value{}, nil
	}
	text := strings.Join(thoughts, "\n")
	if d.readsReasoning {
		return pyjson.NewString(text), nil
	}
	parser, known := reasoningParsers[d.reasoningParser]
	if !known {
		c.cannotRender("thinking blocks under the reasoning parser %q", d.reasoningParser)
	}
	return pyjson.Value{}, []part{textPart(parser.start + text + "\n" + parser.end)}
}

// addToolResult gives each run of tool references, and of other parts, its own message.
func (c *chat) addToolResult(block pyjson.Value) {
	id := cmp.Or(block.Get("tool_use_id").Str(), block.Get("id").Str())
	parts := resultParts(block)
	if len(parts) == 0 {
		parts = []part{textPart("")}
	}
	for len(parts) > 0 {
		n := 1
		for n < len(parts) && (parts[n].kind == partReference) == (parts[0].kind == partReference) {
			n++
		}
		c.messages = append(c.messages, message{role: roleTool, toolCallID: pyjson.NewString(id), content: compact(parts[:n:n])})
		parts = parts[n:]
	}
}

func resultParts(block pyjson.Value) []part {
	result := block.Get("content")
	if result.Kind == pyjson.String {
		return []part{textPart(result.Text)}
	}
	var parts []part
	for _, item := range result.Elements() {
		parts = appendResultPart(parts, item)
	}
	return parts
}

// appendResultPart appends a block unless it is empty.
func appendResultPart(parts []part, block pyjson.Value) []part {
	var p part
	switch block.Get("type").Str() {
	case "text":
		p = textPart(block.Get("text").Str())
	case "search_result":
		p = textPart(searchResultText(block))
	case "tool_reference":
		p = part{kind: partReference, text: block.Get("tool_name").Or(block.Get("name")).Str()}
	case "image":
		if source := block.Get("source"); source.Get("data").Truthy() || source.Get("url").Truthy() {
			p = opaquePart(partImage, source)
		}
	}
	if p.text == "" && p.hash == 0 {
		return parts
	}
	return append(parts, p)
}

func searchResultText(block pyjson.Value) string {
	var lines []string
	add := func(label, text string) {
		if text != "" {
			lines = append(lines, label+text)
		}
	}
	source := block.Get("source")
	add("Title: ", block.Get("title").Str())
	add("Source: ", source.Get("url").Or(source.Get("text")).Or(source).Str())
	add("Content: ", strings.Join(blockTexts(block.Get("content"), "text"), "\n"))
	return strings.Join(lines, "\n")
}

// serverTools start the types of the tools that Anthropic runs itself, and SGLang skips.
var serverTools = []string{"web_search_", "computer_", "bash_", "text_editor_"}

func (c *chat) addAnthropicTools(tools []pyjson.Value, choice pyjson.Value) {
	for _, tool := range tools {
		kind := tool.Get("type").Str()
		if slices.ContainsFunc(serverTools, func(prefix string) bool { return strings.HasPrefix(kind, prefix) }) {
			continue
		}
		function := pyjson.NewObject(
			tool.Get("name"),
			tool.Get("description").Or(pyjson.Value{}),
			tool.Get("input_schema").WithDefault("type", pyjson.NewString("object")).Named("parameters"),
			pyjson.NewBool(isTrue(tool.Get("strict"))).Named("strict"),
		)
		c.tools = append(c.tools, pyjson.NewObject(function.Named("function"), tool.Get("defer_loading")))
	}
	switch choice.Get("type").Str() {
	case "none":
		c.tools = nil
	case "tool":
		c.keepTool(choice.Get("name").Str())
	}
}
