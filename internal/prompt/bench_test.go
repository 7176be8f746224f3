package prompt

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// manualWords returns the words of the project's manual, escaped for JSON.
func manualWords(b *testing.B) []string {
	pages, _ := filepath.Glob("../../docs/*/*.md")
	var words []string
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			b.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			if strings.HasPrefix(line, "|") {
				continue
			}
			for word := range strings.FieldsSeq(line) {
				quoted, _ := json.Marshal(word + " ")
				words = append(words, string(quoted[1:len(quoted)-1]))
			}
		}
	}
	return words
}

// BenchmarkRead reads chats whose last message is new text every time, with the
// real tokenizers that conformance/setup installs.
func BenchmarkRead(b *testing.B) {
	dirs, _ := filepath.Glob("../../.cache/tokenizers/*")
	if len(dirs) == 0 {
		b.Skip("no real tokenizers; run conformance/setup")
	}
	words, random := manualWords(b), rand.New(rand.NewPCG(1, 2))
	prose := func(size int) string {
		var text strings.Builder
		for text.Len() < size {
			text.WriteString(words[random.IntN(len(words))])
		}
		return text.String()
	}
	var tools, history []string
	for i := range 10 {
		tools = append(tools, fmt.Sprintf(`{"type":"function","function":{"name":"f%d","description":"%s","parameters":{"type":"object",
			"properties":{"path":{"type":"string","description":"%s"},"lines":{"type":"array","items":{"type":"integer"}}},"required":["path"]}}}`, i, prose(200), prose(50)))
		history = append(history, fmt.Sprintf(`{"role":"user","content":"%s"},{"role":"assistant","content":"%s"},`, prose(800), prose(200)))
	}
	chats := []struct {
		name, tools, history string
		newBytes             int
	}{
		{"1KB", "null", "", 1000},
		{"10KB", "null", "", 10_000},
		{"turn_11", "null", strings.Join(history, ""), 1000},
		{"turn_11_with_tools", "[" + strings.Join(tools, ",") + "]", strings.Join(history, ""), 1000},
	}
	pool := prose(4 << 20)

	for _, dir := range dirs {
		b.Run(filepath.Base(dir), func(b *testing.B) {
			tok, err := tokenizer.Load(dir, tokenizer.Options{})
			if err != nil {
				b.Fatal(err)
			}
			encoder, err := NewEncoder(tok, dir, Rendering{})
			if err != nil {
				b.Fatal(err)
			}
			r := NewReader()
			r.SetEncoder(encoder)
			for _, chat := range chats {
				b.Run(chat.name, func(b *testing.B) {
					body := []byte(`{"model":"m","tools":` + chat.tools + `,"messages":[` + chat.history + `{"role":"user","content":"`)
					head := len(body)
					b.ReportAllocs()
					for b.Loop() {
						// Two stretches of whole words, which have never been together.
						body = body[:head]
						for range 2 {
							text := pool[random.IntN(len(pool)-chat.newBytes):][:chat.newBytes/2]
							body = append(body, text[strings.IndexByte(text, ' '):strings.LastIndexByte(text, ' ')]...)
						}
						body = append(body, `"}],"max_tokens":256}`...)
						if r.Read(Chat, body).Basis != Tokens {
							b.Fatal("the chat was not tokenized")
						}
					}
				})
			}
		})
	}
}
