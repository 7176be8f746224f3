package tokenizer

import (
	"cmp"
	"slices"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxSortedMarks bounds how many combining marks in a row are sorted together.
const maxSortedMarks = 1024

// form is a Unicode normalization form, as the reference computes it. Package
// norm supplies the data but cannot do the job: it knows characters that the
// reference's older tables do not, and it breaks up runs of over 30 marks.
type form struct{ composed, compatibility bool }

type formTables struct {
	canonical, compatibility map[rune][]rune
	combiningClass           map[rune]uint8
	composites               map[[2]rune]rune
}

var loadFormTables = sync.OnceValue(func() *formTables {
	tables := &formTables{map[rune][]rune{}, map[rune][]rune{}, map[rune]uint8{}, map[[2]rune]rune{}}
	for i, span := range traitRanges[:len(traitRanges)-1] {
		if span.traits&(decomposes|compatible|combining) != 0 {
			for r := span.start; r < traitRanges[i+1].start; r++ {
				tables.add(r, span.traits)
			}
		}
	}
	return tables
})

func (tables *formTables) add(r rune, t traits) {
	if t&combining != 0 {
		tables.combiningClass[r] = norm.NFD.PropertiesString(string(r)).CCC()
	}
	if t&compatible != 0 {
		tables.compatibility[r] = []rune(norm.NFKD.String(string(r)))
	}
	if t&decomposes == 0 {
		return
	}
	parts := []rune(norm.NFD.String(string(r)))
	tables.canonical[r] = parts
	if last := len(parts) - 1; t&unstable == 0 {
		base, _ := utf8.DecodeRuneInString(norm.NFC.String(string(parts[:last])))
		tables.composites[[2]rune{base, parts[last]}] = r
	}
}

// affected returns the traits of the characters that the form may change or move.
func (f form) affected() traits {
	t := combining | decomposes
	if f.composed {
		t = combining | unstable
	}
	if f.compatibility {
		t |= compatible
	}
	return t
}

func (f form) rewrite(buffer *[]byte, text []byte) []byte {
	affected, done := f.affected(), 0
	runes := make([]rune, 0, 32)
	for i := skipASCII(text, 0); i < len(text); i = skipASCII(text, i) {
		if t, size := traitsAt(text, i); t&affected == 0 {
			i += size
			continue
		}
		// Take the whole run, and the character before it that it may attach to.
		start := i
		if r, size := utf8.DecodeLastRune(text[done:i]); r != utf8.RuneError {
			start -= size
		}
		i = skipWith(text, i, affected)
		tables := loadFormTables()
		runes = f.decompose(tables, runes[:0], text[start:i])
		tables.sortMarks(runes)
		if f.composed {
			runes = tables.compose(runes)
		}
		*buffer = append(*buffer, text[done:start]...)
		for _, r := range runes {
			*buffer = utf8.AppendRune(*buffer, r)
		}
		done = i
	}
	if done == 0 {
		return text
	}
	*buffer = append(*buffer, text[done:]...)
	return *buffer
}

func (f form) decompose(tables *formTables, dst []rune, text []byte) []rune {
	for _, r := range string(text) {
		switch t := traitsOf(r); {
		case f.compatibility && t&compatible != 0:
			dst = append(dst, tables.compatibility[r]...)
		case t&decomposes != 0:
			dst = append(dst, tables.canonical[r]...)
		default:
			dst = append(dst, r)
		}
	}
	return dst
}

func (tables *formTables) sortMarks(runes []rune) {
	for i := 0; i < len(runes); {
		end := i
		for end < min(len(runes), i+maxSortedMarks) && traitsOf(runes[end])&combining != 0 {
			end++
		}
		slices.SortStableFunc(runes[i:end], func(a, b rune) int {
			return cmp.Compare(tables.combiningClass[a], tables.combiningClass[b])
		})
		i = max(end, i+1)
	}
}

// compose joins, in place, each character to the last base before it, unless a
// character of the same or a higher class stands between them.
func (tables *formTables) compose(runes []rune) []rune {
	out := runes[:0]
	base, lastClass := -1, uint8(0)
	for _, r := range runes {
		t, class := traitsOf(r), uint8(0)
		if t&combining != 0 {
			class = tables.combiningClass[r]
		}
		if t&unstable != 0 && base >= 0 && (base == len(out)-1 || lastClass < class) {
			if composite, ok := tables.composites[[2]rune{out[base], r}]; ok {
				out[base] = composite
				continue
			}
		}
		if class == 0 {
			base = len(out)
		}
		out, lastClass = append(out, r), class
	}
	return out
}
