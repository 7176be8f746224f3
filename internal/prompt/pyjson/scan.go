package pyjson

import (
	"fmt"
	"math/bits"
	"strings"
)

func syntaxError(offset int, want string) error {
	return fmt.Errorf("invalid JSON at byte %d: want %s", offset, want)
}

// A Span is the place of one value in a text.
type Span struct{ Start, End int }

// Members calls visit for each member of the object that makes up text, in
// order and with repeated keys. On an error it has visited the members before
// the fault. Inside a member it checks only that quotes and brackets close.
// A key is cut to [ShortBytes]. Copy it to keep it after the call.
func Members(text string, visit func(key string, value Span)) error {
	keys := Parser{short: true}
	return walk(text, '{', '}', func(i int) (int, error) {
		if len(keys.unescaped) >= ShortBytes {
			keys.Reset()
		}
		key, start, err := keys.key(text, i)
		if err != nil {
			return 0, err
		}
		end, err := valueEnd(text, start)
		if err == nil {
			visit(cutShort(key), Span{start, end})
		}
		return end, err
	})
}

// Elements is like Members, for an array.
func Elements(text string, visit func(element string)) error {
	return ElementSpans(text, func(at Span) { visit(text[at.Start:at.End]) })
}

// ElementSpans is like Elements, and tells where each lies.
func ElementSpans(text string, visit func(element Span)) error {
	return walk(text, '[', ']', func(start int) (int, error) {
		end, err := valueEnd(text, start)
		if err == nil {
			visit(Span{start, end})
		}
		return end, err
	})
}

func walk(text string, opener, closer byte, item func(start int) (end int, err error)) error {
	i := skipSpace(text, 0)
	if at(text, i) != opener {
		return syntaxError(i, "'"+string(opener)+"'")
	}
	end, err := items(text, i, closer, item)
	if err != nil {
		return err
	}
	return wantEnd(text, end)
}

// items reads the array or object that opens at text[start], and returns its end.
func items(text string, start int, closer byte, item func(start int) (end int, err error)) (int, error) {
	i := skipSpace(text, start+1)
	if at(text, i) == closer {
		return i + 1, nil
	}
	for {
		end, err := item(i)
		if err != nil {
			return 0, err
		}
		i = skipSpace(text, end)
		switch at(text, i) {
		case closer:
			return i + 1, nil
		case ',':
			i = skipSpace(text, i+1)
		default:
			return 0, syntaxError(i, "',' or '"+string(closer)+"'")
		}
	}
}

func valueEnd(text string, start int) (int, error) {
	switch at(text, start) {
	case '"':
		return stringEnd(text, start)
	case '[', '{':
		return containerEnd(text, start)
	default:
		_, end, err := scalar(text, start)
		return end, err
	}
}

// skipNumbers passes, eight bytes at a time, what is no quote or bracket. Token ids and embeddings are long runs of that.
func skipNumbers(text string, i int) int {
	const foldBrackets = 0x2020202020202020
	for ; i+wordBytes <= len(text); i += wordBytes {
		word := wordAt(text, i)
		if found := flagBytes(word, '"') | flagBytes(word|foldBrackets, '{') | flagBytes(word|foldBrackets, '}'); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	return i
}

func containerEnd(text string, start int) (int, error) {
	depth := 0
	for i := start; i < len(text); i = skipNumbers(text, i+1) {
		switch text[i] {
		case '"':
			end, err := stringEnd(text, i)
			if err != nil {
				return 0, err
			}
			i = end - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
			if depth == 0 {
				return i + 1, nil
			}
		}
	}
	return 0, syntaxError(len(text), "a closing bracket")
}

func stringEnd(text string, start int) (int, error) {
	for i := start + 1; ; i++ {
		n := strings.IndexByte(text[i:], '"')
		if n < 0 {
			return 0, syntaxError(len(text), "a closing quote")
		}
		i += n
		backslashes := 0
		for text[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i + 1, nil
		}
	}
}

// scalar reads a number, true, false or null.
func scalar(text string, start int) (Kind, int, error) {
	if end := numberEnd(text, start); end >= 0 {
		return Number, end, nil
	}
	switch rest := text[start:]; {
	case strings.HasPrefix(rest, "true"):
		return True, start + len("true"), nil
	case strings.HasPrefix(rest, "false"):
		return False, start + len("false"), nil
	case strings.HasPrefix(rest, "null"):
		return Null, start + len("null"), nil
	}
	return Absent, 0, syntaxError(start, "a value")
}

func wantEnd(text string, i int) error {
	i = skipSpace(text, i)
	if i < len(text) {
		return syntaxError(i, "nothing after the value")
	}
	return nil
}

func skipSpace(text string, i int) int {
	for i < len(text) && (text[i] == ' ' || text[i] == '\n' || text[i] == '\t' || text[i] == '\r') {
		i++
	}
	return i
}

// at returns text[i], or 0 if i is outside the text.
func at(text string, i int) byte {
	if uint(i) < uint(len(text)) {
		return text[i]
	}
	return 0
}
