package replay

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const (
	maxLineBytes   = 4 << 20
	maxAnswerBytes = 64 << 20
	maxErrorBytes  = 300
)

// chunk is one event of a streamed completion, of a chat or of text.
type chunk struct {
	Error   any
	Choices []choice
	Usage   struct {
		PromptTokens *int           `json:"prompt_tokens"`
		OutputTokens int            `json:"completion_tokens"`
		Details      map[string]int `json:"prompt_tokens_details"`
	}
}

type choice struct {
	Text  string
	Delta struct {
		Content          string
		Reasoning        string
		ReasoningContent string     `json:"reasoning_content"`
		ToolCalls        []struct{} `json:"tool_calls"`
	}
	FinishReason string `json:"finish_reason"`
}

// decode leaves a field of an unexpected type at zero, since servers differ.
// Only text that is not JSON is an error.
func decode(data []byte, into any) error {
	err := json.Unmarshal(data, into)
	if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); mismatch {
		return nil
	}
	return err
}

// readStream reads a streamed completion, of a chat or of text, to its end,
// returns the answer and puts the usage in result. It calls onFirstToken once,
// at the first chunk with output or a finish reason; servers send the role
// before they have a token.
func readStream(stream io.Reader, result *Result, onFirstToken func()) (answer []byte, err error) {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxLineBytes)
	var started, finished, done bool
	// Reading on after [DONE] lets the connection be used again.
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		data = bytes.TrimSpace(data)
		if !isData || len(data) == 0 {
			continue
		}
		if string(data) == "[DONE]" {
			done = true
			continue
		}
		var event chunk
		if decode(data, &event) != nil {
			return nil, errors.New("an event in the stream is not JSON")
		}
		if event.Error != nil {
			return nil, fmt.Errorf("error event: %.*q", maxErrorBytes, errorMessage(data))
		}
		if usage := event.Usage; usage.PromptTokens != nil {
			result.PromptTokens, result.OutputTokens = *usage.PromptTokens, usage.OutputTokens
			result.CachedTokens, result.CacheReported = usage.Details["cached_tokens"]
		}
		if len(event.Choices) == 0 {
			continue
		}

		first := &event.Choices[0]
		answer = append(answer, cmp.Or(first.Delta.Content, first.Text)...)
		if len(answer) > maxAnswerBytes {
			return nil, fmt.Errorf("the answer is longer than %d MiB", maxAnswerBytes>>20)
		}
		if first.FinishReason == "abort" {
			return nil, errors.New("the server aborted the request")
		}
		finished = finished || first.FinishReason != ""
		if !started && (finished || first.hasOutput()) {
			started = true
			onFirstToken()
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("reading the stream: %w", withoutAddresses(err))
	}
	if !finished || !done {
		return nil, errors.New("the stream ended before the answer did")
	}
	return answer, nil
}

func (c *choice) hasOutput() bool {
	return cmp.Or(c.Delta.Content, c.Text, c.Delta.ReasoningContent, c.Delta.Reasoning) != "" || len(c.Delta.ToolCalls) > 0
}

// StatusError is a reply other than 200.
type StatusError struct {
	Status  int
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %q", e.Status, e.Message) }

func statusError(response *http.Response, apiKey string) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxLineBytes)) // what arrived will do
	message := errorMessage(body)
	if apiKey != "" { // Some servers quote a key that they refuse, and failures are saved.
		message = strings.ReplaceAll(message, apiKey, "[key]")
	}
	return &StatusError{response.StatusCode, fmt.Sprintf("%.*s", maxErrorBytes, message)}
}

// errorMessage finds the message in OpenAI's nested shape or SGLang's flat one.
func errorMessage(body []byte) string {
	var reply struct {
		Error   struct{ Message string }
		Message string
	}
	_ = decode(body, &reply) // any other body is its own message
	return cmp.Or(reply.Error.Message, reply.Message, string(bytes.TrimSpace(body)))
}
