package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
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

// A pattern reports each of its matches in text, in order.
type pattern func(text []byte, match func(start, end int))

func (find finder) matches(text []byte, match func(start, end int)) {
	for i := 0; i < len(text); {
		start, end := find(text, i)
		if start == len(text) {
			return
		}
		match(start, end)
		i = end
	}
}

// scanner returns a finder for the pattern, or nil if it needs a regex engine.
func (p patternFile) scanner() finder {
	if p.String != "" {
		return findLiteral([]byte(p.String))
	}
	if find := wordScanners[p.Regex]; find != nil {
		return find
	}
	return runScanners[p.Regex]
}

func (p patternFile) compile() (pattern, error) {
	if find := p.scanner(); find != nil {
		return find.matches, nil
	}
	if p.Regex == "" {
		return nil, errors.New("a Split or Replace has an empty pattern")
	}
	return compileRegex(p.Regex)
}

// The reference's engine is Oniguruma, whose syntax differs from regexp2's.
var (
	// repeatedCount finds the likes of \d{1,3}+, which is not possessive there.
	repeatedCount = regexp.MustCompile(`((?:\\p\{\w+\}|\\[dsw])\{[\d,]+\})\+`)
	// misreadSyntax finds any other such count, set intersections and POSIX classes.
	misreadSyntax = regexp.MustCompile(`\{[\d,]+\}\+|&&|\[:\^?[a-z]+:\]`)
)

func compileRegex(expression string) (pattern, error) {
	translated := repeatedCount.ReplaceAllString(expression, "(?:$1)+")
	if syntax := misreadSyntax.FindString(translated); syntax != "" {
		return nil, unsupported("regex syntax", syntax)
	}
	// In Oniguruma, ^ and $ always match at each line.
	re, err := regexp2.Compile(translated, regexp2.Multiline)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", unsupported("pattern", expression), err)
	}
	re.MatchTimeout = regexTimeout
	return regex{re}.matches, nil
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
