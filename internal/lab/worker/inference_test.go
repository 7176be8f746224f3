package worker

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	chatPath        = "/v1/chat/completions"
	completionsPath = "/v1/completions"
	generatePath    = "/generate"

	// endless takes over 20 minutes at speed 1.
	endless = `{"text":" one","stream":true,"sampling_params":{"max_new_tokens":100000}}`
)

// chat is a body whose prompt has 10 tokens, with more fields.
func chat(more string) string {
	return `{"messages":[{"role":"user","content":"Blue sky"}]` + more + `}`
}

func TestAQuotedAnswerIsCached(t *testing.T) {
	s := serve(t, Options{})
	answer := s.json(chatPath, chat(`,"max_tokens":300`)).Get("choices", "0", "message", "content")
	next := fmt.Sprintf(`{"messages":[{"role":"user","content":"Blue sky"},{"role":"assistant","content":%s},{"role":"user","content":"Go on."}]}`, answer)
	expect(t, s.json(chatPath, next), `usage.prompt_tokens_details.cached_tokens=309`)
}

func TestWholeReplies(t *testing.T) {
	tests := []struct {
		name, path, body string
		want             []string
	}{
		{"chat", chatPath, chat(`,"max_tokens":3,"model":"m\"","rid":"r1"`), []string{
			`id="r1"`, `object="chat.completion"`, `model="m\""`, `choices.0.message.role="assistant"`, `choices.0.finish_reason="length"`,
			`usage.prompt_tokens=10`, `usage.completion_tokens=3`, `usage.total_tokens=13`, `usage.prompt_tokens_details={"cached_tokens":0}`,
		}},
		{"the newer limit wins", chatPath, chat(`,"max_tokens":3,"max_completion_tokens":5`), []string{`usage.completion_tokens=5`}},
		{"a null limit is none", chatPath, chat(`,"max_tokens":3,"max_completion_tokens":null`), []string{`usage.completion_tokens=3`}},
		{"a chat without a limit stops", chatPath, chat(``), []string{`usage.completion_tokens=128`, `choices.0.finish_reason="stop"`}},
		{"completion", completionsPath, `{"prompt":" one two"}`, []string{`object="text_completion"`, `usage.prompt_tokens=2`, `usage.completion_tokens=16`}},
		{"completion of ids", completionsPath, `{"prompt":[1,2,3],"max_tokens":2.0}`, []string{`usage.prompt_tokens=3`, `usage.completion_tokens=2`}},
		{"generate", generatePath, `{"input_ids":[1,2,3],"sampling_params":{"max_new_tokens":2}}`, []string{
			`meta_info.prompt_tokens=3`, `meta_info.completion_tokens=2`, `meta_info.cached_tokens=0`, `meta_info.finish_reason.type="length"`,
		}},
		{"prefill only", generatePath, `{"text":"x","sampling_params":{"max_new_tokens":0}}`, []string{`text=""`, `output_ids=[]`}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			expect(t, serve(t, Options{}).json(test.path, test.body), test.want...)
		})
	}
}

func TestStreams(t *testing.T) {
	s := serve(t, Options{Speed: 20})
	stream := func(path, body string) []value {
		_, reply := s.call(path, body)
		return events(t, reply)
	}

	chunks := stream(chatPath, chat(`,"stream":true,"max_tokens":20`))
	expect(t, chunks[0], `object="chat.completion.chunk"`, `choices.0.delta.role="assistant"`, `choices.0.delta.content=""`)
	expect(t, chunks[len(chunks)-1], `choices.0.finish_reason="length"`, `choices.0.delta={"reasoning_content":null}`)

	chunks = stream(completionsPath, `{"prompt":" one two","stream":true,"stream_options":{"include_usage":true}}`)
	expect(t, chunks[len(chunks)-2], `choices.0.finish_reason="length"`, `usage=null`)
	expect(t, chunks[len(chunks)-1], `choices=[]`, `usage.completion_tokens=16`)
	text := ""
	for _, chunk := range chunks {
		text += chunk.Text("choices", "0", "text")
	}

	chunks = stream(generatePath, `{"text":" one two","stream":true,"sampling_params":{"max_new_tokens":16}}`)
	ids := s.json("/tokenize", fmt.Sprintf(`{"prompt":%q}`, text)).Get("tokens")
	expect(t, chunks[len(chunks)-1], fmt.Sprintf("text=%q", text), "output_ids="+string(ids), `meta_info.cached_tokens=1`)
	for _, chunk := range chunks[:len(chunks)-1] {
		if !strings.HasPrefix(text, chunk.Text("text")) {
			t.Errorf("%s is not the text so far", chunk)
		}
		expect(t, chunk, `meta_info.finish_reason=null`)
	}
}

