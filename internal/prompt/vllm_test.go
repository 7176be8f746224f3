package prompt

import (
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// The texts wanted here follow vLLM 0.36.0. conformance/run --vllm compares with its code.
var asVLLM = Rendering{Traits: traits.Rendering{VLLM: true}}

func TestVLLMChats(t *testing.T) {
	const hello = `{"role":"user","content":"hi"}`
	checkSpellings(t, newEncoder(t, plainTemplate+`{{ '>' if add_generation_prompt }}{{ enable_thinking }}{{ thinking }}`, asVLLM), Chat, []spelling{
		{"parts are joined by a newline", `{"messages":[{"role":"user","content":["a",{"type":"text","text":""},{"type":"text","text":"b"}]}]}`, "[user:a\nb]>"},
		{"tool_choice hides no tool", `{"messages":[` + hello + `],"tools":[{"function":{"name":"f"}}],"tool_choice":"none"}`, "(f)[user:hi]>"},
		{"a final answer stays", `{"messages":[{"role":"assistant","content":"a","reasoning":"r"}]}`, "[assistant~r:a]>"},
		{"or is continued", `{"messages":[{"role":"assistant","content":"a "}],"continue_final_message":true,"add_generation_prompt":false}`, "[assistant:a "},
		{"an effort sets one switch", `{"messages":[` + hello + `],"reasoning_effort":"none"}`, "[user:hi]>False"},
		{"a null kwarg is unset", `{"messages":[` + hello + `],"reasoning_effort":"low","chat_template_kwargs":{"enable_thinking":null}}`, "[user:hi]>"},
		{"developers join the system prompt", `{"messages":[{"role":"system","content":"s"},` + hello + `,{"role":"developer","content":"d"}]}`, "[system:s\n\nd][user:hi]>"},
		{"bad arguments are none", `{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{"}}]}]}`, "[assistant:<f{}>]>"},
		{"the billing line goes", `{"messages":[{"role":"system","content":"x-anthropic-billing-header: 1\ns"}]}`, "[system:s]>"},
	})
}

func TestVLLMConvertsOtherAPIs(t *testing.T) {
	e := newEncoder(t, plainTemplate+`{{ reasoning_effort }}`, asVLLM)
	checkSpellings(t, e, Messages, []spelling{
		{"system blocks are run together", `{"system":[{"type":"text","text":"x-anthropic-billing-header: 1"},{"type":"text","text":"a"},{"type":"text","text":"b"}],"messages":[]}`, "[system:ab]"},
		{"results come first", `{"messages":[{"role":"user","content":[{"type":"text","text":"q"},{"type":"tool_result","content":"r"}]}]}`, "[tool:r][user:q]"},
		{"no thinking is an effort", `{"messages":[{"role":"user","content":"q"}],"thinking":{"type":"disabled"}}`, "[user:q]none"},
	})
	checkSpellings(t, e, Responses, []spelling{
		{"items merge, after a BOS", `{"input":[{"type":"reasoning","summary":[{"text":"r"}]},{"role":"assistant","content":"a"},` +
			`{"type":"function_call","name":"f","arguments":"{}"},{"role":"assistant","content":"b"}]}`, "<s>[assistant~r:a<f{}>][assistant:b]"},
	})
	ignoresNone := newEncoder(t, plainTemplate+`{{ 'low' if reasoning_effort == 'low' else 'high' }}`, asVLLM)
	checkSpellings(t, ignoresNone, Messages, []spelling{
		{"the least effort, if the template knows no none", `{"messages":[{"role":"user","content":"q"}],"thinking":{"type":"disabled"}}`, "[user:q]low"},
	})
}

func TestVLLMTellsFromItsLoopsIfATemplateTakesParts(t *testing.T) {
	for template, takesParts := range map[string]bool{
		`{# image #}`: false,
		`{% set ns = namespace(all=messages[1:]) %}{% for x in ns.all %}{% for p in x['content']|list %}{% endfor %}{% endfor %}`:            true,
		`{% macro f(a, b) %}{% for p in b %}{% endfor %}{% endmacro %}{% for x in messages %}{{ f(1, x.content) }}{% endfor %}`:              true,
		`{% macro f(content, b) %}{% for p in content %}{% endfor %}{% endmacro %}{% for x in messages %}{{ f([], x.content) }}{% endfor %}`: false,
		`{% set content = [] %}{% for p in content %}{% endfor %}`:                                                                           true,
	} {
		got := spell(newEncoder(t, template+`{{ messages[0].content }}`, asVLLM), Chat, `{"messages":[{"role":"user","content":"q"}]}`)
		if strings.HasPrefix(got, "[{") != takesParts {
			t.Errorf("%s: got %s", template, got)
		}
	}
}
