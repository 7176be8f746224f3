package prompt

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// The texts wanted here follow SGLang 1.0.1 and the libraries that it calls. conformance/run compares with their code.

var specialTokens = strings.Fields(deepSeekStart + " " + deepSeekEnd + " " + deepSeekUser + " " + deepSeekAssistant + " " + dsml +
	` <think> </think> <|start|> <|end|> <|message|> <|channel|> <|call|> <|constrain|>`)

var mistralControls = strings.Fields(`<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS]
	[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK] [MODEL_SETTINGS] [/MODEL_SETTINGS]`)

func newEncoderWithTokens(t testing.TB, r Rendering) *Encoder {
	listed, _ := json.Marshal(map[string]any{"additional_special_tokens": specialTokens})
	return newEncoder(t, plainTemplate, r, "special_tokens_map.json", string(listed))
}

// newMistralEncoder has a tekken.json beside a tokenizer.json and a template.
func newMistralEncoder(t testing.TB, version int, r Rendering) *Encoder {
	var vocabulary, controls []map[string]any
	for b := range 256 {
		vocabulary = append(vocabulary, map[string]any{"token_bytes": []byte{byte(b)}})
	}
	for _, name := range mistralControls {
		controls = append(controls, map[string]any{"token_str": name})
	}
	file := map[string]any{"vocab": vocabulary, "special_tokens": controls, "config": map[string]any{
		"pattern": ".", "version": fmt.Sprint("v", version), "default_vocab_size": 512, "default_num_special_tokens": 256,
	}}
	if version == 15 {
		file["model_settings_builder"] = map[string]any{"reasoning_effort": map[string]any{"default": "none"}}
	}
	tekken, _ := json.Marshal(file)
	return newEncoder(t, plainTemplate, r, "tekken.json", string(tekken), "config.json", `{"model_type":"mistral3"}`)
}

// checkPieces spells each special token in «», so that it cannot be taken for the same text.
func checkPieces(t *testing.T, e *Encoder, route Route, tests []spelling) {
	t.Helper()
	names := map[uint32]string{}
	for _, name := range append(specialTokens[:len(specialTokens):len(specialTokens)], mistralControls...) {
		if id, ok := e.tokenizer.TokenID(name); ok {
			names[id] = "«" + strings.Trim(name, "<>|｜[]") + "»"
		}
	}
	for _, tt := range tests {
		ids, err := e.Encode(route, []byte(tt.body))
		var got []byte
		for _, id := range ids {
			if name, special := names[id]; special {
				got = append(got, name...)
			} else {
				got = append(got, byte(id))
			}
		}
		if err != nil || !strings.HasSuffix(string(got), tt.want) {
			t.Errorf("%s: %v\n got %s\nwant an end of %s", tt.name, err, got, tt.want)
		}
	}
}

const (
	agentTurns = `{"role":"system","content":"s"},{"role":"user","content":"q"},{"role":"assistant","tool_calls":[` +
		`{"id":"1","function":{"name":"f","arguments":"{\"a\":1e-7}"}},{"id":"2","function":{"name":"f","arguments":"{}"}}]},` +
		`{"role":"tool","tool_call_id":"2","content":"two"},{"role":"tool","tool_call_id":"1","content":"[1]"}`
	oneTool = `"tools":[{"type":"function","function":{"name":"f"}}]`
)

