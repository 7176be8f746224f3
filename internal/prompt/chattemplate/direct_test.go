package chattemplate

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// agrees fails if the direct renderer gives other text than the library. It
// returns the error of each.
func agrees(t rapid.TB, template *Template, variables string) (directErr, libraryErr error) {
	t.Helper()
	v, err := new(pyjson.Parser).Parse(variables)
	if err != nil {
		t.Fatal(err)
	}
	got, directErr := template.direct.render(Limits{}, nil, v)
	want, libraryErr := func() (out []byte, err error) {
		defer recoverTo(&err)
		return template.renderInLibrary(Limits{}, nil, v)
	}()
	if !errors.Is(directErr, errDeclined) && (string(got) != string(want) || !errors.Is(libraryErr, directErr)) {
		t.Fatalf("on %s\n direct: %q, %v\nlibrary: %q, %v", variables, got, directErr, want, libraryErr)
	}
	return directErr, libraryErr
}

// grammar makes templates. Most operands have a type that fits, so that a run gets far.
var grammar = map[string][]string{
	"BODY": {"STEP", "STEPSTEP", "STEPSTEPSTEP"},
	"STEP": {
		"{{ TEXT }}", "{{ ANY }}", "{{ 'a' + TEXT + TEXT }}", "<\n", "{{ ANY|tojson }}", "{{ LIST|tojson(indent=2, ensure_ascii=FLAG) }}",
		"{% set s = TEXT %}", "{% set n = COUNT %}", "{% set x = ANY %}", "{% set ns.x = ANY %}", "{% set x = ns.x %}", "{% set s %}BODY{% endset %}",
		"{% if FLAG %}BODY{% endif %}", "{% if ANY %}BODY{% elif FLAG %}BODY{% else %}BODY{% endif %}",
		"{% for x in LIST %}BODY{{ x is string }}{{ loop.FIELD }}{% endfor %}", "{% for s in WORDS if FLAG %}BODY{{ s }}{{ loop.FIELD }}{% endfor %}",
		"{% for s, x in d.items() %}BODY{% if FLAG %}{% JUMP %}{% endif %}BODY{% endfor %}", "{% for x in ANY %}BODY{% endfor %}",
		"{% for x in LIST %}{% if FLAG %}{% set ns.x = x %}{% endif %}{% endfor %}", "{% for x in LIST %}BODY{% else %}BODY{% endfor %}",
	},
	"FIELD": {"first", "last", "index", "index0", "length", "previtem", "nextitem", "revindex"},
	"JUMP":  {"break", "continue"},
	"TEXT": {
		"s", `'\n'`, `"</think>" 'a'`, "''", "d.t", "d['t']", "TEXT + TEXT", "(TEXT ~ COUNT)", "(TEXT ~ SMALL ~ TEXT)", "(TEXT)|trim", "(ANY)|string", "(TEXT if FLAG else TEXT)",
		"(TEXT).strip()", "(TEXT).lstrip(TEXT)", "(TEXT).rstrip(TEXT)", "(TEXT).replace(TEXT, TEXT)", "(TEXT)|replace(TEXT, TEXT)|safe",
		"WORDS[-1]", "WORDS|join(TEXT)", "m(TEXT)", "m(TEXT, COUNT)", "m(x=SMALL, s=TEXT)", "m(TEXT, s=TEXT)", "(TEXT)[1:]", "(TEXT or TEXT)",
		"(TEXT)|upper", "(TEXT)|lower", "(TEXT)|capitalize",
	},
	"COUNT": {"n", "0", "-1", "3", "LIST|length", "(TEXT)|length", "COUNT + COUNT", "COUNT - COUNT", "COUNT % 2", "(COUNT) % (COUNT)"},
	"FLAG": {
		"true", "False", "not FLAG", "not ANY", "FLAG and FLAG", "FLAG or FLAG", "(FLAG)", "ANY == ANY", "TEXT != TEXT", "COUNT < COUNT", "COUNT >= COUNT",
		"COUNT > COUNT", "COUNT <= COUNT <= COUNT", "TEXT in TEXT", "ANY not in LIST", "TEXT in d", "ANY in ANY", "ANY is KIND", "ANY is not KIND",
		"(TEXT).startswith(TEXT)", "(TEXT).endswith(TEXT)",
	},
	"KIND":  {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "boolean", "true", "false", "number", "odd"},
	"WORDS": {"words", "(TEXT).split('</think>')", "(TEXT).split(TEXT)", "(d|list)", "[TEXT, TEXT]", "(TEXT,)"},
	"LIST": {
		"WORDS", "mixed", "[]", "LIST[COUNT:]", "LIST[:COUNT]", "LIST[COUNT:COUNT]", "LIST[::-1]", "LIST[::2]", "(LIST + LIST)", "[ANY, ANY]",
		"range(COUNT)", "range(COUNT, COUNT, -1)", "(d|items)", "(d|dictsort)", "({TEXT: ANY, 'B': 1, 'a': 2}|dictsort)",
	},
	"SMALL": {"none", "missing", "true", "f", "n"},
	"ANY": {
		"SMALL", "x", "(TEXT)", "(COUNT)", "(FLAG)", "LIST", "d", "d.KEY", "d['KEY']", "d.get('KEY')", "d.get('KEY', ANY)", "x.KEY", "LIST[COUNT]",
		"ns", "ns.x", "m", "range", "(ANY or ANY)", "(ANY and ANY)", "(ANY if ANY)", "ANY|default(ANY)", "ANY|default(ANY, true)", "(ANY|length)",
		"{}", "{TEXT: ANY, TEXT: ANY}",
	},
	"KEY": {"t", "u", "items", "absent"},
}

