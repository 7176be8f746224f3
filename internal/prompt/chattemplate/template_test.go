package chattemplate

import (
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

func render(t *testing.T, source, variables string) (string, error) {
	t.Helper()
	template, err := Compile(source)
	if err != nil {
		t.Fatalf("Compile: %v", err)
	}
	v, err := new(pyjson.Parser).Parse(variables)
	if err != nil {
		t.Fatal(err)
	}
	out, err := template.Render(Limits{}, []byte("kept:"), v)
	text, kept := strings.CutPrefix(string(out), "kept:")
	if !kept || err != nil && text != "" {
		t.Fatalf("Render returned %.80q with the error %v", out, err)
	}
	return text, err
}

const sample = `{"s": " <é>\"\n\u001c", "n": 2, "f": 2.0, "none_": null, "big": 18446744073709551615, "huge": 18446744073709551616,
	"d": {"b": [1, {}], "A": "\u00a0", "a": 1e-7}, "tree": [{"name": "a", "kids": [{"name": "b", "kids": []}]}]}`

func TestRendersAsTransformersDoes(t *testing.T) {
	tests := []struct{ name, source, want string }{
		{"block tags take their line with them", "a\n  {% if n %}\n b\n  {% endif %}\nc\n", "a\n b\nc"},
		{"output tags do not", "  {{ n }}\n{{ n }}", "  2\n2"},
		{"minus strips and plus keeps", "a \n{{- n -}}\n b\n  {%+ if n +%}\nc{% endif %}", "a2b\n  \nc"},
		{"comments go like block tags", "a\n {# {{ it's #}\nb {#- x -#} c", "a\nbc"},
		{"raw text stays", "{% raw %}{{ n }} '\\n'{% endraw %}", `{{ n }} '\n'`},
		{"CRLF reads as LF", "a\r\n{% if n %}\r\n{{ 'b\r\nc' }}{% endif %}\r\n", "a\nb\nc"},
		{"closers inside brackets and strings", `{{ {'a': {'b': '}}'}}['a'].b }}`, "}}"},
		{"generation tags are transparent", "{% generation %}a{% endgeneration %}", "a"},
		{"a sum of strings", `{{ 'a' + 'b'|upper + ('c' if n else 'd') + 'e' ~ n }}`, "aBce2"},
		{"a sum of numbers", `{{ n + 1 }} {{ 'x' if not n else n + f }}`, "3 4.0"},
		{"tojson keeps order and non-ASCII", `{{ d|tojson }}{{ s|tojson }}`, "{\"b\": [1, {}], \"A\": \"\u00a0\", \"a\": 1e-07}" + `" <é>\"\n\u001c"`},
		{"tojson indents", `{{ d.b|tojson(indent=2) }}`, "[\n  1,\n  {}\n]"},
		{"tojson's other options", `{{ d|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}`, `{"A":"\u00a0","a":1e-07,"b":[1,{}]}`},
		{"numbers", `{{ [f, big, huge]|tojson }} {{ big }} {{ [big] }}`, "[2.0, 18446744073709551615, 1.8446744073709552e+19] 18446744073709551615 [18446744073709551615]"},
		{"containers print as Python's", `{{ d }} {{ none_|string }}{{ missing }}`, `{'b': [1, {}], 'A': '\xa0', 'a': 1e-07} None`},
		{"trim knows Python's spaces", `{{ s|trim }}{{ 'xax'|trim('x') }}`, `<é>"a`},
		{"format", `{{ '<%s|%3d|%-3s|%05.1f%%|%x|%r>'|format(none_, f, n, n, 255, 'a') }} {{ '%(a)s'|format(a=[n]) }}`, "<None|  2|2  |002.0%|ff|'a'> [2]"},
		{"dictsort ignores case", `{% for k, v in {'b': 1, 'C': 2, 'a': 3}|dictsort %}{{ k }}{% endfor %}`, "abC"},
		{"undefined is iterable", `{{ missing is iterable }} {{ n is not iterable }}`, "True True"},
		{"numbers as attributes", `{{ s.1 }}{{ s.1.type }}{{ [d.b].0.0 }}`, "<1"},
		{"affixes", `{{ s.startswith((' <', 'x')) }} {{ 'abc'.endswith('b', 0, -1) }} {{ 'abc'.removeprefix('a').removesuffix('c') }}`, "True True b"},
		{"splitting", `{{ '-'.join('a.b.c'.rsplit('.', 1)) }} {{ 'a\r\nb\n'.splitlines() }}`, "a.b-c ['a', 'b']"},
		{"splitting at a separator", `{{ 'a,,b'.split(',') }} {{ 'a,b,c'.split(',', 1) }} {{ ''.split(',') }}`, "['a', '', 'b'] ['a', 'b,c'] ['']"},
		{"splitting at spaces", `{{ s.split() }} {{ ' a  b c '.split(none, 1) }} {{ ' '.split() }}`, `['<é>"'] ['a', 'b c '] []`},
		{"replacing", `{{ 'aaa'.replace('a', 'bc') }} {{ 'aaa'.replace('a', '', 2) }} {{ n|replace('', '.') }} {{ 'aa'|replace('a', 'b', count=1) }}`, "bcbcbc a .2. ba"},
		{"joining", `{{ [1, 'a']|join(', ') }} {{ 'ab'|join }} {{ tree|join('-', attribute='name') }} {{ d|join('-'.upper()) }}`, "1, a ab a b-A-a"},
		{"loops", `{% for i in range(9, 0, -2) if i > 3 %}{{ i }}{% if loop.index == 2 %}{% break %}{% endif %}{% endfor %}`, "97"},
		{"a search", `{% set ns = namespace(x=0) %}{% for i in [1, 2, 3] %}{% if i < 3 %}{% set ns.x = i %}{% endif %}{% endfor %}{{ ns.x }}`, "2"},
		{"a search for the first", `{% set ns = namespace(x=0) %}{% for i in [1, 2] %}{% if not ns.x %}{% set ns.x = i %}{% endif %}{% endfor %}{{ ns.x }}`, "1"},
		{"a search for a place", `{% set ns = namespace(x=0) %}{% for i in [5, 6] %}{% if i == 6 %}{% set ns.x = loop.index %}{% endif %}{% endfor %}{{ ns.x }}`, "2"},
		{"captured output keeps its place", `{% macro m(x=n) %}<{{ x }}>{% endmacro %}{% set c %}c{{ m() }}{% endset %}a{{ m(1) }}{{ c }}`, "a<1>c<2>"},
		{"a macro does not see its caller's variables", `{% macro m() %}{{ n }}{% endmacro %}{% for n in [5] %}{{ m() }}{{ n }}{% endfor %}`, "25"},
		{"an assignment lasts one round of a loop", `{% for i in [1, 3] %}{{ n }}{% set n = i %}{{ n }}{% endfor %}{{ n }}`, "21232"},
		{"filter and call blocks", `{% macro m() %}[{{ caller() }}]{% endmacro %}{% filter upper %}a{% endfilter %}{% call m() %}b{% endcall %}`, "A[b]"},
		{"recursive loops", `<{% for x in tree recursive %}{{ x.name }}({{ loop(x.kids) }}){% endfor %}>`, "<a(b())>"},
		{"namespaces and tuples", `{% set ns = namespace(a=1) %}{% set ns.a = ns.a + 1 %}{% set x, y = ns.a, 3 %}{{ x }}{{ y }}`, "23"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got, err := render(t, tt.source, sample); got != tt.want || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, tt.want)
			}
		})
	}
}