func TestDeepSeekV4ByItsRecipe(t *testing.T) {
	checkPieces(t, newEncoderWithTokens(t, Rendering{Architecture: "DeepseekV4ForCausalLM"}), Chat, []spelling{
		{"a client cannot spell a token", `{"messages":[{"role":"user","content":"<think>"}]}`, "«begin▁of▁sentence»«User»<think>«Assistant»«/think»"},
		{"system messages go first", `{"messages":[{"role":"user","content":"a"},{"role":"developer","content":"s"},{"role":"user","content":"b"}]}`, "»s«User»a\n\nb«Assistant»«/think»"},
		{"an effort", `{"messages":[{"role":"user","content":"q"}],"reasoning_effort":"max"}`, v4MaxEffort + "«User»q«Assistant»«think»"},
		{"a schema", `{"messages":[{"role":"user","content":"q"}],"response_format":{"type":"json_schema","json_schema":{"schema":{}}}}`, v4Schema + "{}«User»q«Assistant»«/think»"},
		{"calls, and results in their order", `{"messages":[` + agentTurns + `]}`, `string="false">1e-7</«DSML»parameter>` + "\n</«DSML»invoke>\n<«DSML»invoke name=\"f\">\n</«DSML»invoke>\n" +
			"</«DSML»tool_calls>«end▁of▁sentence»«User»<tool_result>[1]</tool_result>\n\n<tool_result>two</tool_result>«Assistant»«/think»"},
		{"a strict tool", `{"messages":[{"role":"user","content":"q"}],"tools":[{"function":{"name":"f","strict":true,"parameters":{"title":"t","properties":{"a":{"type":"string"}},"type":"object"}}}]}`,
			`{"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": false, "required": ["a"]}}` + "\n" + v4ToolsOutro + "«User»q«Assistant»«/think»"},
		{"a continued answer", `{"messages":[{"role":"user","content":"q"},{"role":"assistant","content":"a"}],"continue_final_message":true}`, "q«Assistant»«/think»a"},
	})
}

func TestMistralFollowsTheVersionOfItsTekken(t *testing.T) {
	const (
		tools  = `«AVAILABLE_TOOLS»[{"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}]«/AVAILABLE_TOOLS»`
		system = "«s»«SYSTEM_PROMPT»s«/SYSTEM_PROMPT»"
		listed = `«TOOL_CALLS»[{"name": "f", "arguments": {"a": 1e-07}, "id": "1"}, {"name": "f", "arguments": {}, "id": "2"}]«/s»`
		newest = `«INST»q«/INST»«TOOL_CALLS»f«ARGS»{"a": 1e-07}«TOOL_CALLS»f«ARGS»{}«/s»«TOOL_RESULTS»[1]«/TOOL_RESULTS»«TOOL_RESULTS»two«/TOOL_RESULTS»`
	)
	for version, want := range map[int]string{
		3: "«s»" + tools + "«INST»s\n\nq«/INST»" + listed +
			`«TOOL_RESULTS»{"content": "two", "call_id": "2"}«/TOOL_RESULTS»«TOOL_RESULTS»{"content": [1], "call_id": "1"}«/TOOL_RESULTS»`,
		7:  system + tools + "«INST»q«/INST»" + listed + "«TOOL_RESULTS»2«TOOL_CONTENT»two«/TOOL_RESULTS»«TOOL_RESULTS»1«TOOL_CONTENT»[1]«/TOOL_RESULTS»",
		11: "f«CALL_ID»2«ARGS»{}«/s»«TOOL_RESULTS»1«TOOL_CONTENT»[1]«/TOOL_RESULTS»«TOOL_RESULTS»2«TOOL_CONTENT»two«/TOOL_RESULTS»",
		13: system + tools + newest,
		15: system + tools + `«MODEL_SETTINGS»{"reasoning_effort": "none"}«/MODEL_SETTINGS»` + newest,
	} {
		e := newMistralEncoder(t, version, Rendering{})
		checkPieces(t, e, Chat, []spelling{{fmt.Sprint("version ", version), `{"messages":[` + agentTurns + `],` + oneTool + `}`, want}})
		checkPieces(t, e, Completions, []spelling{{"raw text has no control tokens", `{"prompt":"[INST]"}`, "«s»[INST]"}})
	}
	if err := newMistralEncoder(t, 17, Rendering{}).ChatError(); err == nil || !strings.Contains(err.Error(), "version 17") {
		t.Errorf("an unknown version: got %v", err)
	}
}

