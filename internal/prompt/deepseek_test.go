package prompt

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine/sglang"
)

const deepSeekArchitecture = "DeepseekV32ForCausalLM"

func newDeepSeekEncoder(t testing.TB, r Rendering) *Encoder {
	t.Helper()
	r.Architecture = deepSeekArchitecture
	return newEncoder(t, "", r)
}

// checkDeepSeek takes the wanted texts with short names for the format's long strings.
func checkDeepSeek(t *testing.T, e *Encoder, route Route, tests []spelling) {
	t.Helper()
	long := strings.NewReplacer(
		"^", "<s><｜begin▁of▁sentence｜>", "$", "<｜end▁of▁sentence｜>", "[U]", "<｜User｜>", "[A]", "<｜Assistant｜>",
		"@", "｜DSML｜", "[TOOLS]", deepSeekToolsIntro, "[V4 TOOLS]", v4ToolsIntro, "[/V4 TOOLS]", v4ToolsOutro,
	)
	for i := range tests {
		tests[i].want = long.Replace(tests[i].want)
	}
	checkSpellings(t, e, route, tests)
}

func TestDeepSeekChats(t *testing.T) {
	const (
		thinks   = `"chat_template_kwargs":{"thinking":true},`
		answer   = `{"role":"assistant","content":"a","reasoning_content":"r"}`
		result   = `{"role":"tool","content":"ok"}`
		twoCalls = `{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{\"s\":\"\\\"é\",\"n\":[1e3,null]}"}},{"function":{"name":"g","arguments":{}}}]}`
		called   = "\n\n<@function_calls>\n" + `<@invoke name="f">` + "\n" +
			`<@parameter name="s" string="true">"é</@parameter>` + "\n" + `<@parameter name="n" string="false">[1000.0, null]</@parameter>` +
			"\n</@invoke>\n" + `<@invoke name="g">` + "\n\n</@invoke>\n</@function_calls>$"
		toolF, toolG = `{"function":{"name":"f"}}`, `{"function":{"name":"g"}}`
		shownF       = `{"name": "f", "description": null, "parameters": null}` + "\n"
		shownG       = `{"name": "g", "description": null, "parameters": null}` + "\n"
	)
	chat := func(fields string, messages ...string) string {
		return `{` + fields + `"messages":[` + strings.Join(messages, ",") + `]}`
	}
	checkDeepSeek(t, newDeepSeekEncoder(t, Rendering{}), Chat, []spelling{
		{"thinking is off at first", chat("", hello), "^[U]hi[A]</think>"},
		{"an effort turns it on", chat(`"reasoning_effort":"low",`, hello), "^[U]hi[A]<think>"},
		{"enable_thinking does not", chat(`"chat_template_kwargs":{"enable_thinking":true},`, hello), "^[U]hi[A]</think>"},
		{"earlier reasoning is dropped", chat(thinks, hello, answer, hello), "^[U]hi[A]</think>a$[U]hi[A]<think>"},
		{"the latest is kept", chat(thinks, hello, answer), "^[U]hi[A]<think>r</think>a$"},
		{"a final answer is continued", chat(`"continue_final_message":true,`, hello, answer), "^[U]hi[A]</think>a"},
		{"or else taken for a question", chat("", `{"role":"assistant","content":"a"}`), "^[U]a[A]</think>"},
		{"a developer asks too", chat(thinks, `{"role":"developer","content":"d","tools":[`+toolF+`]}`),
			"^[U][TOOLS]" + shownF + "</functions>\n\n\n# The user's message is: d[A]<think>"},
		{"the request's tools replace the system's", chat(`"tools":[`+toolF+`],`, `{"role":"system","content":"s","tools":[`+toolG+`]}`),
			"^s[TOOLS]" + shownF + "</functions>\n"},
		{"a named tool hides no other", chat(`"tools":[`+toolF+`,`+toolG+`],"tool_choice":`+toolG+`,`, hello),
			"^[TOOLS]" + shownF + shownG + "</functions>\n[U]hi[A]</think>"},
		{"none hides all", chat(`"tools":[`+toolF+`],"tool_choice":"none",`, hello), "^[U]hi[A]</think>"},
		{"calls and results", chat(thinks, hello, twoCalls, result, result),
			"^[U]hi[A]<think></think>" + called + "\n\n<function_results>\n<result>ok</result>\n<result>ok</result>\n</function_results>\n\n<think>"},
		{"a missing result", chat("", twoCalls, result), "^" + called + "\n\n<function_results>\n<result>ok</result>"},
		{"a stray result", chat("", twoCalls, hello, result), "error: message 3: a tool result answers no tool call"},
		{"another role", chat("", `{"role":"function"}`), `error: message 1: DeepSeek V3.2 has no role "function"`},
	})
	checkDeepSeek(t, newDeepSeekEncoder(t, Rendering{DefaultKwargs: []byte(`{"thinking":true}`)}), Chat, []spelling{
		{"the worker's default", chat("", hello), "^[U]hi[A]<think>"},
		{"even null overrides it", chat(`"chat_template_kwargs":{"thinking":null},`, hello), "^[U]hi[A]</think>"},
	})
}

