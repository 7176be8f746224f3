package prompt

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// mistralVersions are those of tekken.json whose chat format is known.
var mistralVersions = []int{3, 7, 11, 13, 15}

// A mistralWriter writes a chat as the library mistral-common does, which a worker calls if the model has a tekken.json.
type mistralWriter struct {
	*pieceWriter
	*tokenizer.Tekken
	asVLLM bool
}

func (w *workspace) tokenizeMistral(e *Encoder, c *chat, mode mediaMode) error {
	m := mistralWriter{w.newPieceWriter(e, chattemplate.Python), e.tokenizer.Tekken(), e.traits.VLLM}
	tools, err := templateTools(c.tools, e.traits, c.checksSchemas)
	if err != nil {
		return err
	}
	if format, _, _ := w.responseFormat(c); m.StatesSchema && format != "" && format != "text" {
		return errors.New("a response format in Mistral's model settings is not supported")
	}
	turns, continued := slices.Clone(c.messages), ""
	if !c.asSent {
		turns, continued = prepareAsSGLang(turns, c.continueFinal)
	}
	if media := len(c.media()); mode == withMedia && media > 0 {
		m.tokensPerMedium = tokensPerMedium(media)
	}
	for i := range turns {
		if turns[i].role == roleDeveloper {
			turns[i].role = roleSystem
		}
		if m.tokensPerMedium > 0 {
			turns[i].content.parts = withMediaMarkers(turns[i].content.parts)
		}
	}
	effort := e.effortOf(c).Or(pyjson.NewString(m.DefaultEffort))
	m.token("<s>")
	m.chat(turns, tools, effort)
	if c.asSent && c.continueFinal && m.err == nil {
		w.ids = w.ids[:len(w.ids)-1] // the end of the answer
	}
	m.text(continued)
	return m.finish()
}

// prepareAsSGLang settles a last message of the assistant's, as for a template, and drops empty answers.
func prepareAsSGLang(turns []message, continueFinal bool) (_ []message, continued string) {
	if last := &turns[len(turns)-1]; last.role == roleAssistant && !last.content.isList {
		if continueFinal {
			turns, continued = turns[:len(turns)-1], last.content.text
		} else if last.reasoning.IsNone() {
			*last = message{role: roleUser, content: last.content}
		}
	}
	return slices.DeleteFunc(turns, func(m message) bool {
		return m.role == roleAssistant && len(m.calls) == 0 && chattemplate.Strip(m.content.text+joinText(m.content.parts, "")) == ""
	}), continued
}

// callID is as the library gets it. vLLM cuts a long one, which the library would refuse.
func (m mistralWriter) callID(id pyjson.Value) pyjson.Value {
	const length = 9
	if m.asVLLM {
		id.Text = id.Text[max(0, len(id.Text)-length):]
	}
	return id
}

// chat takes each run of messages with one role for one message.
func (m mistralWriter) chat(turns []message, tools []pyjson.Value, effort pyjson.Value) {
	var runs [][]message
	var system []message // version 3 puts them before the last question
	for start, i := 0, 1; i <= len(turns); i++ {
		if i < len(turns) && turns[i].role == turns[start].role {
			continue
		}
		if m.Version == 3 && turns[start].role == roleSystem {
			system = append(system, turns[start:i]...)
		} else {
			runs = append(runs, turns[start:i])
		}
		start = i
	}
	if len(runs) == 0 || m.Version == 3 && runs[0][0].role != roleUser {
		runs = slices.Insert(runs, 0, []message{{role: roleUser}})
	}
	withTools := -1
	for i, run := range runs {
		if run[0].role == roleUser && (withTools < 0 || m.Version < 13) {
			withTools = i
		}
	}

	var calls []toolCall
	for i, run := range runs {
		switch run[0].role {
		case roleSystem:
			for i := range run {
				m.token("[SYSTEM_PROMPT]")
				m.contents(run[i : i+1])
				m.token("[/SYSTEM_PROMPT]")
			}
		case roleUser:
			if i == withTools {
				m.settings(tools, effort)
			}
			if m.token("[INST]"); i == withTools {
				if m.contents(system); len(m.w.text) > 0 {
					m.text("\n\n")
				}
			}
			m.contents(run)
			m.token("[/INST]")
		case roleAssistant:
			calls = append(calls, m.answer(run)...)
		case roleTool:
			m.results(run, calls)
			calls = nil
		default:
			m.fail(fmt.Errorf("there is no role %q in Mistral's format", run[0].role))
		}
	}
}

