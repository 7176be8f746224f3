package trace

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// The rows are made up, in the layouts of the published files.
const (
	azureSample = `TIMESTAMP,ContextTokens,GeneratedTokens
2024-03-01 09:00:00.2500000,300,40
2024-03-01 09:00:01.0000000,1200,0
2024-03-01 09:00:02.7500000,300,7
`
	burstSample = `Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type
1000.0,a,10,GPT-4,100,50,150,Conversation log
1002.0,,3,ChatGPT,700,20,720,API log
1003.0,,0,ChatGPT,900,0,900,API log
1030.0,a,5,GPT-4,180,60,240,Conversation log
1050.0,a,5,GPT-4,90,10,100,Conversation log
9000.0,a,5,GPT-4,400,10,410,Conversation log
`
	bailianSample = `{"chat_id": 0, "parent_chat_id": -1, "timestamp": 0.5, "input_length": 40, "output_length": 10, "type": "text", "turn": 1, "hash_ids": [1, 2, 3]}
{"chat_id": 1, "parent_chat_id": -1, "timestamp": 2.0, "input_length": 48, "output_length": 5, "type": "text", "turn": 1, "hash_ids": [1, 9, 2]}
{"chat_id": 2, "parent_chat_id": 0, "timestamp": 20.5, "input_length": 70, "output_length": 6, "type": "text", "turn": 2, "hash_ids": [1, 2, 4, 5, 6]}
`
	shareSample = `[
  {"id": "a_0", "conversations": [
    {"from": "system", "value": "12345678"}, {"from": "human", "value": "123456789"}, {"from": "gpt", "value": "1234"},
    {"from": "human", "value": "\u00e9\u00e9"}, {"from": "gpt", "value": "12345"}, {"from": "bing", "value": "1"},
    {"from": "human", "value": "never answered"}]},
  {"id": "a_6", "conversations": [{"from": "gpt", "value": "1234"}, {"from": "user", "value": "\ud83d"}, {"from": "chatgpt", "value": "1"}]},
  {"id": "b_0", "conversations": []},
  {"system": "12345678", "conversation": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "1"}]}
]
`
)

// outline gives each session as its start and prefix, and then pause, input and output for each turn.
func outline(trace *Trace) (sessions []string) {
	for _, s := range trace.Sessions {
		text := fmt.Sprint(s.Start, " ", sizes(s.Prefix))
		for _, turn := range s.Turns {
			text += fmt.Sprintf(" %v+%d>%d", turn.Pause, turn.Input.Tokens, turn.OutputTokens)
		}
		sessions = append(sessions, text)
	}
	return sessions
}

func TestPublicTraces(t *testing.T) {
	const cannotCompare = "cannot compare caches"
	tests := []struct {
		name, text      string
		options         Options
		sessions, notes []string
	}{
		{"Azure 2023", azureSample, Options{}, []string{"0s [300] 0s+0>40", "750ms [1200] 0s+0>1", "2.5s [300] 0s+0>7"}, []string{cannotCompare}},
		{
			"Azure 2024, which leaves out a fraction of zero", "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-12 00:00:00+00:00,5,1\n2024-05-12 00:00:00.001500+00:00,6,2",
			Options{}, []string{"0s [5] 0s+0>1", "1.5ms [6] 0s+0>2"}, []string{cannotCompare},
		},
		{
			"Azure with images", "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n2024-10-15T12:00:00.200Z,0,5,1\n2024-10-15T12:00:01.200Z,3,900,2",
			Options{}, []string{"0s [5] 0s+0>1", "1s [900] 0s+0>2"}, []string{"encoding images: 1.", cannotCompare},
		},
		{
			"Azure's columns with a unit", "TIMESTAMP,ContextTokens,GeneratedTokens\n0,5,1\n250,6,2",
			Options{TimeUnit: time.Microsecond}, []string{"0s [5] 0s+0>1", "250µs [6] 0s+0>2"}, []string{cannotCompare},
		},
		{
			"BurstGPT without sessions", "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,ChatGPT,9,0,9,API log\n7,ChatGPT,400,10,410,Conversation log\n47,ChatGPT,500,20,520,Conversation log",
			Options{}, []string{"0s [400] 0s+0>10", "40s [500] 0s+0>20"}, []string{"be seconds; --trace-time-unit", "left out: 1.", cannotCompare},
		},
		{
			"BurstGPT's chats end where a prompt shrinks or the user leaves", burstSample, Options{},
			[]string{"0s [100] 0s+0>50 20s+30>60", "2s [700] 0s+0>20", "50s [90] 0s+0>10", "2h13m20s [400] 0s+0>10"},
			[]string{"be seconds", "left out: 1.", "all models", "Of 4 requests with a Session ID, 1 are"},
		},
		{
			"Qwen-Bailian", bailianSample, Options{}, []string{"0s [16 16 8] 0s+0>10 20s+20>6", "1.5s [16 16 16] 0s+0>5"},
			[]string{"be seconds; --trace-time-unit", "16 tokens; --trace-block-tokens", "Of 1 later turns, 1 extend"},
		},
		{
			"Mooncake", mooncakeSample, Options{}, []string{"0s [512 512 6] 0s+0>5", "2s [512 88] 0s+0>7"},
			[]string{"be milliseconds; --trace-time-unit", "512 tokens; --trace-block-tokens"},
		},
		{"units that are given need no note", mooncakeSample, Options{TimeUnit: time.Second, BlockTokens: 512}, []string{"0s [512 512 6] 0s+0>5", "33m20s [512 88] 0s+0>7"}, nil},
		{
			"milliseconds that grow to the size of a Unix time", `{"timestamp":999999999,"prompt":"a"}` + "\n" + `{"timestamp":1000000001,"prompt":"b"}`,
			Options{KeepBodies: true}, nil, []string{"be milliseconds", cannotCompare},
		},
		{
			"ShareGPT", shareSample, Options{Pause: 7 * time.Second}, []string{"0s [2] 0s+3>1 7s+1>3", "0s [] 0s+2>1", "0s [2] 0s+1>1"},
			[]string{"7 s after the answer before it; --trace-pause-secs", "random words", "--tokenizer-path", "left out: 1."},
		},
	}
	for _, test := range tests {
		trace := mustRead(t, test.text, test.options)
		if got := outline(trace); test.sessions != nil && !slices.Equal(got, test.sessions) {
			t.Errorf("%s: sessions %q, want %q", test.name, got, test.sessions)
		}
		if !slices.EqualFunc(trace.Notes, test.notes, strings.Contains) || trace.NoPrefixes != slices.Contains(test.notes, cannotCompare) {
			t.Errorf("%s: NoPrefixes is %v, with the notes %q; want %q", test.name, trace.NoPrefixes, trace.Notes, test.notes)
		}
	}
}