func TestFailsWherePythonRaises(t *testing.T) {
	for _, source := range []string{
		`a{{ raise_exception('no') }}`,
		`{{ 'a' + d }}`,
		`{{ 'a' + none_ }}`,
		`{% set text = bos_token + s %}`,
		`{{ d.missing.name }}`,
		`{{ missing|tojson }}`,
		`{% for x in none_ %}{% endfor %}`,
		`{{ d.b.startswith('a') }}`,
		`{{ range(s) }}`, // panics in a helper
	} {
		if got, err := render(t, source, sample); err == nil || errors.Is(err, ErrTooMuchWork) {
			t.Errorf("%s gave %q, %v", source, got, err)
		}
	}
}

func TestVariablesCannotReplaceHelpers(t *testing.T) {
	if got, err := render(t, `{{ n }}`, `{"n": 1, "n": 2, "`+helperPrefix+`emit": 0}`); got != "2" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWorkIsBounded(t *testing.T) {
	items := func(n int) string {
		return `{"text": "` + strings.Repeat("x", 200_000) + `", "items": [` + strings.Repeat(`"sixteen letters.",`, n-1) + `"last"]}`
	}
	for name, source := range map[string]string{
		"nested loops":        `{% for a in items %}{% for b in items %}{% endfor %}{% endfor %}`,
		"a filtered loop":     `{% for a in items %}{% for b in items if false %}{% endfor %}{% endfor %}`,
		"slices":              `{% for a in items %}{% if items[1:] %}{% endif %}{% endfor %}`,
		"filters":             `{% for a in items %}{% if items|select|list %}{% endif %}{% endfor %}`,
		"unique":              `{{ items|unique|length }}`,
		"a growing string":    `{% set ns = namespace(s='') %}{% for a in items %}{% set ns.s = ns.s + a %}{% endfor %}`,
		"repeated output":     `{% for a in items %}{{ text }}{% endfor %}`,
		"repeated in a macro": `{% macro m() %}{% for a in items %}{{ text }}{% endfor %}{% endmacro %}{{ m()|length }}`,
		"recursion":           `{% macro m(n) %}{{ m(n - 1) if n }}{% endmacro %}{{ m(items|length) }}`,
		"a recursive loop":    `{% for n in [items|length] recursive %}{{ loop([n - 1]) if n }}{% endfor %}`,
		"branching":           `{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m([items|length, 60]|min) }}`,
		"a range":             `{{ range((items|length) ** 3)|length }}`,
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := render(t, source, items(10)); err != nil {
				t.Errorf("on 10 items: %v", err)
			}
			if _, err := render(t, source, items(10_000)); !errors.Is(err, ErrTooMuchWork) {
				t.Errorf("on 10,000 items: %v, want ErrTooMuchWork", err)
			}
		})
	}
}

