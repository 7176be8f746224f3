package overhead

import (
	"fmt"
	"strings"
)

// Every session of one agent has the same instructions and tools.
const agentSeed, agentTools = 1 << 20, 30

// A dialect is how one API spells an agent's request. Its formats take JSON.
type dialect struct {
	// body takes the instructions, the task, the steps and the tools.
	body string
	// tool takes a name, a description and a schema.
	tool string
	// step takes a remark, a call's id, a tool's name, its arguments as an object and as a string, and its result.
	step string
}

var openAIChat = dialect{
	body: `{"messages":[{"role":"system","content":%s},{"role":"user","content":%s}%s],"model":"m","max_tokens":8192,"tool_choice":"auto","tools":[%s]}`,
	tool: `{"type":"function","function":{"name":%s,"description":%s,"parameters":%s}}`,
	step: `,{"role":"assistant","content":%[1]s,"tool_calls":[{"id":%[2]s,"type":"function","function":{"name":%[3]s,"arguments":%[5]s}}]},` +
		`{"role":"tool","tool_call_id":%[2]s,"content":%[6]s}`,
}

var anthropicMessages = dialect{
	body: `{"max_tokens":8192,"system":[{"type":"text","text":%s,"cache_control":{"type":"ephemeral"}}],"messages":[{"role":"user","content":%s}%s],"model":"m","tools":[%s]}`,
	tool: `{"name":%s,"description":%s,"input_schema":%s}`,
	step: `,{"role":"assistant","content":[{"type":"text","text":%[1]s},{"type":"tool_use","id":%[2]s,"name":%[3]s,"input":%[4]s}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":%[2]s,"content":%[6]s}]}`,
}

var openAIResponses = dialect{
	body: `{"model":"m","instructions":%s,"input":[{"role":"user","content":%s}%s],"tools":[%s],"tool_choice":"auto","store":false}`,
	tool: `{"type":"function","name":%s,"description":%s,"strict":false,"parameters":%s}`,
	step: `,{"role":"assistant","content":%[1]s},{"type":"function_call","id":%[2]s,"call_id":%[2]s,"name":%[3]s,"arguments":%[5]s},` +
		`{"type":"function_call_output","call_id":%[2]s,"output":%[6]s}`,
}

// agentSession is a coding agent's turns, from the one with first tool results to the one with last.
func agentSession(d dialect, first, last int) func(writer) conversation {
	return func(w writer) (c conversation) {
		agent := newWriter(agentSeed).from(w.corpus)
		instructions := agent.text(6000)
		tools := list(agentTools, func(i int) string { return fmt.Sprintf(d.tool, toolName(i), agent.text(300), agent.schema()) })
		task := w.text(500)
		var steps strings.Builder
		for results := 1; results <= last; results++ {
			steps.WriteString(w.step(d))
			if results >= first {
				c = append(c, fmt.Appendf(nil, d.body, instructions, task, &steps, tools))
			}
		}
		return c
	}
}

func toolName(i int) string { return fmt.Sprintf(`"workspace_tool_%d"`, i) }

var parameterTypes = []string{
	`"type":"string"`, `"type":"integer","minimum":1,"maximum":2000`, `"type":"boolean","default":false`,
	`"type":"string","enum":["content","files_with_matches","count"]`, `"type":"array","items":{"type":"string"}`,
	`"type":"array","items":{"type":"object","properties":{"old":{"type":"string"},"new":{"type":"string"}},"required":["old","new"]}`,
}

func (w writer) schema() string {
	properties := list(1+w.random.IntN(5), func(i int) string {
		return fmt.Sprintf(`"%s_%d":{%s,"description":%s}`, name(w.random), i, parameterTypes[w.random.IntN(len(parameterTypes))], w.text(60))
	})
	return `{"type":"object","properties":{"path":{"type":"string"},` + properties + `},"required":["path"],"additionalProperties":false}`
}

// step is one call and its result. One call in four is an edit, which has code in its arguments.
func (w writer) step(d dialect) string {
	arguments := fmt.Sprintf(`{"path":"src/%s/%s.go"`, name(w.random), name(w.random))
	if w.random.IntN(4) == 0 {
		arguments += `,"new":` + quote(w.corpus.code(w.random, 600))
	}
	arguments += "}"
	id := fmt.Sprintf(`"call_%016x"`, w.random.Uint64())
	result := quote(w.corpus.code(w.random, 200+w.random.IntN(3000)))
	return fmt.Sprintf(d.step, w.text(100), id, toolName(w.random.IntN(agentTools)), arguments, quote(arguments), result)
}