func TestStreamIntervalJoinsTokens(t *testing.T) {
	_, reply := serve(t, Options{Speed: 20, StreamInterval: 50}).call(completionsPath, `{"prompt":"x","stream":true,"max_tokens":200}`)
	if chunks := events(t, reply); len(chunks) > 5 {
		t.Errorf("200 tokens came in %d chunks", len(chunks))
	}
}

func TestRepliesAreNeverEarly(t *testing.T) {
	s := serve(t, Options{Speed: 10})
	start := time.Now()
	s.json(completionsPath, `{"prompt":"x","max_tokens":101}`)
	if took := time.Since(start); took < 120*time.Millisecond {
		t.Errorf("100 steps of 12 ms took %v at speed 10", took)
	}
}

func TestCachePartitions(t *testing.T) {
	s := serve(t, Options{})
	for _, step := range []struct {
		fields string
		cached int
	}{
		{``, 0}, {`,"model":"other","cache_salt":""`, 9},
		{`,"cache_salt":"a"`, 0}, {`,"extra_key":"a"`, 0}, {`,"lora_path":"a"`, 0},
		{`,"model":"base:a","lora_path":"b"`, 9}, {`,"cache_salt":"a"`, 9},
	} {
		if got := s.json(chatPath, chat(step.fields)).Int("usage", "prompt_tokens_details", "cached_tokens"); got != step.cached {
			t.Errorf("with %s, %d tokens were cached, want %d", step.fields, got, step.cached)
		}
	}
}

func TestCacheReportCanBeOff(t *testing.T) {
	s := serve(t, Options{NoCacheReport: true})
	expect(t, s.json(chatPath, chat(``)), `usage.prompt_tokens_details=null`)
	expect(t, s.json("/server_info", ""), `enable_cache_report=false`)
}

// refusalCase gives the status and the fields of the body, or of its only event.
type refusalCase struct {
	name, path, body string
	status           int
	want             []string
}

func (c refusalCase) check(t *testing.T, s *served) {
	t.Run(c.name, func(t *testing.T) {
		status, reply := s.call(c.path, c.body)
		if status != c.status {
			t.Fatalf("status %d, want %d: %s", status, c.status, reply)
		}
		if status == http.StatusOK {
			expect(t, events(t, reply)[0], c.want...)
		} else {
			expect(t, parse(t, reply), c.want...)
		}
	})
}

