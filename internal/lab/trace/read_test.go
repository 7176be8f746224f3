package trace

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	mooncakeSample = `{"timestamp": 3000, "input_length": 600, "output_length": 7, "hash_ids": ["0", 2.0]}
{"timestamp": 1000, "input_length": 1030, "output_length": 5.0, "hash_ids": [0, 1, 3]}
`
	bodiesSample = `{"messages":[{"role":"user","content":"héllo"}],"max_tokens":9}
{"custom_id":"2","method":"POST","url":"/v1/completions","body":{"prompt":"once","n":1.0}}
`
	recordedHeader = `{"format":"warmpath-trace","version":1,"started":"2026-01-31T09:30:00Z"}` + "\n"
	recordedSample = recordedHeader +
		`{"at_ms":20.5,"duration_ms":900,"prompt_tokens":100,"output_tokens":8,"cached_tokens":0,"blocks":"AQAAAAAAAAACAAAAAAAAAA=="}
{"dropped":3}
{"at_ms":520.5,"duration_ms":400,"prompt_tokens":100,"output_tokens":2,"cached_tokens":64,"blocks":"AQAAAAAAAAADAAAAAAAAAA=="}
`
)

var samples = map[Format]string{
	Mooncake: mooncakeSample, Bodies: bodiesSample, Recorded: recordedSample,
	Azure: azureSample, BurstGPT: burstSample, Bailian: bailianSample, ShareGPT: shareSample,
}

