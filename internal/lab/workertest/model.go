package workertest

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const chatTemplate = "{% if tools %}{{ tools | tojson }}\n{% endif %}" +
	"{% for message in messages %}{{ message['role'] }}: " +
	"{% if message['content'] is string %}{{ message['content'] }}{% else %}{% for part in message['content'] %}" +
	"{% if part['type'] == 'image' %}<image>{% else %}{{ part['text'] }}{% endif %}" +
	"{% endfor %}{% endif %}{{ '\\n' }}{% endfor %}assistant: "

// WriteTokenizer writes the model's tokenizer and chat template to a new
// folder. With them a router counts plain prompts and chats as a Worker does.
func WriteTokenizer(t testing.TB) (dir string) {
	t.Helper()
	// Byte-level tokenizers spell a byte as itself if it is visible, and else
	// as the next free character from U+0100 on.
	vocabulary, spare := map[string]rune{}, rune(0x100)
	for id := range rune(256) {
		symbol := id
		if id <= ' ' || (id >= 0x7f && id <= 0xa0) || id == 0xad {
			symbol = spare
			spare++
		}
		vocabulary[string(symbol)] = id
	}
	dir = t.TempDir()
	for name, content := range map[string]object{
		"tokenizer.json": {
			"pre_tokenizer": object{"type": "ByteLevel", "add_prefix_space": false},
			"model":         object{"type": "BPE", "vocab": vocabulary, "merges": []string{}},
		},
		"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": chatTemplate},
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(encode(content)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// fields is what the worker reads of a body, on any route.
type fields struct {
	Model         string
	Stream        bool
	StreamOptions struct {
		IncludeUsage *bool `json:"include_usage"`
	} `json:"stream_options"`
	PreviousResponseID string `json:"previous_response_id"`
	LoRAPath           string `json:"lora_path"`
	CacheSalt          string `json:"cache_salt"`
	SessionID          string `json:"session_id"`
	CacheDetails       bool   `json:"return_cached_tokens_details"`
	RID                any    `json:"rid"`
	RequestID          string `json:"request_id"`
	RoutedRank         *int   `json:"routed_dp_rank"`

	Room json.RawMessage `json:"bootstrap_room"`

	Text, Prompt, Input, Query, Tools json.RawMessage
	Messages                          []struct {
		Role    string
		Content json.RawMessage
	}
}

func (f *fields) partition() string {
	_, adapter, _ := strings.Cut(f.Model, ":")
	return adapter + "\x00" + f.LoRAPath + "\x00" + f.CacheSalt
}

// render follows chatTemplate, but leaves tools and content parts as JSON.
func (f *fields) render() string {
	var text strings.Builder
	for _, field := range []json.RawMessage{f.Tools, f.Text, f.Prompt, f.Input, f.Query} {
		text.WriteString(unquote(field))
	}
	for _, message := range f.Messages {
		text.WriteString(message.Role + ": " + unquote(message.Content) + "\n")
	}
	if len(f.Messages) > 0 {
		text.WriteString("assistant: ")
	}
	return text.String()
}

func (w *Worker) rewrite(text string) string {
	if rewrite := w.options.Load().Rewrite; rewrite != nil {
		return rewrite(text)
	}
	return text
}

// tokenize answers a router's own /tokenize. It refuses tools, which render does not spell as the template does.
func (w *Worker) tokenize(writer http.ResponseWriter, request *http.Request) {
	var asked fields
	if json.NewDecoder(request.Body).Decode(&asked) != nil || asked.Tools != nil {
		writer.WriteHeader(http.StatusBadRequest)
		return
	}
	var ids []int
	for _, id := range []byte(w.rewrite(asked.render())) {
		ids = append(ids, int(id))
	}
	Text(encode(object{"tokens": ids, "count": len(ids)}))(writer, request)
}

func unquote(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
