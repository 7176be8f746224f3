// Package text turns the bytes of a file, as people save it, into UTF-8 and lines, and makes any text safe to print.
package text

import (
	"bufio"
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decoder drops a byte order mark and decodes the UTF-16 that one announces. Other bytes pass unchanged.
func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// NewReader decodes r as it is read.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }

// Decode decodes all of data.
func Decode(data []byte) []byte {
	decoded, _, _ := transform.Bytes(decoder(), data) // what cannot be decoded is replaced
	return decoded
}

// SplitAtLineEnds takes LF, CRLF and CR. Unlike bufio.ScanLines, it does not
// search a long line again after each read.
func SplitAtLineEnds() bufio.SplitFunc {
	searched, afterCR := 0, false
	return func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		searched = max(searched, start)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end := searched + i
			searched, afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		}
		searched = len(data)
		if atEOF && len(data) > 0 {
			searched = 0
			return len(data), data[start:], nil
		}
		return 0, nil, nil
	}
}
