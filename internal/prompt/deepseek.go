package prompt

import (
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
)

// renderDeepSeek fills w.text, in one pass over the messages.
func (w *workspace) renderDeepSeek(e *Encoder, c *chat, messages []pyjson.Value) error {
	// A tool_choice that names one tool hides none of the others from this model.
	offered := c.tools
	if len(offered) > 0 && c.allTools != nil {
		offered = c.allTools
	}
	tools, err := templateTools(offered, e.traits, c.checksSchemas)
	if err != nil {
		return err
	}

	thinking := c.deepSeekThinks(e)
	lastQuestion := -1
	for i := range messages {
		if role := messages[i].Get("role").Str(); role == roleUser || role == roleDeveloper {
			lastQuestion = i
		}
	}

	d := deepSeekWriter{text: append(w.text[:0], deepSeekStart...), maxBytes: w.mostRenderedBytes()}
	defer func() { w.text = d.text }()
	if len(tools) > 0 {
		// They go after a leading system message, in place of its own, or else first.
		if messages[0].Get("role").Str() == roleSystem {
			messages[0] = messages[0].With("tools", pyjson.NewArray(tools...))
		} else if err := d.tools(tools); err != nil {
			return err
		}
	}
	for i, m := range messages {
		if thinking && i < lastQuestion && m.Get("role").Str() == roleDeveloper {
			return fmt.Errorf("message %d: in thinking mode, DeepSeek V3.2 takes no developer message before the last question", i+1)
		}
		switch err := d.message(m, thinking && i >= lastQuestion); {
		case err != nil:
			return fmt.Errorf("message %d: %w", i+1, err)
		case len(d.text) > d.maxBytes:
			return errTooLong
		case w.limits.expired():
			return tokenizer.ErrStopped
		}
	}
	return nil
}

func (c *chat) deepSeekThinks(e *Encoder) bool {
	return c.kwargs.WithDefault("thinking", e.defaultKwargs.Get("thinking")).Get("thinking").Truthy()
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
	// calls counts the tool calls that the present run of results may answer.
	calls, results int
}

func (d *deepSeekWriter) write(pieces ...string) {
	for _, piece := range pieces {
		d.text = append(d.text, piece...)
	}
}

// message writes one message. The model thinks only from the last question on:
// reasoning from before it is left out.
func (d *deepSeekWriter) message(m pyjson.Value, thinks bool) error {
	role, text, cue := m.Get("role").Str(), m.Get("content").Str(), deepSeekCue(thinks)
	if role != roleTool {
		d.calls, d.results = 0, 0
	}
	switch role {
	case roleSystem:
		d.write(text)
		return d.tools(m.Get("tools").Elements())
	case roleUser:
		d.write(deepSeekUser, text, deepSeekAssistant, cue)
		return nil
	case roleDeveloper:
		if text == "" {
			return errors.New("DeepSeek V3.2 takes no empty developer message")
		}
		d.write(deepSeekUser)
		err := d.tools(m.Get("tools").Elements())
		d.write("\n\n# The user's message is: ", text, deepSeekAssistant, cue)
		return err
	case roleAssistant:
		return d.answer(m, thinks)
	case roleTool:
		return d.result(text, cue)
	}
	return fmt.Errorf("DeepSeek V3.2 has no role %q", role)
}

func (d *deepSeekWriter) tools(tools []pyjson.Value) error {
	return d.toolsBetween(deepSeekToolsIntro, tools, "</functions>\n")
}

func (d *deepSeekWriter) toolsBetween(intro string, tools []pyjson.Value, outro string) (err error) {
	if len(tools) == 0 {
		return nil
	}
	d.write(intro)
	for _, tool := range tools {
		d.text, err = chattemplate.AppendJSON(d.text, tool.Get("function"), d.maxBytes)
		if err != nil {
			return err
		}
		d.write("\n")
	}
	d.write(outro)
	return nil
}

func (d *deepSeekWriter) answer(m pyjson.Value, thinks bool) error {
	calls := m.Get("tool_calls").Elements()
	if thinks {
		reasoning := m.Get("reasoning_content").Str()
		if reasoning == "" && len(calls) == 0 {
			return errors.New("in thinking mode, an answer to the last question needs reasoning_content or tool_calls")
		}
		d.write(reasoning, "</think>")
	}
	d.calls = len(calls)
	return d.answerBody(m, "function_calls")
}

// answerBody writes what follows an answer's reasoning, with its calls in the named block.
func (d *deepSeekWriter) answerBody(m pyjson.Value, block string) error {
	d.write(m.Get("content").Str())
	if calls := m.Get("tool_calls").Elements(); len(calls) > 0 {
		d.write("\n\n<｜DSML｜", block, ">\n")
		for _, call := range calls {
			if err := d.call(call.Get("function")); err != nil {
				return err
			}
		}
		d.write("</｜DSML｜", block, ">")
	}
	d.write(deepSeekEnd)
	return nil
}

func (d *deepSeekWriter) call(function pyjson.Value) (err error) {
	arguments := function.Get("arguments")
	if arguments.Kind != pyjson.Object {
		return errors.New("a tool call's arguments are not a JSON object")
	}
	// The worker prints a missing name as Python does.
	d.write(`<｜DSML｜invoke name="`, function.Get("name").Or(pyjson.NewString("None")).Str(), "\">\n")
	for i, argument := range arguments.Items {
		if i > 0 {
			d.write("\n")
		}
		d.write(`<｜DSML｜parameter name="`, argument.Key)
		if argument.Kind == pyjson.String {
			d.write(`" string="true">`, argument.Text)
		} else {
			d.write(`" string="false">`)
			d.text, err = chattemplate.AppendJSON(d.text, argument, d.maxBytes)
			if err != nil {
				return err
			}
		}
		d.write("</｜DSML｜parameter>")
	}
	d.write("\n</｜DSML｜invoke>\n")
	return nil
}

// result writes a tool's result. Results pair with calls by position, not by
// id, and their block stays open until every call has one.
func (d *deepSeekWriter) result(text, cue string) error {
	d.results++
	if d.results > d.calls {
		return errors.New("a tool result answers no tool call")
	}
	if d.results == 1 {
		d.write("\n\n<function_results>")
	}
	d.write("\n<result>", text, "</result>")
	if d.results == d.calls {
		d.write("\n</function_results>\n\n", cue)
	}
	return nil
}
