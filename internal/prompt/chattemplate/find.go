package chattemplate

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// Real templates are under 100 KB, and the largest tokenizer_config.json a few MB.
const maxFileBytes = 32 << 20

// ErrNotFound says that a tokenizer's folder has no chat template.
var ErrNotFound = errors.New("no chat template")

// Find returns the template that comes with the tokenizer in dir, from the first file that has one.
func Find(dir string) (*Template, error) {
	for _, name := range []string{"chat_template.jinja", "chat_template.json", "tokenizer_config.json"} {
		path := filepath.Join(dir, name)
		source, err := readSource(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		return compileFile(path, source)
	}
	return nil, fmt.Errorf("%w in %s", ErrNotFound, dir)
}

// Load reads a template that replaces the tokenizer's own: a Jinja file, or a
// JSON file with a chat_template member.
func Load(path string) (*Template, error) {
	source, err := readSource(path)
	if err != nil {
		return nil, err
	}
	if !isJSON(path) {
		// SGLang makes these two changes to the file of its --chat-template.
		source = strings.ReplaceAll(strings.Trim(source, "\n"), `\n`, "\n")
	}
	return compileFile(path, source)
}

func compileFile(path, source string) (*Template, error) {
	t, err := Compile(source)
	if err != nil {
		return nil, fmt.Errorf("chat template %s: %w", path, err)
	}
	return t, nil
}

func isJSON(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

func readSource(path string) (string, error) {
	source, err := readText(path)
	if err == nil && isJSON(path) {
		source, err = sourceInJSON(source)
	}
	if err == nil && Strip(source) == "" {
		err = ErrNotFound
	}
	if pathError := new(fs.PathError); err != nil && !errors.As(err, &pathError) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return source, err
}

// readText reads a file as Python's text mode does, but drops a byte order mark.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxFileBytes:
		return "", fmt.Errorf("over %d MiB, too large for a chat template", maxFileBytes>>20)
	case !utf8.Valid(data):
		return "", errors.New("not UTF-8 text; save it as UTF-8")
	}
	return newlines.Replace(string(text.Decode(data))), nil
}

// sourceInJSON reads the chat_template member. Of a list of named templates,
// SGLang takes the first.
func sourceInJSON(object string) (string, error) {
	member := "null"
	err := pyjson.Members(object, func(key string, value pyjson.Span) {
		if key == "chat_template" {
			member = object[value.Start:value.End]
		}
	})
	// Python writes Infinity and NaN, so an error after the member is ignored.
	if err != nil && member == "null" {
		return "", err
	}
	template, err := new(pyjson.Parser).Parse(member)
	if err != nil {
		return "", err
	}
	if len(template.Items) > 0 {
		template = template.Items[0].Get("template").Or(template.Items[0])
	}
	return template.Str(), nil
}
