package workertest

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/worker"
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
	dir = t.TempDir()
	if err := worker.WriteTokenizer(dir, chatTemplate, nil, nil); err != nil {
		t.Fatal(err)
	}
	return dir
}

// tokensOf is the model's tokenizer: one token for each byte.
func tokensOf(text string) []uint32 {
	tokens := make([]uint32, len(text))
	for i := range tokens {
		tokens[i] = uint32(text[i])
	}
	return tokens
}

// fields is what the worker reads of a body, on any route.
type fields struct {
	worker.Request
	PreviousResponseID string          `json:"previous_response_id"`
	SessionID          string          `json:"session_id"`
	RequestID          string          `json:"request_id"`
	RoutedRank         *int            `json:"routed_dp_rank"`
	Room               json.RawMessage `json:"bootstrap_room"`

	Text, Prompt, Input, Query, Tools json.RawMessage
	Messages                          []struct {
		Role    string
		Content json.RawMessage
	}
}

// render follows chatTemplate, but leaves tools and content parts as JSON. It does not use
// the router's renderer, since tests compare their counts.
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
	tokens := tokensOf(w.rewrite(asked.render()))
	_, _ = writer.Write(encode(object{"tokens": tokens, "count": len(tokens)}))
}

func unquote(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