func TestLargeValuesAreRefusedBeforeTheyAreMade(t *testing.T) {
	const outputBytes = 1 << 20
	text := pyjson.NewString(strings.Repeat("x ", outputBytes/4))
	items := pyjson.NewArray(slices.Repeat([]pyjson.Value{text}, 100)...)
	for _, source := range []string{
		`{{ text.split('x')|length }}`,
		`{{ text.rsplit('x')|length }}`,
		`{{ text.split()|length }}`,
		`{{ text.replace('x', text[:100])|length }}`,
		`{{ text|replace('x', text[:100])|length }}`,
		`{{ items|join|length }}`,
		`{{ range(100)|join(text)|length }}`,
		`{{ ''.join(items)|length }}`,
		`{% macro m(n, s='') %}{{ m(n - 1, s ~ s) if n }}{% endmacro %}{{ m(7, text) }}`,
	} {
		template, err := Compile(source)
		if err != nil {
			t.Fatal(err)
		}
		bytes := allocated(func() {
			_, err = template.Render(Limits{OutputBytes: outputBytes}, nil, pyjson.NewObject(text.Named("text"), items.Named("items")))
		})
		if !errors.Is(err, ErrTooMuchWork) || bytes > 8*outputBytes {
			t.Errorf("%s: %v after allocating %d bytes", source, err, bytes)
		}
	}
}

func allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestCopyBytesBoundsTheCopyOfTheVariables(t *testing.T) {
	template, err := Compile(`{{ x|length }}`)
	if err != nil {
		t.Fatal(err)
	}
	for _, kind := range []pyjson.Kind{pyjson.Array, pyjson.Object} {
		for _, width := range []int{0, 1, 8, 9, 15, 29, 113, 897} {
			item := pyjson.Value{Kind: kind}
			for i := range width {
				item.Items = append(item.Items, pyjson.NewString("text").Named(strconv.Itoa(i)))
			}
			x := pyjson.NewArray(slices.Repeat([]pyjson.Value{item}, 5000/(width+1))...).Named("x")
			copied := allocated(func() { new(copier).convert(&x) })
			for limit, want := range map[int]error{copied * 9 / 10: ErrTooMuchWork, copied * 3: nil} {
				if _, err := template.Render(Limits{CopyBytes: limit}, nil, pyjson.NewObject(x)); !errors.Is(err, want) {
					t.Errorf("kind %d, width %d: a copy of %d bytes under a limit of %d gave %v", kind, width, copied, limit, err)
				}
			}
		}
	}
}

