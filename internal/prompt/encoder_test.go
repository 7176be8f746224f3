package prompt

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine/sglang"
)

func TestRawPrompts(t *testing.T) {
	e := newEncoder(t, "", Rendering{})
	tests := []struct {
		route      Route
		body, want string
	}{
		{Generate, `{"text":"h\u00e9"}`, "<s>hé"},
		{Generate, `{"text":["a","b"],"input_ids":null}`, "<s>a"},
		{Generate, `{"input_ids":[ 97 , 98 ]}`, "ab"},
		{Generate, `{"input_ids":[[97],[98]]}`, "a"},
		{Generate, `{"input_ids":[97,-1]}`, "error: -1 is not a token id"},
		{Generate, `{"input_embeds":[[0.5]]}`, "error: text: want text or token ids"},
		{Completions, `{"prompt":"a","pr\u006fmpt":"b"}`, "<s>b"},
		{Completions, `{"prompt":[97]}`, "a"},
		{Chat, `{"messages":[{"role":"user","content":"x"}],"input_ids":[97]}`, "a"},
		{Embeddings, `{"input":["a","b"]}`, "<s>a"},
		{Classify, `{"input":"a"}`, "<s>a"},
		{Rerank, `{"query":"q","documents":["a"],"instruct":"i"}`, "<s>i\nq"},
		{Score, `{"query":"q","items":["a","b"]}`, "<s>q"},
		{Score, `{"query":[113],"items":[[97],[98]],"item_first":true}`, "a"},
	}
	for _, tt := range tests {
		if got := spell(e, tt.route, tt.body); got != tt.want {
			t.Errorf("%s %s: got %q, want %q", tt.route, tt.body, got, tt.want)
		}
	}
}

const (
	hello    = `{"role":"user","content":"hi"}`
	twoTools = `"tools":[{"function":{"name":"f"}},{"function":{"name":"g"}}]`
)

func TestChats(t *testing.T) {
	checkSpellings(t, newEncoder(t, plainTemplate, Rendering{}), Chat, []spelling{
		{"the last of a repeated key counts", `{"messages":[{"role":"user","content":"a","content":"b"}]}`, "[user:b]"},
		{"text parts join with a space", `{"messages":[{"role":"SYSTEM","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}]}`, "[system:a b]"},
		{
			"arguments are parsed",
			`{"messages":[{"role":"assistant","content":null,"tool_calls":[{"function":{"name":"f","arguments":"{\"z\":1.0,\n\"a\":\"\\u00e9\"}"}}]},` + hello + `]}`,
			`[assistant:<f{"z": 1.0, "a": "é"}>][user:hi]`,
		},
		{
			"arguments must be an object",
			`{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"[]"}}]}]}`,
			"error: message 1: a tool call's arguments are not a JSON object",
		},
		{"reasoning has an alias", `{"messages":[{"role":"assistant","content":"a","reasoning":"r"},` + hello + `]}`, "[assistant~r:a][user:hi]"},
		{"thinking parts are reasoning", `{"messages":[{"role":"assistant","content":[{"type":"thinking","thinking":"r"}]},` + hello + `]}`, "[assistant~r:][user:hi]"},
		{"a final answer becomes the user's", `{"messages":[{"role":"assistant","content":"a"}]}`, "[user:a]"},
		{"unless it has reasoning", `{"messages":[{"role":"assistant","content":"a","reasoning_content":"r"}]}`, "[assistant~r:a]"},
		{"or is continued, without a BOS", `{"messages":[` + hello + `,{"role":"assistant","content":"So"}],"continue_final_message":true}`, "[user:hi]So"},
		{"tools", `{"messages":[` + hello + `],` + twoTools + `}`, "(f)(g)[user:hi]"},
		{"no tools", `{"messages":[` + hello + `],` + twoTools + `,"tool_choice":"none"}`, "[user:hi]"},
		{"one tool", `{"messages":[` + hello + `],` + twoTools + `,"tool_choice":{"function":{"name":"g"}}}`, "(g)[user:hi]"},
		{"an unknown role", `{"messages":[{"role":"critic"}]}`, `error: unknown role "critic"`},
		{"no messages", `{"messages":[]}`, "error: messages: want at least one message"},
	})
}

func TestMessageKeysAndParts(t *testing.T) {
	checkSpellings(t, newEncoder(t, `{# image #}{{ messages[0]|tojson }}`, Rendering{}), Chat, []spelling{
		{"a user keeps two keys", `{"messages":[{"name":"n","content":"a","role":"user"}]}`, `{"role": "user", "content": "a"}`},
		{
			"media lose their data",
			`{"messages":[{"role":"user","content":[{"text":"a","type":"text","x":1},{"type":"image_url","image_url":{"url":"u"}}]}]}`,
			`{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "image"}]}`,
		},
		{
			"a tool's text is joined",
			`{"messages":[{"role":"tool","name":null,"tool_call_id":"c","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}]}`,
			`{"role": "tool", "tool_call_id": "c", "content": "a b"}`,
		},
	})
}

