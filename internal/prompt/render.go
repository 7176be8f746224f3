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

// tokenizeChat takes the steps that a worker takes from a chat to its ids.
func (w *workspace) tokenizeChat(e *Encoder, c *chat, mode mediaMode) error {
	if err := errors.Join(e.chatError, c.inexact); err != nil {
		return err
	}
	switch {
	case c.harmony && e.traits.VLLM:
		return w.tokenizeHarmonyAsVLLM(e, c)
	case c.harmony:
		return w.tokenizeHarmony(e, c)
	case e.format == mistral:
		return w.tokenizeMistral(e, c, mode)
	case e.traits.VLLM:
		return w.tokenizeAsVLLM(e, c, mode)
	case e.format == deepSeekRecipe:
		return w.tokenizeRecipe(e, c)
	case e.isDeepSeek():
		mode = withoutMedia // the worker drops them
	}
	messages, continued, err := w.templateMessages(e, c, mode)
	if err != nil {
		return err
	}
	if err := w.render(e, c, messages); err != nil {
		return err
	}
	if e.retokenizes {
		w.text, continued = append(w.text, continued...), ""
	}
	// The worker tokenizes DeepSeek's format as raw text, even if that doubles the BOS.
	if err := w.tokenizeRendered(e, c, mode, e.isDeepSeek() || e.retokenizes, len(continued)); err != nil || continued == "" {
		return err
	}

	start := len(w.ids)
	if err := w.appendText(e, view(continued), true); err != nil {
		return err
	}
	if bos, ok := e.tokenizer.TokenID(e.bosToken); ok && len(w.ids) > start && w.ids[start] == bos {
		w.ids = slices.Delete(w.ids, start, start+1)
	}
	return nil
}

// tokenizeRendered turns w.text into w.ids, with room for the ids of moreBytes.
func (w *workspace) tokenizeRendered(e *Encoder, c *chat, mode mediaMode, addSpecialTokens bool, moreBytes int) (err error) {
	text, media := w.text, len(c.media())
	if len(text)+moreBytes > w.limits.textBytes {
		return errTooLong
	}
	if err := w.parser.Take(len(text) * copiesOfRenderedText); err != nil {
		return err
	}
	if err := w.reserveIDs(len(text) + moreBytes + media*tokensPerMedium(media)); err != nil {
		return err
	}
	if mode == withMedia && media > 0 {
		if err := w.appendText(e, nil, addSpecialTokens); err != nil {
			return err
		}
		if text, err = w.tokenizeThroughMedia(e, text, media); err != nil {
			return err
		}
		addSpecialTokens = false
	}
	return w.appendText(e, text, addSpecialTokens)
}

// tokenizeThroughMedia tokenizes text up to its last media marker, and returns the rest.
func (w *workspace) tokenizeThroughMedia(e *Encoder, text []byte, media int) ([]byte, error) {
	for range media {
		before, hash, after, found := cutMediaMarker(text)
		if !found {
			return nil, errors.New("the chat template does not show where a medium goes")
		}
		// Each piece may be too short for the tokenizer to look at the clock.
		if w.limits.expired() {
			return nil, tokenizer.ErrStopped
		}
		if err := w.appendText(e, before, false); err != nil {
			return nil, err
		}
		w.ids = appendMediaIDs(w.ids, hash, tokensPerMedium(media))
		text = after
	}
	if bytes.Contains(text, []byte(markerStart)) {
		return nil, errors.New("the chat template repeats a medium")
	}
	return text, nil
}

// render fills w.text.
func (w *workspace) render(e *Encoder, c *chat, messages []pyjson.Value) error {
	w.reserveText()
	if e.isDeepSeek() {
		return w.renderDeepSeek(e, c, messages)
	}
	tools, err := templateTools(c.tools, e.traits, c.checksSchemas)
	if err != nil {
		return err
	}
	if err := e.adaptTools(tools); err != nil {
		return err
	}
	variables, err := e.appendVariables(w.variables, c)
	if err != nil {
		return err
	}
	variables = append(variables, pyjson.NewArray(messages...).Named("messages"), null.Named("tools"))
	w.variables = variables

	// If a template fails on one shape of tools, the worker tries the other.
	shapes := [][]pyjson.Value{tools, bareFunctions(tools)}
	if len(tools) == 0 {
		shapes = shapes[:1]
	} else if e.traits.BareTools {
		slices.Reverse(shapes)
	}
	bounds := w.templateLimits(e)
	for _, shape := range shapes {
		if len(shape) > 0 {
			variables[len(variables)-1] = pyjson.NewArray(shape...).Named("tools")
		}
		w.text, err = e.template.Render(bounds, w.text[:0], pyjson.NewObject(variables...))
		if err == nil || errors.Is(err, chattemplate.ErrTooMuchWork) {
			break
		}
	}
	if err != nil {
		return templateError(err)
	}
	return nil
}

