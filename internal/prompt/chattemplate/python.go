package chattemplate

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/ardanlabs/jinja"
)

func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }

// Strip is Python's str.strip, which knows four more spaces than strings.TrimSpace.
func Strip(text string) string { return strings.TrimFunc(text, isSpace) }

// StripEnd is Python's str.rstrip.
func StripEnd(text string) string { return strings.TrimRightFunc(text, isSpace) }

// printedLargeInteger is how the library prints an integer that convertNumber stored as a callable.
var printedLargeInteger = regexp.MustCompile(`<callable (\d{19,20})>`)

// str is Python's str.
func str(v jinja.Value) string {
	if v.IsString() {
		return v.AsString()
	}
	if digits, ok := largeInteger(v); ok || v.IsUndefined() {
		return digits
	}
	// Inside containers the library leaves unprintable characters beyond ASCII unescaped.
	var text strings.Builder
	for _, r := range printedLargeInteger.ReplaceAllString(v.String(), "$1") {
		switch {
		case unicode.IsPrint(r):
			text.WriteRune(r)
		case r <= 0xFF:
			fmt.Fprintf(&text, `\x%02x`, r)
		case r <= 0xFFFF:
			fmt.Fprintf(&text, `\u%04x`, r)
		default:
			fmt.Fprintf(&text, `\U%08x`, r)
		}
	}
	return text.String()
}

// argument returns an argument by position or by name. A missing one is None.
func argument(args []jinja.Value, kwargs map[string]jinja.Value, position int, name string) jinja.Value {
	if position < len(args) {
		return args[position]
	}
	if v, ok := kwargs[name]; ok {
		return v
	}
	return jinja.None()
}

// filters replace those of the library that differ from Python's, or have no bound.
var filters = map[string]helper{
	"tojson": (*rendering).toJSON,
	"replace": func(r *rendering, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		return replace(&r.meter, str(args[0]), args[1:], kwargs)
	},
	"dictsort": dictSort,
	"format":   format,
	"string": func(_ *rendering, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		return jinja.NewString(str(args[0])), nil
	},
	"trim": func(_ *rendering, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		if characters := argument(args, kwargs, 1, "chars"); !characters.IsNone() {
			return jinja.NewString(strings.Trim(str(args[0]), characters.AsString())), nil
		}
		return jinja.NewString(Strip(str(args[0]))), nil
	},
}

func dictSort(_ *rendering, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	if by := argument(args, kwargs, 2, "by"); !args[0].IsDict() || !by.IsNone() && str(by) != "key" {
		return args[0], errors.New("dictsort sorts only a mapping, by key")
	}
	dict := args[0].AsDict()
	order := make(map[string]string, dict.Len())
	for _, key := range dict.Keys {
		order[key] = key
		if !argument(args, kwargs, 1, "case_sensitive").IsTruthy() {
			order[key] = strings.ToLower(key)
		}
	}
	direction := 1
	if argument(args, kwargs, 3, "reverse").IsTruthy() {
		direction = -1
	}
	keys := slices.Clone(dict.Keys)
	slices.SortStableFunc(keys, func(a, b string) int { return direction * strings.Compare(order[a], order[b]) })

	pairs := make([]jinja.Value, len(keys))
	for i, key := range keys {
		pairs[i] = jinja.NewList([]jinja.Value{jinja.NewString(key), dict.Data[key]})
	}
	return jinja.NewList(pairs), nil
}

var timeLayouts = map[byte]string{
	'a': "Mon", 'A': "Monday", 'b': "Jan", 'B': "January", 'd': "02", 'e': "_2", 'F': "2006-01-02",
	'H': "15", 'I': "03", 'j': "002", 'm': "01", 'M': "04", 'p': "PM", 'S': "05", 'T': "15:04:05",
	'y': "06", 'Y': "2006", '%': "%",
	'z': "", 'Z': "", // Python's datetime.now has no zone
}

func strftimeNow(_ *rendering, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	text, err := strftime(time.Now(), args[0].AsString())
	return jinja.NewString(text), err
}

func strftime(now time.Time, format string) (string, error) {
	var out strings.Builder
	for {
		text, directive, found := strings.Cut(format, "%")
		out.WriteString(text)
		if !found || directive == "" {
			return out.String(), nil
		}
		directive, unpadded := strings.CutPrefix(directive, "-")
		layout, ok := timeLayouts[(directive + " ")[0]]
		if !ok {
			return "", fmt.Errorf("strftime_now does not know %%%.1s", directive)
		}
		field := now.Format(layout)
		for unpadded && len(field) > 1 && (field[0] == '0' || field[0] == ' ') {
			field = field[1:]
		}
		out.WriteString(field)
		format = directive[1:]
	}
}
