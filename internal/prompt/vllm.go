package prompt

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// tokenizeAsVLLM takes vLLM's steps from a chat to its ids.
func (w *workspace) tokenizeAsVLLM(e *Encoder, c *chat, mode mediaMode) error {
	if err := w.renderAsVLLM(e, c, mode); err != nil {
		return err
	}
	return w.tokenizeRendered(e, c, mode, c.addsSpecialTokens, 0)
}

// continueMark follows the text that the model is to continue, to find it in the output. It is transformers' own.
const continueMark = "CONTINUE_FINAL_MESSAGE_TAG "

func (w *workspace) renderAsVLLM(e *Encoder, c *chat, mode mediaMode) error {
	variables, err := e.appendVLLMVariables(w.variables, c)
	if err != nil {
		return err
	}
	turns := c.messages
	if !e.template.NamesDeveloper && slices.ContainsFunc(turns, func(m message) bool { return m.role == roleDeveloper }) {
		turns = developerAsSystem(turns, e.takesParts)
	}
	messages := make([]pyjson.Value, len(turns))
	for i := range turns {
		if messages[i], err = w.vllmMessage(&turns[i], e.takesParts, mode); err != nil {
			return err
		}
	}
	if c.continueFinal && !markEnd(&messages[len(messages)-1]) {
		return errors.New("continue_final_message: the final message has no text")
	}
	tools := null
	if len(c.tools) > 0 {
		tools = pyjson.NewArray(vllmTools(c.tools)...)
	}
	if err := e.adaptTools(tools.Items); err != nil {
		return err
	}
	variables = append(variables, pyjson.NewArray(messages...).Named("messages"), tools.Named("tools"))
	w.variables = variables

	w.reserveText()
	if w.text, err = e.template.Render(w.templateLimits(e), w.text, pyjson.NewObject(variables...)); err != nil {
		return templateError(err)
	}
	if !c.continueFinal {
		return nil
	}
	end := bytes.LastIndex(w.text, view(strings.TrimSpace(continueMark)))
	if end < 0 {
		return errors.New("continue_final_message: the chat template leaves the final message out")
	}
	if !bytes.HasPrefix(w.text[end:], view(continueMark)) { // the template trims
		end = len(chattemplate.StripEnd(string(w.text[:end])))
	}
	w.text = w.text[:end]
	return nil
}

// markEnd puts continueMark after a message's last text.
func markEnd(message *pyjson.Value) bool {
	text := &message.Items[slices.IndexFunc(message.Items, func(v pyjson.Value) bool { return v.Key == "content" })]
	for _, part := range slices.Backward(text.Elements()) {
		if part.Get("type").Str() == string(partText) {
			text = &part.Items[1]
			break
		}
	}
	text.Text += continueMark
	return text.Kind == pyjson.String
}

// appendVLLMVariables is like appendVariables.
func (e *Encoder) appendVLLMVariables(variables []pyjson.Value, c *chat) ([]pyjson.Value, error) {
	kwargs := c.kwargs
	if !c.effort.IsNone() {
		kwargs = kwargs.With("reasoning_effort", c.effort).WithDefault("enable_thinking", pyjson.NewBool(c.effort.Str() != "none"))
	}
	variables = append(append(variables, e.specialTokens...), null.Named("documents"))
	first := len(variables)
	variables = append(variables, e.defaultKwargs.Members()...)
	for _, kwarg := range kwargs.Members() {
		if kwarg.Kind != pyjson.Null && kwarg.Str() != "auto" { // these leave the default
			variables = append(variables, kwarg)
		}
	}
	return append(variables, pyjson.NewBool(!c.omitsCue).Named("add_generation_prompt")), checkKwargs(variables[first:])
}

// developerAsSystem is for a template that does not know the role. Unless that
// leaves one system message in front, all of them become one.
func developerAsSystem(turns []message, takesParts bool) []message {
	isSystem := func(m message) bool { return m.role == roleSystem || m.role == roleDeveloper }
	if !slices.ContainsFunc(turns[1:], isSystem) {
		turns = slices.Clone(turns)
		turns[0].role = roleSystem
		return turns
	}
	var texts []string
	for _, m := range turns {
		if !isSystem(m) {
			continue
		}
		if text := vllmText(m.content, takesParts); text != "" {
			texts = append(texts, text)
		}
	}
	merged := message{role: roleSystem, content: content{text: strings.Join(texts, "\n\n"), isFinal: true}}
	return slices.Insert(slices.DeleteFunc(slices.Clone(turns), isSystem), 0, merged)
}

