package prompt

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

func TestReadReportsTheRequest(t *testing.T) {
	const answer = `{"role":"assistant","content":"a"}`
	tests := []struct {
		name  string
		route Route
		body  string
		want  Request
	}{
		{"a chat", Chat, `{"model":"m","messages":[` + hello + `]}`, Request{Model: "m", Basis: Tokens, Batch: 1, Exact: true}},
		{"a later turn", Messages, `{"stream":true,"messages":[` + hello + `,` + answer + `,` + hello + `]}`, Request{Stream: true, Basis: Tokens, Batch: 1, Exact: true, QuotesAnswer: true}},
		{"a batch", Generate, `{"text":["a","b","c"],"stream":"yes"}`, Request{Stream: true, Basis: Tokens, Batch: 3}},
		{"ids are no batch", Embeddings, `{"input":[1,2,3],"stream":true}`, Request{Basis: Tokens, Batch: 1, Exact: true}},
		{"a rerank", Rerank, `{"query":"q","documents":["a","b"]}`, Request{Basis: Tokens, Batch: 2}},
		{"an image", Chat, `{"messages":[` + imageTurn("u") + `]}`, Request{Basis: Tokens, Batch: 1, HasMedia: true}},
		{"a stored history", Responses, `{"input":"a","previous_response_id":"resp_1"}`, Request{Basis: Bytes, Batch: 1, QuotesAnswer: true, PreviousResponseID: "resp_1"}},
		{"a new role", Chat, `{"messages":[{"role":"critic","content":"a"}]}`, Request{Basis: Bytes, Batch: 1}},
		{"a new part", Chat, `{"messages":[{"role":"user","content":[{"type":"smell"}]}]}`, Request{Basis: Bytes, Batch: 1, HasMedia: true}},
		{"a new tool_choice", Chat, `{"messages":[` + hello + `],"tool_choice":{"type":"allowed_tools"}}`, Request{Basis: Bytes, Batch: 1}},
		{"a new item", Responses, `{"input":[{"type":"item_reference","id":"x"}]}`, Request{Basis: Bytes, Batch: 1, HasMedia: true}},
		{"a multimodal embedding", Embeddings, `{"input":[{"image":"u"}]}`, Request{Basis: Bytes, Batch: 1, HasMedia: true}},
		{"no prompt", Generate, `{"input_embeds":[[1]],"stream":true}`, Request{Stream: true, Batch: 1}},
		{"cut short", Chat, `{"stream":true,"model":"m","messages":[{"role":"us`, Request{Model: "m", Stream: true, Batch: 1}},
		{"the last stream counts", Generate, `{"stream":true,"stream":false}`, Request{Batch: 1}},
		{"not JSON", Chat, `hello`, Request{Batch: 1}},
		{"empty", Chat, ``, Request{Batch: 1}},
	}
	r := readers(t)[Tokens]
	for _, tt := range tests {
		body := []byte(tt.body)
		got := r.Read(tt.route, body)
		clear(body) // nothing in got may point into it
		if (got.Prompt.Tokens() > 0) != (got.Basis != Unread) || (got.Bytes > 0) != (got.Basis == Bytes) {
			t.Errorf("%s: %d tokens and %d bytes on the basis %s", tt.name, got.Prompt.Tokens(), got.Bytes, got.Basis)
		}
		tt.want.Prompt, tt.want.Bytes, tt.want.partial, tt.want.Directions = got.Prompt, got.Bytes, got.partial, got.Directions
		tt.want.Visibility = got.Visibility
		if !reflect.DeepEqual(got, tt.want) {
			t.Errorf("%s:\n got %+v\nwant %+v", tt.name, got, tt.want)
		}
	}
}

func TestTokenIDsNeedNoTokenizer(t *testing.T) {
	if got := NewReader().Read(Completions, []byte(`{"prompt":[1,2,3]}`)); got.Basis != Tokens || !got.Exact || got.Prompt.Tokens() != 3 {
		t.Errorf("got %+v", got)
	}
}

