package chattemplate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// A method of Python's str.
type method func(s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error)

// methods are those that the library lacks, and those for which it copies the whole string.
var methods = map[string]method{
	"startswith":   hasAffix(strings.HasPrefix),
	"endswith":     hasAffix(strings.HasSuffix),
	"removeprefix": withoutAffix(strings.TrimPrefix),
	"removesuffix": withoutAffix(strings.TrimSuffix),
	"join":         join,
	"rsplit":       splitFromRight,
	"splitlines":   splitLines,
}

func asMethod(name string, m method) function {
	return func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		if !args[0].IsString() {
			return args[0], fmt.Errorf("the template calls %s on a value that is not a string", name)
		}
		return m(args[0].AsString(), args[1:], kwargs)
	}
}

func hasAffix(has func(s, affix string) bool) method {
	return func(s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		if len(args) > 1 {
			s = substring(s, args[1], argument(args, kwargs, 2, ""))
		}
		affixes := args[:1]
		if args[0].IsList() {
			affixes = args[0].AsList().Items
		}
		return jinja.NewBool(slices.ContainsFunc(affixes, func(affix jinja.Value) bool { return has(s, affix.AsString()) })), nil
	}
}

// substring is s[start:end].
func substring(s string, start, end jinja.Value) string {
	runes := []rune(s)
	position := func(index jinja.Value, ifNone int) int {
		if index.IsNone() {
			return ifNone
		}
		i := int(index.AsInt())
		if i < 0 {
			i += len(runes)
		}
		return min(max(i, 0), len(runes))
	}
	from := position(start, 0)
	return string(runes[from:max(from, position(end, len(runes)))])
}

func withoutAffix(trim func(s, affix string) string) method {
	return func(s string, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		return jinja.NewString(trim(s, args[0].AsString())), nil
	}
}

func join(separator string, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	var texts []string
	for _, item := range args[0].AsList().Items {
		texts = append(texts, item.AsString())
	}
	return jinja.NewString(strings.Join(texts, separator)), nil
}

func splitFromRight(s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	separator := argument(args, kwargs, 0, "sep")
	if !separator.IsString() || separator.AsString() == "" {
		return separator, errors.New("rsplit needs a separator")
	}
	cuts := int64(-1)
	if limit := argument(args, kwargs, 1, "maxsplit"); !limit.IsNone() {
		cuts = limit.AsInt()
	}
	var pieces []jinja.Value
	for ; cuts != 0; cuts-- {
		i := strings.LastIndex(s, separator.AsString())
		if i < 0 {
			break
		}
		pieces, s = append(pieces, jinja.NewString(s[i+length(separator):])), s[:i]
	}
	pieces = append(pieces, jinja.NewString(s))
	slices.Reverse(pieces)
	return jinja.NewList(pieces), nil
}

func splitLines(s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	keepEnds := argument(args, kwargs, 0, "keepends").IsTruthy()
	var lines []jinja.Value
	for s != "" {
		end := strings.IndexAny(s, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if end < 0 {
			end = len(s)
		}
		_, size := utf8.DecodeRuneInString(s[end:])
		if strings.HasPrefix(s[end:], "\r\n") {
			size = len("\r\n")
		}
		line := s[:end]
		if keepEnds {
			line = s[:end+size]
		}
		lines, s = append(lines, jinja.NewString(line)), s[end+size:]
	}
	return jinja.NewList(lines), nil
}
