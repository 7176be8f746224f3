package prompt

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/index"
)

var billingCases = []struct{ name, body, want string }{
	{"a first block", `{"system":[ {"text":"LINE"} , {"text":"a"}]}`, `{"system":[{"text":"a"}]}`},
	{"several", `{"system":[{"text":"LINE"},{"text":"LINE\n"},{"text":"a"},{"text":"LINE"},[],{"text":"LINE"}]}`, `{"system":[{"text":"a"},[]]}`},
	{"an only block", `{"system":[{"text":"LINE"}]}`, `{"system":[{"text":""}]}`},
	{"the first line of a text", `{"system":"LINE \\n \"\na\nb"}`, `{"system":"a\nb"}`},
	{"a system message", `{"messages":[{"content":"LINE\na","role":"system"}]}`, `{"messages":[{"content":"a","role":"system"}]}`},
	{"instructions", `{"instructions":"LINE\na","input":"LINE"}`, `{"instructions":"a","input":"LINE"}`},
	{"a user's stays", `{"messages":[{"role":"user","content":"LINE"}]}`, `{"messages":[{"role":"user","content":"LINE"}]}`},
	{"so does a mention", `{"system":"a \"LINE\""}`, `{"system":"a \"LINE\""}`},
}

var withLine = strings.NewReplacer("LINE", "x-anthropic-billing-header: cch=36ee5;").Replace

func TestDropBillingLine(t *testing.T) {
	for _, tt := range billingCases {
		body := []byte(withLine(tt.body))
		DropBillingLine(Messages, body)
		var got bytes.Buffer
		if err := json.Compact(&got, body); err != nil || got.String() != withLine(tt.want) {
			t.Errorf("%s: got %s (%v), want %s", tt.name, body, err, tt.want)
		}
	}
}

func FuzzDropBillingLineKeepsJSONValid(f *testing.F) {
	for _, tt := range billingCases {
		f.Add(withLine(tt.body))
	}
	f.Fuzz(func(t *testing.T, text string) {
		body := []byte(text)
		if DropBillingLine(Chat, body); json.Valid([]byte(text)) && !json.Valid(body) {
			t.Errorf("%s became %s", text, body)
		}
	})
}

func TestVLLMPromptsMatchWhateverTheirBillingLine(t *testing.T) {
	for _, e := range []*Encoder{nil, newEncoder(t, plainTemplate, asVLLM)} {
		r := NewReader()
		r.SetTraits(asVLLM.Traits)
		r.SetEncoder(e)
		keys := func(value string) []uint64 {
			body := `{"system":[{"type":"text","text":"x-anthropic-billing-header: ` + value + `"}],"messages":[{"role":"user","content":"` + strings.Repeat("a", 600) + `"}]}`
			return index.KeysOf(r.Read(Messages, []byte(body)).Prompt)
		}
		if len(keys("1")) == 0 || !slices.Equal(keys("1"), keys("22")) {
			t.Errorf("with an encoder %t: got %v and %v", e != nil, keys("1"), keys("22"))
		}
	}
}
