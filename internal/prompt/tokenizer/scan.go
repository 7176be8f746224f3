package tokenizer

import (
	"bytes"
	"unicode/utf8"
)

// A finder returns the first match of its pattern at or after from, which is
// inside text. Matches are never empty; with none, both results are len(text).
type finder func(text []byte, from int) (start, end int)

// The split patterns of well-known models, as tokenizer.json spells them.
const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordLead     = `[^\r\n\p{L}\p{N}]?`
	upperSet     = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerSet     = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	signRun      = ` ?[^\s\p{L}\p{N}]+`
	blankRuns    = `|\s*[\r\n]+|\s+(?!\S)|\s+`

	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+|` + signRun + `|\s+(?!\S)|\s+`
	llama3Pattern = contractions + `|` + wordLead + `\p{L}+|\p{N}{1,3}|` + signRun + `[\r\n]*` + blankRuns
	qwen2Pattern  = contractions + `|` + wordLead + `\p{L}+|\p{N}|` + signRun + `[\r\n]*` + blankRuns
	qwen35Pattern = contractions + `|` + wordLead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + blankRuns
	gptOSSPattern = wordLead + upperSet + `*` + lowerSet + `+` + contractions + `?|` +
		wordLead + upperSet + `+` + lowerSet + `*` + contractions + `?|\p{N}{1,3}|` + signRun + `[\r\n/]*` + blankRuns
	tekkenPattern = wordLead + upperSet + `*` + lowerSet + `+|` +
		wordLead + upperSet + `+` + lowerSet + `*|\p{N}|` + signRun + `[\r\n/]*` + blankRuns

	kimiUpperSet = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`
	kimiLowerSet = `[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`
	kimiPattern  = `[\p{Han}]+|` + wordLead + kimiUpperSet + `*` + kimiLowerSet + `+` + contractions + `?|` +
		wordLead + kimiUpperSet + `+` + kimiLowerSet + `*` + contractions + `?|\p{N}{1,3}|` + signRun + `[\r\n]*` + blankRuns

	deepSeekNumberPattern = `\p{N}{1,3}`
	deepSeekCJKPattern    = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
	deepSeekWordPattern   = "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+" +
		"|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
)

// wordScanners split a text into words, so they allow the cuts of newCutRule.
var wordScanners = map[string]finder{
	gpt2Pattern:         findGPT2,
	llama3Pattern:       (&plainWords{letters: letter, maxDigits: 3}).find,
	qwen2Pattern:        (&plainWords{letters: letter, maxDigits: 1}).find,
	qwen35Pattern:       (&plainWords{letters: letter | mark, maxDigits: 1}).find,
	gptOSSPattern:       (&casedWords{contractions: true, maxDigits: 3}).find,
	tekkenPattern:       (&casedWords{maxDigits: 1}).find,
	kimiPattern:         findKimiWord,
	deepSeekWordPattern: findDeepSeekWord,
}

// runScanners pick out one kind of character and leave the rest in one piece.
var runScanners = map[string]finder{
	deepSeekNumberPattern: findDigits(number, 3),
	deepSeekCJKPattern:    findDeepSeekCJK,
}

func findGPT2(text []byte, from int) (start, end int) {
	i := from
	switch {
	case text[i] == '\'':
		if end := skipContraction(text, i, false); end > i {
			return from, end
		}
	case text[i] == ' ' && i+1 < len(text):
		i++
	}
	switch t, size := traitsAt(text, i); {
	case t&letter != 0:
		return from, skipLetters(text, i+size, letter)
	case t&number != 0:
		return from, skipWith(text, i+size, number)
	case t&space == 0:
		return from, skipWithout(text, i+size, space|letter|number)
	}
	return from, withoutLastBlank(text, from, skipWith(text, from, space))
}

// plainWords scans the patterns descended from GPT-4's.
type plainWords struct {
	letters   traits
	maxDigits int
}

func (p *plainWords) find(text []byte, from int) (start, end int) {
	if text[from] == '\'' {
		if end := skipContraction(text, from, true); end > from {
			return from, end
		}
	}
	t, size := traitsAt(text, from)
	if t&number != 0 {
		return from, skipDigits(text, from, number, p.maxDigits)
	}
	if !isNewline(text[from]) {
		if end := skipLetters(text, from+size, p.letters); end > from+size || t&p.letters != 0 {
			return from, end
		}
	}
	return from, skipSignsOrBlanks(text, from, space|number|p.letters, false)
}

// casedWords scans the patterns descended from GPT-4o's, which start a word
// at each capital that follows a small letter.
type casedWords struct {
	contractions bool
	maxDigits    int
}

func (c *casedWords) find(text []byte, from int) (start, end int) {
	t, size := traitsAt(text, from)
	if t&number != 0 {
		return from, skipDigits(text, from, number, c.maxDigits)
	}
	word := from
	if t&(letter|mark) == 0 && !isNewline(text[from]) {
		word += size
	}
	end = skipCasedWord(text, word, 0)
	if end == word {
		return from, skipSignsOrBlanks(text, from, space|number|letter, true)
	}
	if c.contractions && end < len(text) && text[end] == '\'' {
		end = skipContraction(text, end, true)
	}
	return from, end
}

// skipCasedWord matches upperSet* lowerSet+, or failing that upperSet+, where the sets lack the excluded characters.
func skipCasedWord(text []byte, i int, excluded traits) int {
	const either = caseless | mark
	afterEither := 0
	for i < len(text) {
		t, size := traitsAt(text, i)
		if t&lower != 0 && excluded == 0 {
			return skipLetters(text, i+size, lower|either)
		} else if t&lower != 0 {
			for t&(lower|either) != 0 && t&excluded == 0 {
				if i += size; i == len(text) {
					break
				}
				t, size = traitsAt(text, i)
			}
			return i
		}
		if t&(upper|either) == 0 || t&excluded != 0 {
			break
		}
		i += size
		if t&either != 0 {
			afterEither = i
		}
	}
	// With no small letter to end on, the pattern backs up to the last
	// character that is in both sets.
	if afterEither > 0 {
		return afterEither
	}
	return i
}

