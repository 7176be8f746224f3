package sglang

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

var streams = []struct {
	name     string
	dialect  engine.Dialect
	events   []string
	kinds    []engine.EventKind
	usage    engine.Usage
	status   int
	complete bool
}{
	{
		name: "a chat with usage", dialect: engine.OpenAI,
		events: []string{
			``,
			`{"choices":[{"delta":{"content":"\"usage\":{}"}}],"usage":null}`,
			`{"choices":[],"usage":{"prompt_tokens":35,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":34}}}`,
			`[DONE]`,
		},
		kinds: []engine.EventKind{engine.Comment, engine.Output, engine.UsageOnly, engine.End}, usage: usage(35, 3, 34, true), complete: true,
	},
	{
		name: "usage beside content is not a usage chunk", dialect: engine.OpenAI,
		events: []string{`{"choices":[{"text":"a"}],"usage":{"prompt_tokens":9,"completion_tokens":1,"prompt_tokens_details":null}}`},
		kinds:  []engine.EventKind{engine.Output}, usage: usage(9, 1, 0, false),
	},
	{
		name: "a full queue", dialect: engine.OpenAI,
		events: []string{`{"error":{"message":"busy","code":503}}`},
		kinds:  []engine.EventKind{engine.Failure}, status: 503, complete: true,
	},
	{
		name: "samples are summed", dialect: engine.Native,
		events: []string{
			`{"meta_info":{"finish_reason":null,"prompt_tokens":5,"completion_tokens":1,"cached_tokens":4}}`,
			`{"meta_info":{"finish_reason":{"type":"stop"},"prompt_tokens":5,"completion_tokens":2,"cached_tokens":4}}`,
			`{"meta_info":{"finish_reason":null,"prompt_tokens":5,"completion_tokens":2,"cached_tokens":4}}`,
			`{"meta_info":{"finish_reason":{"type":"stop"},"prompt_tokens":5,"completion_tokens":3,"cached_tokens":4}}`,
			`[DONE]`,
		},
		kinds: []engine.EventKind{engine.Output, engine.Output, engine.Output, engine.Output, engine.End}, usage: usage(10, 5, 8, true), complete: true,
	},
	{
		name: "a scheduler's abort", dialect: engine.Native,
		events: []string{`{"meta_info":{"finish_reason":{"type":"abort","status_code":503,"message":"busy"},"prompt_tokens":5}}`},
		kinds:  []engine.EventKind{engine.Failure}, status: 503, complete: true,
	},
	{
		name: "a user's abort is no failure", dialect: engine.Native,
		events: []string{`{"meta_info":{"finish_reason":{"type":"abort","status_code":null},"prompt_tokens":5,"cached_tokens":0}}`},
		kinds:  []engine.EventKind{engine.Output}, usage: usage(5, 0, 0, true),
	},
	{
		name: "engine.Anthropic's input leaves out the cached tokens", dialect: engine.Anthropic,
		events: []string{
			`{"type":"message_start","message":{"usage":{"input_tokens":1,"output_tokens":0,"cache_read_input_tokens":34}}}`,
			`{"type":"message_delta","usage":{"output_tokens":3}}`,
			`{"type":"message_stop"}`,
		},
		kinds: []engine.EventKind{engine.Opening, engine.Output, engine.End}, usage: usage(35, 3, 34, true), complete: true,
	},
	{
		name: "engine.Anthropic's full queue", dialect: engine.Anthropic,
		events: []string{`{"type":"message_start"}`, `{"type":"error","error":{"type":"overloaded_error","message":"busy"}}`},
		kinds:  []engine.EventKind{engine.Opening, engine.Failure}, status: 503, complete: true,
	},
	{
		name: "a response that stops early", dialect: engine.Responses,
		events: []string{`{"type":"response.created","response":{"id":"resp_1","error":null}}`, `{"type":"response.output_text.delta"}`},
		kinds:  []engine.EventKind{engine.Opening, engine.Output},
	},
	{
		name: "a response's full queue", dialect: engine.Responses,
		events: []string{`{"type":"response.failed","response":{"error":{"code":"server_error","message":"The request queue is full."}}}`},
		kinds:  []engine.EventKind{engine.Failure}, status: 503, complete: true,
	},
	{
		name: "a response that waited too long", dialect: engine.Responses,
		events: []string{`{"type":"response.failed","response":{"error":{"code":"server_error","message":"Request waiting timeout reached."}}}`},
		kinds:  []engine.EventKind{engine.Failure}, status: 503, complete: true,
	},
	{
		name: "spaces are no choices", dialect: engine.OpenAI,
		events: []string{`{"choices": [ ], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}`},
		kinds:  []engine.EventKind{engine.UsageOnly}, usage: usage(9, 1, 0, false),
	},
	{
		name: "what is not JSON is output", dialect: engine.Opaque,
		events: []string{`hello`}, kinds: []engine.EventKind{engine.Output}, complete: true,
	},
}

