package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// fields holds the JSON of each member of an object that is not null. No error
// quotes a value, since any might be part of a prompt.
type fields map[string]string

func parseLine(line string) (fields, error) {
	switch {
	case !utf8.ValidString(line):
		return nil, errors.New("not UTF-8 text; save the file as UTF-8, plain or with gzip")
	case line[0] != '{':
		return nil, errors.New("not a JSON object; write one object a line")
	case !json.Valid([]byte(line)):
		return nil, fmt.Errorf("not JSON (%w); put each object whole on one line, as jq -c does", json.Unmarshal([]byte(line), new(json.RawMessage)))
	}
	return parseObject(line)
}

func parseObject(text string) (fields, error) {
	f := fields{}
	err := pyjson.Members(text, func(name string, span pyjson.Span) {
		f[strings.Clone(name)] = text[span.Start:span.End]
		if f[name] == "null" {
			delete(f, name)
		}
	})
	return f, err
}

func (f fields) has(name string) bool { return f[name] != "" }

// text returns "" for a member that is missing or not a string.
func (f fields) text(name string) (text string) {
	_ = json.Unmarshal([]byte(f[name]), &text)
	return text
}

// parseNumber also takes one in quotes, as JSON made from protocol buffers has them.
func parseNumber(value string) (float64, bool) {
	number, err := strconv.ParseFloat(strings.Trim(value, `"`), 64)
	return number, err == nil && number >= 0 && !math.IsInf(number, 0)
}

func (f fields) tokens(name string) (int, error) { return parseCount(name, f[name]) }

// parseCount, like Python, takes 100.0 for a whole number.
func parseCount(name, value string) (int, error) {
	if value == "" {
		return 0, fmt.Errorf("%s is missing", name)
	}
	count, ok := parseNumber(value)
	if !ok || count != math.Trunc(count) || count > maxTokens {
		return 0, fmt.Errorf("%s must be a whole number from 0 to %d, in plain digits", name, maxTokens)
	}
	return int(count), nil
}
