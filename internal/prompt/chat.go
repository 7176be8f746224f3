package prompt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// A chat is a conversation in the form that an engine brings all three chat APIs to.
type chat struct {
	traits   traits.Rendering
	messages []message
	// tools are those that the template is shown, in OpenAI's shape.
	tools []pyjson.Value
	// allTools is nil unless tool_choice has narrowed tools.
	allTools []pyjson.Value
	// checksSchemas says that the worker repairs the tools' schemas first.
	checksSchemas bool
	kwargs        pyjson.Value // chat_template_kwargs
	effort        pyjson.Value // reasoning_effort

	converted        bool // from another API than chat completions
	harmony          bool // for gpt-oss, without its template
	continueFinal    bool // the model goes on with the last message
	continuesHistory bool // earlier turns are stored on the worker
	// Only vLLM's chats can leave out the cue for an answer, or be tokenized as raw text is.
	omitsCue, addsSpecialTokens bool
	// asSent says that vLLM hands the messages to a library, and leaves their texts alone.
	asSent bool

	// inexact is the first reason why the worker's rendering cannot be predicted.
	inexact error
}

func (c *chat) cannotRender(format string, args ...any) {
	if c.inexact == nil {
		c.inexact = fmt.Errorf(format, args...)
	}
}

const (
	roleSystem    = "system"
	roleDeveloper = "developer"
	roleUser      = "user"
	roleAssistant = "assistant"
	roleTool      = "tool"
)

type message struct {
	role    string
	content content
	calls   []toolCall

	// These are absent unless the client sent them.
	toolCallID, name, phase, reasoning, tools, prefix pyjson.Value

	hasCalls bool // calls was sent, perhaps empty
}

// thoughts returns a message's reasoning, which may have come as parts.
func (m *message) thoughts() pyjson.Value { return m.reasoning.Or(thinkingText(m.content.parts)) }

// content is plain text, or a list of parts.
type content struct {
	text    string
	parts   []part
	isList  bool
	isFinal bool // text stays text, even for a template that takes parts
}

func listOf(parts []part) content { return content{parts: parts, isList: true} }

// compact is like listOf, but a lone text part becomes plain text.
func compact(parts []part) content {
	if len(parts) == 1 && parts[0].kind == partText {
		return content{text: parts[0].text}
	}
	return listOf(parts)
}

// partKind is spelled as templates see it.
type partKind string

const (
	partText      partKind = "text"
	partThinking  partKind = "thinking"
	partReference partKind = "tool_reference"
	partImage     partKind = "image"
	partVideo     partKind = "video"
	partAudio     partKind = "audio"
	partUnknown   partKind = "unknown"
)

type part struct {
	kind partKind
	text string // or the name of the tool referred to
	hash uint64 // of a medium or an unknown part, otherwise 0
}

func textPart(text string) part { return part{kind: partText, text: text} }

func opaquePart(kind partKind, v pyjson.Value) part { return part{kind: kind, hash: hashValue(v)} }

// unknownPart keeps a shape that this package does not know as a hash.
func (c *chat) unknownPart(v pyjson.Value) part {
	c.cannotRender("unknown content of type %.40q", v.Get("type").Str())
	return opaquePart(partUnknown, v)
}

// partTexts returns the texts of the parts of one kind.
func partTexts(parts []part, kind partKind) (texts []string) {
	for _, p := range parts {
		if p.kind == kind {
			texts = append(texts, p.text)
		}
	}
	return texts
}

func joinText(parts []part, separator string) string {
	return strings.Join(partTexts(parts, partText), separator)
}

type toolCall struct {
	id, index, name, arguments pyjson.Value
	nameFirst                  bool // vLLM puts the name before the arguments only on /v1/responses
}

// media returns the hashes of the chat's media, in order.
func (c *chat) media() []uint64 {
	var hashes []uint64
	for i := range c.messages {
		for _, p := range c.messages[i].content.parts {
			if p.hash != 0 {
				hashes = append(hashes, p.hash)
			}
		}
	}
	return hashes
}

func (c *chat) quotesAnswer() bool {
	earlier := c.messages[:len(c.messages)-1]
	return slices.ContainsFunc(earlier, func(m message) bool { return m.role == roleAssistant })
}

// keepTool narrows the tools to the one that tool_choice names.
func (c *chat) keepTool(name string) {
	c.allTools = c.tools
	c.tools = slices.DeleteFunc(slices.Clone(c.tools), func(tool pyjson.Value) bool {
		return tool.Get("function").Get("name").Str() != name
	})
}

// defaultThinking sets both spellings of the templates' switch, unless the client did.
func (c *chat) defaultThinking(on bool) {
	c.kwargs = c.kwargs.WithDefault("thinking", pyjson.NewBool(on)).WithDefault("enable_thinking", pyjson.NewBool(on))
}

// setEffort takes a reasoning_effort, which also switches thinking on or off.
func (c *chat) setEffort(effort pyjson.Value) {
	c.effort = normalEffort(effort)
	if c.effort.Str() == "none" {
		c.defaultThinking(false)
	} else if !c.effort.IsNone() && !c.traits.EffortLeavesThinking {
		c.defaultThinking(true)
	}
}

// normalEffort resolves an alias, and makes a float of a number.
func normalEffort(effort pyjson.Value) pyjson.Value {
	switch {
	case effort.Str() == "off":
		return pyjson.NewString("none")
	case effort.Kind == pyjson.Number && !strings.ContainsAny(effort.Text, ".eE"):
		effort.Text += ".0"
	}
	return effort
}

// A message takes far more memory than the two bytes of JSON that can stand
// for one. A million tokens of an agent's work are a few thousand messages.
const maxListItems = 20_000

var errTooManyItems = fmt.Errorf("more than %d items", maxListItems)

// trees parses several fields, and takes the memory to make a chat of them. The result is the workspace's.
func (w *workspace) trees(names ...field) (*[maxFields]pyjson.Value, error) {
	for _, name := range names {
		v, err := w.tree(name)
		if err != nil {
			return nil, err
		}
		if len(v.Elements()) > maxListItems {
			return nil, fmt.Errorf("%s: %w", name, errTooManyItems)
		}
		if !v.IsNone() {
			w.parsed[name] = v
			w.weight.addField(&w.parsed[name])
		}
	}
	return &w.parsed, w.parser.Take(w.weight.bytes())
}