func mustRead(t *testing.T, text string, options Options) *Trace {
	t.Helper()
	trace, err := read(t.Context(), strings.NewReader(text), "t.jsonl", options)
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func sizes(segments []replay.Segment) (tokens []int) {
	for _, segment := range segments {
		tokens = append(tokens, segment.Tokens)
	}
	return tokens
}

func sharedTokens(a, b replay.Session) (tokens int) {
	for i := 0; i < min(len(a.Prefix), len(b.Prefix)) && a.Prefix[i].ID == b.Prefix[i].ID; i++ {
		tokens += min(a.Prefix[i].Tokens, b.Prefix[i].Tokens)
	}
	return tokens
}

func zipped(text string) string {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	fmt.Fprint(writer, text)
	writer.Close()
	return out.String()
}

func TestMooncake(t *testing.T) {
	s := mustRead(t, mooncakeSample, Options{}).Sessions
	if s[0].Start != 0 || s[1].Start != 2*time.Second || s[0].Turns[0].OutputTokens != 5 || s[1].Turns[0].OutputTokens != 7 {
		t.Errorf("sessions = %+v, want them in order of time", s)
	}
	if !slices.Equal(sizes(s[0].Prefix), []int{512, 512, 6}) || !slices.Equal(sizes(s[1].Prefix), []int{512, 88}) || sharedTokens(s[0], s[1]) != 512 {
		t.Errorf("prefixes = %v and %v", s[0].Prefix, s[1].Prefix)
	}
	if got := mustRead(t, mooncakeSample+"never read", Options{Requests: 2}).Sessions; len(got) != 2 {
		t.Errorf("the first two requests are %+v", got)
	}
}

func TestTokensWithoutAnIDAreNotShared(t *testing.T) {
	line := `{"timestamp":0,"input_length":20,"output_length":1,"hash_ids":[7]}` + "\n"
	s := mustRead(t, line+line, Options{BlockTokens: 16}).Sessions
	if !slices.Equal(sizes(s[0].Prefix), []int{16, 4}) || sharedTokens(s[0], s[1]) != 16 {
		t.Errorf("prefixes = %v and %v", s[0].Prefix, s[1].Prefix)
	}
}

func TestTimestampSpellings(t *testing.T) {
	for _, pair := range [][2]string{
		{"0", "1500"},
		{`"0"`, `"1500"`},
		{`"2026-01-31T09:30:00"`, `"2026-01-31T10:30:01,500+0100"`},
		{"1769851800", "1769851801.5"},
		{"1769851800000", "1769851801500"},
		{"1769851800000000", "1769851801500000"},
		{"1769851800000000000", "1769851801500000000"},
		{`"2026-01-31T09:30:00Z"`, `"2026-01-31 10:30:01.5+01:00"`},
	} {
		text := fmt.Sprintf(`{"timestamp":%s,"prompt":"a"}`+"\n"+`{"timestamp":%s,"prompt":"b"}`, pair[0], pair[1])
		if got := mustRead(t, text, Options{}).Sessions[1].Start; got.Round(time.Microsecond) != 1500*time.Millisecond {
			t.Errorf("%v are %v apart, want 1.5s", pair, got)
		}
	}
}

func TestBodiesAreKeptAsWritten(t *testing.T) {
	trace := mustRead(t, bodiesSample+`{"z":1e0,"output_length":4,"prompt":"x","max_tokens":50,"a":{"y":1,"b":2}}`, Options{KeepBodies: true})
	for i, want := range []struct {
		path, json   string
		outputTokens int
	}{
		{replay.ChatPath, `{"messages":[{"role":"user","content":"héllo"}],"max_tokens":9}`, 9},
		{replay.CompletionsPath, `{"prompt":"once","n":1.0}`, assumedOutputTokens},
		{replay.CompletionsPath, `{"z":1e0,"prompt":"x","max_tokens":50,"a":{"y":1,"b":2}}`, 4},
	} {
		turn := trace.Sessions[i].Turns[0]
		if got := trace.Bodies[turn.Input.ID]; got.Path != want.path || string(got.JSON) != want.json || turn.OutputTokens != want.outputTokens {
			t.Errorf("request %d is %s %s with %d tokens out, want %v", i, got.Path, got.JSON, turn.OutputTokens, want)
		}
	}
}

func TestBodiesShareWhatAWorkerWould(t *testing.T) {
	system := strings.Repeat("word ", 800)
	chat := func(question, more string) string {
		return fmt.Sprintf(`{"messages":[{"role":"system","content":%q},{"role":"user","content":%q}]%s}`+"\n", system, question, more)
	}
	trace := mustRead(t, chat("a", "")+chat("b", "")+chat("a", `,"cache_salt":"s"`), Options{})
	if s := trace.Sessions; sharedTokens(s[0], s[1]) != 960 || sharedTokens(s[0], s[2]) != 0 {
		t.Errorf("shared tokens: %d, and %d under another salt; want 960 and 0", sharedTokens(s[0], s[1]), sharedTokens(s[0], s[2]))
	}
	if trace.Bodies != nil || !strings.Contains(trace.Notes[0], "--tokenizer-path") {
		t.Errorf("kept %d bodies, with the notes %q", len(trace.Bodies), trace.Notes)
	}
}

func TestRecorded(t *testing.T) {
	trace := mustRead(t, recordedSample, Options{})
	if s := trace.Sessions; s[1].Start != 500*time.Millisecond || !slices.Equal(sizes(s[0].Prefix), []int{64, 36}) || sharedTokens(s[0], s[1]) != 64 {
		t.Errorf("sessions = %+v", s)
	}
	if notes := strings.Join(trace.Notes, " "); !strings.Contains(notes, "missing: 3") || !strings.Contains(notes, "32.0%") {
		t.Errorf("notes = %q", notes)
	}
	later := strings.Replace(recordedSample, "09:30", "09:31", 1)
	if s := mustRead(t, recordedSample+later, Options{}).Sessions; len(s) != 4 || s[2].Start != time.Minute {
		t.Errorf("two files joined give %+v", s)
	}
}

func TestARecordedTraceOpensWhereverItIsCut(t *testing.T) {
	firstRequestEnd := strings.Index(recordedSample, `{"dropped"`)
	for end := firstRequestEnd; end < len(recordedSample)-1; end++ {
		// Some file systems leave zeros where the lost data would have been.
		for _, padding := range []string{"", "\x00\x00\x00"} {
			if trace := mustRead(t, recordedSample[:end]+padding, Options{}); len(trace.Sessions) != 1 {
				t.Fatalf("cut at byte %d, the trace has %d requests", end, len(trace.Sessions))
			}
		}
	}
}

func TestFilesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	for format, clean := range samples {
		want := mustRead(t, clean, Options{KeepBodies: true})
		if want.Format != format {
			t.Errorf("%s was taken for %s", format, want.Format)
		}
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		for name, variant := range map[string]string{
			"BOM":           "\uFEFF" + clean,
			"CRLF":          strings.ReplaceAll(clean, "\n", "\r\n"),
			"CR":            strings.ReplaceAll(clean, "\n", "\r"),
			"blank lines":   "\n \n" + strings.ReplaceAll(clean, "\n", " \n\t\n"),
			"no last break": strings.TrimSpace(clean),
			"UTF-16":        utf16,
			"gzip":          zipped("\uFEFF" + clean),
			"joined gzip":   zipped(clean[:20]) + zipped(clean[20:]),
		} {
			got, err := read(t.Context(), iotest.OneByteReader(strings.NewReader(variant)), "t.jsonl", Options{KeepBodies: true})
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s with %s: %+v, %v; want %+v", format, name, got, err, want)
			}
		}
	}
}