var symbols = regexp.MustCompile(`BODY|STEP|FIELD|JUMP|TEXT|COUNT|FLAG|KIND|WORDS|LIST|SMALL|ANY|KEY`)

// expand ends by taking each symbol's first form.
func expand(t *rapid.T, form string, depth int) string {
	return symbols.ReplaceAllStringFunc(form, func(symbol string) string {
		if depth <= 0 {
			return expand(t, grammar[symbol][0], 0)
		}
		// rapid favours small numbers, and the last forms are wanted as often as the first.
		choice := rapid.Uint64().Draw(t, symbol) * 0x9e3779b97f4a7c15 >> 32
		return expand(t, grammar[symbol][choice%uint64(len(grammar[symbol]))], depth-1)
	})
}

func TestDirectRendererAgreesOnAnyTemplate(t *testing.T) {
	const (
		head      = `{% set ns = namespace(x=1) %}{% macro m(s, x=n) %}{{ s }}{{ x }}{% set n = 7 %}{% set ns.y = s %}{% endmacro %}`
		tail      = `{{ s }}{{ n }}{{ x is string }}{{ ns.x is string }}{{ ns.y }}`
		variables = `{"s": " a</think>é\n\u001c", "n": 2, "f": 1.0, "x": {"t": 0}, "words": ["a", "", "b "],
			"d": {"t": "\na ", "u": null, "items": 1}, "mixed": [1, true, null, "a", -0, 2.5]}`
	)
	tried, rendered := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			source := head + expand(t, "BODY", rapid.IntRange(3, 6).Draw(t, "depth")) + tail
			template, err := Compile(source)
			if err != nil {
				t.Fatalf("%s: %v", source, err)
			}
			t.Log(source)
			tried++
			if err, _ := agrees(t, template, variables); err == nil {
				rendered++
			}
		}
	})
	if rendered < tried/3 {
		t.Errorf("only %d of %d templates were rendered directly", rendered, tried)
	}
}

// chatShapes do to a chat what the real families' templates do.
var chatShapes = map[string]string{
	"looks back for the last question": `
{%- set ns = namespace(question=-1) %}
{%- for turn in messages[::-1] if ns.question < 0 %}
	{%- if ns.question < 0 and turn.role == 'user' and not turn.content.startswith('<tool_response>') %}
		{%- set ns.question = messages|length - loop.index %}
	{%- endif %}
{%- endfor %}
{%- for turn in messages %}
	{%- set said = turn.content %}
	{%- if loop.index0 < ns.question and '</think>' in said %}{% set said = said.split('</think>')[-1].lstrip('\n') %}{% endif %}
	{{- '[' + turn.role + ']' + said }}
	{%- for call in turn.tool_calls %}{{ call.function.name ~ call.function.arguments|tojson }}{% endfor %}
	{%- if turn.role == 'tool' and (loop.last or messages[loop.index].role != 'tool') %}[done]{% endif %}
{%- endfor %}`,
	"lifts the system message and wants turns to alternate": `
{%- if messages[0]['role'] == 'system' %}{% set lead = messages[0]['content']|trim %}{% set messages = messages[1:] %}{% endif %}
{{- bos_token }}{{ lead if lead is defined }}
{%- for turn in messages %}
	{%- if (turn['role'] == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('out of turn') }}{% endif %}
	{{- turn['content']|trim + eos_token }}
{%- endfor %}`,
	"describes schemas by recursion": `
{%- macro describe(schema, indent='') %}
	{%- for name, inner in (schema.properties or [])|items if schema.properties %}
		{{- indent + name + ('' if name in (schema.required or []) else '?') + inner.type|default('any') }}
		{{- '"' + inner.enum|join('", "') + '"' if inner.enum }}{{ describe(inner, indent=indent + ' ') if inner.properties }}
	{%- endfor %}
{%- endmacro %}
{%- for tool in tools or [] %}{{ describe(tool.function.parameters) }}{{ tool|tojson(indent=4) }}{% endfor %}
{%- for turn in messages %}{{ turn.get('reasoning_content') or turn.content|tojson }}{% endfor %}`,
}