func TestBadRequests(t *testing.T) {
	s := serve(t, Options{ContextTokens: 20})
	flat := []string{`object="error"`, `code=400`, `param=null`}
	long := `{"text":"` + strings.Repeat(" one", 15) + `"`
	for _, test := range []refusalCase{
		{"not JSON", chatPath, `{"messages":`, 400, flat},
		{"not an object", generatePath, `[]`, 400, flat},
		{"messages of the wrong type", chatPath, `{"messages":3}`, 400, flat},
		{"no prompt", completionsPath, `{}`, 400, flat},
		{"an empty prompt", completionsPath, `{"prompt":""}`, 400, flat},
		{"a negative limit", chatPath, chat(`,"max_tokens":-1`), 400, flat},
		{"a huge limit", chatPath, chat(`,"max_tokens":1e30`), 400, flat},
		{"a limit that is no number", chatPath, chat(`,"max_tokens":"many"`), 400, flat},
		{"samples", chatPath, chat(`,"n":2`), 400, flat},
		{"a batch of completions", completionsPath, `{"prompt":["a","b"]}`, 400, flat},
		{"a batch of ids", generatePath, `{"input_ids":[[1],[2]]}`, 400, flat},
		{"nothing to tokenize", "/tokenize", `{}`, 400, flat},
		{"a chat stream that is too long", chatPath, chat(`,"stream":true,"max_tokens":11`), 400, flat},
		{"a generate stream that is too long", generatePath, long + `,"stream":true}`, 200, []string{`error.code=400`}},
		{"a generate that is too long", generatePath, long + `}`, 400, []string{
			`error.message="Input length (15 tokens) exceeds the maximum allowed length (14 tokens). This model's maximum context length is 14 tokens on this server."`,
		}},
	} {
		test.check(t, s)
	}
	expect(t, s.json(chatPath, chat(`,"max_tokens":10`)), `usage.total_tokens=20`)
	expect(t, s.json(chatPath, chat(``)), `usage.total_tokens=20`)

	response, err := s.client.Post(s.url+chatPath, "text/plain", strings.NewReader(chat(``)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusBadRequest {
		t.Errorf("without a JSON content type, status %d", response.StatusCode)
	}
}

func TestFullQueue(t *testing.T) {
	model := enginemodel.DefaultModel()
	model.MaxRunning, model.MaxQueued = 1, 1
	s := serve(t, Options{Model: model, Speed: 1})
	s.hold(generatePath, endless)
	s.awaitRequests(1, 0)
	leave := s.hold(generatePath, endless)
	s.awaitRequests(1, 1)
	for _, test := range []refusalCase{
		{"chat", chatPath, chat(``), 503, []string{`code=503`, `message="The request queue is full."`}},
		{"chat stream", chatPath, chat(`,"stream":true`), 200, []string{`error.code=503`, `error.type="SERVICE_UNAVAILABLE"`}},
		{"completion stream", completionsPath, `{"prompt":"x","stream":true}`, 200, []string{`error.code=503`}},
		{"generate", generatePath, `{"text":"x"}`, 503, []string{`code=503`}},
		{"generate stream", generatePath, endless, 200, []string{`meta_info.finish_reason.type="abort"`, `meta_info.finish_reason.status_code=503`}},
	} {
		test.check(t, s)
	}
	leave()
	s.awaitRequests(1, 0)
}

func TestDisconnectAborts(t *testing.T) {
	s := serve(t, Options{Speed: 1})
	for _, stream := range []bool{true, false} {
		leave := s.hold(chatPath, chat(fmt.Sprintf(`,"max_tokens":100000,"stream":%t`, stream)))
		s.awaitRequests(1, 0)
		leave()
		s.awaitRequests(0, 0)
	}
}

func TestStoppingBreaksStreams(t *testing.T) {
	s := serve(t, Options{Speed: 1})
	response, err := s.open(t.Context(), generatePath, endless)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	s.stop()
	if _, err := io.Copy(io.Discard, response.Body); err == nil {
		t.Error("a stream that was cut short ended cleanly")
	}
}

// FuzzReadCall checks that whatever is accepted fits the engine and gets a
// reply that is JSON.
func FuzzReadCall(f *testing.F) {
	f.Add(chat(`,"max_tokens":3,"model":"a:b","rid":"\u0000"`))
	f.Add(`{"prompt":[1,2],"text":"x","sampling_params":{"n":1,"max_new_tokens":0}}`)
	w, err := New(Options{Vocabulary: builtin(f), ContextTokens: 200})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, route := range []prompt.Route{prompt.Chat, prompt.Completions, prompt.Generate} {
			request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
			request.Header.Set("Content-Type", "application/json")
			c, refused := w.readCall(httptest.NewRecorder(), request, route)
			if refused != nil || w.fit(c) != nil {
				continue
			}
			now := c.progress(w.options.Vocabulary.answerTo(c.tokens, c.outputTokens, true), jobStatus{generated: c.outputTokens, finished: true})
			reply := NewReply(route, &c.Request, c.received, true).Whole(now)
			if !json.Valid(reply) || len(c.tokens) == 0 || len(c.tokens)+c.outputTokens > 200 {
				t.Fatalf("%d + %d tokens gave %s", len(c.tokens), c.outputTokens, reply)
			}
		}
	})
}

// BenchmarkChatEvent is the cost of spelling one streamed token.
func BenchmarkChatEvent(b *testing.B) {
	reply := newOpenAIReply(true, &Request{Stream: true}, time.Now(), true)
	now := Progress{Text: []byte("Blue sky")}
	var events []byte
	b.ReportAllocs()
	for b.Loop() {
		reply.sentBytes = len("Blue")
		events = reply.AppendEvents(events[:0], now)
	}
}

func TestAbortEndsTheRequestsThatItNames(t *testing.T) {
	s := serve(t, Options{Speed: 1})
	start := func(path, body string) <-chan string {
		replied := make(chan string, 1)
		go func() {
			defer close(replied)
			if response, err := s.open(t.Context(), path, body); err == nil {
				defer response.Body.Close()
				reply, _ := io.ReadAll(response.Body)
				replied <- string(reply)
			}
		}()
		return replied
	}
	whole := start(chatPath, chat(`,"rid":"x1","max_tokens":100000`))
	streamed := start(chatPath, chat(`,"rid":"x10","max_tokens":100000,"stream":true`))
	other := start(generatePath, endless)
	s.awaitRequests(3, 0)

	for body, want := range map[string]int{`{}`: http.StatusOK, `{"rid":"unknown"}`: http.StatusOK, `[`: http.StatusBadRequest} {
		if status, _ := s.call("/abort_request", body); status != want {
			t.Errorf("%s got status %d, want %d", body, status, want)
		}
	}
	s.call("/abort_request", `{"rid":"x1"}`)
	expect(t, parse(t, <-whole), `choices.0.finish_reason="abort"`)
	chunks := events(t, <-streamed)
	expect(t, chunks[len(chunks)-1], `choices.0.finish_reason="abort"`)
	s.awaitRequests(1, 0)

	s.call("/abort_request", `{"abort_all":true}`)
	chunks = events(t, <-other)
	expect(t, chunks[len(chunks)-1], `meta_info.finish_reason.type="abort"`)
	s.awaitRequests(0, 0)
}
