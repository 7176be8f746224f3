package pyjson

import (
	"encoding/binary"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// string reads the string that opens at text[start], and returns its end.
func (p *Parser) string(text string, start int) (string, int, error) {
	rest := text[start+1:]
	length := strings.IndexByte(rest, '"')
	if length >= 0 && strings.IndexByte(rest[:length], '\\') < 0 {
		return rest[:length], start + length + len(`""`), nil
	}
	return p.unescape(text, start)
}

const wordBytes, ones, highBits = 8, 0x0101010101010101, 0x8080808080808080

func wordAt(text string, i int) uint64 {
	return binary.LittleEndian.Uint64(unsafe.Slice(unsafe.StringData(text), len(text))[i:])
}

// copyPlain copies text up to its first quote or backslash, or nearly to the end of text or out.
// It takes eight bytes at a time. Prompts have an escape every line or so, and at that spacing a search for each costs several times as much.
func copyPlain(out []byte, text string) (n int) {
	for most := min(len(out), len(text)) - wordBytes; n <= most; n += wordBytes {
		word := wordAt(text, n)
		binary.LittleEndian.PutUint64(out[n:], word)
		if special := flagBytes(word, '"') | flagBytes(word, '\\'); special != 0 {
			return n + bits.TrailingZeros64(special)/8
		}
	}
	return n
}

func (p *Parser) unescape(text string, start int) (string, int, error) {
	const spareBytes = wordBytes + utf8.UTFMax
	out := p.unescaped[:cap(p.unescaped)]
	from, to := len(p.unescaped), len(p.unescaped)
	for i := start + 1; ; {
		if to+spareBytes > len(out) {
			end, err := stringEnd(text, start)
			if err != nil {
				return "", 0, err
			}
			// No escape is shorter than what it stands for, so the buffer need not grow again.
			most := to - from + end - i
			if p.short {
				if to-from >= ShortBytes {
					p.unescaped = out[:to]
					return unsafe.String(&out[from], to-from), end, nil
				}
				most = min(most, ShortBytes)
			}
			size := max(most+spareBytes, min(2*len(out), keptTextBytes))
			if err := p.Take(size); err != nil {
				return "", 0, err
			}
			// Earlier strings stay where they are.
			larger := make([]byte, size)
			from, to, out = 0, copy(larger, out[from:to]), larger
			continue
		}
		plain := copyPlain(out[to:len(out)-utf8.UTFMax], text[i:])
		i, to = i+plain, to+plain

		switch escaped := simpleEscapes[at(text, i+1)]; {
		case i >= len(text):
			return "", 0, syntaxError(len(text), "a closing quote")
		case text[i] == '"':
			p.unescaped = out[:to]
			return unsafe.String(&out[from], to-from), i + 1, nil
		case text[i] != '\\':
			out[to] = text[i]
			i, to = i+1, to+1
		case escaped != 0:
			out[to] = escaped
			i, to = i+2, to+1
		default:
			r, size := unicodeEscape(text[i:])
			if size == 0 {
				return "", 0, syntaxError(i, "a valid escape")
			}
			i, to = i+size, to+utf8.EncodeRune(out[to:], r)
		}
	}
}

// SkipPrintable returns a position from i such that all before it is printable ASCII that JSON does not escape.
// It takes eight bytes at a time, and may stop short of the last seven.
func SkipPrintable(text string, i int) int {
	for ; i+wordBytes <= len(text); i += wordBytes {
		word := wordAt(text, i)
		unprintable := (word | (word + ones) | (word - ' '*ones)) & highBits
		if found := unprintable | flagBytes(word, '"') | flagBytes(word, '\\'); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	return i
}

// flagBytes sets the high bit of the first byte of word that equals c, and of
// none before it.
func flagBytes(word uint64, c byte) uint64 {
	word ^= ones * uint64(c)
	return (word - ones) &^ word & highBits
}

var simpleEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// unicodeEscape reads \uXXXX or a pair of surrogates. Size is 0 for anything
// else, a lone surrogate included: no tokenizer takes one.
func unicodeEscape(s string) (r rune, size int) {
	const unit = len(`\uXXXX`)
	r = codeUnit(s)
	if r < 0 {
		return 0, 0
	}
	if !utf16.IsSurrogate(r) {
		return r, unit
	}
	r = utf16.DecodeRune(r, codeUnit(s[unit:]))
	if r == utf8.RuneError {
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