func TestABadLineIsNamed(t *testing.T) {
	const secret = "hunter2"
	mooncake := func(members string) string { return mooncakeSample + "\r\n{" + members + "}\n" }
	tests := []struct{ name, text, want string }{
		{"an empty file", " \n", "t.jsonl holds no requests"},
		{"only a header", recordedHeader, "t.jsonl holds no requests"},
		{"CSV", "time," + secret, "t.jsonl:1: neither a JSON object nor a known CSV header"},
		{"a file that Git LFS has not fetched", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"},
		{"a spreadsheet", "PK\x03\x04\xff", "t.jsonl:1: not UTF-8"},
		{"a missing column", "TIMESTAMP,ContextTokens\n", "t.jsonl:1: the header has no column GeneratedTokens"},
		{"a day before the month", azureSample + "01/02/2024 09:00:00,1,1", "t.jsonl:5: timestamp must be"},
		{"a spreadsheet's day number", "TIMESTAMP,ContextTokens,GeneratedTokens\n45352.375,1,1", "t.jsonl:2: the timestamp is a number"},
		{"a comma in a number", azureSample + "2024-03-01 09:00:05,1,200,7", "t.jsonl:5: the row has 4 cells"},
		{"a point in a number", azureSample + "2024-03-01 09:00:05,1.200,7", "t.jsonl:5: ContextTokens must be a whole number"},
		{"a word for a count", azureSample + "2024-03-01 09:00:05,1,hunter2", "t.jsonl:5: GeneratedTokens must be"},
		{"a short row", azureSample + "2024-03-01 09:00:05,1", "t.jsonl:5: GeneratedTokens is missing"},
		{"an open quote", azureSample + `"hunter2,1,1`, "t.jsonl:5: a quote is not closed"},
		{"a duration in words", burstSample + "9,a,hunter2,GPT-4,1,1,2,API log", "Elapsed time must be seconds"},
		{"only failures", "Timestamp,Request tokens,Response tokens\n1,5,0", "holds no requests; rows with 0 response tokens"},
		{"unknown senders", `[{"conversations":[{"from":"me","value":"hunter2"},{"from":"it","value":"b"}]}]`, `holds no requests; a request is a message from "human"`},
		{"a message as text", `[{"conversations":[]},{"conversations":["hunter2"]}]`, "t.jsonl: object 2: not a ShareGPT conversation"},
		{"a cut array", `[{"prompt":"a"},{"prompt":"hunter2`, "t.jsonl: object 2: the JSON is broken or cut short"},
		{"an array that is not closed", `[{"prompt":"a"}`, "t.jsonl: object 2: the JSON is broken or cut short"},
		{"endless blank lines", strings.Repeat("\n", 1<<20+1), "blank lines in a row"},
		{"Latin-1", "{\"prompt\":\"caf\xe9\"}", "t.jsonl:1: not UTF-8"},
		{"other fields", `{"question":"hunter2"}`, "t.jsonl:1: not a known format"},
		{"cut gzip", zipped(mooncakeSample)[:40], "gzip data is cut short"},
		{"a cut Mooncake file", mooncakeSample + `{"timest`, "t.jsonl:3: not JSON"},
		{"no time", mooncake(`"input_length":1,"output_length":1`), "t.jsonl:4: timestamp is missing"},
		{"a time in words", mooncake(`"timestamp":"hunter2"`), "t.jsonl:4: timestamp must be"},
		{"a time that is no number", mooncake(`"timestamp":"NaN"`), "t.jsonl:4: timestamp must be"},
		{"mixed origins", mooncake(`"timestamp":1769851800000,"input_length":1,"output_length":1`), "t.jsonl:4: the timestamp is over a year"},
		{"a huge prompt", mooncake(`"timestamp":0,"input_length":1e15`), "t.jsonl:4: input_length must be"},
		{"a negative output", mooncake(`"timestamp":0,"input_length":1,"output_length":-1`), "t.jsonl:4: output_length must be"},
		{"ids in words", mooncake(`"timestamp":0,"input_length":1,"output_length":1,"hash_ids":["a"]`), "t.jsonl:4: hash_ids must be"},
		{"another block size", mooncake(`"timestamp":0,"input_length":32,"output_length":1,"hash_ids":[1,2]`), "--trace-block-tokens (16 would fit"},
		{"an embedding", bodiesSample + `{"input":"hunter2"}`, "t.jsonl:3: the body has neither"},
		{"another route", `{"url":"/v1/messages","body":{"messages":[]}}`, "t.jsonl:1: url is not /v1/chat/completions"},
		{"a quoted body", `{"body":"{\"prompt\":\"hunter2\"}"}`, "t.jsonl:1: body must be a JSON object"},
		{"messages as text", `{"messages":"hunter2"}`, "t.jsonl:1: the prompt is empty or malformed"},
		{"a time on one line", bodiesSample + `{"timestamp":1,"prompt":"a"}`, "t.jsonl:3: this line has a timestamp"},
		{"a newer version", `{"format":"warmpath-trace","version":2,"started":[]}` + "\n", "use a newer warmpath"},
		{"no header", strings.TrimPrefix(recordedSample, recordedHeader), "without its first line"},
		{"damage before the end", recordedHeader + "{\"at_\n" + recordedSample, "t.jsonl:2: not JSON"},
		{"half a block", recordedHeader + `{"at_ms":1,"prompt_tokens":1,"blocks":"AAAA"}` + "\n", "t.jsonl:2: blocks must hold 8 bytes"},
	}
	for _, test := range tests {
		_, err := read(t.Context(), strings.NewReader(test.text), "t.jsonl", Options{})
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %q and none of the file's text", test.name, err, test.want)
		}
	}
}

func TestReadingCanBeInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := read(ctx, strings.NewReader(mooncakeSample), "t.jsonl", Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func FuzzRead(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample)
	}
	f.Add(zipped(mooncakeSample))
	f.Add(`{"block_size":64,"requests":[{"in":130,"out":40,"think_time":2,"hash_ids":[1,2]}]}`)
	f.Add(recordedSample + `{"at_ms":2000,"prompt_tokens":200,"quotes_answer":true,"byte_blocks":true,"blocks":"AQAAAAAAAAAEAAAAAAAAAAUAAAAAAAAA"}`)
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := read(t.Context(), strings.NewReader(text), "t.jsonl", Options{KeepBodies: true})
		if err != nil {
			if !strings.HasPrefix(err.Error(), "t.jsonl") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		var last time.Duration
		for _, session := range trace.Sessions {
			if session.Start < last || session.Start > maxSpan || len(session.Turns) == 0 ||
				!trace.Repeatable && (len(session.Prefix) == 0 || slices.Min(sizes(session.Prefix)) < 1) {
				t.Errorf("after %v comes %+v", last, session)
			}
			for i, turn := range session.Turns {
				if turn.OutputTokens < 1 || turn.Pause < 0 || (i > 0 || trace.Repeatable) && turn.Input.Tokens < 1 {
					t.Errorf("turn %d is %+v", i, turn)
				}
			}
			last = session.Start
		}
	})
}
