package tokenizer

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

const (
	// A backtracking regex can take time quadratic in its input, so it sees
	// one window of this many characters at a time.
	regexWindow = 4096
	// regexMargin is how far a match may look ahead or behind and still be
	// sure to find there what it would in the whole text.
	regexMargin = 512
	// regexTimeout ends a search that backtracks without end, even in a window.
	regexTimeout = time.Second
)

// compileRegex runs a pattern that has no scanner of its own.
func compileRegex(expression string) (pattern, error) {
	translated, err := translateRegex(expression)
	if err != nil {
		return nil, err
	}
	// In Oniguruma, ^ and $ always match at each line.
	re, err := regexp2.Compile(translated, regexp2.Multiline)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", unsupported("pattern", expression), err)
	}
	re.MatchTimeout = regexTimeout
	return regex{re}.matches, nil
}

var (
	// repeatedCount finds the likes of \d{1,3}+, which Oniguruma does not read as possessive.
	repeatedCount    = regexp.MustCompile(`((?:\\p\{\w+\}|\\[dsw])\{[\d,]+\})\+`)
	anyRepeatedCount = regexp.MustCompile(`\{[\d,]+\}\+`)
)

// translateRegex rewrites, or else refuses, the syntax that the reference's
// engine, Oniguruma, reads in one way and regexp2 in another.
func translateRegex(expression string) (string, error) {
	expression = repeatedCount.ReplaceAllString(expression, "(?:$1)+")
	if count := anyRepeatedCount.FindString(expression); count != "" {
		return "", unsupported("regex syntax", count)
	}
	// A class inside a class adds to it, so its brackets can go.
	var out strings.Builder
	depth, negated := 0, false
	for i := 0; i < len(expression); i++ {
		pair := expression[i:min(i+2, len(expression))]
		switch {
		case pair[0] == '\\':
			out.WriteString(pair)
			i++
			continue
		case depth == 1 && strings.HasPrefix(expression[i:], "&&[^"):
			// An intersection with what is not in a class is regexp2's subtraction of that class.
			excluded, rest, _ := strings.Cut(expression[i+len("&&[^"):], "]")
			if !strings.HasPrefix(rest, "]") || strings.ContainsAny(excluded, "[&") || strings.HasSuffix(excluded, `\`) || negated {
				return "", unsupported("regex syntax", pair)
			}
			out.WriteString("-[" + excluded + "]")
			i = len(expression) - len(rest) - 1
			continue
		case depth > 0 && (pair == "[^" || pair == "[:" || pair == "&&"):
			return "", unsupported("regex syntax", pair)
		case pair[0] == '[':
			depth++
			if depth > 1 {
				continue
			}
			negated = pair == "[^"
		case pair[0] == ']' && depth > 0:
			depth--
			if depth > 0 {
				continue
			}
		}
		out.WriteByte(pair[0])
	}
	return out.String(), nil
}

type regex struct{ *regexp2.Regexp }

// window is a stretch of a text, decoded.
type window struct {
	runes   []rune
	offsets []int // in the text, of each rune and of the window's end
}

var windows = sync.Pool{New: func() any { return new(window) }}

func (w *window) fill(text []byte, i int) {
	w.runes, w.offsets = w.runes[:0], w.offsets[:0]
	for i < len(text) && len(w.runes) < regexWindow {
		r, size := utf8.DecodeRune(text[i:])
		if r >= utf8.RuneSelf && isNewerThanReference(r) {
			r = 0xffff // never to be assigned
		}
		w.runes, w.offsets = append(w.runes, r), append(w.offsets, i)
		i += size
	}
	w.offsets = append(w.offsets, i)
}

func isNewerThanReference(r rune) bool {
	return traitsOf(r)&(letter|mark|number|sign) == 0 &&
		unicode.In(r, unicode.L, unicode.M, unicode.N, unicode.P, unicode.S)
}

// matches slides a window over text. If the engine gives up, the rest of text
// has no matches.
func (re regex) matches(text []byte, match func(start, end int)) {
	w := windows.Get().(*window)
	defer windows.Put(w)
	lastEnd := -1
	for offset, from := 0, 0; ; {
		w.fill(text, offset)
		// A match that ends past trusted is left to the next window, unless
		// it is so long that it would not fit there either.
		final := w.offsets[len(w.runes)] == len(text)
		trusted := len(w.runes) - regexMargin
		resume := trusted
		err := re.FindRunesMatches(w.runes, from, func(m regexp2.MatchView) bool {
			index, length, _ := m.GroupRange(0)
			if !final && index+length > trusted && index >= regexWindow/2 {
				resume = min(resume, index)
				return false
			}
			// Oniguruma skips an empty match that touches the one before.
			if start, end := w.offsets[index], w.offsets[index+length]; end != lastEnd {
				match(start, end)
				lastEnd, resume = end, max(resume, index+length)
			}
			return final || index+length <= trusted
		})
		if final || err != nil {
			return
		}
		offset, from = w.offsets[resume-regexMargin], regexMargin
	}
}