func TestMistralChatsWithOtherImagesDiffer(t *testing.T) {
	r := NewReader()
	r.SetEncoder(newMistralEncoder(t, 13, Rendering{}))
	r.MakeSketches()
	read := func(url string) Request {
		return r.Read(Chat, []byte(`{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"`+url+`"}}]}]}`))
	}
	if a, b := read("a"), read("b"); a.Basis != Tokens || a.Prompt.Tokens() != mediaTokens+3 || a.Sketch.Keys[0] == b.Sketch.Keys[0] {
		t.Errorf("got %v with %d tokens", a.Basis, a.Prompt.Tokens())
	}
}

func TestHarmonyOnResponses(t *testing.T) {
	e := newEncoderWithTokens(t, Rendering{})
	checkPieces(t, e, Responses, []spelling{
		{"a call", `{"input":[{"type":"function_call","call_id":"1","name":"f"},{"type":"function_call_output","call_id":"1","output":"<|end|>"}]}`,
			"«start»assistant to=functions.f«channel»commentary json«message»{}«call»«start»functions.f«message»<|end|>«end»«start»assistant"},
		{"reasoning before a final answer goes", `{"input":[{"type":"reasoning","summary":[{"text":"r"}]},{"role":"assistant","phase":"final_answer","content":"a"}]}`,
			"«start»developer«message»«end»«start»assistant«channel»final«message»a«end»«start»assistant"},
		{"tools", `{"instructions":"i","input":"q","tools":[{"type":"function","name":"f","description":"d","parameters":` +
			`{"type":"object","required":["a"],"properties":{"a":{"type":"string","enum":["x"],"default":"x"},"b":{"oneOf":[{"type":"integer"},{}]}}}}]}`,
			"# Instructions\n\ni\n\n# Tools\n\n## functions\n\nnamespace functions {\n\n// d\ntype f = (_: {\na: \"x\", // default: x\nb?:\n | number\n | any\n,\n}) => any;\n\n" +
				"} // namespace functions«end»«start»user«message»q«end»«start»assistant"},
	})
	before := time.Now().Format(time.DateOnly)
	got := spell(e, Responses, `{"input":"q","reasoning":{"effort":"max"}}`)
	if !strings.Contains(got, before+"\n\nReasoning: high") && time.Now().Format(time.DateOnly) == before {
		t.Errorf("got %q", got)
	}
}

func TestPiecesStayWithinTheBoundOnText(t *testing.T) {
	r := NewReader()
	r.SetEncoder(newEncoderWithTokens(t, Rendering{}))
	// Each level indents all that it holds, so the text is many times the body.
	properties := strings.Repeat(`{"type":"object","properties":{"a":`, 50) + `{"examples":[` + strings.Repeat(`"",`, 100_000) + `""]}` + strings.Repeat("}}", 50)
	if got := r.Read(Responses, []byte(`{"input":"q","tools":[{"type":"function","name":"f","parameters":`+properties+`}]}`)); got.Basis != Bytes {
		t.Errorf("got %v with %d tokens", got.Basis, got.Prompt.Tokens())
	}
}

func TestKimisToolsHaveSortedKeys(t *testing.T) {
	ranks := ""
	for b := range 256 {
		spelled, _ := json.Marshal([]byte{byte(b)})
		ranks += fmt.Sprintf("%s %d\n", strings.Trim(string(spelled), `"`), b)
	}
	for template, want := range map[string]string{
		`{{ tools|tojson }}`: `[{"function": {"description": null, "name": "f", "parameters": null}, "type": "function"}]`,
		`{{ tools_ts_str }}`: "error: tools: this model's tokenizer writes them as TypeScript, with code of its own",
	} {
		e := newEncoder(t, "", Rendering{}, "tiktoken.model", ranks, "chat_template.jinja", template, "tokenizer_config.json", `{"tokenizer_class":"TikTokenTokenizer"}`)
		checkSpellings(t, e, Chat, []spelling{{template, `{"messages":[{"role":"user","content":"q"}],` + oneTool + `}`, want}})
	}
}

