package prompt

import (
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine/sglang"
)

func newV4Encoder(t testing.TB, version string) *Encoder {
	t.Helper()
	return newEncoder(t, "", Rendering{Traits: sglang.TraitsOfVersion(version), Architecture: "DeepseekV4ForCausalLM"})
}

func TestDeepSeekV4Chats(t *testing.T) {
	const (
		thinks    = `"chat_template_kwargs":{"thinking":true},`
		answer    = `{"role":"assistant","content":"a","reasoning_content":"r"}`
		developer = `{"role":"developer","content":"d"}`
		twoCalls  = `{"role":"assistant","tool_calls":[{"id":"1","function":{"name":"f","arguments":"{\"n\":1}"}},{"id":"2","function":{"name":"g","arguments":{}}}]}`
		called    = "\n\n<@tool_calls>\n" + `<@invoke name="f">` + "\n" + `<@parameter name="n" string="false">1</@parameter>` +
			"\n</@invoke>\n" + `<@invoke name="g">` + "\n\n</@invoke>\n</@tool_calls>$"
		first, second = `{"role":"tool","tool_call_id":"1","content":"x"}`, `{"role":"tool","tool_call_id":"2","content":"y"}`
		tools         = `"tools":[{"function":{"name":"f"}}],`
		shown         = "[V4 TOOLS]" + `{"description": null, "name": "f", "parameters": null, "strict": false}` + "\n[/V4 TOOLS]"
	)
	chat := func(fields string, messages ...string) string {
		return `{` + fields + `"messages":[` + strings.Join(messages, ",") + `]}`
	}
	checkDeepSeek(t, newV4Encoder(t, "0.5.18"), Chat, []spelling{
		{"thinking is off at first", chat("", hello, answer, hello), "^[U]hi[A]</think>a$[U]hi[A]</think>"},
		{"earlier reasoning and developers are dropped", chat(thinks, developer, hello, answer, hello), "^[U]hi[A]</think>a$[U]hi[A]<think>"},
		{"with tools they are kept", chat(thinks+tools, developer, hello, answer, hello), "^" + shown + "[U]d[U]hi[A]<think>r</think>a$[U]hi[A]<think>"},
		{"results follow their calls' order, in the user's turn", chat("", twoCalls, second, hello, first),
			"^" + called + "[U]<tool_result>x</tool_result>\n\nhi\n\n<tool_result>y</tool_result>[A]</think>"},
		{"a reminder follows the cue", chat("", hello, `{"role":"latest_reminder","content":"l"}`), "^[U]hi[A]</think><｜latest_reminder｜>l"},
		{"none hides no tool", chat(tools+`"tool_choice":"none",`, hello), "^" + shown + "[U]hi[A]</think>"},
		{"a low effort has no words", chat(`"reasoning_effort":"low",`, hello), "^[U]hi[A]<think>"},
		{"a high one may", chat(`"reasoning_effort":"high",`, hello), `error: DeepSeek V4's words for the reasoning effort "high" differ between its checkpoints`},
		{"a task", chat(`"task":"title",`, hello), "error: task: DeepSeek V4's classification tasks are not supported"},
		{"another role", chat("", `{"role":"function"}`), `error: DeepSeek V4 has no role "function"`},
	})
	if got := spell(newV4Encoder(t, "0.5.20"), Chat, chat(tools+`"tool_choice":"none",`, hello)); !strings.Contains(got, "releases differ") {
		t.Errorf("tools that a later release may hide: got %s", got)
	}
}

func TestDeepSeekV4IsExactOnlyWhereChecked(t *testing.T) {
	for version, exact := range map[string]bool{"0.5.13": false, "0.5.18": true} {
		r := NewReader()
		r.SetEncoder(newV4Encoder(t, version))
		if got := r.Read(Chat, []byte(`{"messages":[`+hello+`]}`)); got.Basis != Tokens || got.Exact != exact {
			t.Errorf("SGLang %s: basis %s, exact %v", version, got.Basis, got.Exact)
		}
	}
}