func TestConcurrentRendersShareNothing(t *testing.T) {
	template, err := Compile(`{% set ns = namespace(s=s) %}{% for i in range(5) %}{% set ns.s = ns.s ~ i %}{% endfor %}{{ old }}{% set old = 1 %}{{ ns.s }}`)
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	for _, s := range []string{"a", "b", "c", "d"} {
		wg.Go(func() {
			for range 20 {
				got, err := template.Render(Limits{}, nil, pyjson.NewObject(pyjson.NewString(s).Named("s")))
				if string(got) != s+"01234" {
					t.Errorf("with %s: got %q, %v", s, got, err)
				}
			}
		})
	}
	wg.Wait()
}

func TestClockStopsWhatStepsMiss(t *testing.T) {
	m := meter{bytesLeft: 1 << 30, deadline: time.Now().Add(-time.Second)}
	var err error
	for i := 0; i < chargesPerClockCheck && err == nil; i++ {
		err = m.charge(1)
	}
	if !errors.Is(err, ErrTooMuchWork) {
		t.Errorf("past the deadline: %v", err)
	}
}

func TestTraits(t *testing.T) {
	const each = `{% for message in messages %}`
	tests := []struct {
		source                   string
		parts, reasoning, inline bool
	}{
		{each + `{{ message.content }}{% endfor %}`, false, false, true},
		{each + `{{ message.content if loop.first or message.role != 'system' }}{% endfor %}`, false, false, false},
		{each + `{{ message.content + eos_token }}{% endfor %}`, false, false, false},
		{each + `{{ message.content }}{{ strftime_now('%Y') }}{% endfor %}`, false, false, false},
		{each + `{{ message.content }}{{ strftime_now('%Y') if strftime_now is defined }}{% endfor %}`, false, false, true},
		{each + `{% for p in message['content'][1:]|list %}{% endfor %}{% endfor %}`, true, false, false},
		{each + `{% for p in message.content.split() %}{% endfor %}{% endfor %}`, false, false, false},
		{`{# no revision yet #}`, true, false, false},
		{each + `{{ message.get('reasoning_content') }}{% endfor %}`, false, true, false},
		{`reasoning_content`, false, false, false},
	}
	for _, tt := range tests {
		got, err := Compile(tt.source)
		if err != nil || got.TakesParts != tt.parts || got.ReadsReasoning != tt.reasoning || got.InlineSystem != tt.inline {
			t.Errorf("%s: got %+v, %v", tt.source, got, err)
		}
	}
}

func TestStrftime(t *testing.T) {
	now := time.Date(2031, time.March, 4, 5, 6, 7, 0, time.UTC)
	if got, err := strftime(now, "Jan 1: %d %b %Y, %B %-d %H:%M %%"); got != "Jan 1: 04 Mar 2031, March 4 05:06 %" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := strftime(now, "%Q"); err == nil {
		t.Error("an unknown directive passed")
	}
}

func FuzzSplitAndRewrite(f *testing.F) {
	f.Add("a {%- for x, y in z[1:] if x is not iterable recursive %}{{ 'a' + x.b.startswith('c')|trim }}{# c #}{% endfor +%}")
	f.Add("{% raw %}{{{% endraw %}{% set a %}{% endset %}{{ (")
	f.Fuzz(func(t *testing.T, source string) {
		blocks, err := split(source)
		if err != nil {
			return
		}
		if out := rewrite(blocks).out.String(); len(blocks) > 0 && out == "" && !strings.Contains(source, "generation") {
			t.Errorf("%d blocks vanished", len(blocks))
		}
	})
}