func templateError(err error) error { return fmt.Errorf("chat template: %w", err) }

// reserveText empties w.text, and makes room in it for the rendered chat.
func (w *workspace) reserveText() {
	const framingBytes = 32 // what a template puts around an item, about
	w.text = emptied(w.text, min(w.weight.textBytes+w.weight.items*framingBytes, w.mostRenderedBytes()))
}

// templateLimits is called once for a chat.
func (w *workspace) templateLimits(e *Encoder) chattemplate.Limits {
	// The template's own text, such as a long system prompt, does not count against the body's allowance.
	w.room += len(e.template.Source) * bytesPerRenderedByte
	return chattemplate.Limits{Stop: w.stop, OutputBytes: w.mostRenderedBytes(), CopyBytes: max(1, w.room/3*2)}
}

// reservedKwargs are arguments of apply_chat_template, not variables of the template.
var reservedKwargs = []string{
	"add_generation_prompt", "chat_template", "continue_final_message", "conversation", "messages", "return_dict", "tokenize", "tools",
}

func checkKwargs(kwargs []pyjson.Value) error {
	if i := slices.IndexFunc(kwargs, func(kwarg pyjson.Value) bool { return slices.Contains(reservedKwargs, kwarg.Key) }); i >= 0 {
		return fmt.Errorf("chat_template_kwargs: %s is not supported", kwargs[i].Key)
	}
	return nil
}

// appendVariables appends all but the messages and tools. Later ones override earlier ones.
func (e *Encoder) appendVariables(variables []pyjson.Value, c *chat) ([]pyjson.Value, error) {
	kwargs := slices.Concat(e.defaultKwargs.Members(), c.kwargs.Members())
	if err := checkKwargs(kwargs); err != nil {
		return nil, err
	}
	const effortKey = "reasoning_effort"
	kwargs = slices.DeleteFunc(kwargs, func(kwarg pyjson.Value) bool { return kwarg.Key == effortKey })
	effort := c.kwargs.Get(effortKey).Or(e.defaultKwargs.Get(effortKey)).Or(c.effort).Or(pyjson.Value{})

	fixed := pyjson.NewObject(null.Named("documents"), pyjson.NewBool(true).Named("add_generation_prompt"), effort.Named(effortKey))
	if effort.Str() == "low" && e.template.Mentions("low_effort") && e.template.Mentions("truncate_history_thinking") {
		fixed = fixed.With("low_effort", pyjson.NewBool(true)) // Nemotron's switch
	}
	return append(append(append(variables, e.specialTokens...), fixed.Items...), kwargs...), nil
}

// templateMessages returns the messages for the template, and the text that
// the model is to continue, which the worker tokenizes apart from them.
func (w *workspace) templateMessages(e *Encoder, c *chat, mode mediaMode) (messages []pyjson.Value, continued string, err error) {
	messages = make([]pyjson.Value, len(c.messages))
	for i := range c.messages {
		messages[i], err = w.templateMessage(e, &c.messages[i], mode)
		if err != nil {
			return nil, "", fmt.Errorf("message %d: %w", i+1, err)
		}
	}

	last := &messages[len(messages)-1]
	text := last.Get("content")
	switch {
	case last.Get("role").Str() != roleAssistant || text.Kind != pyjson.String:
	case c.continueFinal && len(messages) == 1:
		return nil, "", errors.New("continue_final_message: the final message is the only one")
	case c.continueFinal:
		return messages[:len(messages)-1], text.Text, nil
	case !e.traits.DropsFinalReasoning && !last.Get("reasoning_content").IsNone():
	case !e.traits.KeepsFinalAssistant:
		*last = pyjson.NewObject(pyjson.NewString(roleUser).Named("role"), text)
	}
	return messages, "", nil
}

