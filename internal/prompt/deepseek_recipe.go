package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// What DeepSeek V4 was trained to read for its efforts and response formats, byte for byte.
const (
	v4HighEffort = "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n" +
		"You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, " +
		"rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.\n" +
		"Explicitly write out your entire deliberation process, documenting every intermediate step, considered alternative, " +
		"and rejected hypothesis to ensure absolutely no assumption is left unchecked.\n\n"
	v4MaxEffort = "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n" +
		"You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively decompose the problem " +
		"into its most fundamental components, trace every causal chain to its root, and resolve the underlying cause rather than any surface symptom.\n" +
		"Do not stop reasoning until you have independently verified the solution from multiple angles and are certain " +
		"that no assumption remains unchecked and no error remains undiscovered.\n\n"
	v4AnyJSON = "\n\nYou are a helpful assistant designed to output JSON.\n## Response Format:\n\nReply with JSON object ONLY."
	v4Schema  = "\n\n## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n"

	dsml = "｜DSML｜"
)

// groundingTokens are the special tokens that an earlier answer may hold.
var groundingTokens = strings.Fields("<｜ref｜> <｜/ref｜> <｜box｜> <｜/box｜> <｜point｜> <｜/point｜> <｜polygon｜> <｜/polygon｜>")

// A recipeWriter writes DeepSeek V4's format as the library deepseek-recipe does, which SGLang calls from 0.5.23 on.
type recipeWriter struct{ *pieceWriter }

func (w *workspace) tokenizeRecipe(e *Encoder, c *chat) error {
	if w.fields.has(fieldTask) {
		return errors.New("task: DeepSeek V4's classification tasks are not supported")
	}
	tools, err := templateTools(c.tools, e.traits, c.checksSchemas)
	if err != nil {
		return err
	}
	format, schema, err := w.responseFormat(c)
	if err != nil {
		return err
	}
	thinking := e.thinksInDeepSeek(c)
	r := recipeWriter{w.newPieceWriter(e, chattemplate.SpacedSerde)}
	r.token(deepSeekStart)
	switch effort := e.effortOf(c).Str(); {
	case !thinking, effort == "minimal", effort == "low":
	case effort == "max":
		r.text(v4MaxEffort)
	default:
		r.text(v4HighEffort)
	}

	turns := r.system(c.messages)
	if len(tools) > 0 {
		r.tools(tools)
	}
	switch format {
	case "json_object":
		r.text(v4AnyJSON)
	case "json_schema":
		r.text(v4Schema)
		r.json(schema)
	}

	var continued *message
	if n := len(c.messages) - 1; c.messages[n].role == roleAssistant {
		switch last := &turns[len(turns)-1]; {
		case !last.content.isList && !c.continueFinal:
			*last = message{role: roleUser, content: last.content}
		case c.continueFinal || isTrue(last.prefix):
			continued, turns = last, turns[:len(turns)-1]
		}
	}
	// Earlier reasoning is shown only if there are tools.
	r.turns(turns, thinking && len(tools) > 0)
	r.token(deepSeekAssistant)
	r.token(deepSeekCue(thinking))
	if continued != nil {
		r.continuation(continued, thinking)
	}
	return r.finish()
}

// responseFormat returns its type, and any schema. That of /v1/responses does not reach the prompt.
func (w *workspace) responseFormat(c *chat) (kind string, schema pyjson.Value, err error) {
	if c.converted {
		format := w.parsed[fieldOutputConfig].Get("format")
		return format.Get("type").Str(), format.Get("schema"), nil
	}
	format, err := w.tree(fieldResponseFormat)
	return format.Get("type").Str(), format.Get("json_schema").Get("schema"), err
}

func recipeText(m *message) string {
	if !m.content.isList {
		return m.content.text
	}
	var texts []string
	for _, p := range m.content.parts {
		if p.kind == partImage {
			p.text = "[Unsupported Image]"
		}
		if p.kind != partThinking {
			texts = append(texts, p.text)
		}
	}
	return strings.Join(texts, "\n\n")
}

// system writes all system messages, and returns the others.
func (r recipeWriter) system(messages []message) (others []message) {
	separator := ""
	others = make([]message, 0, len(messages))
	for i := range messages {
		if role := messages[i].role; role != roleSystem && role != roleDeveloper {
			others = append(others, messages[i])
			continue
		}
		text := recipeText(&messages[i])
		if isBillingLine(text) {
			line, _, _ := strings.Cut(text, "\n")
			line, _, _ = strings.Cut(line, "You are")
			text = strings.TrimLeftFunc(text[len(line):], unicode.IsSpace)
		}
		if text != "" {
			r.text(separator, text)
			separator = "\n\n"
		}
	}
	return others
}

func (r recipeWriter) tools(tools []pyjson.Value) {
	r.markup(v4ToolsIntro, dsml, "<think>", "</think>")
	for _, function := range bareFunctions(tools) {
		if isTrue(function.Get("strict")) {
			function = function.With("parameters", strictSchema(function.Get("parameters").Or(pyjson.NewObject(pyjson.NewString("object").Named("type")))))
		}
		r.json(briefFunction(function))
		r.text("\n")
	}
	r.text(v4ToolsOutro)
}

