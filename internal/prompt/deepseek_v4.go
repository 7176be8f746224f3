package prompt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// What DeepSeek V4's format says before and after the tools, byte for byte.
const (
	v4ToolsIntro = `

## Tools

You have access to a set of tools to help answer the user's question. You can invoke tools by writing a "<｜DSML｜tool_calls>" block like the following:

<｜DSML｜tool_calls>
<｜DSML｜invoke name="$TOOL_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$TOOL_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜tool_calls>

String parameters should be specified as is and set ` + "`string=\"true\"`" + `. For all other types (numbers, booleans, arrays, objects), ` +
		`pass the value in JSON format and set ` + "`string=\"false\"`" + `.

If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside <think>...</think> BEFORE any tool calls or final response.

Otherwise, output directly after </think> with tool calls or final response.

### Available Tool Schemas

`
	v4ToolsOutro = "\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n"
)

const roleReminder = "latest_reminder"

// A v4Turn is one message, or a run of user messages and tool results, which V4 takes for one user's turn.
type v4Turn struct {
	role     string
	messages []pyjson.Value
}

func (t v4Turn) asks() bool { return t.role == roleUser || t.role == roleDeveloper }

func (d *deepSeekWriter) v4Chat(messages, tools []pyjson.Value, thinking bool) error {
	if messages[0].Get("role").Str() != roleSystem {
		messages = slices.Insert(messages, 0, pyjson.NewObject(pyjson.NewString(roleSystem).Named("role")))
	}
	if len(tools) > 0 {
		messages[0] = messages[0].With("tools", pyjson.NewArray(tools...))
	}

	turns := v4Turns(messages)
	// Reasoning is shown from the last question on, and throughout once there are tools.
	thinksFrom := 0
	if !thinking {
		thinksFrom = len(turns)
	} else if !slices.ContainsFunc(turns, func(t v4Turn) bool { return t.role != roleUser && len(t.messages[0].Get("tools").Elements()) > 0 }) {
		turns, thinksFrom = withoutEarlierDevelopers(turns)
	}

	for i, turn := range turns {
		d.v4Turn(turn, i >= thinksFrom)
		if turn.asks() && (i+1 == len(turns) || turns[i+1].role == roleAssistant || turns[i+1].role == roleReminder) {
			d.write(deepSeekAssistant, deepSeekCue(i >= thinksFrom))
		}
		if err := cmp.Or(d.err, d.checkLimits()); err != nil {
			return err
		}
	}
	return nil
}

// checkPredictableInV4 refuses the chats whose text depends on what the worker does not report.
func (w *workspace) checkPredictableInV4(e *Encoder, c *chat, thinking bool) error {
	const effortKey = "reasoning_effort"
	switch effort := c.kwargs.Get(effortKey).Or(c.effort).Or(e.defaultKwargs.Get(effortKey)).Str(); {
	case thinking && (effort == "high" || effort == "max"):
		return fmt.Errorf("DeepSeek V4's words for the reasoning effort %q differ between its checkpoints", effort)
	case len(c.tools) == 0 && len(c.allTools) > 0 && !e.traits.ShowsV4Tools:
		return errors.New(`from SGLang 0.5.20 on, releases differ on whether tool_choice "none" hides DeepSeek V4's tools`)
	case w.fields.has(fieldTask):
		return errors.New("task: DeepSeek V4's classification tasks are not supported")
	}
	return nil
}

func v4Turns(messages []pyjson.Value) []v4Turn {
	fromUser := func(m pyjson.Value) bool { role := m.Get("role").Str(); return role == roleUser || role == roleTool }
	var turns []v4Turn
	var callOrder map[string]int
	for len(messages) > 0 {
		turn := v4Turn{role: messages[0].Get("role").Str(), messages: messages[:1]}
		if fromUser(messages[0]) {
			for len(turn.messages) < len(messages) && fromUser(messages[len(turn.messages)]) {
				turn.messages = messages[:len(turn.messages)+1]
			}
			turn.role = roleUser
			sortResults(turn.messages, callOrder)
		} else if calls := messages[0].Get("tool_calls").Elements(); turn.role == roleAssistant && len(calls) > 0 {
			callOrder = make(map[string]int, len(calls))
			for i, call := range calls {
				callOrder[call.Get("id").Str()] = i
			}
			delete(callOrder, "")
		}
		turns, messages = append(turns, turn), messages[len(turn.messages):]
	}
	return turns
}

// sortResults puts a turn's tool results in the order of their calls. The user's text keeps its places.
func sortResults(messages []pyjson.Value, callOrder map[string]int) {
	isText := func(m pyjson.Value) bool { return m.Get("role").Str() != roleTool }
	results := slices.DeleteFunc(slices.Clone(messages), isText)
	slices.SortStableFunc(results, func(a, b pyjson.Value) int {
		return cmp.Compare(callOrder[a.Get("tool_call_id").Str()], callOrder[b.Get("tool_call_id").Str()])
	})
	for i, m := range messages {
		if !isText(m) {
			messages[i], results = results[0], results[1:]
		}
	}
}

// withoutEarlierDevelopers drops those before the last question, and says where that then is.
func withoutEarlierDevelopers(turns []v4Turn) (kept []v4Turn, lastQuestion int) {
	for i, turn := range turns {
		if turn.asks() {
			lastQuestion = i
		}
	}
	kept = slices.DeleteFunc(slices.Clone(turns[:lastQuestion]), func(t v4Turn) bool { return t.role == roleDeveloper })
	return append(kept, turns[lastQuestion:]...), len(kept)
}

func (d *deepSeekWriter) v4Turn(turn v4Turn, thinks bool) {
	m := turn.messages[0]
	switch text := m.Get("content").Str(); turn.role {
	case roleSystem:
		d.write(text)
		d.tools(v4ToolsIntro, m.Get("tools").Elements(), v4ToolsOutro)
	case roleDeveloper:
		if text == "" {
			d.fail(errors.New("DeepSeek V4 takes no empty developer message"))
		}
		d.write(deepSeekUser, text)
		d.tools(v4ToolsIntro, m.Get("tools").Elements(), v4ToolsOutro)
	case roleReminder:
		d.write("<｜latest_reminder｜>", text)
	case roleUser:
		separator := deepSeekUser
		for _, m := range turn.messages {
			if text := m.Get("content").Str(); m.Get("role").Str() == roleTool {
				d.write(separator, "<tool_result>", text, "</tool_result>")
			} else {
				d.write(separator, text)
			}
			separator = "\n\n"
		}
	case roleAssistant:
		d.answer(m, thinks, "tool_calls")
	default:
		d.fail(fmt.Errorf("DeepSeek V4 has no role %q", turn.role))
	}
}