func TestKwargs(t *testing.T) {
	const template = `{{ bos_token }}{{ reasoning_effort }},{{ enable_thinking }},{{ tone }},{{ add_generation_prompt }}`
	with := func(fields string) string { return `{"messages":[` + hello + `],` + fields + `}` }
	checkSpellings(t, newEncoder(t, template, Rendering{DefaultKwargs: []byte(`{"tone":"dry"}`)}), Chat, []spelling{
		{"defaults", with(`"n":1`), "<s>,,dry,True"},
		{"the request wins", with(`"chat_template_kwargs":{"tone":"warm","bos_token":"^"}`), "^,,warm,True"},
		{"effort turns thinking on", with(`"reasoning_effort":"low"`), "<s>low,True,dry,True"},
		{"or off", with(`"reasoning":{"effort":"off","enabled":true}`), "<s>none,False,dry,True"},
		{"a number is a float", with(`"reasoning_effort":0`), "<s>0.0,True,dry,True"},
		{"thinking outranks effort", with(`"reasoning_effort":"low","thinking":{"type":"disabled"}`), "<s>low,False,dry,True"},
		{"kwargs outrank both", with(`"reasoning_effort":"low","chat_template_kwargs":{"reasoning_effort":"high","enable_thinking":false}`), "<s>high,False,dry,True"},
		{"a request's own template is not run", with(`"chat_template_kwargs":{"chat_template":"x"}`), "error: chat_template_kwargs: chat_template is not supported"},
	})
}

func TestToolsFollowTheVersion(t *testing.T) {
	const body = `{"messages":[` + hello + `],"tools":[{"type":"function","function":{"parameters":{"type":"dict"},"name":"f","x":1}}]}`
	for version, want := range map[string]string{
		"0.5.8.post1": `{"description": null, "name": "f", "parameters": {"type": "dict"}, "strict": false}`,
		"0.5.9":       `{"type": "function", "function": {"description": null, "name": "f", "parameters": {"type": "dict"}, "strict": false}}`,
		"0.5.18":      `{"type": "function", "function": {"description": null, "name": "f", "parameters": {"type": "object"}, "strict": false}, "defer_loading": null}`,
		"v0.5.23rc1":  `{"type": "function", "function": {"parameters": {"type": "object"}, "name": "f", "description": null}, "defer_loading": null}`,
		"1.0.1":       `{"type": "function", "function": {"parameters": {"type": "object"}, "name": "f", "description": null}}`,
		"0.0.0.dev1":  `{"type": "function", "function": {"parameters": {"type": "object"}, "name": "f", "description": null}}`,
	} {
		if got := spell(newEncoder(t, `{{ tools[0]|tojson }}`, Rendering{Traits: sglang.TraitsOfVersion(version)}), Chat, body); got != want {
			t.Errorf("%s:\n got %s\nwant %s", version, got, want)
		}
	}
}

func TestTemplateThatWantsBareFunctionsGetsThem(t *testing.T) {
	e := newEncoder(t, `a{{ tools[0].parameters.type }}`, Rendering{})
	if got := spell(e, Chat, `{"messages":[`+hello+`],"tools":[{"function":{"name":"f","parameters":{"type":"object"}}}]}`); got != "aobject" {
		t.Errorf("got %q", got)
	}
}

func TestSchemasAreRepaired(t *testing.T) {
	with := func(schema string) string {
		return `{"messages":[` + hello + `],"tools":[{"function":{"name":"f","parameters":` + schema + `}}]}`
	}
	checkSpellings(t, newEncoder(t, `{{ tools[0].function.parameters|tojson(separators=(',', ':')) }}`, Rendering{}), Chat, []spelling{
		{
			"type names",
			with(`{"properties":{"type":{"type":["VARCHAR(9)","str","int64","internal"]}},"default":{"type":"int"}}`),
			`{"properties":{"type":{"type":["string","integer","internal"]}},"default":{"type":"int"}}`,
		},
		{
			"definitions in use move up",
			with(`{"items":{"$ref":"#/$defs/a%20b","$defs":{"x":{},"c":{},"a b":{"not":{"$ref":"#/$defs/c"}}}}}`),
			`{"items":{"$ref":"#/$defs/a%20b","$defs":{"x":{},"c":{},"a b":{"not":{"$ref":"#/$defs/c"}}}},"$defs":{"c":{},"a b":{"not":{"$ref":"#/$defs/c"}}}}`,
		},
		{
			"ambiguous ones stay",
			with(`{"anyOf":[{"$ref":"#/$defs/a","$defs":{"a":{}}},{"$defs":{"a":true}}]}`),
			`{"anyOf":[{"$ref":"#/$defs/a","$defs":{"a":{}}},{"$defs":{"a":true}}]}`,
		},
		{
			"a cycle ends",
			with(`{"not":{"$ref":"#/not","$defs":{}}}`),
			`{"not":{"$ref":"#/not","$defs":{}}}`,
		},
	})
}

