package prompt

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// The prompt format of DeepSeek V3.2, which has no chat template. The model
// was trained on these strings, so each must stay as it is, byte for byte.
const (
	deepSeekStart     = "<｜begin▁of▁sentence｜>"
	deepSeekEnd       = "<｜end▁of▁sentence｜>"
	deepSeekUser      = "<｜User｜>"
	deepSeekAssistant = "<｜Assistant｜>"

	deepSeekToolsIntro = `

## Tools
You have access to a set of tools you can use to answer the user's question.
You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of your reply to the user:
<｜DSML｜function_calls>
<｜DSML｜invoke name="$FUNCTION_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$FUNCTION_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜function_calls>
String and scalar parameters should be specified as is without any escaping or quotes, while lists and objects should use JSON format. The "string" attribute should be set to "true" for string type parameters and "false" for other types (numbers, booleans, arrays, objects).
If the thinking_mode is enabled, then after function results you should strongly consider outputting a thinking block. Here is an example:
<｜DSML｜function_calls>
...
</｜DSML｜function_calls>
<function_results>
...
</function_results>
<think>...thinking about results</think>
Here are the functions available in JSONSchema format:
<functions>
`
	deepSeekToolsOutro = "</functions>\n"
)

// renderDeepSeek fills w.text, in V3.2's format or in V4's.
func (w *workspace) renderDeepSeek(e *Encoder, c *chat, messages []pyjson.Value) error {
	thinking := e.thinksInDeepSeek(c)
	d := deepSeekWriter{text: append(w.text[:0], deepSeekStart...), maxBytes: w.mostRenderedBytes(), stop: w.stop}
	defer func() { w.text = d.text }()
	write := d.v32Chat
	if e.format == deepSeekV4 {
		if err := w.checkPredictableInV4(e, c, thinking); err != nil {
			return err
		}
		write = d.v4Chat
	}

	// A tool_choice that names one tool hides none of the others from these models. From V4, nor does "none".
	offered := c.tools
	if c.allTools != nil && (len(offered) > 0 || e.format == deepSeekV4) {
		offered = c.allTools
	}
	tools, err := templateTools(offered, e.traits, c.checksSchemas)
	if err != nil {
		return err
	}
	return write(messages, tools, thinking)
}

func (e *Encoder) thinksInDeepSeek(c *chat) bool {
	return c.kwargs.WithDefault("thinking", e.defaultKwargs.Get("thinking")).Get("thinking").Truthy()
}

func (d *deepSeekWriter) v32Chat(messages, tools []pyjson.Value, thinking bool) error {
	lastQuestion := -1
	for i := range messages {
		if role := messages[i].Get("role").Str(); role == roleUser || role == roleDeveloper {
			lastQuestion = i
		}
	}
	// The tools go after a leading system message, in place of its own, or else first.
	if len(tools) > 0 && messages[0].Get("role").Str() == roleSystem {
		messages[0] = messages[0].With("tools", pyjson.NewArray(tools...))
	} else {
		d.tools(deepSeekToolsIntro, tools, deepSeekToolsOutro)
	}
	for i, m := range messages {
		if thinking && i < lastQuestion && m.Get("role").Str() == roleDeveloper {
			d.fail(errors.New("in thinking mode, DeepSeek V3.2 takes no developer message before the last question"))
		}
		d.message(m, thinking && i >= lastQuestion)
		if d.err != nil {
			return fmt.Errorf("message %d: %w", i+1, d.err)
		}
		if err := d.checkLimits(); err != nil {
			return err
		}
	}
	return nil
}

// deepSeekCue starts an answer, with reasoning or without.
func deepSeekCue(thinks bool) string {
	if thinks {
		return "<think>"
	}
	return "</think>"
}

// A deepSeekWriter appends a chat's messages to its text, in order.
type deepSeekWriter struct {
	text     []byte
	maxBytes int
	stop     func() bool
	err      error // the first, after which the text is of no use
	// calls counts the tool calls that the present run of results may answer.
	calls, results int
}

func (d *deepSeekWriter) write(pieces ...string) {
	for _, piece := range pieces {
		d.text = append(d.text, piece...)
	}
}

