package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// segmentBytes is the length past which a segment ends at the next safe cut.
// Texts that start alike are cut alike, so a long document is found in the cache
// whatever question follows it.
const segmentBytes = 4096

// A cutRule reports whether a text can be cut between two characters without
// changing its ids. It is asked only where a letter or digit that NFC leaves
// alone meets a space, a newline or a Chinese comma or full stop. A nil rule
// never cuts.
type cutRule func(left, right rune) bool

// segmentEnd returns the length of the first segment of text.
func (canCut cutRule) segmentEnd(text []byte) int {
	if canCut == nil {
		return len(text)
	}
	for i := segmentBytes; i < len(text); {
		right, size := utf8.DecodeRune(text[i:])
		if right == ' ' || right == '\n' || right == '，' || right == '。' {
			left, _ := utf8.DecodeLastRune(text[:i])
			if t := traitsOf(left); t&(letter|number) != 0 && t&(unstable|combining) == 0 && canCut(left, right) {
				return i
			}
		}
		i += size
	}
	return len(text)
}

// newCutRule returns the rule for the steps that follow the cache, given their normalizers,
// splitters and added tokens. It is nil unless cuts are known to be safe for all of those.
func newCutRule(normalizers, splitters []*component, tokens []addedToken, m *model) cutRule {
	if slices.ContainsFunc(tokens, func(t addedToken) bool { return !t.isPlain() || !t.isBlank() }) {
		return nil
	}
	only := func(components []*component, is func(*component) bool) bool {
		return len(components) == 1 && is(components[0])
	}
	switch {
	case m.takesBytes:
		keepsLetters := len(normalizers) == 0 || only(normalizers, func(c *component) bool { return c.Type == "NFC" })
		if keepsLetters && splitsIntoWords(splitters) {
			return func(_, _ rune) bool { return true }
		}
	case m.joins == nil:
	case len(splitters) == 0 && only(normalizers, replacesSpaces):
		return func(left, right rune) bool {
			if right == ' ' {
				right = spaceMark
			}
			return !m.canJoin(left, right) && m.idOf([]byte(string(right))) != noID
		}
	case len(normalizers) == 0 && len(tokens) == 0 && only(splitters, marksSpaces):
		// Metaspace may put a mark before a segment, unless it starts with one.
		return func(left, right rune) bool { return right == ' ' && !m.canJoin(left, spaceMark) }
	}
	return nil
}

func marksSpaces(c *component) bool {
	return c.Type == "Metaspace" && c.Replacement == string(spaceMark)
}

// splitsIntoWords reports whether the splitters are all well known and include
// one that ends a word at every cut.
func splitsIntoWords(splitters []*component) bool {
	words := false
	for i, c := range splitters {
		switch {
		case c.Type == "Digits":
		case c.Type == "Split" && c.Behavior == "Isolated" && runScanners[c.Pattern.Regex] != nil:
		case c.Type == "Split" && c.Behavior == "Isolated" && wordScanners[c.Pattern.Regex] != nil:
			words = true
		case c.Type == "ByteLevel" && i == len(splitters)-1 && !orTrue(c.AddPrefixSpace):
			words = words || orTrue(c.UseRegex)
		default:
			return false
		}
	}
	return words
}