func TestReadingStreams(t *testing.T) {
	for _, test := range streams {
		t.Run(test.name, func(t *testing.T) {
			reader := replyReader{wire.ReaderOf(test.dialect)}
			var kinds []engine.EventKind
			for _, event := range test.events {
				kinds = append(kinds, reader.Event([]byte(event)))
			}
			status := 0
			if reader.Error != nil {
				status = reader.Error.Status
			}
			if !slices.Equal(kinds, test.kinds) || reader.Usage != test.usage || status != test.status || reader.Complete() != test.complete {
				t.Errorf("kinds %v, usage %+v, status %d, complete %v; want %v, %+v, %d, %v",
					kinds, reader.Usage, status, reader.Complete(), test.kinds, test.usage, test.status, test.complete)
			}
		})
	}
}

func TestReadingBodies(t *testing.T) {
	tests := []struct {
		name    string
		dialect engine.Dialect
		body    string
		usage   engine.Usage
		id      string
	}{
		{"a batch is summed", engine.Native, `[{"meta_info":{"prompt_tokens":2,"completion_tokens":1,"cached_tokens":1}},{"meta_info":{"prompt_tokens":3,"completion_tokens":1,"cached_tokens":0}}]`, usage(5, 2, 1, true), ""},
		{"a response has an id", engine.Responses, `{"id":"resp_1","usage":{"input_tokens":32,"input_tokens_details":{"cached_tokens":26},"output_tokens":3}}`, usage(32, 3, 26, true), "resp_1"},
		{"a chat's id is not stored", engine.OpenAI, `{"id":"x","usage":{"prompt_tokens":4,"completion_tokens":1}}`, usage(4, 1, 0, false), ""},
		{"absurd counts are ignored", engine.OpenAI, `{"usage":{"prompt_tokens":-4,"completion_tokens":9000000000000000000}}`, engine.Usage{}, ""},
	}
	for _, test := range tests {
		reader := replyReader{wire.ReaderOf(test.dialect)}
		reader.Body([]byte(test.body))
		if reader.Usage != test.usage || reader.ResponseID != test.id {
			t.Errorf("%s: usage %+v, id %q; want %+v, %q", test.name, reader.Usage, reader.ResponseID, test.usage, test.id)
		}
	}
}

func TestALargeReplyIsReadWithoutACopy(t *testing.T) {
	numbers := "[" + strings.Repeat("[0.1,2,null],", 100_000) + "0]"
	for dialect, text := range map[engine.Dialect]string{
		engine.OpenAI:    `{"data":` + numbers + `,"usage":{"prompt_tokens":7}}`,
		engine.Native:    `{"meta_info":{"logprobs":` + numbers + `,"finish_reason":{},"prompt_tokens":7}}`,
		engine.Responses: `{"output":` + numbers + `,"usage":{"input_tokens":7}}`,
	} {
		data := []byte(text)
		whole, streamed := replyReader{wire.ReaderOf(dialect)}, replyReader{wire.ReaderOf(dialect)}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		whole.Body(data)
		streamed.Event(data)
		new(replyReader).ErrorMessage(data)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > uint64(len(data)/10) || whole.Usage.PromptTokens != 7 || streamed.Usage.PromptTokens != 7 {
			t.Errorf("dialect %d: allocated %d bytes for a reply of %d, and read %+v and %+v", dialect, allocated, len(data), whole.Usage, streamed.Usage)
		}
	}
}

func TestWhatIsKeptOutlivesTheBuffer(t *testing.T) {
	reader := replyReader{wire.ReaderOf(engine.Responses)}
	for _, event := range []string{`{"type":"response.created","response":{"id":"resp_1"}}`, `{"error":{"message":"no \"way\""}}`} {
		buffer := []byte(event)
		reader.Event(buffer)
		clear(buffer)
	}
	if reader.ResponseID != "resp_1" || reader.Error.Message != `no "way"` {
		t.Errorf("id %q, message %q", reader.ResponseID, reader.Error.Message)
	}
}

func FuzzReplyReader(f *testing.F) {
	for _, test := range streams {
		f.Add(uint8(test.dialect), strings.Join(test.events, "\n"))
	}
	f.Fuzz(func(t *testing.T, dialect uint8, events string) {
		reader := replyReader{wire.ReaderOf(engine.Dialect(dialect % uint8(engine.Responses+1)))}
		for event := range strings.Lines(events) {
			data := []byte(event)
			reader.Event(data)
			reader.Body(data)
			new(replyReader).ErrorMessage(data)
			if string(data) != event {
				t.Fatalf("reading %q changed it to %q", event, data)
			}
		}
		if usage := reader.Usage; min(usage.PromptTokens, usage.OutputTokens, usage.CachedTokens) < 0 {
			t.Fatalf("negative usage: %+v", usage)
		}
		if failure := reader.Error; failure != nil && failure.Status != 0 && (failure.Status < 400 || failure.Status > 599) {
			t.Fatalf("status %d is not an error", failure.Status)
		}
	})
}

func usage(prompt, output, cached int, hasCached bool) engine.Usage {
	return engine.Usage{PromptTokens: prompt, OutputTokens: output, CachedTokens: cached, HasCached: hasCached}
}
