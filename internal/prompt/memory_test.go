package prompt

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A shape is a body of any size: its unit is repeated between its head and tail.
type shape struct {
	name             string
	route            Route
	head, unit, tail string
}

func (s shape) body(size int) []byte {
	return []byte(s.head + strings.Repeat(s.unit, size/len(s.unit)) + s.tail)
}

const (
	proseLine = `some words here, and \"more\" of them\n`
	userHead  = `{"messages":[{"role":"user","content":"`
	userTail  = `"}]}`
	toolHead  = `{"messages":[` + hello + `],"tools":[{"function":{"name":"f","parameters":`
	imageHead = `{"messages":[{"role":"user","content":[{"type":"text","text":"a\n"},{"type":"image_url","image_url":{"url":"data:image/png;base64,`
	imageTail = `"}}]}]}`
)

var ordinaryShapes = []shape{
	{"prose", Chat, userHead, proseLine, userTail},
	{"raw prose", Completions, `{"prompt":"`, proseLine, `"}`},
	{"escaped Chinese", Generate, `{"text":"`, `\u4e2d\u6587\u3002 `, `"}`},
	{"ids", Generate, `{"input_ids":[`, `1,`, `1]}`},
	{"an agent's chat", Chat, `{"messages":[`,
		`{"role":"assistant","content":null,"tool_calls":[{"id":"c1","type":"function","function":{"name":"read","arguments":"{\"path\":\"a.go\"}"}}]},` +
			`{"role":"tool","tool_call_id":"c1","content":"` + strings.Repeat(proseLine, 12) + `"},`, hello + `]}`},
	{"an agent's messages", Messages, `{"messages":[`,
		`{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"read","input":{"path":"a.go"}}]},` +
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":"` + strings.Repeat(proseLine, 12) + `"}]},`, hello + `]}`},
	{"instructions", Responses, `{"input":"a","instructions":"`, proseLine, `"}`},
	{"an instructed query", Rerank, `{"query":"a","instruct":"`, proseLine, `"}`},
	{"an image", Chat, imageHead, `QUJD/0+1`, imageTail},
	{"an image with escapes", Chat, imageHead, `QUJD\/0+1`, imageTail},
	{"Anthropic's image", Messages, `{"messages":[{"role":"user","content":[{"type":"image","source":{"data": "`, `QUJD/0+1`, imageTail},
	{"a bare image", Generate, `{"text":"<image>","image_data":"`, `QUJD/0+1`, `"}`},
}

var hostileShapes = []shape{
	{"one word", Chat, userHead, "x", userTail},
	{"text that looks like an image", Chat, userHead + `data:`, `x\n`, userTail},
	{"text before an image", Generate, `{"image_data":"u","text":"`, "x ", `<image>"}`},
	{"one long id", Generate, `{"input_ids":[`, `1`, `]}`},
	{"tiny messages", Chat, `{"messages":[`, `1,`, `1]}`},
	{"short messages", Chat, `{"messages":[`, `{"role":"tool"},`, hello + `]}`},
	{"tiny parts", Chat, `{"messages":[{"role":"user","content":[`, `1,`, `1]}]}`},
	{"tiny images", Chat, `{"messages":[{"role":"user","content":[`, `{"type":"image_url"},`, `{"type":"image_url"}]}]}`},
	{"tiny calls", Chat, `{"messages":[{"role":"assistant","tool_calls":[`, `{"function":{}},`, `{"function":{}}]},` + hello + `]}`},
	{"tiny results", Messages, `{"messages":[{"role":"user","content":[`, `{"type":"tool_result"},`, `{}]}]}`},
	{"tiny items", Responses, `{"input":[`, `{"type":"function_call"},`, hello + `]}`},
	{"tiny tools", Chat, `{"messages":[` + hello + `],"tools":[`, `{"function":{"name":""}},`, `{"function":{"name":""}}]}`},
	{"tiny values", Chat, toolHead + `{"enum":[`, `{"":1},`, `1]}}}]}`},
	{"deep values", Chat, toolHead + strings.Repeat("[", 100), `1,`, `1` + strings.Repeat("]", 100) + `}}]}`},
	{"control characters", Chat, toolHead + `{"a":"`, "\x01", `"}}}]}`},
	{"a long reference", Chat, toolHead + `{"not":{"$defs":{}},"$ref":"#`, `/`, `"}}}]}`},
	{"tiny arguments", Chat, `{"messages":[{"role":"assistant","tool_calls":[{"function":{"arguments":"{\"a\":[`, `1,`, `1]}"}}]},` + hello + `]}`},
	{"a search result", Messages, `{"messages":[{"role":"user","content":[{"type":"search_result","source":{"url":"`, "x ", imageTail},
	{"a long role", Chat, `{"messages":[{"role":"`, "X", userTail},
}

var hostileNames = []shape{
	{"a long model", Chat, `{"messages":[` + hello + `],"model":"`, `a\n`, `"}`},
	{"a long key", Chat, `{"messages":[` + hello + `],"`, `a\n`, `":1}`},
	{"many keys", Chat, `{"messages":[` + hello + `],`, `"a\n":1,`, `"a":1}`},
	{"a long flag", Chat, `{"messages":[` + hello + `],"stream":"`, `A`, `"}`},
	{"a long number", Chat, `{"messages":[` + hello + `],"n":`, `1`, `}`},
	{"a long id", Generate, `{"text":"a","rid":"`, `a\n`, `"}`},
	{"many ids", Generate, `{"text":"a","rid":[`, `"a\n",`, `"a"]}`},
	{"a long session", Generate, `{"text":"a","session_id":"a","session_params":{"id":"`, `a\n`, `"}}`},
}

// allocated returns all that read allocates, garbage included, with the pools empty.
func allocated(read func()) int64 {
	runtime.GC()
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	read()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

// keepingReader keeps all that a Reader can.
func keepingReader(e *Encoder) *Reader {
	r := NewReader()
	r.SetEncoder(e)
	r.KeepBlocks()
	r.KeepIDs()
	r.MakeSketches()
	return r
}

func checkMemory(t *testing.T, r *Reader, s shape, size int) Request {
	t.Helper()
	var request Request
	body := s.body(size)
	got, most := allocated(func() { request = r.Read(s.route, body) }), ReadingBytes(body)
	t.Logf("%s, %d bytes: %d KiB of %d, on %s", s.name, len(body), got>>10, most>>10, request.Basis)
	if got > most {
		t.Errorf("%s, %d bytes: Read allocated %d, more than %d", s.name, len(body), got, most)
	}
	return request
}

func TestReadingStaysWithinItsBytes(t *testing.T) {
	r := keepingReader(newEncoder(t, plainTemplate, Rendering{}))
	for kind, shapes := range map[string][]shape{"ordinary": ordinaryShapes, "hostile": hostileShapes, "names": hostileNames} {
		for _, s := range shapes {
			for _, size := range []int{1000, 30_000, 400_000} {
				if got := checkMemory(t, r, s, size); kind == "ordinary" && got.Basis != Tokens {
					t.Errorf("%s, %d bytes: basis %s", s.name, size, got.Basis)
				}
				body := s.body(size)
				if got, most := allocated(func() { r.ReadBytes(s.route, body) }), ReadingBytesWithoutTokens(body); got > most {
					t.Errorf("%s, %d bytes: ReadBytes allocated %d, more than %d", s.name, size, got, most)
				}
			}
		}
	}
}

func TestNoTemplateMultipliesMemory(t *testing.T) {
	// Each round of a loop leaves garbage in the library, which is not held but is counted here.
	const again = `{% for i in range(100) %}{{ messages[0].content }}{% endfor %}`
	const showsTools = `{{ tools|tojson(indent=4) }}`
	for name, e := range map[string]*Encoder{
		"repeats":  newEncoder(t, again, Rendering{}),
		"doubles":  newEncoder(t, `{% set n = namespace(s=messages[0].content) %}{% for i in range(30) %}{% set n.s = n.s + n.s %}{% endfor %}{{ n.s }}`, Rendering{}),
		"splits":   newEncoder(t, `{{ messages[0].content.split('x')|length }}`, Rendering{}),
		"indents":  newEncoder(t, showsTools, Rendering{}),
		"DeepSeek": newDeepSeekEncoder(t, Rendering{}),
	} {
		t.Run(name, func(t *testing.T) {
			r := keepingReader(e)
			for _, s := range hostileShapes {
				if s.route == Chat && (s.head == userHead || strings.Contains(s.head, `"tools"`)) {
					checkMemory(t, r, s, 2000)
					checkMemory(t, r, s, 60_000)
				}
			}
		})
	}
}

func TestAShortChatIsTokenizedUnderALongTemplate(t *testing.T) {
	r := NewReader()
	r.SetEncoder(newEncoder(t, strings.Repeat("a rule ", 20_000)+plainTemplate, Rendering{}))
	if got := r.Read(Chat, []byte(`{"messages":[`+hello+`]}`)); got.Basis != Tokens {
		t.Errorf("basis %s", got.Basis)
	}
}

func TestOrdinaryBodiesFitOrdinaryBudgets(t *testing.T) {
	r := keepingReader(newEncoder(t, plainTemplate, Rendering{}))
	for _, s := range ordinaryShapes {
		switch {
		case strings.HasPrefix(s.name, "an agent"):
			if got, most := checkMemory(t, r, s, 1e6), ReadingBytes(s.body(1e6)); got.Basis != Tokens || most > 48<<20 {
				t.Errorf("%s: 1 MB is read on %s, in %d bytes", s.name, got.Basis, most)
			}
		case strings.Contains(s.head, `"data`):
			const size = 10 << 20
			if got, most := checkMemory(t, r, s, size), ReadingBytes(s.body(size)); got.Basis != Tokens || most > 2*size {
				t.Errorf("%s: 10 MiB is read on %s, in %d bytes", s.name, got.Basis, most)
			}
		}
	}
}

func TestAPromptBeyondAnyContextIsMatchedOnItsStart(t *testing.T) {
	r := keepingReader(newEncoder(t, plainTemplate, Rendering{}))
	const size = hugeBodyBytes + 1<<20
	for _, tt := range []struct {
		shape
		bytesPerToken int
	}{
		{shape{"a chat", Chat, userHead, strings.Repeat("word ", 20) + `\n`, userTail}, 4},
		{shape{"plain text", Generate, `{"text":"`, "word ", `"}`}, 4},
		{shape{"ids", Generate, `{"input_ids":[`, `1234567,`, `1]}`}, 8},
	} {
		earlier, later := checkMemory(t, r, tt.shape, size).Prompt, r.Read(tt.route, tt.body(size+1<<20)).Prompt
		if want := size / tt.bytesPerToken; earlier.Tokens() < want-100 || earlier.Tokens() > want+100 {
			t.Errorf("%s: %d tokens, want about %d", tt.name, earlier.Tokens(), want)
		}
		if later.Tokens() <= earlier.Tokens() || earlier.PrefixKey(100_000) != later.PrefixKey(100_000) {
			t.Errorf("%s: a later turn does not extend an earlier one", tt.name)
		}
	}
}

func TestSkimmingAllocatesNextToNothing(t *testing.T) {
	const most = 128 << 10
	for _, s := range hostileNames {
		body := s.body(1 << 20)
		if got := allocated(func() { Skim(s.route, body); SkimPlain(body) }); got > most {
			t.Errorf("%s: allocated %d bytes", s.name, got)
		}
	}
	model := strings.Repeat("é", pyjson.ShortBytes)
	if got := SkimPlain(fmt.Appendf(nil, `{"model":%+q}`, model)).Model; got != model[:maxNameBytes] {
		t.Errorf("a long model was cut to %q", got)
	}
}