func TestWhatPublicTracesShare(t *testing.T) {
	for _, test := range []struct {
		name, text           string
		first, other, tokens int
	}{
		{"Azure's prompts of one length", azureSample, 0, 2, 0},
		{"Qwen-Bailian's blocks, only from the start", bailianSample, 0, 1, 16},
		{"ShareGPT's system prompts", shareSample, 0, 2, 2},
	} {
		s := mustRead(t, test.text, Options{}).Sessions
		if got := sharedTokens(s[test.first], s[test.other]); got != test.tokens {
			t.Errorf("%s share %d tokens, want %d", test.name, got, test.tokens)
		}
	}
}

func TestTablesReadTheSameAsSpreadsheetsSaveThem(t *testing.T) {
	for _, clean := range []string{azureSample, burstSample} {
		header, rows, _ := strings.Cut(clean, "\n")
		first, rest, _ := strings.Cut(rows, "\n")
		var reversed string
		for line := range strings.Lines(clean) {
			cells := strings.Split(strings.TrimSpace(line), ",")
			slices.Reverse(cells)
			reversed += strings.Join(cells, ",") + "\n"
		}
		want := mustRead(t, clean, Options{})
		for name, variant := range map[string]string{
			"semicolons":         strings.ReplaceAll(clean, ",", ";"),
			"tabs":               strings.ReplaceAll(clean, ",", "\t"),
			"quotes and spaces":  `"` + strings.NewReplacer(",", `", "`, "\n", "\"\n\"").Replace(clean) + `"`,
			"other names":        strings.ToLower(strings.ReplaceAll(header, " ", "_")) + "\n" + rows,
			"reversed columns":   reversed,
			"an unnamed index":   "," + strings.ReplaceAll(strings.TrimSpace(clean), "\n", "\n0,"),
			"empty rows":         clean + ",,\n",
			"two files joined":   header + "\n" + first + "\n" + header + "\n" + rest,
			"dates with slashes": strings.ReplaceAll(clean, "-", "/"),
		} {
			if got := mustRead(t, variant, Options{}); !reflect.DeepEqual(got, want) {
				t.Errorf("%s with %s: %+v, want %+v", want.Format, name, got, want)
			}
		}
	}
}

func TestJSONReadsTheSameAsLinesOrAsAnArray(t *testing.T) {
	lines := strings.Split(strings.TrimSpace(bailianSample), "\n")
	want := mustRead(t, bailianSample, Options{})
	for _, variant := range []string{"[" + strings.Join(lines, ",") + "]", strings.ReplaceAll(bailianSample, "{", "{\n  ")} {
		if got := mustRead(t, variant, Options{}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, want %+v", variant, got, want)
		}
	}
}

func TestReadingStopsWithoutTheRestOfAnArray(t *testing.T) {
	opening, _, _ := strings.Cut(shareSample, `{"id": "a_6"`)
	if trace := mustRead(t, opening+"never read", Options{Requests: 1}); len(trace.Sessions) != 1 || !trace.Repeatable {
		t.Errorf("got %+v", trace)
	}
}
