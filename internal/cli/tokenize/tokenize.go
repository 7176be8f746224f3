// Package tokenize is "warmpath tokenize", which prints the token ids of request bodies.
package tokenize

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, _ io.Writer) error {
	var tokenizerPath, routeName, defaultKwargs string
	var rendering prompt.Rendering
	backend, version := "sglang", sglang.NewestVersion

	fs := flags.New("warmpath tokenize", "Reads one request body a line from standard input, and prints the token ids "+
		"that a worker would compute for it, as one JSON array a line.")
	fs.Group("Input")
	fs.String(&tokenizerPath, "tokenizer-path", "A folder with a tokenizer.json, or a model's name on the Hugging Face hub. Required").
		Placeholder("DIR|NAME")
	fs.String(&routeName, "route", "The route that the bodies are for, such as chat, messages or /v1/responses").
		Placeholder("ROUTE").DefaultText("told from each body's fields").
		Check(func(name string) error { _, err := prompt.ParseRoute(name); return err })
	fs.Group("The worker's settings")
	fs.String(&backend, "backend", "Render chats as this engine does").OneOf("sglang", "vllm")
	fs.String(&version, "sglang-version", "Render chats as this release does").
		Placeholder("VERSION").Check(func(text string) error { _, err := sglang.ParseVersion(text); return err })
	fs.String(&rendering.ChatTemplate, "chat-template", "A Jinja file that replaces the tokenizer's chat template").Placeholder("FILE")
	fs.String(&defaultKwargs, "default-chat-template-kwargs", "Template variables for the bodies that do not set them").Placeholder("JSON")
	fs.String(&rendering.ReasoningParser, "reasoning-parser", "Decides what becomes of thinking on /v1/messages").Placeholder("NAME")
	fs.String(&rendering.ToolCallParser, "tool-call-parser", "With deepseekv32 or deepseekv4, chats are rendered in that model's format").Placeholder("NAME")
	var multimodal bool
	fs.Bool(&multimodal, "enable-multimodal", "The SGLang worker reads media, so that chats may get a second BOS")
	if err := fs.Parse(args, stdout); err != nil {
		return err
	}
	if tokenizerPath == "" {
		return flags.Usagef("--tokenizer-path is required; give a folder with a tokenizer.json, or a model's name")
	}
	rendering.Traits, rendering.DefaultKwargs = sglang.TraitsOfVersion(version), []byte(defaultKwargs)
	rendering.Traits.Multimodal = multimodal
	if backend == "vllm" {
		rendering.Traits = traits.Rendering{VLLM: true}
	}

	encoder, err := command.LoadEncoder(ctx, tokenizerPath, rendering)
	if err != nil {
		return err
	}
	out := json.NewEncoder(stdout)
	return command.ForEachBody(ctx, stdin, func(_ string, body []byte) error {
		ids, err := encodeLine(encoder, routeName, body)
		if err != nil {
			return err
		}
		return out.Encode(append([]uint32{}, ids...)) // never null
	})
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