func (w *workspace) templateMessage(e *Encoder, m *message, mode mediaMode) (pyjson.Value, error) {
	role := pyjson.NewString(m.role).Named("role")
	text := e.templateContent(m, mode).Named("content")
	if m.role == roleUser {
		return pyjson.NewObject(role, text), nil
	}

	reasoning, phase, prefix := m.reasoning, m.phase, m.prefix
	if reasoning.IsNone() && !e.traits.KeepsThinkingParts {
		reasoning = thinkingText(m.content.parts)
	}
	if e.traits.DropsPhase {
		phase = pyjson.Value{}
	}
	if e.traits.DropsPrefix {
		prefix = pyjson.Value{}
	}
	var calls, tools pyjson.Value
	if m.hasCalls {
		calls = pyjson.NewArray(make([]pyjson.Value, len(m.calls))...)
		for i, call := range m.calls {
			var err error
			calls.Items[i], err = w.templateCall(call)
			if err != nil {
				return pyjson.Value{}, err
			}
		}
	}
	if !m.tools.IsNone() {
		shown, err := templateTools(m.tools.Elements(), e.traits, true)
		if err != nil {
			return pyjson.Value{}, err
		}
		tools = pyjson.NewArray(shown...)
	}

	// The keys are in the worker's order, which a template can see.
	members := [...]pyjson.Value{
		role, text, m.toolCallID.Named("tool_call_id"), m.name.Named("name"), phase.Named("phase"),
		reasoning.Named("reasoning_content"), calls.Named("tool_calls"), tools.Named("tools"), prefix.Named("prefix"),
	}
	if m.content.isList && e.takesParts {
		copy(members[1:], members[2:])
		members[len(members)-1] = text
	}
	return pyjson.Value{Kind: pyjson.Object, Items: slices.Clone(pyjson.NewObject(members[:]...).Items)}, nil
}

func thinkingText(parts []part) pyjson.Value {
	if thoughts := partTexts(parts, partThinking); thoughts != nil {
		return pyjson.NewString(strings.Join(thoughts, ""))
	}
	return pyjson.Value{}
}

func (e *Encoder) templateContent(m *message, mode mediaMode) pyjson.Value {
	if !m.content.isList {
		return pyjson.NewString(m.content.text)
	}
	parts := slices.DeleteFunc(slices.Clone(m.content.parts), func(p part) bool { return p.kind == partThinking })
	if mode == withMedia {
		parts = withMediaMarkers(parts)
	}
	onlyText := !slices.ContainsFunc(parts, func(p part) bool { return p.kind != partText })
	if !e.takesParts || m.role == roleTool && onlyText && !e.traits.KeepsToolResultParts {
		return pyjson.NewString(joinText(parts, " "))
	}
	return templateParts(parts)
}

func templateParts(parts []part) pyjson.Value {
	list := make([]pyjson.Value, len(parts))
	for i, p := range parts {
		var detail pyjson.Value
		switch p.kind {
		case partText:
			detail = pyjson.NewString(p.text).Named("text")
		case partReference:
			detail = pyjson.NewString(p.text).Named("name")
		}
		list[i] = pyjson.NewObject(pyjson.NewString(string(p.kind)).Named("type"), detail)
	}
	return pyjson.NewArray(list...)
}

func (w *workspace) templateCall(call toolCall) (pyjson.Value, error) {
	arguments := call.arguments.Or(null)
	if arguments.Kind == pyjson.String {
		var err error
		arguments, err = w.parser.Parse(arguments.Text)
		if err != nil {
			return arguments, fmt.Errorf("a tool call's arguments: %w", err)
		}
		if arguments.Kind != pyjson.Object {
			return arguments, errors.New("a tool call's arguments are not a JSON object")
		}
	}
	return pyjson.NewObject(
		call.id.Or(null).Named("id"),
		call.index.Or(null).Named("index"),
		pyjson.NewString("function").Named("type"),
		pyjson.NewObject(call.name.Or(null).Named("name"), arguments.Named("arguments")).Named("function"),
	), nil
}
