package chattemplate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

type files = map[string]string

func folder(t *testing.T, contents files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range contents {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// outcome is what a template prints, or why there is none.
func outcome(template *Template, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	text, _ := template.Render(Limits{}, nil, pyjson.Value{})
	return string(text)
}

func TestFind(t *testing.T) {
	const config, jinja, legacy = "tokenizer_config.json", "chat_template.jinja", "chat_template.json"
	tests := []struct {
		name  string
		files files
		want  string
	}{
		{"the Jinja file comes first", files{jinja: "a", legacy: `{"chat_template":"b"}`, config: `{"chat_template":"c"}`}, "a"},
		{"then the processor's", files{legacy: `{"chat_template":"b"}`, config: `{"chat_template":"c"}`}, "b"},
		{"then the tokenizer's", files{config: "\uFEFF{\r\n\"chat_template\": \"c\", \"model_max_length\": Infinity}\r\n"}, "c"},
		{"the first of a named list", files{config: `{"chat_template":[{"name":"x","template":"d"},{"name":"default","template":"e"}]}`}, "d"},
		{"BOM and CRLF", files{jinja: "\uFEFFa\r\n{% if true %}\r\nb{% endif %}\r\n"}, "a\nb"},
		{"UTF-16", files{jinja: "\xff\xfea\x00"}, "a"},
		{"an escape stays one", files{jinja: `a\n`}, `a\n`},
	}
	for _, tt := range tests {
		if got := outcome(Find(folder(t, tt.files))); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}

	for want, contents := range map[string]files{
		"no chat template in":             {config: `{"chat_template":null}`},
		config + ": invalid JSON at byte": {config: `{"a" 1}`},
		jinja + ": line 2: want }}":       {jinja: "a\n{{ b"},
		jinja + ": jinja parse":           {jinja: "{% if a %}"},
		jinja + ": not UTF-8":             {jinja: "caf\xe9"},
	} {
		if got := outcome(Find(folder(t, contents))); !strings.Contains(got, want) {
			t.Errorf("got %q, want an error with %q", got, want)
		}
	}
}

func TestLoadReadsAFileAsSGLangDoes(t *testing.T) {
	dir := folder(t, files{"own.jinja": "\uFEFF\r\n\r\na\\nb\r\n\r\n", "own.JSON": `{"chat_template":"c"}`, "conversation.json": `{"sep":"\n"}`})
	for name, want := range map[string]string{"own.jinja": "a\nb", "own.JSON": "c"} {
		if got := outcome(Load(filepath.Join(dir, name))); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if got := outcome(Load(filepath.Join(dir, "conversation.json"))); !strings.HasSuffix(got, "conversation.json: no chat template") {
		t.Errorf("a conversation template: got %q", got)
	}
}
