package tokenizer

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode"
	"unicode/utf8"
)

// A rewrite returns text in another form. If that needs new bytes it appends them
// to the empty *buffer, and otherwise it returns text or a part of it.
type rewrite func(buffer *[]byte, text []byte) []byte

// A normalizer applies its rewrites in order.
type normalizer []rewrite

func newNormalizer(components []*component) (normalizer, error) {
	var n normalizer
	for _, c := range components {
		r, err := newRewrite(c)
		if err != nil {
			return nil, err
		}
		n = append(n, r)
	}
	return n, nil
}

func newRewrite(c *component) (rewrite, error) {
	switch c.Type {
	case "NFC":
		return form{composed: true}.rewrite, nil
	case "NFD":
		return form{}.rewrite, nil
	case "NFKC":
		return form{composed: true, compatibility: true}.rewrite, nil
	case "NFKD":
		return form{compatibility: true}.rewrite, nil
	case "Lowercase":
		return lowercase, nil
	case "ByteLevel":
		return toByteLevel, nil
	case "Replace":
		return newReplace(c.Pattern, []byte(c.Content))
	case "Prepend":
		return func(buffer *[]byte, text []byte) []byte {
			*buffer = append(append(*buffer, c.Prepend...), text...)
			return *buffer
		}, nil
	case "Strip":
		return func(_ *[]byte, text []byte) []byte {
			if c.StripLeft {
				text = bytes.TrimLeftFunc(text, unicode.IsSpace)
			}
			if c.StripRight {
				text = bytes.TrimRightFunc(text, unicode.IsSpace)
			}
			return text
		}, nil
	}
	return nil, unsupported("normalizer", c.Type)
}

func (n normalizer) apply(text []byte) []byte {
	for _, r := range n {
		if len(text) > 0 {
			text = r(new([]byte), text)
		}
	}
	return text
}

func withNormalizer(n normalizer, next step) step {
	for i := len(n) - 1; i >= 0; i-- {
		next = &rewriteStep{n[i], next}
	}
	return next
}

type rewriteStep struct {
	rewrite rewrite
	next    step
}

func (s *rewriteStep) run(e *encoding, piece []byte, first bool) {
	held := len(piece) * e.rewriteBytesPerByte
	e.hold(held)
	buffer := e.borrowBuffer()
	piece = s.rewrite(buffer, piece)
	if len(piece) > 0 {
		s.next.run(e, piece, first)
	}
	e.returnBuffer(buffer)
	e.release(held)
}

func newReplace(source patternFile, content []byte) (rewrite, error) {
	if source.String == " " && utf8.RuneCount(content) == 1 {
		return func(buffer *[]byte, text []byte) []byte {
			*buffer = appendMarkingSpaces(*buffer, text, content)
			return *buffer
		}, nil
	}
	p, err := source.compile()
	if err != nil {
		return nil, err
	}
	return func(buffer *[]byte, text []byte) []byte {
		done := 0
		p(text, func(start, end int) {
			*buffer = append(append(*buffer, text[done:start]...), content...)
			done = end
		})
		*buffer = append(*buffer, text[done:]...)
		return *buffer
	}, nil
}

// appendMarkingSpaces appends text with each space replaced by a mark of one character.
func appendMarkingSpaces(dst, text, mark []byte) []byte {
	// Storing four bytes and keeping some avoids a mispredicted branch per word.
	var padded [utf8.UTFMax]byte
	copy(padded[:], mark)
	packedMark := binary.LittleEndian.Uint32(padded[:])
	n := len(dst)
	dst = slices.Grow(dst, len(text)+bytes.Count(text, []byte(" "))*len(mark)+len(padded))
	dst = dst[:cap(dst)]
	for _, b := range text {
		var isSpace int
		if b == ' ' {
			isSpace = 1
		}
		binary.LittleEndian.PutUint32(dst[n:], uint32(b)^(packedMark^' ')&uint32(-isSpace))
		n += 1 + (len(mark)-1)&-isSpace
	}
	return dst[:n]
}

func lowercase(buffer *[]byte, text []byte) []byte {
	for _, r := range string(text) {
		*buffer = utf8.AppendRune(*buffer, unicode.ToLower(r))
		if r == 'İ' { // the only capital that becomes two characters
			*buffer = append(*buffer, "\u0307"...)
		}
	}
	return *buffer
}

func addPrefixSpace(buffer *[]byte, text []byte) []byte {
	if text[0] == ' ' {
		return text
	}
	*buffer = append(append(*buffer, ' '), text...)
	return *buffer
}

// byteLevelRunes gives each byte the visible character that stands for it in a
// byte-level vocabulary.
var byteLevelRunes = func() (spellings [256]rune) {
	spare := rune(256)
	for b := range rune(256) {
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			spellings[b] = spare
			spare++
		} else {
			spellings[b] = b
		}
	}
	return spellings
}()

func toByteLevel(buffer *[]byte, text []byte) []byte {
	spelled := *buffer
	for _, b := range text {
		spelled = utf8.AppendRune(spelled, byteLevelRunes[b])
	}
	*buffer = spelled
	return spelled
}