func TestConversionsOfOlderReleasesAreNotExact(t *testing.T) {
	r := NewReader()
	r.SetEncoder(newEncoder(t, plainTemplate, Rendering{Traits: sglang.TraitsOfVersion("0.5.18")}))
	body := []byte(`{"messages":[` + hello + `]}`)
	if chat, converted := r.Read(Chat, body), r.Read(Messages, body); !chat.Exact || converted.Exact || converted.Basis != Tokens {
		t.Errorf("got %+v and %+v", chat, converted)
	}
}

func TestBodiesBeyondTheBoundsFallBackToBytes(t *testing.T) {
	const quadratic = `{% for a in messages %}{% for b in messages %}{% endfor %}{% endfor %}x`
	r := NewReader()
	r.SetEncoder(newEncoder(t, quadratic, Rendering{}))
	deep := strings.Repeat(`{"not":`, 50_000) + "{}" + strings.Repeat("}", 50_000)
	var wideObject, references strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&wideObject, `"k%d":0,`, i)
		references.WriteString(`{"$ref":"#/wide/last"},`)
	}
	tool := func(schema string) string {
		return `"tools":[{"function":{"name":"f","parameters":` + schema + `}}],"messages":[` + hello + `]`
	}
	for name, fields := range map[string]string{
		"deep":            tool(deep),
		"wide":            `"messages":[` + strings.Repeat("{},", pyjson.MaxValues) + `{}]`,
		"many messages":   `"messages":[` + strings.Repeat("{},", maxListItems) + `{}]`,
		"quadratic":       `"messages":[` + strings.Repeat(hello+",", 2000) + hello + `]`,
		"many references": tool(`{"wide":{` + wideObject.String() + `"last":{}},"anyOf":[` + references.String() + `{"$defs":{}}]}`),
	} {
		if got := r.Read(Chat, []byte(`{`+fields+`,"stream":true}`)); got.Basis != Bytes || !got.Stream || got.UsageEdit == nil {
			t.Errorf("%s: basis %s, stream %t", name, got.Basis, got.Stream)
		}
	}
	if got := r.Read(Chat, []byte(`{"metadata":`+deep+`,"messages":[`+hello+`]}`)); got.Basis != Tokens {
		t.Errorf("a deep field that is not part of the prompt: basis %s", got.Basis)
	}
}

func TestWorkspaceLetsGoOfLargeBuffers(t *testing.T) {
	w := &workspace{text: make([]byte, keptTextBytes+1), ids: make([]uint32, keptIDs+1), fields: fields{body: "body"}}
	w.reset()
	if cap(w.text) > 0 || cap(w.ids) > 0 || w.fields.body != "" {
		t.Errorf("kept %d bytes, %d ids and the body %q", cap(w.text), cap(w.ids), w.fields.body)
	}

	messages := append(w.roomForMessages(1), message{role: "part of a body"})
	w.reset()
	if messages[0].role != "" {
		t.Error("kept a message, which holds on to its body")
	}
	w.roomForMessages(keptMessages + 1)
	w.reset()
	if cap(w.messages) > 0 {
		t.Errorf("kept room for %d messages", cap(w.messages))
	}
}

func TestLearnTunesTheEstimate(t *testing.T) {
	r := NewReader()
	text := `"` + strings.Repeat("x", 12_000) + `"`
	estimate := func() Request { return r.Read(Generate, []byte(`{"text":`+text+`}`)) }
	if got := estimate().Prompt.Tokens(); got != 3000 {
		t.Errorf("at first: %d tokens, want 3000", got)
	}
	for range 10 {
		r.Learn(estimate(), 6000)
		r.Learn(r.Read(Generate, []byte(`{"text":[`+text+`,"b"]}`)), 1_000_000)
		r.Learn(r.Read(Generate, []byte(`{"text":`+text+`,"image_data":"u"}`)), 1_000_000)
		r.Learn(estimate(), 0)
	}
	if got := estimate().Prompt.Tokens(); got < 5950 || got > 6000 {
		t.Errorf("after learning: %d tokens, want nearly 6000", got)
	}
}

