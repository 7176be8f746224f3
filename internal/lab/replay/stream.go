package replay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/valyala/fastjson"
)

const (
	maxLineBytes   = 4 << 20
	maxAnswerBytes = 64 << 20
	maxErrorBytes  = 300
)

var parsers fastjson.ParserPool

// readStream reads a streamed completion, of a chat or of text, to its end,
// returns the answer and puts the usage in result. It calls onFirstToken once,
// at the first chunk with output or a finish reason; servers send the role
// before they have a token.
func readStream(stream io.Reader, result *Result, onFirstToken func()) (answer []byte, err error) {
	parser := parsers.Get()
	defer parsers.Put(parser)
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxLineBytes)
	var started, finished, done bool
	// Reading on after [DONE] lets the connection be used again.
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData || len(data) == 0 {
			continue
		}
		if string(data) == "[DONE]" {
			done = true
			continue
		}
		chunk, err := parser.ParseBytes(data)
		if err != nil {
			return nil, errors.New("an event in the stream is not JSON")
		}
		if failure := chunk.Get("error"); failure != nil && failure.Type() != fastjson.TypeNull {
			return nil, fmt.Errorf("error event: %.*q", maxErrorBytes, errorMessage(chunk, data))
		}
		readUsage(chunk.Get("usage"), result)

		choice := chunk.Get("choices", "0")
		delta := choice.Get("delta")
		text := delta.GetStringBytes("content")
		if delta == nil {
			text = choice.GetStringBytes("text")
		}
		if answer = append(answer, text...); len(answer) > maxAnswerBytes {
			return nil, fmt.Errorf("the answer is longer than %d MiB", maxAnswerBytes>>20)
		}
		reason := choice.GetStringBytes("finish_reason")
		if string(reason) == "abort" {
			return nil, errors.New("the server aborted the request")
		}
		finished = finished || len(reason) > 0
		if !started && (finished || len(text) > 0 || hasOtherOutput(delta)) {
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

func hasOtherOutput(delta *fastjson.Value) bool {
	return len(delta.GetStringBytes("reasoning_content")) > 0 || len(delta.GetStringBytes("reasoning")) > 0 || delta.Exists("tool_calls", "0")
}

func readUsage(usage *fastjson.Value, result *Result) {
	if !usage.Exists("prompt_tokens") {
		return
	}
	result.PromptTokens = usage.GetInt("prompt_tokens")
	result.OutputTokens = usage.GetInt("completion_tokens")
	result.CachedTokens = usage.GetInt("prompt_tokens_details", "cached_tokens")
	result.CacheReported = usage.Exists("prompt_tokens_details", "cached_tokens")
}

// StatusError is a reply other than 200.
type StatusError struct {
	Status  int
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %q", e.Status, e.Message) }

func statusError(response *http.Response, apiKey string) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxLineBytes)) // what arrived will do
	reply, _ := fastjson.ParseBytes(body)                              // nil unless it is JSON
	message := errorMessage(reply, body)
	if apiKey != "" { // Some servers quote a key that they refuse, and failures are saved.
		message = bytes.ReplaceAll(message, []byte(apiKey), []byte("[key]"))
	}
	return &StatusError{response.StatusCode, fmt.Sprintf("%.*s", maxErrorBytes, message)}
}

// errorMessage finds the message in OpenAI's nested shape or SGLang's flat one.
func errorMessage(reply *fastjson.Value, raw []byte) []byte {
	if message := reply.GetStringBytes("error", "message"); message != nil {
		return message
	}
	if message := reply.GetStringBytes("message"); message != nil {
		return message
	}
	return bytes.TrimSpace(raw)
}
