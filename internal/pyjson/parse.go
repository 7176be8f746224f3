package pyjson

import (
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// A Parser's bounds. The values are counted from one Reset to the next.
const (
	MaxDepth  = 128
	MaxValues = 500_000
)

// ErrTooComplex reports valid JSON that is beyond a Parser's bounds.
var ErrTooComplex = fmt.Errorf("more than %d values or %d levels of nesting", MaxValues, MaxDepth)

// Reset lets go of buffers larger than these, which few texts need.
const (
	keptValues    = 1 << 14
	keptTextBytes = 4 << 20
)

// A Parser builds values. They share memory with the parsed text and with the
// Parser, and are valid until Reset. The zero Parser is ready to use.
type Parser struct {
	open      []Value // the items so far of containers not yet closed
	closed    []Value // backs Value.Items
	unescaped []byte  // backs the strings that had escapes
	values    int
}

// Reset invalidates all values and drops every reference to parsed text.
func (p *Parser) Reset() {
	if p.values > keptValues {
		p.open, p.closed = nil, nil
	}
	if cap(p.unescaped) > keptTextBytes {
		p.unescaped = nil
	}
	clear(p.closed)
	p.closed, p.unescaped, p.values = p.closed[:0], p.unescaped[:0], 0
}

// Parse reads one value. It does not check that strings are valid UTF-8 and
// free of control characters.
func (p *Parser) Parse(text string) (Value, error) {
	v, end, err := p.value(text, skipSpace(text, 0), 0)
	if err == nil {
		err = wantEnd(text, end)
	}
	if err != nil {
		clear(p.open)
		p.open = p.open[:0]
		return Value{}, err
	}
	return v, nil
}

func (p *Parser) value(text string, start, depth int) (Value, int, error) {
	if p.values++; depth > MaxDepth || p.values > MaxValues && depth > 0 {
		return Value{}, 0, ErrTooComplex
	}
	switch at(text, start) {
	case '"':
		s, end, err := p.string(text, start)
		return NewString(s), end, err
	case '[':
		return p.container(text, start, depth, Array, ']')
	case '{':
		return p.container(text, start, depth, Object, '}')
	}
	kind, end, err := scalar(text, start)
	if kind == Number {
		return Value{Kind: Number, Text: text[start:end]}, end, nil
	}
	return Value{Kind: kind}, end, err
}

func (p *Parser) container(text string, start, depth int, kind Kind, closer byte) (Value, int, error) {
	first := len(p.open)
	end, err := items(text, start, closer, func(i int) (end int, err error) {
		var key string
		if kind == Object {
			if key, i, err = p.key(text, i); err != nil {
				return 0, err
			}
		}
		item, end, err := p.value(text, i, depth+1)
		p.open = append(p.open, item.Named(key))
		return end, err
	})
	if err != nil {
		return Value{}, 0, err
	}

	found := p.open[first:]
	if kind == Object {
		found = keepLastOfEachKey(found)
	}
	if len(found) > cap(p.closed)-len(p.closed) {
		p.closed = make([]Value, 0, max(len(found), 2*cap(p.closed), 16))
	}
	from := len(p.closed)
	p.closed = append(p.closed, found...)
	clear(p.open[first:])
	p.open = p.open[:first]
	return Value{Kind: kind, Items: p.closed[from:len(p.closed):len(p.closed)]}, end, nil
}

// keepLastOfEachKey puts a repeated key's last value in its first place.
func keepLastOfEachKey(members []Value) []Value {
	const scanUpTo = 16
	var places map[string]int
	if len(members) > scanUpTo {
		places = make(map[string]int, len(members))
	}
	kept := Value{Kind: Object, Items: members[:0]}
	for _, member := range members {
		place := -1
		if places == nil {
			place = kept.index(member.Key)
		} else if i, ok := places[member.Key]; ok {
			place = i
		} else {
			places[member.Key] = len(kept.Items)
		}
		if place >= 0 {
			kept.Items[place] = member
		} else {
			kept.Items = append(kept.Items, member)
		}
	}
	return kept.Items
}

// key reads a member's key and colon, and returns where its value starts.
func (p *Parser) key(text string, start int) (string, int, error) {
	if at(text, start) != '"' {
		return "", 0, &SyntaxError{start, "a key in double quotes"}
	}
	key, i, err := p.string(text, start)
	if err != nil {
		return "", 0, err
	}
	if i = skipSpace(text, i); at(text, i) != ':' {
		return "", 0, &SyntaxError{i, "':'"}
	}
	return key, skipSpace(text, i+1), nil
}

func (p *Parser) string(text string, start int) (string, int, error) {
	end, err := stringEnd(text, start)
	if err != nil {
		return "", 0, err
	}
	s := text[start+1 : end-1]
	plain := strings.IndexByte(s, '\\')
	if plain < 0 {
		return s, end, nil
	}

	// Unescaping never makes a string longer, so this is room enough.
	if len(s) > cap(p.unescaped)-len(p.unescaped) {
		p.unescaped = make([]byte, 0, max(len(s), min(2*cap(p.unescaped), keptTextBytes)))
	}
	out := p.unescaped
	for plain >= 0 {
		out, s = append(out, s[:plain]...), s[plain:]
		for at(s, 0) == '\\' {
			if c := simpleEscapes[s[1]]; c != 0 {
				out, s = append(out, c), s[2:]
			} else if r, size := unicodeEscape(s); size > 0 {
				out, s = utf8.AppendRune(out, r), s[size:]
			} else {
				return "", 0, &SyntaxError{end - 1 - len(s), "a valid escape"}
			}
		}
		plain = strings.IndexByte(s, '\\')
	}
	out = append(out, s...)
	decoded := out[len(p.unescaped):]
	p.unescaped = out
	return unsafe.String(unsafe.SliceData(decoded), len(decoded)), end, nil
}

var simpleEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// unicodeEscape reads \uXXXX or a pair of surrogates. Size is 0 for anything
// else, a lone surrogate included: no tokenizer takes one.
func unicodeEscape(s string) (r rune, size int) {
	const unit = len(`\uXXXX`)
	if r = codeUnit(s); r < 0 {
		return 0, 0
	}
	if !utf16.IsSurrogate(r) {
		return r, unit
	}
	if r = utf16.DecodeRune(r, codeUnit(s[unit:])); r == utf8.RuneError {
		return 0, 0
	}
	return r, 2 * unit
}

// codeUnit returns a negative number unless s starts with \uXXXX.
func codeUnit(s string) rune {
	if len(s) < len(`\uXXXX`) || s[:2] != `\u` {
		return -1
	}
	return rune(hexDigits[s[2]])<<12 | rune(hexDigits[s[3]])<<8 | rune(hexDigits[s[4]])<<4 | rune(hexDigits[s[5]])
}

var hexDigits = func() (digits [256]int8) {
	for c := range digits {
		digits[c] = int8(max(strings.IndexByte("0123456789abcdef", byte(c)), strings.IndexByte("0123456789ABCDEF", byte(c))))
	}
	return digits
}()