func TestDeepSeekOnOtherRoutes(t *testing.T) {
	e := newDeepSeekEncoder(t, Rendering{ReasoningParser: "deepseek-v3"})
	checkDeepSeek(t, e, Messages, []spelling{{
		"thinking blocks are reasoning",
		`{"system":"s","thinking":{"type":"enabled"},"messages":[` + hello + `,{"role":"assistant","content":[{"type":"thinking","thinking":"r"}]}]}`,
		"^s[U]hi[A]<think>r</think>$",
	}})
	checkDeepSeek(t, e, Responses, []spelling{
		{"system turns gather", `{"input":[` + hello + `,{"role":"system","content":"s"}],"reasoning":{}}`, "^s[U]hi[A]<think>"},
	})
}

func TestWorkerSettingsChooseTheFormat(t *testing.T) {
	own := filepath.Join(t.TempDir(), "own.jinja")
	if err := os.WriteFile(own, []byte("own"), 0o600); err != nil {
		t.Fatal(err)
	}
	const v3, v4 = `{"architectures":["DeepseekV3ForCausalLM"]}`, `{"architectures":["DeepseekV4ForCausalLM"]}`
	for _, tt := range []struct {
		name, template, config string
		rendering              Rendering
		want                   string
	}{
		{"config.json tells the model", "", v3, Rendering{}, deepSeekUser},
		{"the worker knows better", "", v4, Rendering{Architecture: deepSeekArchitecture}, deepSeekUser},
		{"a template comes first", plainTemplate, v3, Rendering{ToolCallParser: "deepseekv31"}, "[user:hi]"},
		{"so does the worker's own", "", v3, Rendering{ChatTemplate: own}, "own"},
		{"even a broken one", "{{ a", v3, Rendering{}, "line 1"},
		{"the parser beats a template", plainTemplate, "{}", Rendering{ToolCallParser: deepSeekParser}, deepSeekUser},
		{"which need not be here", "", "{}", Rendering{ToolCallParser: deepSeekParser, ChatTemplate: "/nowhere/own.jinja"}, deepSeekUser},
		{"but not a built-in one", "", v3, Rendering{ToolCallParser: deepSeekParser, ChatTemplate: "chatml"}, "built-in"},
		{"V4 by its model", "", v4, Rendering{ChatTemplate: own}, "has no token"},
		{"V4 by its parser", plainTemplate, v3, Rendering{ToolCallParser: "deepseekv4"}, "has no token"},
		{"V4 on a release that writes it itself", "", v4, Rendering{Traits: sglang.TraitsOfVersion("0.5.22"), ChatTemplate: own}, deepSeekUser},
		{"also by its parser", plainTemplate, "{}", Rendering{Traits: sglang.TraitsOfVersion("0.5.22"), ToolCallParser: deepSeekV4Parser}, deepSeekUser},
		{"the next needs the real tokens", "", v4, Rendering{Traits: sglang.TraitsOfVersion("0.5.23")}, "has no token"},
		{"nor V4.1", "", `{"architectures":["DeepseekV4ForCausalLM"],"model_type":"deepseek_v41"}`, Rendering{Traits: sglang.TraitsOfVersion("0.5.22")}, "code of its own"},
		{"nor under V4.1's parser", "", v4, Rendering{Traits: sglang.TraitsOfVersion("0.5.22"), ToolCallParser: "deepseekv41"}, "code of its own"},
	} {
		e := newEncoder(t, tt.template, tt.rendering, "config.json", tt.config)
		if got := spell(e, Chat, `{"messages":[`+hello+`]}`); !strings.Contains(got, tt.want) {
			t.Errorf("%s: got %s, want %s in it", tt.name, got, tt.want)
		}
	}
}

func TestDeepSeekIsExactOnlyWhereChecked(t *testing.T) {
	for version, exact := range map[string]bool{"0.5.18": false, "1.0.1": true} {
		r := NewReader()
		r.SetEncoder(newDeepSeekEncoder(t, Rendering{Traits: sglang.TraitsOfVersion(version)}))
		if got := r.Read(Chat, []byte(`{"messages":[`+hello+`]}`)); got.Basis != Tokens || got.Exact != exact {
			t.Errorf("SGLang %s: basis %s, exact %v", version, got.Basis, got.Exact)
		}
	}
}

func TestDeepSeekRenderingStopsAtTheBounds(t *testing.T) {
	checkRenderingStops(t, newDeepSeekEncoder(t, Rendering{}))
	checkRenderingStops(t, newV4Encoder(t, "0.5.18"))
}

func checkRenderingStops(t *testing.T, e *Encoder) {
	t.Helper()
	// Each of these short messages brings the whole introduction to tools.
	body := []byte(`{"messages":[` + strings.Repeat(`{"role":"system","tools":[{"function":{"name":"f"}}]},`, 100) + hello + `]}`)
	for name, bounds := range map[string]limits{
		"size": {textBytes: len(deepSeekToolsIntro)},
		"time": {textBytes: maxTokenizedBytes, ctx: t.Context()}, // the zero deadline has passed
	} {
		w := newWorkspace()
		w.limits = bounds
		if err := w.fields.scan(body); err != nil {
			t.Fatal(err)
		}
		in, err := w.input(Chat, e.chatDialect(false))
		if err != nil {
			t.Fatal(err)
		}
		if err := w.tokenize(e, in, withMedia); err == nil || len(w.text) > 2*len(deepSeekToolsIntro) {
			t.Errorf("%s: rendered %d bytes, with the error %v", name, len(w.text), err)
		}
		w.release()
	}
}