// strictKeys are all that a strict tool's schema keeps, by type and in order.
var strictKeys = map[string][]string{
	"object":  {"type", "properties", "additionalProperties", "required", "description", "$def"},
	"array":   {"type", "items", "description"},
	"string":  {"type", "description", "pattern", "format", "enum"},
	"number":  numberKeys,
	"integer": numberKeys,
}

var numberKeys = strings.Fields("type description const default minimum maximum exclusiveMinimum exclusiveMaximum multipleOf")

// strictSchema returns a schema as the library rebuilds it, with all of an object's properties required.
func strictSchema(schema pyjson.Value) pyjson.Value {
	kind, keys := schema.Get("type"), []string{"type", "description"}
	switch {
	case strictKeys[kind.Str()] != nil:
		keys = strictKeys[kind.Str()]
	case kind.IsNone() && schema.Get("anyOf").IsNone():
		keys = []string{"$ref"}
	case kind.IsNone():
		keys = []string{"anyOf", "description"}
	}
	kept := make([]pyjson.Value, len(keys))
	for i, key := range keys {
		value := schema.Get(key).Or(pyjson.Value{})
		switch key {
		case "additionalProperties":
			value = pyjson.NewBool(false)
		case "required":
			value = pyjson.NewArray()
			for _, property := range schema.Get("properties").Members() {
				value.Items = append(value.Items, pyjson.NewString(property.Key))
			}
		case "items":
			value = strictSchema(value)
		case "properties", "anyOf", "$def":
			if key == "properties" {
				value = value.Or(pyjson.NewObject())
			}
			value.Items = slices.Clone(value.Items)
			for j, inner := range value.Items {
				value.Items[j] = strictSchema(inner).Named(inner.Key)
			}
		}
		kept[i] = value.Named(key)
	}
	return pyjson.NewObject(kept...)
}

func (r recipeWriter) turns(turns []message, showsReasoning bool) {
	var calls []toolCall
	for i := 0; i < len(turns) && r.err == nil; i++ {
		switch m := &turns[i]; m.role {
		case roleUser, roleTool:
			end := i + 1
			for end < len(turns) && (turns[end].role == roleUser || turns[end].role == roleTool) {
				end++
			}
			sortByCall(turns[i:min(end, i+len(calls))], calls)
			r.question(turns[i:end])
			i, calls = end-1, nil
		case roleReminder:
			r.token("<｜latest_reminder｜>")
			r.text(recipeText(m))
		case roleAssistant:
			r.answer(m, showsReasoning)
			calls = m.calls
		default:
			r.fail(fmt.Errorf("DeepSeek V4 has no role %q", m.role))
		}
	}
}

// question writes a run of user messages and tool results as one turn.
func (r recipeWriter) question(run []message) {
	r.token(deepSeekUser)
	anyText := false // since the last result
	for i := range run {
		text, isResult := recipeText(&run[i]), run[i].role == roleTool
		if i > 0 && (isResult || run[i-1].role == roleTool || anyText && text != "") {
			r.text("\n\n")
		}
		if anyText = !isResult && (anyText || text != ""); isResult {
			r.text("<tool_result>", text, "</tool_result>")
		} else {
			r.text(text)
		}
	}
}

func (r recipeWriter) answer(m *message, showsReasoning bool) {
	r.token(deepSeekAssistant)
	if showsReasoning {
		r.token("<think>")
		r.markup(m.thoughts().Str(), groundingTokens...)
	}
	r.token("</think>")
	r.markup(recipeText(m), groundingTokens...)
	if len(m.calls) > 0 {
		r.markup("\n\n<"+dsml+"tool_calls>\n", dsml)
		for _, call := range m.calls {
			r.call(call)
		}
		r.markup("</"+dsml+"tool_calls>", dsml)
	}
	r.token(deepSeekEnd)
}

func (r recipeWriter) continuation(m *message, thinking bool) {
	text := recipeText(m)
	if thinking {
		if r.markup(m.thoughts().Str(), groundingTokens...); text != "" {
			r.token("</think>")
		}
	}
	r.markup(text, groundingTokens...)
}

func (r recipeWriter) call(call toolCall) {
	arguments := call.arguments
	if arguments.Kind == pyjson.String {
		parsed, err := r.w.parser.Parse(arguments.Text)
		if isBeyondBounds(err) {
			r.fail(err)
		}
		if arguments = parsed; err != nil || parsed.Kind != pyjson.Object {
			arguments = pyjson.NewObject(call.arguments.Named("arguments"))
		}
	}
	r.markup("<"+dsml+`invoke name="`, dsml)
	r.text(call.name.Str(), "\">\n")
	for _, argument := range arguments.Members() {
		r.markup("<"+dsml+`parameter name="`, dsml)
		if r.text(argument.Key); argument.Kind == pyjson.String {
			r.text(`" string="true">`, argument.Text)
		} else {
			r.text(`" string="false">`)
			r.json(argument)
		}
		r.markup("</"+dsml+"parameter>\n", dsml)
	}
	r.markup("</"+dsml+"invoke>\n", dsml)
}

// sortByCall puts tool results in the order of their calls, and those of no call last.
func sortByCall(results []message, calls []toolCall) {
	if len(results) < 2 {
		return
	}
	places := make(map[string]int, len(calls))
	for i, call := range calls {
		places[call.id.Str()] = i - len(calls)
	}
	slices.SortStableFunc(results, func(a, b message) int { return places[a.toolCallID.Str()] - places[b.toolCallID.Str()] })
}
