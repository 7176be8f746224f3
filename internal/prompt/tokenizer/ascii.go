package tokenizer

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// These loops test eight bytes at a time. Most words end within one test, which
// spares the mispredicted branch that a loop over bytes takes at every word's end.

const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
	caseBits = 0x2020202020202020
)

// between sets the high bit of each byte of x that is from low to high, both ASCII.
func between(x, low, high uint64) uint64 {
	ascii := x &^ highBits
	return (ascii + (0x80-low)*lowBits) &^ (ascii + (0x7f-high)*lowBits) &^ x & highBits
}

// skipASCII returns the position of the first byte from i that is not ASCII.
func skipASCII(text []byte, i int) int {
	for ; i+8 <= len(text); i += 8 {
		if stops := binary.LittleEndian.Uint64(text[i:]) & highBits; stops != 0 {
			return i + bits.TrailingZeros64(stops)/8
		}
	}
	for i < len(text) && text[i] < utf8.RuneSelf {
		i++
	}
	return i
}

// skipLetters is skipWith, for a want that includes lower and no ASCII but letters.
func skipLetters(text []byte, i int, want traits) int {
	var fold uint64
	if want&upper != 0 {
		fold = caseBits
	}
	for ; i+8 <= len(text); i += 8 {
		x := binary.LittleEndian.Uint64(text[i:])
		if stops := between(x|fold, 'a', 'z') ^ highBits; stops != 0 {
			i += bits.TrailingZeros64(stops) / 8
			if text[i] < utf8.RuneSelf {
				return i
			}
			break
		}
	}
	return skipWith(text, i, want)
}

// skipToDigit is skipWithout, for a stop that includes no ASCII but digits.
func skipToDigit(text []byte, i int, stop traits) int {
	for i < len(text) {
		for ; i+8 <= len(text); i += 8 {
			x := binary.LittleEndian.Uint64(text[i:])
			if stops := between(x, '0', '9') | x&highBits; stops != 0 {
				i += bits.TrailingZeros64(stops) / 8
				break
			}
		}
		if i == len(text) {
			break
		}
		t, size := traitsAt(text, i)
		if t&stop != 0 {
			break
		}
		i += size
	}
	return i
}
