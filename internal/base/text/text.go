// Package text turns the bytes of a file, as people save it, into UTF-8.
package text

import (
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
