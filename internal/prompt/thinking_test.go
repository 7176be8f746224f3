package prompt

import (
	"testing"

	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// The values wanted here are SGLang 1.0.1's. conformance/run compares with its code.
func TestThinkingOnMessagesSetsOneSwitchOrNone(t *testing.T) {
	const shows = `{{ thinking }},{{ enable_thinking }},{{ reasoning_effort }}`
	for _, tt := range []struct{ name, parser, phrase, want string }{
		{"no parser", "", "", ",,"},
		{"the parser's switch", "deepseek-v3", "", "False,,"},
		{"another's", "qwen3", "", ",False,"},
		{"the template's wins", "qwen3", "thinking is defined and not thinking", "False,,"},
		{"a default by filter", "kimi_k2", "enable_thinking|default(false)", ",False,"},
		{"a default by a guard", "qwen3", "{% if not thinking is defined %}{% set thinking = false %}", "False,,"},
		{"a model that always thinks", "qwen3", "<|channel|>", ",,"},
		{"an effort", "qwen3", "[THINK]", ",,none"},
		{"both", "iquest_q1", "", "False,False,"},
	} {
		e := newEncoder(t, shows+"{# "+tt.phrase+" #}", Rendering{ReasoningParser: tt.parser})
		checkSpellings(t, e, Messages, []spelling{{tt.name, `{"messages":[{"role":"user","content":"q"}],"thinking":{"type":"disabled"}}`, tt.want}})
	}
}

func TestAMultimodalWorkerAddsASecondBOS(t *testing.T) {
	e := newEncoder(t, `{{ bos_token }}`+plainTemplate, Rendering{Traits: traits.Rendering{Multimodal: true}})
	checkSpellings(t, e, Chat, []spelling{{"a chat", `{"messages":[{"role":"user","content":"q"}]}`, "<s><s>[user:q]"}})
	checkSpellings(t, e, Completions, []spelling{{"but not to raw text", `{"prompt":"q"}`, "<s>q"}})
}

func TestOnlyAnOpeningBillingLineIsSketched(t *testing.T) {
	r := NewReader()
	r.MakeSketches()
	for body, want := range map[string]bool{
		`{"system":[{"type":"text","text":"LINE"},{"type":"text","text":"a"}],"messages":[{"role":"user","content":"q"}]}`: true,
		`{"system":"a","messages":[{"role":"user","content":"LINE"}]}`:                                                     false,
	} {
		if got := r.Read(Messages, []byte(withLine(body))).Sketch.BillingLine; got != want {
			t.Errorf("%s: got %t", body, got)
		}
	}
}
