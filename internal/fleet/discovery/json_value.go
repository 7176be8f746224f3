package discovery

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"
)

const jsonSpace = " \t\r\n"

// A jsonValue is a span of a valid JSON text, so that an error can say where it is.
type jsonValue struct {
	text       []byte
	start, end int
}

// parseJSON words its own errors, because those of package json quote the text.
func parseJSON(text []byte) (jsonValue, error) {
	at := func(offset int) jsonValue { return jsonValue{text: text, start: min(max(offset, 0), len(text))} }
	afterSpace := func(offset int) int { return len(text) - len(bytes.TrimLeft(text[offset:], jsonSpace)) }
	var raw json.RawMessage
	var syntax *json.SyntaxError
	switch err := json.NewDecoder(bytes.NewReader(text)).Decode(&raw); {
	case errors.Is(err, io.EOF):
		return jsonValue{}, at(0).errorf(`the file is empty; write {"workers": []} for no workers`)
	case errors.As(err, &syntax):
		return jsonValue{}, at(int(syntax.Offset) - 1).errorf("this is not JSON; look for a comment, or a missing or extra comma or quote")
	case err != nil:
		return jsonValue{}, at(len(bytes.TrimRight(text, jsonSpace))).errorf(
			"the JSON stops halfway; complete it, and have programs write a new file and rename it over this one")
	}
	start := afterSpace(0)
	root := jsonValue{text, start, start + len(raw)}
	if rest := afterSpace(root.end); rest < len(text) {
		return jsonValue{}, at(rest).errorf("text follows the end of the JSON; remove it")
	}
	return root, nil
}

func (v jsonValue) first() byte { return v.text[v.start] }

func (v jsonValue) decode(into any) error { return json.Unmarshal(v.text[v.start:v.end], into) }

// children gives the members of an object, or with empty names the items of a list.
func (v jsonValue) children() iter.Seq2[string, jsonValue] {
	return func(yield func(string, jsonValue) bool) {
		// The text is valid, so the decoder does not fail.
		decoder := json.NewDecoder(bytes.NewReader(v.text[v.start:v.end]))
		_, _ = decoder.Token()
		for decoder.More() {
			var name string
			if v.first() == '{' {
				token, _ := decoder.Token()
				name, _ = token.(string)
			}
			var raw json.RawMessage
			if decoder.Decode(&raw) != nil {
				return
			}
			end := v.start + int(decoder.InputOffset())
			if !yield(name, jsonValue{v.text, end - len(raw), end}) {
				return
			}
		}
	}
}

// fields gives an object's members by their names in lower case, without those that are null.
func (v jsonValue) fields(what, example string) (map[string]jsonValue, error) {
	if v.first() != '{' {
		return nil, v.errorf("%s must be an object such as %s", what, example)
	}
	fields := make(map[string]jsonValue)
	for name, value := range v.children() {
		name = strings.ToLower(name)
		if _, repeated := fields[name]; repeated {
			return nil, value.errorf("this value's field is given twice; keep one")
		}
		if value.first() != 'n' {
			fields[name] = value
		}
	}
	return fields, nil
}

func (v jsonValue) position() string {
	before := v.text[:v.start]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("%d:%d", bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
}

func (v jsonValue) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", v.position(), fmt.Errorf(format, args...))
}