// vllmText joins a content's texts, and the names of the tools that it refers to.
func vllmText(c content, keepsEmpty bool) string {
	if !c.isList {
		return c.text
	}
	texts := make([]string, 0, len(c.parts))
	for _, p := range c.parts {
		if p.hash == 0 && (keepsEmpty || p.text != "") {
			texts = append(texts, p.text)
		}
	}
	return strings.Join(texts, "\n")
}

func vllmContent(m *message, takesParts bool, mode mediaMode) pyjson.Value {
	c := m.content
	if c.isList && mode == withMedia {
		c.parts = withMediaMarkers(c.parts)
	}
	onlyText := !slices.ContainsFunc(c.parts, func(p part) bool { return p.kind != partText })
	switch {
	case !takesParts || c.isFinal || m.role == roleTool && onlyText:
		return pyjson.NewString(vllmText(c, takesParts))
	case c.isList:
		return templateParts(c.parts)
	}
	return templateParts([]part{textPart(c.text)})
}

// vllmMessage has its keys in the worker's order, which a template can see.
func (w *workspace) vllmMessage(m *message, takesParts bool, mode mediaMode) (pyjson.Value, error) {
	var calls, tools pyjson.Value
	if len(m.calls) > 0 {
		calls = pyjson.NewArray(make([]pyjson.Value, len(m.calls))...)
	}
	for i, call := range m.calls {
		arguments := call.arguments
		if arguments.Kind == pyjson.String {
			var err error
			if arguments, err = w.parser.Parse(arguments.Text); isBeyondBounds(err) {
				return pyjson.Value{}, err
			} else if err != nil {
				arguments = null
			}
		}
		if arguments.Kind != pyjson.Object {
			arguments = pyjson.NewObject()
		}
		function := pyjson.NewObject(arguments.Named("arguments"), call.name.Named("name"))
		if call.nameFirst {
			slices.Reverse(function.Items)
		}
		calls.Items[i] = pyjson.NewObject(call.id.Named("id"), function.Named("function"), pyjson.NewString("function").Named("type"))
	}
	if m.role == roleDeveloper {
		tools = m.tools
	}
	members := [...]pyjson.Value{
		m.reasoning.Named("thinking"), pyjson.NewString(m.role).Named("role"), vllmContent(m, takesParts, mode).Named("content"),
		calls.Named("tool_calls"), m.reasoning.Named("reasoning"), m.reasoning.Named("reasoning_content"),
		m.toolCallID.Named("tool_call_id"), m.name.Named("name"), tools.Named("tools"),
	}
	return pyjson.Value{Kind: pyjson.Object, Items: slices.Clone(pyjson.NewObject(members[:]...).Items)}, nil
}

// vllmTools puts each tool's keys in a fixed order, and leaves its schema alone.
func vllmTools(tools []pyjson.Value) []pyjson.Value {
	shown := make([]pyjson.Value, len(tools))
	for i, tool := range tools {
		function, deferred := tool.Get("function"), tool.Get("defer_loading").Or(pyjson.Value{})
		shown[i] = pyjson.NewObject(
			pyjson.NewString("function").Named("type"),
			pyjson.NewObject(
				function.Get("name"),
				function.Get("description").Or(null).Named("description"),
				function.Get("parameters").Or(null).Named("parameters"),
				function.Get("strict").Or(pyjson.Value{}),
				function.Get("defer_loading").Or(deferred),
			).Named("function"),
			deferred,
		)
	}
	return shown
}

// findEffortWithoutThinking returns the reasoning_effort that stands for disabled thinking
// on /v1/messages. Like the worker, it takes "none" only if the template knows it.
func (e *Encoder) findEffortWithoutThinking() string {
	render := func(effort string) []uint32 {
		ids, _ := e.Encode(Chat, []byte(`{"messages":[{"role":"user","content":"Hi"}],"reasoning_effort":"`+effort+`"}`))
		return ids
	}
	none := render("none") // Harmony refuses it, and we take it for "medium"
	if none == nil || slices.ContainsFunc([]string{"low", "medium", "high", "xhigh", "max"}, func(effort string) bool { return slices.Equal(render(effort), none) }) {
		return "low"
	}
	return "none"
}
