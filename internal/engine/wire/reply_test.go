package wire

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
)

const (
	usage   = `"usage":{"completion_tokens":3,"prompt_tokens":35,"total_tokens":38}`
	timings = `"timings":{"cache_n":30,"prompt_n":5}`
)

var usageChunks = []struct{ name, chunk, want string }{
	{"usage alone", `{"id":"a","choices":[],` + usage + `}`, ""},
	{"a chat's timings", `{"choices":[],"id":"a",` + usage + `,` + timings + `}`, `{"choices":[{"index":0,"delta":{},"finish_reason":null}],"id":"a",` + timings + `}`},
	{
		"a completion's timings", `{` + usage + `,"object":"text_completion",` + timings + `,"choices":[]}`,
		`{"object":"text_completion",` + timings + `,"choices":[{"index":0,"text":"","finish_reason":null}]}`,
	},
	{"no room for a choice", `{"choices":[],"usage":{},` + timings + `}`, `{"choices":[],` + timings + `}`},
}

func TestTheUsageChunkGoesAndItsTimingsStay(t *testing.T) {
	for _, test := range usageChunks {
		reader := ReaderOf(engine.OpenAI)
		if test.want != "" {
			test.want = "data: " + test.want + "\n\n"
		}
		kind, got := reader.Event([]byte(test.chunk)), reader.WithoutUsage([]byte("data: "+test.chunk+"\n\n"))
		if kind != engine.UsageOnly || string(got) != test.want {
			t.Errorf("%s: kind %d, and %q; want %q", test.name, kind, got, test.want)
		}
	}
}

func TestTimingsTellTheCachedTokens(t *testing.T) {
	reply, want := []byte(`{`+timings+`,`+usage+`}`), engine.Usage{PromptTokens: 35, OutputTokens: 3, CachedTokens: 30, HasCached: true}
	streamed, whole := ReaderOf(engine.OpenAI), ReaderOf(engine.OpenAI)
	streamed.Event(reply)
	whole.Body(reply)
	if streamed.Usage != want || whole.Usage != want {
		t.Errorf("got %+v and %+v", streamed.Usage, whole.Usage)
	}
}

func TestAMessagesPromptIsItsInputAndWhatTheCacheGaveAndTook(t *testing.T) {
	const counts = `"usage":{"input_tokens":3,"cache_creation_input_tokens":32,"cache_read_input_tokens":64,"output_tokens":5}`
	streamed, whole := ReaderOf(engine.Anthropic), ReaderOf(engine.Anthropic)
	streamed.Event([]byte(`{"type":"message_start","message":{` + counts + `}}`))
	streamed.Event([]byte(`{"type":"message_delta","usage":{"output_tokens":5}}`))
	whole.Body([]byte(`{` + counts + `}`))
	if want := (engine.Usage{PromptTokens: 99, OutputTokens: 5, CachedTokens: 64, HasCached: true}); streamed.Usage != want || whole.Usage != want {
		t.Errorf("got %+v and %+v", streamed.Usage, whole.Usage)
	}
}

func FuzzWithoutUsage(f *testing.F) {
	for _, test := range usageChunks {
		f.Add([]byte(test.chunk))
	}
	f.Fuzz(func(t *testing.T, chunk []byte) {
		got := new(Reader).WithoutUsage(bytes.Clone(chunk))
		if len(got) > len(chunk) || got != nil && json.Valid(chunk) && !json.Valid(got) {
			t.Fatalf("%s became %s", chunk, got)
		}
	})
}