// chatTemplates adds the real templates, where conformance/setup has installed them.
func chatTemplates(t *testing.T) map[string]*Template {
	templates := map[string]*Template{}
	var err error
	for name, source := range chatShapes {
		if templates[name], err = Compile(source); err != nil {
			t.Fatal(err)
		}
	}
	dirs, _ := filepath.Glob("../../../.cache/tokenizers/*")
	for _, dir := range dirs {
		if templates[filepath.Base(dir)], err = Find(dir); err != nil {
			t.Fatal(err)
		}
	}
	return templates
}

type object = map[string]any

func chatVariables(messages []object, tools any, thinking bool) string {
	variables, _ := json.Marshal(object{
		"messages": messages, "tools": tools, "enable_thinking": thinking, "add_generation_prompt": true,
		"bos_token": "<s>", "eos_token": "</s>",
	})
	return string(variables)
}

func drawChat(t *rapid.T) string {
	pieces := rapid.SampledFrom([]string{"a", " ", "\n", "\x1c", "é中", `"\`, "<think>", "</think>", "<tool_response>", "</tool_response>", "<|channel|>final<|message|>"})
	text := func() string { return strings.Join(rapid.SliceOfN(pieces, 0, 5).Draw(t, "text"), "") }
	rarely := func(what string) bool { return rapid.IntRange(0, 7).Draw(t, what) == 5 }

	var messages []object
	if rapid.Bool().Draw(t, "system") {
		messages = append(messages, object{"role": "system", "content": text()})
	}
	for i := range rapid.IntRange(1, 6).Draw(t, "turns") {
		message := object{"role": []string{"user", "assistant"}[i%2], "content": text()}
		if rarely("another role") {
			message["role"] = rapid.SampledFrom([]string{"system", "user", "tool", "developer"}).Draw(t, "role")
		}
		if rarely("parts") {
			message["content"] = []object{{"type": "text", "text": text()}, {"type": "image"}}
		}
		if messages = append(messages, message); message["role"] != "assistant" {
			continue
		}
		if rapid.Bool().Draw(t, "reasoning") {
			message["reasoning_content"] = text()
		}
		if rapid.Bool().Draw(t, "call") {
			message["tool_calls"] = []object{{"id": "call00001", "type": "function", "function": object{"name": "f", "arguments": object{"a": text(), "b": []any{1, 2.5, nil}}}}}
			messages = append(messages, object{"role": "tool", "tool_call_id": "call00001", "content": text()})
		}
	}

	var schema func(depth int) object
	schema = func(depth int) object {
		switch kind := rapid.IntRange(0, 4).Draw(t, "schema"); {
		case depth == 0 || depth < 3 && kind == 0:
			return object{"type": "object", "properties": object{"a": schema(depth + 1), "b": schema(depth + 1)}, "required": []string{"a"}}
		case depth < 3 && kind == 1:
			return object{"type": "array", "items": schema(depth + 1)}
		case kind == 2:
			return object{"type": "string", "enum": []string{text(), text()}, "default": text()}
		}
		return object{"type": "integer", "description": text(), "default": 1}
	}
	var tools any
	if rapid.Bool().Draw(t, "tools") {
		tools = []object{{"type": "function", "function": object{"name": "f", "description": text(), "parameters": schema(0)}}}
	}
	return chatVariables(messages, tools, rapid.Bool().Draw(t, "thinking"))
}

func TestDirectRendererAgreesOnChatsAndTakesMost(t *testing.T) {
	for name, template := range chatTemplates(t) {
		t.Run(name, func(t *testing.T) {
			valid, direct := 0, 0
			rapid.Check(t, func(t *rapid.T) {
				directErr, libraryErr := agrees(t, template, drawChat(t))
				if libraryErr == nil {
					valid++
				}
				if directErr == nil {
					direct++
				}
			})
			if direct == 0 || direct < valid/2 {
				t.Errorf("%d of %d valid chats were rendered directly", direct, valid)
			}
		})
	}
}

func TestDirectRunsShareNothing(t *testing.T) {
	template, err := Compile(`{% set ns = namespace(s=s) %}{% for i in range(50) %}{% set ns.s = ns.s ~ i %}{% endfor %}{{ ns.s[:3] if old is defined }}{% set old = 1 %}{{ ns.s }}`)
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	for n := range 4 {
		wg.Go(func() {
			for range 20 {
				if err, _ := agrees(t, template, fmt.Sprintf(`{"s": "%d"}`, n)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
}
