package prompt

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A harmonyWriter writes a body of /v1/responses for gpt-oss, as SGLang does with the library openai-harmony.
type harmonyWriter struct{ *pieceWriter }

var harmonyEfforts = map[string]string{"minimal": "low", "low": "low", "high": "high", "xhigh": "high", "max": "high"}

// tokenizeHarmony takes the items as they came, since they do not become a chat first.
func (w *workspace) tokenizeHarmony(e *Encoder, c *chat) error {
	h, body := harmonyWriter{w.newPieceWriter(e, chattemplate.CompactSerde)}, &w.parsed
	functions := slices.DeleteFunc(slices.Clone(body[fieldTools].Elements()), func(tool pyjson.Value) bool { return tool.Get("type").Str() != "function" })
	effort, known := harmonyEfforts[body[fieldReasoning].Get("effort").Str()]
	if !known {
		effort = "medium"
	}
	h.open(roleSystem, "")
	h.text("You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\nCurrent date: ", time.Now().Format(time.DateOnly),
		"\n\nReasoning: ", effort, "\n\n# Valid channels: analysis, commentary, final. Channel must be included for every message.")
	if len(functions) > 0 {
		h.text("\nCalls to these tools must go to the commentary channel: 'functions'.")
	}
	h.token("<|end|>")

	h.open(roleDeveloper, "")
	if instructions := body[fieldInstructions]; !instructions.IsNone() {
		if h.text("# Instructions\n\n", instructions.Str()); len(functions) > 0 {
			h.text("\n\n")
		}
	}
	h.functions(functions)
	h.token("<|end|>")

	if input := body[fieldInput]; input.Kind == pyjson.String {
		h.message(pyjson.NewObject(pyjson.NewString(roleUser).Named("role"), input.Named("content")))
	}
	h.items(body[fieldInput].Elements(), c)
	h.token("<|start|>")
	h.text(roleAssistant)
	return h.finish()
}

func (h harmonyWriter) open(author, channel string) {
	h.token("<|start|>")
	if h.text(author); channel != "" {
		h.token("<|channel|>")
		h.text(channel)
	}
	h.token("<|message|>")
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
		switch kind := item.Get("type").Str(); kind {
		case "reasoning":
			if !endsFinal || i > firstFinal {
				h.open(roleAssistant, "analysis")
				h.text(c.reasoningText(item, true))
				h.token("<|end|>")
			}
		case "function_call", "custom_tool_call":
			names[item.Get("call_id").Str()] = item.Get("name").Str()
			h.call(item, kind)
		case "function_call_output", "custom_tool_call_output":
			h.open("functions."+names[item.Get("call_id").Str()], "")
			h.text(item.Get("output").Str())
			for _, part := range item.Get("output").Elements() {
				h.text(part.Get("text").Str())
			}
			h.token("<|end|>")
		default:
			h.message(item)
		}
	}
}

func (h harmonyWriter) call(item pyjson.Value, kind string) {
	h.token("<|start|>")
	h.text(roleAssistant)
	h.cut()
	h.text(" to=functions.", item.Get("name").Str())
	h.markup("<|channel|>commentary json<|message|>", "<|channel|>", "<|message|>")
	switch arguments := item.Get("arguments"); {
	case kind == "custom_tool_call":
		h.text(`{"input": `)
		h.json(pyjson.NewString(item.Get("input").Str()))
		h.text("}")
	case !arguments.Truthy():
		h.text("{}")
	case arguments.Kind == pyjson.String:
		h.text(arguments.Text)
	default:
		h.json(arguments)
	}
	h.token("<|call|>")
}

func (h harmonyWriter) message(item pyjson.Value) {
	role, label, content := item.Get("role").Str(), "", item.Get("content")
	if role == roleSystem {
		role, label = roleDeveloper, "Instructions:\n"
	} else if role == "" {
		h.fail(errors.New("an item has no role"))
	}
	channel, _ := harmonyChannel(item)
	if h.open(role, channel); content.Kind == pyjson.String {
		h.text(label, content.Text)
	}
	for _, part := range content.Elements() {
		if strings.HasSuffix(part.Get("type").Str(), "text") {
			h.text(label, part.Get("text").Str())
			h.cut()
			label = ""
		}
	}
	h.token("<|end|>")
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