func TestAnthropicMessages(t *testing.T) {
	const thought = `{"messages":[{"role":"assistant","content":[{"type":"thinking","thinking":"r"},{"type":"text","text":"a"}]},` + hello + `]}`
	checkSpellings(t, newEncoder(t, plainTemplate, Rendering{}), Messages, []spelling{
		{"system blocks", `{"system":[{"type":"text","text":"a"},{"type":"text","text":"b"}],"messages":[` + hello + `]}`, "[system:a\nb][user:hi]"},
		{
			"tool use and results",
			`{"tools":[{"name":"f","input_schema":{}},{"type":"bash_20250124","name":"bash"}],"messages":[
				{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{"a":1}}]},
				{"role":"user","content":[{"type":"text","text":"x"},{"type":"tool_result","tool_use_id":"1","content":"r"},{"type":"text","text":"y"}]}]}`,
			`(f)[assistant:<f{"a": 1}>][user:x][tool:r][user:y]`,
		},
		{"thinking is dropped without a reasoning parser", thought, "[assistant:a][user:hi]"},
	})
	checkSpellings(t, newEncoder(t, plainTemplate, Rendering{ReasoningParser: "qwen3"}), CountTokens, []spelling{
		{"and kept with one", thought, "[assistant~r:a][user:hi]"},
	})
	checkSpellings(t, newEncoder(t, leadingSystemTemplate, Rendering{ReasoningParser: "qwen3"}), Messages, []spelling{
		{"or wrapped", thought, "[<think>r\n</think> a][hi]"},
		{
			"system turns move",
			`{"system":"s","messages":[{"role":"system","content":" t "},` + hello + `,{"role":"system","content":"u"}]}`,
			"[s\nt][hi\n\n<system>u</system>]",
		},
	})
}

const leadingSystemTemplate = `{% for turn in messages if turn.role != 'system' or turn == messages[0] %}[{{ turn.content }}]{% endfor %}`

func TestResponses(t *testing.T) {
	checkSpellings(t, newEncoder(t, plainTemplate, Rendering{}), Responses, []spelling{
		{"plain input", `{"instructions":"s","input":"hi"}`, "[system:s][user:hi]"},
		{
			"an assistant's items make one turn",
			`{"tools":[{"type":"function","name":"f"},{"type":"web_search"}],"input":[
				{"type":"reasoning","summary":[{"text":"r"}]},
				{"role":"assistant","content":"a"},{"role":"assistant","content":"b"},
				{"type":"function_call","name":"f","arguments":""},
				{"type":"function_call_output","output":[{"type":"input_text","text":"x"},{"type":"input_text","text":"y"}]}]}`,
			"(f)[assistant~r:a\n\nb<f{}>][tool:xy]",
		},
		{"a stored history", `{"previous_response_id":"resp_1","input":"hi"}`, "error: previous_response_id: the earlier turns are stored on the worker"},
	})
	checkSpellings(t, newEncoder(t, leadingSystemTemplate, Rendering{}), Responses, []spelling{
		{"system turns gather", `{"instructions":"s","input":[` + hello + `,{"role":"developer","content":"d"}]}`, "[s\n\nDeveloper instructions:\nd][hi]"},
	})
}

func TestChatErrorNamesTheCause(t *testing.T) {
	for want, e := range map[string]*Encoder{
		"no chat template in":             newEncoder(t, "", Rendering{}),
		"line 1":                          newEncoder(t, "{{ a", Rendering{}),
		"built-in conversation templates": newEncoder(t, plainTemplate, Rendering{ChatTemplate: "vicuna_v1.1"}),
		"name a copy on this machine":     newEncoder(t, plainTemplate, Rendering{ChatTemplate: "/nowhere/own.jinja"}),
		"code of its own":                 newEncoder(t, plainTemplate, Rendering{}, "config.json", `{"architectures":["DeepseekV41ForCausalLM"]}`),
	} {
		if err := e.ChatError(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ChatError = %v, want %q", err, want)
		}
		r := NewReader()
		r.SetEncoder(e)
		chat, text := r.Read(Chat, []byte(`{"messages":[`+hello+`]}`)), r.Read(Generate, []byte(`{"text":"hi"}`))
		if chat.Basis != Bytes || text.Basis != Tokens {
			t.Errorf("%s: a chat has the basis %s, and text %s", want, chat.Basis, text.Basis)
		}
	}
}

func TestOverrideReplacesTheTemplate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "own.jinja")
	if err := os.WriteFile(path, []byte("own {{ messages[0].content }}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := spell(newEncoder(t, plainTemplate, Rendering{ChatTemplate: path}), Chat, `{"messages":[`+hello+`]}`); got != "own hi" {
		t.Errorf("got %q", got)
	}
}