// findKimiWord is like casedWords, but Chinese characters make words of their own.
func findKimiWord(text []byte, from int) (start, end int) {
	t, size := traitsAt(text, from)
	switch {
	case t&han != 0:
		return from, skipWith(text, from, han)
	case t&number != 0:
		return from, skipDigits(text, from, number, 3)
	}
	word := from
	if t&(letter|mark) == 0 && !isNewline(text[from]) {
		word += size
	}
	end = skipCasedWord(text, word, han)
	if end == word {
		return from, skipSignsOrBlanks(text, from, space|number|letter, false)
	}
	if end < len(text) && text[end] == '\'' {
		end = skipContraction(text, end, true)
	}
	return from, end
}

func findDeepSeekWord(text []byte, from int) (start, end int) {
	for i := from; i < len(text); {
		t, size := traitsAt(text, i)
		next := i + size
		if t&sign != 0 {
			if text[i] < utf8.RuneSelf && next < len(text) && isASCIILetter(text[next]) {
				for next < len(text) && isASCIILetter(text[next]) {
					next++
				}
				return i, next
			}
			return i, skipNewlines(text, skipWith(text, next, sign), false)
		}
		if !isNewline(text[i]) {
			if end := skipLetters(text, next, letter|mark); end > next || t&(letter|mark) != 0 {
				return i, end
			}
		}
		if text[i] == ' ' && startsWith(text[next:], sign) {
			return i, skipNewlines(text, skipWith(text, next, sign), false)
		}
		if t&space != 0 {
			return i, skipBlanks(text, i)
		}
		i = next
	}
	return len(text), len(text)
}

func findDeepSeekCJK(text []byte, from int) (start, end int) {
	start = len(text)
	for i := skipASCII(text, from); i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		switch {
		case 0x4e00 <= r && r <= 0x9fa5 || 0x3040 <= r && r <= 0x30ff:
			start = min(start, i)
			i += size
		case start < i:
			return start, i
		default:
			i = skipASCII(text, i+size)
		}
	}
	return start, len(text)
}

// findDigits finds up to limit characters with the trait.
func findDigits(trait traits, limit int) finder {
	return func(text []byte, from int) (start, end int) {
		start = skipToDigit(text, from, trait)
		return start, skipDigits(text, start, trait, limit)
	}
}

// findCharacter finds single characters with the trait.
func findCharacter(trait traits) finder {
	return func(text []byte, from int) (start, end int) {
		start = skipWithout(text, from, trait)
		_, size := utf8.DecodeRune(text[start:])
		return start, start + size
	}
}

// findWordOrSigns finds `\w+|[^\w\s]+`.
func findWordOrSigns(text []byte, from int) (start, end int) {
	start = skipWith(text, from, space)
	if startsWith(text[start:], wordPart) {
		return start, skipWith(text, start, wordPart)
	}
	return start, skipWithout(text, start, wordPart|space)
}

func findLiteral(literal []byte) finder {
	return func(text []byte, from int) (start, end int) {
		i := bytes.Index(text[from:], literal)
		if i < 0 {
			return len(text), len(text)
		}
		return from + i, from + i + len(literal)
	}
}

// skipContraction returns the end of the contraction whose apostrophe is at i, or i.
func skipContraction(text []byte, i int, anyCase bool) int {
	var suffix [2]byte
	copy(suffix[:], text[i+1:])
	if anyCase {
		if string(suffix[:]) == "ſ" { // the long s folds to s
			return i + 3
		}
		suffix[0], suffix[1] = suffix[0]|0x20, suffix[1]|0x20
	}
	switch suffix[0] {
	case 's', 't', 'm', 'd':
		return i + 2
	}
	switch string(suffix[:]) {
	case "re", "ve", "ll":
		return i + 3
	}
	return i
}

func skipDigits(text []byte, i int, trait traits, limit int) int {
	for ; limit > 0 && i < len(text); limit-- {
		t, size := traitsAt(text, i)
		if t&trait == 0 {
			break
		}
		i += size
	}
	return i
}

// skipSignsOrBlanks matches ` ?[^stop]+[\r\n]*`, or failing that blankRuns.
func skipSignsOrBlanks(text []byte, from int, stop traits, slashes bool) int {
	i := from
	if text[i] == ' ' {
		i++
	}
	if end := skipWithout(text, i, stop); end > i {
		return skipNewlines(text, end, slashes)
	}
	return skipBlanks(text, from)
}

func skipNewlines(text []byte, i int, slashes bool) int {
	for i < len(text) && (isNewline(text[i]) || slashes && text[i] == '/') {
		i++
	}
	return i
}

// skipBlanks matches blankRuns.
func skipBlanks(text []byte, from int) int {
	end := skipWith(text, from, space)
	for i := end; i > from; i-- {
		if isNewline(text[i-1]) {
			return i
		}
	}
	return withoutLastBlank(text, from, end)
}

// withoutLastBlank ends a run of several blanks one early, so that the last starts the next word.
func withoutLastBlank(text []byte, from, end int) int {
	if _, size := utf8.DecodeLastRune(text[from:end]); end < len(text) && end-size > from {
		return end - size
	}
	return end
}

func isNewline(b byte) bool { return b == '\n' || b == '\r' }

func isASCIILetter(b byte) bool { return (b|0x20)-'a' < 26 }
