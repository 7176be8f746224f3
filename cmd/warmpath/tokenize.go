package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/hub"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// maxLineBytes equals the router's default limit on a body.
const maxLineBytes = 512 << 20

func runTokenize(ctx context.Context, args []string, stdin io.Reader, stdout, _ io.Writer) error {
	var tokenizerPath, routeName, defaultKwargs string
	var rendering prompt.Rendering
	version := sglang.NewestVersion

	fs := flags.New("warmpath tokenize", "Reads one request body a line from standard input, and prints the token ids "+
		"that an SGLang worker would compute for it, as one JSON array a line.")
	fs.Group("Input")
	fs.String(&tokenizerPath, "tokenizer-path", "A folder with a tokenizer.json, or a model's name on the Hugging Face hub. Required").
		Placeholder("DIR|NAME")
	fs.String(&routeName, "route", "The route that the bodies are for, such as chat, messages or /v1/responses").
		Placeholder("ROUTE").DefaultText("told from each body's fields").
		Check(func(name string) error { _, err := prompt.ParseRoute(name); return err })
	fs.Group("The worker's settings")
	fs.String(&version, "sglang-version", "Render chats as this release does").
		Placeholder("VERSION").Check(func(text string) error { _, err := sglang.ParseVersion(text); return err })
	fs.String(&rendering.ChatTemplate, "chat-template", "A Jinja file that replaces the tokenizer's chat template").Placeholder("FILE")
	fs.String(&defaultKwargs, "default-chat-template-kwargs", "Template variables for the bodies that do not set them").Placeholder("JSON")
	fs.String(&rendering.ReasoningParser, "reasoning-parser", "Decides what becomes of thinking on /v1/messages").Placeholder("NAME")
	fs.String(&rendering.ToolCallParser, "tool-call-parser", "With deepseekv32 or deepseekv4, chats are rendered in that model's format").Placeholder("NAME")
	if err := fs.Parse(args, stdout); err != nil {
		return err
	}
	if tokenizerPath == "" {
		return flags.Usagef("--tokenizer-path is required; give a folder with a tokenizer.json, or a model's name")
	}
	rendering.Traits, rendering.DefaultKwargs = sglang.TraitsOfVersion(version), []byte(defaultKwargs)

	encoder, err := loadEncoder(ctx, tokenizerPath, rendering)
	if err != nil {
		return err
	}
	var out []byte
	return forEachLine(ctx, stdin, func(body []byte) error {
		ids, err := encodeLine(encoder, routeName, body)
		if err != nil {
			return err
		}
		out = appendIDLine(out[:0], ids)
		_, err = stdout.Write(out)
		return err
	})
}

func loadEncoder(ctx context.Context, tokenizerPath string, rendering prompt.Rendering) (*prompt.Encoder, error) {
	dir, err := hub.Find(ctx, tokenizerPath, hub.Options{Getenv: os.Getenv})
	if err != nil {
		return nil, fmt.Errorf("--tokenizer-path: %w", err)
	}
	tok, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		return nil, fmt.Errorf("--tokenizer-path: %w", err)
	}
	encoder, err := prompt.NewEncoder(tok, dir, rendering)
	if err != nil {
		return nil, err
	}
	// A tokenizer without a template still serves raw prompts, but one that was asked for must work.
	if rendering.ChatTemplate != "" && encoder.ChatError() != nil {
		return nil, encoder.ChatError()
	}
	return encoder, nil
}

func encodeLine(encoder *prompt.Encoder, routeName string, body []byte) ([]uint32, error) {
	// The router leaves these two checks to the worker. Here there is none.
	if !utf8.Valid(body) {
		return nil, errors.New("not UTF-8 text; save the input as UTF-8")
	}
	if !json.Valid(body) {
		return nil, fmt.Errorf("not JSON (%w); put each body on one line, as jq -c does", json.Unmarshal(body, new(json.RawMessage)))
	}

	route, err := prompt.ParseRoute(routeName)
	if routeName == "" {
		route, err = prompt.InferRoute(body)
	}
	if err != nil {
		return nil, err
	}
	return encoder.Encode(route, body)
}

func appendIDLine(out []byte, ids []uint32) []byte {
	out = append(out, '[')
	for i, id := range ids {
		if i > 0 {
			out = append(out, ',')
		}
		out = strconv.AppendUint(out, uint64(id), 10)
	}
	return append(out, "]\n"...)
}

// forEachLine visits the lines that are not blank, and stops at the first error.
// A byte order mark selects UTF-8 or UTF-16.
func forEachLine(ctx context.Context, input io.Reader, visit func(line []byte) error) error {
	// A read from a terminal cannot be interrupted, so it is left behind.
	reader, writer := io.Pipe()
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.Copy(writer, transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
		writer.CloseWithError(err)
	}()

	lines := bufio.NewScanner(reader)
	lines.Buffer(nil, maxLineBytes)
	lines.Split(splitAtLineEnds())
	number := 1
	for ; lines.Scan() && lines.Err() == nil; number++ {
		// Files that were joined have a mark at the start of each.
		if line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF"))); len(line) > 0 {
			if err := visit(line); err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: over %d MiB; put each body on a line of its own", number, maxLineBytes>>20)
	}
	return lines.Err()
}

// splitAtLineEnds takes LF, CRLF and CR. Unlike bufio.ScanLines, it does not
// search a long line again after each read.
func splitAtLineEnds() bufio.SplitFunc {
	searched, afterCR := 0, false
	return func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		searched = max(searched, start)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end := searched + i
			searched, afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		}
		if searched = len(data); atEOF && len(data) > 0 {
			searched = 0
			return len(data), data[start:], nil
		}
		return 0, nil, nil
	}
}
