package tokenizer

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"unicode/utf8"
)

// spaceMark stands for a space in SentencePiece vocabularies.
const spaceMark = '▁'

// newPreTokenizer chains the splitters in front of the model.
func newPreTokenizer(splitters []*component, m *model) (step, error) {
	var next step = m
	if m.joins != nil {
		next = &wordStep{m.findMarkedWord, m}
	}
	for i, c := range slices.Backward(splitters) {
		// A final ByteLevel need not spell bytes as characters: the model takes bytes.
		if c.Type == "ByteLevel" && i < len(splitters)-1 {
			next = withNormalizer(normalizer{toByteLevel}, next)
		}
		var err error
		next, err = newSplitter(c, next)
		if err != nil {
			return nil, err
		}
	}
	return next, nil
}

func newSplitter(c *component, next step) (step, error) {
	switch c.Type {
	case "Split":
		if find := c.Pattern.scanner(); find != nil && c.Behavior == "Isolated" {
			return newIsolateStep(find, next), nil
		}
		p, err := c.Pattern.compile()
		if err != nil {
			return nil, err
		}
		return newSplitStep(p, c.Behavior, c.Invert, next)
	case "ByteLevel":
		if orTrue(c.UseRegex) {
			next = newIsolateStep(findGPT2, next)
		}
		if orTrue(c.AddPrefixSpace) {
			next = withNormalizer(normalizer{addPrefixSpace}, next)
		}
		return next, nil
	case "Metaspace":
		return newMetaspaceStep(c, next)
	case "Digits":
		if c.IndividualDigits {
			return newIsolateStep(findDigits(digit, 1), next), nil
		}
		return newIsolateStep(findDigits(digit, math.MaxInt), next), nil
	case "Punctuation":
		return newSplitStep(findCharacter(punctuation).matches, cmp.Or(c.Behavior, "Isolated"), false, next)
	case "Whitespace":
		return newSplitStep(finder(findWordOrSigns).matches, "Removed", true, next)
	case "WhitespaceSplit":
		return newSplitStep(findCharacter(space).matches, "Removed", false, next)
	case "CharDelimiterSplit":
		return newSplitter(&component{Type: "Split", Pattern: patternFile{String: c.Delimiter}, Behavior: "Removed"}, next)
	}
	return nil, unsupported("pre-tokenizer", c.Type)
}

// isolateStep makes a piece of each match and of each gap between matches. It
// is the usual case of splitStep, without the calls and allocations.
type isolateStep struct {
	find finder
	next step
}

func newIsolateStep(find finder, next step) step {
	if m, ok := next.(*model); ok {
		return &wordStep{find, m}
	}
	return &isolateStep{find, next}
}

func (s *isolateStep) run(e *encoding, piece []byte, first bool) {
	for i := 0; i < len(piece); {
		start, end := s.find(piece, i)
		if start > i {
			s.next.run(e, piece[i:start], first && i == 0)
		}
		if end > start {
			s.next.run(e, piece[start:end], first && start == 0)
		}
		i = end
	}
}

// splitStep cuts a piece into delimiters (the matches, unless inverted) and the
// text between them, then joins or drops parts as its behavior says.
type splitStep struct {
	pattern       pattern
	invert        bool
	dropDelimiter bool
	join          func(leftIsDelimiter, rightIsDelimiter bool) bool
	next          step
}

func newSplitStep(p pattern, behavior string, invert bool, next step) (step, error) {
	s := &splitStep{pattern: p, invert: invert, dropDelimiter: behavior == "Removed", next: next}
	switch behavior {
	case "Isolated", "Removed":
		s.join = func(_, _ bool) bool { return false }
	case "MergedWithPrevious":
		s.join = func(left, right bool) bool { return !left && right }
	case "MergedWithNext":
		s.join = func(left, right bool) bool { return left && !right }
	case "Contiguous":
		s.join = func(left, right bool) bool { return left == right }
	default:
		return nil, unsupported("split behavior", behavior)
	}
	return s, nil
}

func (s *splitStep) run(e *encoding, piece []byte, first bool) {
	var start, end int // of the part that is still growing
	var isDelimiter bool
	flush := func() {
		if dropped := isDelimiter && s.dropDelimiter; end > start && !dropped {
			s.next.run(e, piece[start:end], first && start == 0)
		}
		start = end
	}
	extend := func(to int, delimiter bool) {
		if !s.join(isDelimiter, delimiter) {
			flush()
		}
		end, isDelimiter = to, delimiter
	}
	s.pattern(piece, func(matchStart, matchEnd int) {
		e.spend(matchEnd - end) // a regular expression is as slow as merging
		if matchStart > end {
			extend(matchStart, s.invert)
		}
		extend(matchEnd, !s.invert)
	})
	if end < len(piece) {
		extend(len(piece), s.invert)
	}
	flush()
}

// metaspaceStep replaces each space with a mark, and may put one before a piece.
type metaspaceStep struct {
	mark                          []byte
	prefixesFirst, prefixesOthers bool
	next                          step
}

func newMetaspaceStep(c *component, next step) (step, error) {
	if utf8.RuneCountInString(c.Replacement) != 1 {
		return nil, errors.New("pre-tokenizer Metaspace needs one character as its replacement")
	}
	s := &metaspaceStep{mark: []byte(c.Replacement), next: next}
	switch c.PrependScheme {
	case "", "always":
		s.prefixesFirst = orTrue(c.AddPrefixSpace)
		s.prefixesOthers = s.prefixesFirst
	case "first":
		s.prefixesFirst = true
	case "never":
	default:
		return nil, unsupported("Metaspace prepend_scheme", c.PrependScheme)
	}
	var err error
	if orTrue(c.Split) {
		s.next, err = newSplitStep(findLiteral(s.mark).matches, "MergedWithNext", false, next)
	}
	return s, err
}

func (s *metaspaceStep) run(e *encoding, piece []byte, first bool) {
	held := len(piece) * len(s.mark)
	e.hold(held)
	marked := e.borrowBuffer()
	prefixed := first && s.prefixesFirst || s.prefixesOthers
	if prefixed && piece[0] != ' ' && !bytes.HasPrefix(piece, s.mark) {
		*marked = append(*marked, s.mark...)
	}
	*marked = appendMarkingSpaces(*marked, piece, s.mark)
	s.next.run(e, *marked, first)
	e.returnBuffer(marked)
	e.release(held)
}