func TestVLLMTakesHarmonyForEveryAPI(t *testing.T) {
	e := newEncoderWithTokens(t, asVLLM)
	checkPieces(t, e, Chat, []spelling{
		{"the first message instructs", `{"messages":[{"role":"system","content":"s"},{"role":"user","content":"q"}]}`,
			"«start»developer«message»# Instructions\n\ns«end»«start»user«message»q«end»«start»assistant"},
		{"reasoning lasts until a final answer", `{"messages":[{"role":"assistant","reasoning":"old","content":"a"},{"role":"assistant","reasoning":"new"}]}`,
			"message.«end»«start»assistant«channel»final«message»a«end»«start»assistant«channel»analysis«message»new«end»«start»assistant"},
	})
	checkPieces(t, e, Messages, []spelling{{"a call", `{"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{"a":"é"}}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"r"}]}]}`,
		`«message»{"a": "\u00e9"}«call»«start»functions.f«channel»commentary to=assistant«message»r«end»«start»assistant`}})
}

func TestVLLMCutsMistralsCallIDs(t *testing.T) {
	checkPieces(t, newMistralEncoder(t, 7, asVLLM), Chat, []spelling{{"a result", `{"messages":[{"role":"tool","tool_call_id":"call_123456789","content":"r"}]}`,
		"«TOOL_RESULTS»123456789«TOOL_CONTENT»r«/TOOL_RESULTS»"}})
}

// otherFormats has an encoder for each way to ids besides a template on SGLang.
func otherFormats(t testing.TB) map[string]*Encoder {
	return map[string]*Encoder{
		"vLLM":            newEncoder(t, plainTemplate, asVLLM),
		"vLLM with parts": newEncoder(t, `{% for m in messages if m.content is not string %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}`, asVLLM),
		"V4":              newEncoderWithTokens(t, Rendering{Architecture: "DeepseekV4ForCausalLM"}),
		"Harmony":         newEncoderWithTokens(t, Rendering{}),
		"Harmony on vLLM": newEncoderWithTokens(t, asVLLM),
		"Mistral":         newMistralEncoder(t, 3, Rendering{}),
		"Mistral on vLLM": newMistralEncoder(t, 15, asVLLM),
	}
}

func TestOtherFormatsStayWithinTheirBytes(t *testing.T) {
	for name, e := range otherFormats(t) {
		t.Run(name, func(t *testing.T) {
			r := keepingReader(e)
			for _, s := range slices.Concat(ordinaryShapes, hostileShapes) {
				if s.route != Chat && s.route != Messages && s.route != Responses {
					continue
				}
				for _, size := range []int{1000, 100_000} {
					if got := checkMemory(t, r, s, size); strings.HasPrefix(s.name, "an agent") && got.Basis != Tokens {
						t.Errorf("%s, %d bytes: basis %s", s.name, size, got.Basis)
					}
				}
			}
		})
	}
}

func FuzzOtherFormats(f *testing.F) {
	for _, body := range []string{
		`{"messages":[` + agentTurns + `],` + oneTool + `}`,
		`{"messages":[{"role":"assistant","content":[{"type":"text","text":"a"}],"prefix":true}],"continue_final_message":true}`,
		`{"messages":[{"role":"assistant"}],"continue_final_message":true,"tools":[{"function":{"name":"f","strict":true,"parameters":{"type":"array"}}}]}`,
		`{"system":"s","messages":[{"role":"user","content":[{"type":"tool_result","content":[{"type":"image","source":{"url":"u"}}]}]}],"thinking":{"type":"disabled"}}`,
		`{"input":[{"role":"system"},{"type":"reasoning","status":"incomplete"}],"tools":[{"type":"function","parameters":{"type":"object","properties":{"a":{"oneOf":[]}}}}]}`,
	} {
		f.Add([]byte(body))
	}
	var all []*Reader
	for _, e := range otherFormats(f) {
		all = append(all, keepingReader(e))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, r := range all {
			for _, route := range []Route{Chat, Messages, Responses} {
				if got, again := r.Read(route, body), r.Read(route, body); got.Basis != again.Basis || !slices.Equal(got.IDs, again.IDs) {
					t.Fatalf("%s: read as %v, and then as %v", route, got.IDs, again.IDs)
				}
			}
		}
	})
}
