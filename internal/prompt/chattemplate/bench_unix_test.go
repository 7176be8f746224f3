//go:build unix

package chattemplate_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

const sentence = "The reader opens each file in turn, and reports the lines that have changed. "

// agentChat has one question, followed by rounds of a tool call and its result.
func agentChat(tools, results int) []byte {
	var definitions []string
	for i := range tools {
		definitions = append(definitions, fmt.Sprintf(`{"type":"function","function":{"name":"tool%d","description":%q,"parameters":{"type":"object",`+
			`"properties":{"path":{"type":"string","description":%q},"mode":{"type":"string","enum":["read","write"]},`+
			`"lines":{"type":"array","items":{"type":"integer"}}},"required":["path"]}}}`, i, strings.Repeat(sentence, 3), sentence))
	}
	messages := []string{fmt.Sprintf(`{"role":"system","content":%q},{"role":"user","content":%q}`, sentence, strings.Repeat(sentence, 12))}
	for i := range results {
		messages = append(messages, fmt.Sprintf(`{"role":"assistant","content":"","tool_calls":[{"id":"call%d","type":"function",`+
			`"function":{"name":"tool%d","arguments":"{\"path\":\"file%[1]d.go\",\"lines\":[1,40]}"}}]},`+
			`{"role":"tool","tool_call_id":"call%[1]d","content":"%[1]d %[3]s"}`, i, i%tools, strings.Repeat(sentence, 6)))
	}
	return fmt.Appendf(nil, `{"model":"m","tools":[%s],"messages":[%s]}`, strings.Join(definitions, ","), strings.Join(messages, ","))
}

func cpuNanoseconds(b *testing.B) int64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// BenchmarkChat reads one body again and again, with the real templates that conformance/setup installs.
// The tokenizer's cache then has all of the text, so rendering is most of the cost.
// The CPU time is the whole process's, and includes garbage collection.
func BenchmarkChat(b *testing.B) {
	dirs, _ := filepath.Glob("../../../.cache/tokenizers/*")
	if len(dirs) == 0 {
		b.Skip("no real tokenizers; run conformance/setup")
	}
	for _, dir := range dirs {
		b.Run(filepath.Base(dir), func(b *testing.B) {
			tok, err := tokenizer.Load(dir, tokenizer.Options{})
			if err != nil {
				b.Fatal(err)
			}
			encoder, err := prompt.NewEncoder(tok, dir, prompt.Rendering{})
			if err != nil {
				b.Fatal(err)
			}
			reader := prompt.NewReader()
			reader.SetEncoder(encoder)
			for _, chat := range []struct{ tools, results int }{{0, 0}, {10, 10}, {30, 80}} {
				b.Run(fmt.Sprintf("%d_tools_%d_results", chat.tools, chat.results), func(b *testing.B) {
					body := agentChat(chat.tools, chat.results)
					if reader.Read(prompt.Chat, body).Basis != prompt.Tokens {
						b.Skip("the template refuses this chat")
					}
					b.ReportAllocs()
					start := cpuNanoseconds(b)
					for b.Loop() {
						reader.Read(prompt.Chat, body)
					}
					b.ReportMetric(float64(cpuNanoseconds(b)-start)/1e3/float64(b.N), "cpu-µs/op")
					b.ReportMetric(float64(len(body)), "body-bytes")
				})
			}
		})
	}
}
