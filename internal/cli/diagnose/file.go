package diagnose

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	// maxFileModels bounds those that are told apart, since each has its own history.
	maxFileModels = 16
	// maxShownSkips bounds the bad bodies that are listed one by one.
	maxShownSkips = 10
	// maxFileClientBytes equals the router's bound on a name.
	maxFileClientBytes = 128
)

// A bodiesFile is diagnosed as if one worker with an endless cache served it.
type bodiesFile struct {
	path, tokenizerPath, chatTemplate, routeName string

	reader    *prompt.Reader
	models    map[string]bool
	analyzer  diagnosis.Analyzer
	estimated int
}

func (f *bodiesFile) declare(fs *flags.Set) {
	fs.Group("File")
	fs.String(&f.path, "file", "Request bodies in the order sent: one a line, a JSON array, or an OpenAI batch file. - is standard input").Placeholder("FILE")
	fs.String(&f.tokenizerPath, "tokenizer-path", "A folder with a tokenizer.json, or a model's name on the Hugging Face hub").
		Placeholder("DIR|NAME").DefaultText("tokens are estimated")
	fs.String(&f.chatTemplate, "chat-template", "A Jinja file that replaces the tokenizer's chat template").Placeholder("FILE")
	fs.String(&f.routeName, "route", "The route that the bodies are for, such as chat, messages or /v1/responses").
		Placeholder("ROUTE").DefaultText("told from each body").
		Check(func(name string) error { _, err := prompt.ParseRoute(name); return err })
}

func (f *bodiesFile) diagnose(ctx context.Context, stdin io.Reader, stderr io.Writer) (d diagnosis.Diagnosis, err error) {
	if f.chatTemplate != "" && f.tokenizerPath == "" {
		return d, flags.Usagef("--chat-template needs a tokenizer; add --tokenizer-path")
	}
	input, name := stdin, "standard input"
	if f.path != "-" {
		file, err := os.Open(f.path)
		if err != nil {
			return d, fmt.Errorf("--file: %w", err)
		}
		defer file.Close()
		input, name = file, filepath.Base(f.path)
	}
	f.reader, f.models, f.analyzer.Offline = prompt.NewReader(), make(map[string]bool), true
	f.reader.MakeSketches()
	if f.tokenizerPath != "" {
		encoder, err := command.LoadEncoder(ctx, f.tokenizerPath, prompt.Rendering{ChatTemplate: f.chatTemplate})
		if err != nil {
			return d, err
		}
		f.reader.SetEncoder(encoder)
	}

	skipped := 0
	err = forEachBody(ctx, input, func(place string, body []byte) {
		if err := f.observe(ctx, name, body); err != nil {
			skipped++
			if skipped <= maxShownSkips {
				fmt.Fprintf(stderr, "warmpath: skipping %s: %s\n", place, text.Printable(err.Error()))
			}
		}
	})
	if err != nil {
		return d, fmt.Errorf("%s: %w", name, err)
	}
	d = f.analyzer.Diagnose(time.Time{}, nil)
	d.WindowSecs = 0
	if d.Requests == 0 {
		return d, fmt.Errorf("%s has no request body that can be read; give JSON with messages or a prompt, one body a line", name)
	}
	if skipped > 0 {
		fmt.Fprintf(stderr, "warmpath: skipped %d of %d bodies\n", skipped, int64(skipped)+d.Requests)
	}
	if f.estimated > 0 && f.tokenizerPath == "" {
		fmt.Fprintln(stderr, "warmpath: tokens are estimated at 4 bytes each; --tokenizer-path counts them")
	} else if f.estimated > 0 {
		fmt.Fprintf(stderr, "warmpath: %d bodies could not be tokenized, and were estimated at 4 bytes a token; warmpath tokenize says why\n", f.estimated)
	}
	return d, nil
}

// observe takes a body, bare, under "body" as in a file for OpenAI's Batch API, or under "request".
func (f *bodiesFile) observe(ctx context.Context, client string, body []byte) error {
	var wrapper struct {
		Body, Request json.RawMessage
		URL, Client   any
	}
	if !utf8.Valid(body) {
		return errors.New("not UTF-8 text; save the file as UTF-8, plain or with gzip")
	}
	if err := json.Unmarshal(body, &wrapper); err != nil {
		return errors.New("not one whole JSON object; put each body on one line, as jq -c does")
	}
	routeName := f.routeName
	if wrapper.Body == nil {
		wrapper.Body = wrapper.Request
	}
	if wrapper.Body != nil {
		// Logs often hold the body as a string.
		var text string
		body = wrapper.Body
		if json.Unmarshal(body, &text) == nil {
			body = []byte(text)
		}
		// A URL that is no route of ours, such as a proxy's, leaves it to the body.
		if url, _ := wrapper.URL.(string); strings.HasPrefix(url, "/") {
			if _, err := prompt.ParseRoute(url); err == nil {
				routeName = cmp.Or(routeName, url)
			}
		}
	}
	if name, _ := wrapper.Client.(string); name != "" {
		client = name[:min(len(name), maxFileClientBytes)]
	}
	route, err := prompt.ParseRoute(routeName)
	if routeName == "" {
		route, err = prompt.InferRoute(body)
	}
	if err != nil {
		return err
	}

	request := f.reader.ReadContext(ctx, route, body)
	if request.Sketch == nil {
		return fmt.Errorf("no prompt that %s would compute; check its fields, or give --route", route)
	}
	if request.Basis == prompt.Bytes {
		f.estimated++
	}
	f.analyzer.Observe(&record.Request{
		Model: f.countedAs(request.Model), Client: client, Status: http.StatusOK, Attempts: []record.Attempt{{}}, Sketch: request.Sketch,
		PromptTokens: request.Prompt.Tokens(),
	})
	return nil
}

// countedAs returns the name under which a model is counted.
func (f *bodiesFile) countedAs(model string) string {
	model, _, _ = strings.Cut(model, ":") // an adapter is part of the prompt's hash
	if !f.models[model] && len(f.models) >= maxFileModels {
		return "other models"
	}
	f.models[model] = true
	return model
}
