package prompt

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A harmonyWriter writes gpt-oss's format, as the library openai-harmony does.
type harmonyWriter struct{ *pieceWriter }

var harmonyEfforts = map[string]string{"minimal": "low", "low": "low", "high": "high", "xhigh": "high", "max": "high"}

// tokenizeHarmony is for SGLang's /v1/responses. It takes the items as they came, since they do not become a chat first.
func (w *workspace) tokenizeHarmony(e *Encoder, c *chat) error {
	h, body := harmonyWriter{w.newPieceWriter(e, chattemplate.OlderSerde)}, &w.parsed
	functions := slices.DeleteFunc(slices.Clone(body[fieldTools].Elements()), func(tool pyjson.Value) bool { return tool.Get("type").Str() != "function" })
	h.system(body[fieldReasoning].Get("effort").Str(), len(functions) > 0)
	h.developer(body[fieldInstructions], functions)
	if input := body[fieldInput]; input.Kind == pyjson.String {
		h.message(roleUser, "", input.Text)
	}
	h.items(body[fieldInput].Elements(), c)
	return h.cue()
}

func (h harmonyWriter) system(effort string, hasFunctions bool) {
	h.open(roleSystem, "")
	h.text("You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\nCurrent date: ", time.Now().Format(time.DateOnly),
		"\n\nReasoning: ", cmp.Or(harmonyEfforts[effort], "medium"), "\n\n# Valid channels: analysis, commentary, final. Channel must be included for every message.")
	if hasFunctions {
		h.text("\nCalls to these tools must go to the commentary channel: 'functions'.")
	}
	h.token("<|end|>")
}

func (h harmonyWriter) developer(instructions pyjson.Value, functions []pyjson.Value) {
	h.open(roleDeveloper, "")
	if !instructions.IsNone() {
		if h.text("# Instructions\n\n", instructions.Str()); len(functions) > 0 {
			h.text("\n\n")
		}
	}
	h.functions(functions)
	h.token("<|end|>")
}

func (h harmonyWriter) open(author, channel string) {
	h.token("<|start|>")
	if h.text(author); channel != "" {
		h.token("<|channel|>")
		h.text(channel)
	}
	h.token("<|message|>")
}

// message tokenizes each text apart.
func (h harmonyWriter) message(author, channel string, texts ...string) {
	h.open(author, channel)
	for _, text := range texts {
		h.text(text)
		h.cut()
	}
	h.token("<|end|>")
}

// call takes arguments as text, or as JSON to be written in the given style.
func (h harmonyWriter) call(name string, arguments pyjson.Value, style chattemplate.JSONStyle) {
	h.open("assistant to=functions."+name, "commentary json")
	if arguments.Kind == pyjson.Object {
		h.jsonIn(style, arguments)
	} else {
		h.text(arguments.Str())
	}
	h.token("<|call|>")
}

// cue ends the prompt.
func (h harmonyWriter) cue() error {
	h.token("<|start|>")
	h.text(roleAssistant)
	return h.finish()
}

func harmonyChannel(item pyjson.Value) (channel string, isAssistants bool) {
	switch kind, phase := item.Get("type").Str(), item.Get("phase"); {
	case kind == "reasoning":
		return "analysis", true
	case kind == "function_call" || kind == "custom_tool_call":
		return "commentary", true
	case item.Get("role").Str() != roleAssistant:
		return "", false
	case phase.IsNone():
		return "", true
	case phase.Str() == "final_answer":
		return "final", true
	}
	return "commentary", true
}

func (h harmonyWriter) items(items []pyjson.Value, c *chat) {
	// If the last answer is final, the reasoning before the first such answer is dropped.
	firstFinal, endsFinal := -1, false
	for i, item := range items {
		if channel, isAssistants := harmonyChannel(item); isAssistants {
			if endsFinal = channel == "final"; endsFinal && firstFinal < 0 {
				firstFinal = i
			}
		}
	}
	names := map[string]string{} // of the calls, by id
	for i, item := range items {
		name, arguments := item.Get("name").Str(), item.Get("arguments")
		switch item.Get("type").Str() {
		case "reasoning":
			if !endsFinal || i > firstFinal {
				h.message(roleAssistant, "analysis", c.reasoningText(item, true))
			}
		case "function_call":
			if names[item.Get("call_id").Str()] = name; !arguments.Truthy() {
				arguments = pyjson.NewObject()
			}
			h.call(name, arguments, chattemplate.CompactSerde)
		case "custom_tool_call":
			names[item.Get("call_id").Str()] = name
			h.call(name, pyjson.NewObject(pyjson.NewString(item.Get("input").Str()).Named("input")), chattemplate.Python)
		case "function_call_output", "custom_tool_call_output":
			h.message("functions."+names[item.Get("call_id").Str()], "", strings.Join(itemTexts(item.Get("output")), ""))
		default:
			role, texts := item.Get("role").Str(), itemTexts(item.Get("content"))
			if role == roleSystem {
				if role = roleDeveloper; len(texts) > 0 {
					texts[0] = "Instructions:\n" + texts[0]
				}
			}
			channel, _ := harmonyChannel(item)
			h.message(role, channel, texts...)
		}
	}
}

func itemTexts(content pyjson.Value) (texts []string) {
	if content.Kind == pyjson.String {
		return []string{content.Text}
	}
	for _, part := range content.Elements() {
		if text := part.Get("text"); text.Kind == pyjson.String {
			texts = append(texts, text.Text)
		}
	}
	return texts
}

func (h harmonyWriter) functions(functions []pyjson.Value) {
	if len(functions) == 0 {
		return
	}
	h.text("# Tools\n\n## functions\n\nnamespace functions {\n\n")
	for _, function := range functions {
		for line := range strings.Lines(function.Get("description").Str()) {
			if rest, ended := strings.CutSuffix(line, "\n"); ended {
				line = strings.TrimSuffix(rest, "\r")
			}
			h.text("// ", line, "\n")
		}
		h.text("type ", function.Get("name").Str(), " = (")
		if parameters := function.Get("parameters"); !parameters.IsNone() {
			h.text("_: ")
			h.typeScript(parameters, "")
		}
		h.text(") => any;\n\n")
	}
	h.text("} // namespace functions")
}
