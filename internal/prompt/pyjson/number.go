package pyjson

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
)

// Float returns a number's value, and 0 for any other kind.
func (v Value) Float() float64 {
	if v.Kind != Number {
		return 0
	}
	// The parser has checked the spelling. Out of range is an infinity.
	f, _ := strconv.ParseFloat(v.Text, 64)
	return f
}

// AppendUint32s appends the elements of an array of token ids.
func AppendUint32s(dst []uint32, text string) ([]uint32, error) {
	err := walk(text, '[', ']', func(start int) (int, error) {
		n, i := uint64(0), start
		for ; at(text, i)-'0' <= 9 && n <= math.MaxUint32; i++ {
			n = n*10 + uint64(text[i]-'0')
		}
		if next := at(text, i); i == start || n > math.MaxUint32 || text[start] == '0' && i > start+1 || next == '.' || next|0x20 == 'e' {
			end, err := valueEnd(text, start)
			return 0, cmp.Or(err, fmt.Errorf("%.20s is not a token id", text[start:max(start, end)]))
		}
		dst = append(dst, uint32(n))
		return i, nil
	})
	return dst, err
}

// numberEnd returns the end of the number that starts at text[start], or -1.
func numberEnd(text string, start int) int {
	i := start
	if at(text, i) == '-' {
		i++
	}
	if at(text, i) == '0' {
		i++
	} else {
		i = digitsEnd(text, i)
	}
	if at(text, i) == '.' {
		i = digitsEnd(text, i+1)
	}
	if at(text, i)|0x20 != 'e' {
		return i
	}
	if sign := at(text, i+1); sign == '+' || sign == '-' {
		i++
	}
	return digitsEnd(text, i+1)
}

// digitsEnd returns -1 if there is no digit.
func digitsEnd(text string, start int) int {
	i := start
	for at(text, i)-'0' <= 9 {
		i++
	}
	if i == start {
		return -1
	}
	return i
}
