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
type method func(m *meter, s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error)

// methods are those that the library lacks, those for which it copies the whole
// string, and those whose result must be bounded before it is made.
var methods = map[string]method{
	"startswith":   hasAffix(strings.HasPrefix),
	"endswith":     hasAffix(strings.HasSuffix),
	"removeprefix": withoutAffix(strings.TrimPrefix),
	"removesuffix": withoutAffix(strings.TrimSuffix),
	"join":         join,
	"replace":      replace,
	"split":        splitFromLeft,
	"rsplit":       splitFromRight,
	"splitlines":   splitLines,
}

func asMethod(name string, m method) helper {
	return func(r *rendering, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		if !args[0].IsString() {
			return args[0], fmt.Errorf("the template calls %s on a value that is not a string", name)
		}
		return m(&r.meter, args[0].AsString(), args[1:], kwargs)
	}
}

func hasAffix(has func(s, affix string) bool) method {
	return func(_ *meter, s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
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
	return func(_ *meter, s string, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		return jinja.NewString(trim(s, args[0].AsString())), nil
	}
}

func join(m *meter, separator string, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if err := joinable(m, []jinja.Value{args[0], jinja.NewString(separator)}); err != nil {
		return args[0], err
	}
	var texts []string
	for _, item := range args[0].AsList().Items {
		texts = append(texts, item.AsString())
	}
	return jinja.NewString(strings.Join(texts, separator)), nil
}

// occurrences counts sub in s, up to a limit. None or a negative number is no limit.
func occurrences(s, sub string, limit jinja.Value) int {
	count := strings.Count(s, sub)
	if limit.IsNone() || limit.AsInt() < 0 {
		return count
	}
	return int(min(int64(count), limit.AsInt()))
}

func replace(m *meter, s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	old, replacement := str(args[0]), str(args[1])
	count := occurrences(s, old, argument(args, kwargs, 2, "count"))
	if err := m.reserve(len(s) + count*(len(replacement)-len(old))); err != nil {
		return args[0], err
	}
	return jinja.NewString(strings.Replace(s, old, replacement, count)), nil
}

// countCuts reads the arguments of split or rsplit, and reserves the list of pieces.
func countCuts(m *meter, s string, args []jinja.Value, kwargs map[string]jinja.Value) (separator string, cuts int, err error) {
	given := argument(args, kwargs, 0, "sep")
	if !given.IsString() || given.AsString() == "" {
		return "", 0, errors.New("the template splits a string without a separator")
	}
	cuts = occurrences(s, given.AsString(), argument(args, kwargs, 1, "maxsplit"))
	return given.AsString(), cuts, m.reserve((cuts + 1) * bytesPerItem)
}

func splitFromLeft(m *meter, s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	if argument(args, kwargs, 0, "sep").IsNone() {
		return splitWords(m, s, argument(args, kwargs, 1, "maxsplit"))
	}
	separator, cuts, err := countCuts(m, s, args, kwargs)
	if err != nil {
		return emptyString, err
	}
	pieces := make([]jinja.Value, cuts+1)
	for i, piece := range strings.SplitN(s, separator, cuts+1) {
		pieces[i] = jinja.NewString(piece)
	}
	return jinja.NewList(pieces), nil
}

// splitWords is split without a separator, which cuts at runs of spaces.
func splitWords(m *meter, s string, maxCuts jinja.Value) (jinja.Value, error) {
	var words []jinja.Value
	for len(words)*bytesPerItem <= m.limits.outputBytes() {
		s = strings.TrimLeftFunc(s, isSpace)
		if s == "" {
			break
		}
		end := strings.IndexFunc(s, isSpace)
		if end < 0 || !maxCuts.IsNone() && int64(len(words)) == maxCuts.AsInt() {
			end = len(s)
		}
		words, s = append(words, jinja.NewString(s[:end])), s[end:]
	}
	return jinja.NewList(words), m.reserve(len(words) * bytesPerItem)
}

func splitFromRight(m *meter, s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	separator, cuts, err := countCuts(m, s, args, kwargs)
	if err != nil {
		return emptyString, err
	}
	var pieces []jinja.Value
	for range cuts {
		i := strings.LastIndex(s, separator)
		if i < 0 {
			break
		}
		pieces, s = append(pieces, jinja.NewString(s[i+len(separator):])), s[:i]
	}
	pieces = append(pieces, jinja.NewString(s))
	slices.Reverse(pieces)
	return jinja.NewList(pieces), nil
}

func splitLines(_ *meter, s string, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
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
