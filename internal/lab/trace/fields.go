package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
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
	case line[0] == '[':
		return nil, errors.New("an array, not an object; write one object a line, as jq -c '.[]' does")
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

// tokens reads a count. Like Python, it takes 100.0 for a whole number.
func (f fields) tokens(name string) (int, error) {
	if !f.has(name) {
		return 0, fmt.Errorf("%s is missing", name)
	}
	count, ok := parseNumber(f[name])
	if !ok || count != math.Trunc(count) || count > maxTokens {
		return 0, fmt.Errorf("%s must be a whole number from 0 to %d", name, maxTokens)
	}
	return int(count), nil
}

// plausible keeps a date within what nanoseconds can count.
func plausible(date time.Time) bool { return date.Year() >= 1970 && date.Year() < 2200 }

// timestamp returns the time since the Unix epoch, or since the trace began.
func (f fields) timestamp() (time.Duration, error) {
	if !f.has("timestamp") {
		return 0, errors.New("timestamp is missing; give it on every line")
	}
	number, ok := parseNumber(f["timestamp"])
	if !ok {
		text := strings.Replace(f.text("timestamp"), " ", "T", 1)
		// Only differences count, so a date with no zone may as well be UTC.
		for _, zone := range []string{"Z07:00", "Z0700", "Z07", ""} {
			if date, err := time.Parse("2006-01-02T15:04:05"+zone, text); err == nil && plausible(date) {
				return time.Duration(date.UnixNano()), nil
			}
		}
	}
	// Offsets in milliseconds stay under 10^9 for 11 days. From there on, the
	// size of a Unix time tells its unit.
	unit := time.Millisecond
	switch {
	case number >= 1e17:
		unit = time.Nanosecond
	case number >= 1e14:
		unit = time.Microsecond
	case number >= 1e9 && number < 1e11:
		unit = time.Second
	}
	if !ok || number*float64(unit) >= math.MaxInt64/2 {
		return 0, errors.New(`timestamp must be milliseconds from the start, a Unix time, or a date such as "2026-01-31T09:30:00.250Z"`)
	}
	whole, fraction := math.Modf(number)
	return time.Duration(whole)*unit + time.Duration(math.Round(fraction*float64(unit))), nil
}
