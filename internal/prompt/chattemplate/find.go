package chattemplate

import (
	"errors"
	"fmt"
	"io/fs"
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
		t, err := compileFile(filepath.Join(dir, name), false)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrNotFound) {
			return t, err
		}
	}
	return nil, fmt.Errorf("%w in %s", ErrNotFound, dir)
}

// Load reads a template that replaces the tokenizer's own: a Jinja file, or a
// JSON file with a chat_template member.
func Load(path string) (*Template, error) { return compileFile(path, !isJSON(path)) }

// LoadVerbatim is like Load, without the changes that SGLang makes to a Jinja file.
func LoadVerbatim(path string) (*Template, error) { return compileFile(path, false) }

func isJSON(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

func compileFile(path string, isJinjaOverride bool) (*Template, error) {
	source, err := readSource(path)
	switch {
	case errors.As(err, new(*fs.PathError)):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case Strip(source) == "":
		return nil, fmt.Errorf("%s: %w", path, ErrNotFound)
	case isJinjaOverride:
		// SGLang makes these two changes to the file of its --chat-template.
		source = strings.ReplaceAll(strings.Trim(source, "\n"), `\n`, "\n")
	}
	t, err := Compile(source)
	if err != nil {
		return nil, fmt.Errorf("chat template %s: %w", path, err)
	}
	return t, nil
}

// readSource changes line ends as Python's text mode does.
func readSource(path string) (string, error) {
	data, err := text.ReadFile(path, maxFileBytes)
	switch {
	case errors.As(err, new(text.SizeError)):
		return "", fmt.Errorf("%w, too large for a chat template", err)
	case err != nil:
		return "", err
	case !utf8.Valid(data):
		return "", errors.New("not UTF-8 text; save it as UTF-8")
	case isJSON(path):
		return sourceInJSON(newlines.Replace(string(data)))
	}
	return newlines.Replace(string(data)), nil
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
