package tokenizer

import (
	"sort"
	"unicode/utf8"
)

//go:generate ../../../.cache/venv/bin/python generate_unicode.py

// traits says how the reference treats a character. Go's own tables follow
// another Unicode version and differ on thousands of code points.
type traits uint16

const (
	upper       traits = 1 << iota // \p{Lu} and \p{Lt}
	lower                          // \p{Ll}
	caseless                       // \p{Lm} and \p{Lo}
	mark                           // \p{M}
	number                         // \p{N}
	sign                           // \p{P} and \p{S}
	space                          // \s
	digit                          // to the Digits pre-tokenizer
	punctuation                    // to the Punctuation pre-tokenizer
	wordPart                       // to the Whitespace pre-tokenizer and single_word
	decomposes                     // NFD changes it
	compatible                     // NFKD and NFD differ on it
	combining                      // normalization sorts it among its neighbours
	unstable                       // NFC changes it, or may join it to what precedes
	han                            // \p{Han}

	letter = upper | lower | caseless
)

// A traitRange lasts until the next one starts.
type traitRange struct {
	start  rune
	traits traits
}

var basicPlaneTraits = func() (table [1 << 16]traits) {
	i := 0
	for r := range table {
		if traitRanges[i+1].start == rune(r) {
			i++
		}
		table[r] = traitRanges[i].traits
	}
	return table
}()

func traitsOf(r rune) traits {
	if uint32(r) < uint32(len(basicPlaneTraits)) {
		return basicPlaneTraits[r]
	}
	return searchTraits(r)
}

func searchTraits(r rune) traits {
	after := sort.Search(len(traitRanges), func(i int) bool { return traitRanges[i].start > r })
	return traitRanges[after-1].traits
}

// traitsAt describes the character at text[i]. A byte that is not valid UTF-8
// counts as U+FFFD.
func traitsAt(text []byte, i int) (t traits, size int) {
	if b := text[i]; b < utf8.RuneSelf {
		return basicPlaneTraits[b], 1
	}
	r, size := utf8.DecodeRune(text[i:])
	return traitsOf(r), size
}

// startsWith reports whether the first character of text has any trait in want.
func startsWith(text []byte, want traits) bool {
	if len(text) == 0 {
		return false
	}
	t, _ := traitsAt(text, 0)
	return t&want != 0
}

// endsWith reports whether the last character of text has any trait in want.
func endsWith(text []byte, want traits) bool {
	r, size := utf8.DecodeLastRune(text)
	return size > 0 && traitsOf(r)&want != 0
}

// skipWith returns the end of the run from i of characters with any trait in want.
func skipWith(text []byte, i int, want traits) int {
	for i < len(text) {
		if b := text[i]; b < utf8.RuneSelf {
			if basicPlaneTraits[b]&want == 0 {
				break
			}
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if traitsOf(r)&want == 0 {
			break
		}
		i += size
	}
	return i
}

// skipWithout returns the end of the run from i of characters with no trait in stop.
func skipWithout(text []byte, i int, stop traits) int {
	for i < len(text) {
		if b := text[i]; b < utf8.RuneSelf {
			if basicPlaneTraits[b]&stop != 0 {
				break
			}
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if traitsOf(r)&stop != 0 {
			break
		}
		i += size
	}
	return i
}