func (m mistralWriter) settings(tools []pyjson.Value, effort pyjson.Value) {
	if len(tools) > 0 {
		for i, tool := range tools {
			tools[i] = pyjson.NewObject(tool.Get("type"), briefFunction(tool.Get("function")).Named("function"))
		}
		m.token("[AVAILABLE_TOOLS]")
		m.json(pyjson.NewArray(tools...))
		m.token("[/AVAILABLE_TOOLS]")
	}
	if m.DefaultEffort != "" {
		m.token("[MODEL_SETTINGS]")
		m.json(pyjson.NewObject(effort.Named("reasoning_effort")))
		m.token("[/MODEL_SETTINGS]")
	}
}

func (m mistralWriter) betweenParts() string {
	if m.Version >= 15 {
		return ""
	}
	return "\n\n"
}

// contents joins the texts of a run that are not empty, and reports whether there was reasoning among them.
func (m mistralWriter) contents(run []message) (thought bool) {
	start := len(m.w.text)
	for i := range run {
		if reasoning := run[i].thoughts(); run[i].role == roleAssistant && !reasoning.IsNone() {
			m.token("[THINK]")
			m.text(reasoning.Str())
			m.token("[/THINK]")
			thought = true
		}
		separator := "\n\n"
		for _, text := range append(partTexts(run[i].content.parts, partText), run[i].content.text) {
			if text != "" && len(m.w.text) > start {
				m.text(separator)
			}
			if m.text(text); text != "" {
				separator = m.betweenParts()
			}
		}
	}
	return thought
}

func (m mistralWriter) answer(run []message) (calls []toolCall) {
	if !m.contents(run) {
		m.w.text = bytes.TrimRight(m.w.text, " ")
	}
	for i := range run {
		calls = append(calls, run[i].calls...)
	}
	if m.fail(m.w.parser.Take(len(calls) * bytesPerItem)); m.err != nil {
		return nil
	}
	var listed []pyjson.Value
	for _, call := range calls {
		arguments := m.parsed(call.arguments)
		if m.asVLLM && arguments.Kind != pyjson.Object {
			arguments = pyjson.NewObject()
		}
		if m.Version < 11 {
			listed = append(listed, pyjson.NewObject(call.name.Named("name"), arguments.Named("arguments"), m.callID(call.id).Named("id")))
			continue
		}
		m.token("[TOOL_CALLS]")
		if m.text(call.name.Str()); m.Version == 11 {
			m.token("[CALL_ID]")
			m.text(m.callID(call.id).Str())
		}
		m.token("[ARGS]")
		m.json(arguments)
	}
	if listed != nil {
		m.token("[TOOL_CALLS]")
		m.json(pyjson.NewArray(listed...))
	}
	m.token("</s>")
	return calls
}

func (m mistralWriter) results(run []message, calls []toolCall) {
	if m.Version >= 11 {
		sortByCall(run, calls)
	}
	for i := range run {
		texts, separator := partTexts(run[i].content.parts, partText), " " // SGLang joins them itself
		if m.asVLLM {
			texts, separator = slices.DeleteFunc(texts, func(text string) bool { return text == "" }), m.betweenParts()
		}
		text := run[i].content.text + strings.Join(texts, separator)
		switch m.token("[TOOL_RESULTS]"); {
		case m.Version == 3:
			m.json(pyjson.NewObject(m.parsed(pyjson.NewString(text)).Named("content"), m.callID(run[i].toolCallID).Named("call_id")))
		case m.Version < 13:
			m.text(m.callID(run[i].toolCallID).Str())
			m.token("[TOOL_CONTENT]")
			fallthrough
		default:
			m.text(text)
		}
		m.token("[/TOOL_RESULTS]")
	}
}

// parsed returns the JSON that a text spells, if it does. Nothing is an empty object.
func (m mistralWriter) parsed(v pyjson.Value) pyjson.Value {
	if v.Kind == pyjson.Object {
		return v
	} else if v.Str() == "" {
		return pyjson.NewObject()
	}
	parsed, err := m.w.parser.Parse(v.Text)
	if err == nil {
		return parsed
	} else if isBeyondBounds(err) {
		m.fail(err)
	}
	return v
}
