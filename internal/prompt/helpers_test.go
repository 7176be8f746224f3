package prompt

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

const bosID = 256

// plainTemplate shows what a template was given, in a form that is easy to read.
const plainTemplate = `{% for tool in tools or [] %}({{ tool.function.name }}){% endfor %}
{% for turn in messages %}[{{ turn.role }}{{ '~' ~ turn.reasoning_content if turn.reasoning_content }}:{{ turn.content }}
{%- for call in turn.tool_calls %}<{{ call.function.name }}{{ call.function.arguments|tojson }}>{% endfor %}]{% endfor %}`

// newEncoder returns an Encoder whose ids are the text's bytes, so that spell
// can turn them back. Raw text gets a leading <s>. Files are names and contents, in turn.
func newEncoder(t testing.TB, template string, r Rendering, files ...string) *Encoder {
	t.Helper()
	vocabulary := map[string]int{}
	unprintable := rune(256)
	for b := range rune(256) {
		if b > ' ' && b < 0x7F || b > 0xA0 && b != 0xAD {
			vocabulary[string(b)] = int(b)
		} else {
			vocabulary[string(unprintable)] = int(b)
			unprintable++
		}
	}
	spelled, _ := json.Marshal(vocabulary)
	config, _ := json.Marshal(map[string]string{"bos_token": "<s>", "chat_template": template})

	dir := t.TempDir()
	files = append([]string{"tokenizer_config.json", string(config), "tokenizer.json", `{
		"added_tokens": [{"id": 256, "content": "<s>", "special": true}],
		"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
		"post_processor": {"type": "TemplateProcessing",
			"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
			"special_tokens": {"<s>": {"id": "<s>", "ids": [256]}}},
		"model": {"type": "BPE", "merges": [], "vocab": ` + string(spelled) + `}}`}, files...)
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	tok, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		t.Fatal(err)
	}
	encoder, err := NewEncoder(tok, dir, r)
	if err != nil {
		t.Fatal(err)
	}
	return encoder
}

// spell returns the text that a body is tokenized as, or its error.
func spell(e *Encoder, route Route, body string) string {
	ids, err := e.Encode(route, []byte(body))
	if err != nil {
		return "error: " + err.Error()
	}
	var text strings.Builder
	for _, id := range ids {
		if id == bosID {
			text.WriteString("<s>")
		} else {
			text.WriteByte(byte(id))
		}
	}
	return text.String()
}

// readers returns one Reader for each basis.
func readers(t testing.TB) map[Basis]*Reader {
	withTokens := NewReader()
	withTokens.SetEncoder(newEncoder(t, plainTemplate, Rendering{}))
	return map[Basis]*Reader{Bytes: NewReader(), Tokens: withTokens}
}

type spelling struct{ name, body, want string }

func checkSpellings(t *testing.T, e *Encoder, route Route, tests []spelling) {
	t.Helper()
	for _, tt := range tests {
		if got := spell(e, route, tt.body); got != tt.want {
			t.Errorf("%s:\n got %s\nwant %s", tt.name, got, tt.want)
		}
	}
}