func TestConcurrentReadsAgree(t *testing.T) {
	r := readers(t)[Tokens]
	var wg sync.WaitGroup
	for n := range 8 {
		body := []byte(`{"messages":[{"role":"user","content":"` + strings.Repeat(fmt.Sprintf(`%d\n`, n), 200) + `"}],` + twoTools + `}`)
		want := r.Read(Chat, body)
		wg.Go(func() {
			for range 50 {
				if got := r.Read(Chat, body); !reflect.DeepEqual(got, want) {
					t.Errorf("reader %d got another request", n)
				}
			}
		})
	}
	wg.Wait()
}

func TestInferRoute(t *testing.T) {
	for body, want := range map[string]Route{
		`{"messages":[],"input_ids":[1]}`:                     Chat,
		`{"messages":[],"system":"s"}`:                        Messages,
		`{"messages":[{"content":[{"type":"tool_result"}]}]}`: Messages,
		`{"messages":[],"tools":[{"input_schema":{}}]}`:       Messages,
		`{"prompt":"a"}`:    Completions,
		`{"input_ids":[1]}`: Generate,
		`{"input":"a"}`:     Embeddings,
		`{"input":"a","instructions":"s","text":{"format":"x"}}`: Responses,
		`{"input":[{"role":"user"}]}`:                            Responses,
		`{"query":"q","documents":[]}`:                           Rerank,
		`{"query":"q","items":[]}`:                               Score,
	} {
		if got, err := InferRoute([]byte(body)); got != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", body, got, err, want)
		}
	}
	for _, name := range []string{"chat", "Chat", "/v1/chat/completions", "v1/chat/completions/"} {
		if got, err := ParseRoute(name); got != Chat || err != nil {
			t.Errorf("ParseRoute(%q) = %s, %v", name, got, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, body := range []string{
		`{"stream":true,"stream_options":{"include_usage":false},"prompt":[[1]],"text":["<image>"],"image_data":["u"]}`,
		`{"stream":1,"messages":[` + imageTurn("u") + `,{"role":"assistant","content":"a"}],"continue_final_message":true,` + twoTools + `}`,
		`{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{}"}}]}],"reasoning":{"effort":1}}`,
		`{"messages":[` + hello + `],"tools":[{"function":{"name":"f","parameters":{"not":{"$ref":"#/$defs/a","$defs":{"a":{"type":["int"]}}}}}}]}`,
		`{"system":"s","messages":[{"role":"user","content":[{"type":"tool_result","content":[{"type":"search_result","title":"t"}]}]}]}`,
		`{"input":[{"role":"developer","content":[]},{"type":"reasoning","summary":[{"text":"r"}]},{"type":"custom_tool_call"}],"tools":[{"type":"custom"}]}`,
		`{"query":[{"text":"q"}],"documents":[""],"items":[[1]],"item_first":true,"model":"a:b","cache_salt":["s"]}`,
	} {
		f.Add([]byte(body))
	}
	all := readers(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		original := bytes.Clone(body)
		_, _ = InferRoute(body)
		for route := range Responses + 1 {
			for _, r := range all {
				got := r.Read(route, body)
				if !bytes.Equal(body, original) {
					t.Fatalf("%s: the body changed", route)
				}
				if got.Batch < 1 || got.Exact && got.Basis != Tokens || (got.Prompt.Tokens() > 0) != (got.Basis != Unread) {
					t.Fatalf("%s: %+v", route, got)
				}
				if got.UsageEdit != nil {
					checkEdit(t, body, got.UsageEdit)
				}
			}
		}
	})
}