func (d *deepSeekWriter) writeJSON(v pyjson.Value) {
	if d.err == nil {
		d.text, d.err = chattemplate.Python.Append(d.text, v, d.maxBytes)
	}
}

func (d *deepSeekWriter) fail(err error) { d.err = cmp.Or(d.err, err) }

func (d *deepSeekWriter) checkLimits() error {
	switch {
	case len(d.text) > d.maxBytes:
		return errTooLong
	case d.stop():
		return tokenizer.ErrStopped
	}
	return nil
}

// message writes one message. The model thinks only from the last question on:
// reasoning from before it is left out.
func (d *deepSeekWriter) message(m pyjson.Value, thinks bool) {
	role, text, cue := m.Get("role").Str(), m.Get("content").Str(), deepSeekCue(thinks)
	if role != roleTool {
		d.calls, d.results = 0, 0
	}
	switch role {
	case roleSystem:
		d.write(text)
		d.tools(deepSeekToolsIntro, m.Get("tools").Elements(), deepSeekToolsOutro)
	case roleUser:
		d.write(deepSeekUser, text, deepSeekAssistant, cue)
	case roleDeveloper:
		if text == "" {
			d.fail(errors.New("DeepSeek V3.2 takes no empty developer message"))
		}
		d.write(deepSeekUser)
		d.tools(deepSeekToolsIntro, m.Get("tools").Elements(), deepSeekToolsOutro)
		d.write("\n\n# The user's message is: ", text, deepSeekAssistant, cue)
	case roleAssistant:
		d.calls = len(m.Get("tool_calls").Elements())
		if thinks && d.calls == 0 && m.Get("reasoning_content").Str() == "" {
			d.fail(errors.New("in thinking mode, an answer to the last question needs reasoning_content or tool_calls"))
		}
		d.answer(m, thinks, "function_calls")
	case roleTool:
		d.result(text, cue)
	default:
		d.fail(fmt.Errorf("DeepSeek V3.2 has no role %q", role))
	}
}

func (d *deepSeekWriter) tools(intro string, tools []pyjson.Value, outro string) {
	if len(tools) == 0 {
		return
	}
	d.write(intro)
	for _, tool := range tools {
		d.writeJSON(tool.Get("function"))
		d.write("\n")
	}
	d.write(outro)
}

// answer writes an assistant's message, with its calls in the named block.
func (d *deepSeekWriter) answer(m pyjson.Value, thinks bool, block string) {
	if thinks {
		d.write(m.Get("reasoning_content").Str(), "</think>")
	}
	d.write(m.Get("content").Str())
	if calls := m.Get("tool_calls").Elements(); len(calls) > 0 {
		d.write("\n\n<｜DSML｜", block, ">\n")
		for _, call := range calls {
			d.call(call.Get("function"))
		}
		d.write("</｜DSML｜", block, ">")
	}
	d.write(deepSeekEnd)
}

func (d *deepSeekWriter) call(function pyjson.Value) {
	arguments := function.Get("arguments")
	if arguments.Kind != pyjson.Object {
		d.fail(errors.New("a tool call's arguments are not a JSON object"))
	}
	// The worker prints a missing name as Python does.
	d.write(`<｜DSML｜invoke name="`, function.Get("name").Or(pyjson.NewString("None")).Str(), "\">\n")
	for i, argument := range arguments.Members() {
		if i > 0 {
			d.write("\n")
		}
		d.write(`<｜DSML｜parameter name="`, argument.Key)
		if argument.Kind == pyjson.String {
			d.write(`" string="true">`, argument.Text)
		} else {
			d.write(`" string="false">`)
			d.writeJSON(argument)
		}
		d.write("</｜DSML｜parameter>")
	}
	d.write("\n</｜DSML｜invoke>\n")
}

// result writes a tool's result. Results pair with calls by position, not by
// id, and their block stays open until every call has one.
func (d *deepSeekWriter) result(text, cue string) {
	d.results++
	if d.results > d.calls {
		d.fail(errors.New("a tool result answers no tool call"))
	}
	if d.results == 1 {
		d.write("\n\n<function_results>")
	}
	d.write("\n<result>", text, "</result>")
	if d.results == d.calls {
		d.write("\n</function_results>\n\n", cue)
	}
}
