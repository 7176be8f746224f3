// Package records reads a file as a stream of records, however it was saved: its
// lines or, if it is JSON that is not laid out by the line, its objects. The
// file may be gzipped, and UTF-8 or UTF-16. What a record means is the caller's to say.
package records

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/text"
)

const (
	// MaxBytes bounds a record, which may hold a request's body.
	MaxBytes = defaults.MaxBodyBytes
	// A small gzip file can hold blank lines without end.
	maxBlankLines = 1 << 20
	bufferBytes   = 64 << 10
)

// spreadOverLines matches the start of an array of objects, or of an object that is laid out for reading.
var spreadOverLines = regexp.MustCompile(`^\s*(\[\s*[{\]]|\{[ \t]*[\r\n])`)

// A Reader holds one record in memory at a time.
type Reader struct {
	// Number is that of the line or object last returned or failed on, counting from 1.
	Number int
	// Unended says that the file stops in the last line returned.
	Unended bool

	lines *bufio.Scanner
	// In place of lines:
	values  *jsontext.Decoder
	limited *io.LimitedReader
}

// NewReader reads no further than the first line's start, so it suits a terminal.
func NewReader(file io.Reader) (*Reader, error) {
	raw := bufio.NewReaderSize(file, bufferBytes)
	file = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" { // a read error comes again
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return nil, damaged(err)
		}
		file = unzipped
	}
	decoded := bufio.NewReaderSize(text.NewReader(file), bufferBytes)

	r := new(Reader)
	if spreadOverLines.Match(opening(decoded)) {
		r.limited = &io.LimitedReader{R: decoded}
		r.values = jsontext.NewDecoder(r.limited, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		return r, nil
	}
	r.lines = bufio.NewScanner(decoded)
	r.lines.Buffer(make([]byte, bufferBytes), MaxBytes)
	split := text.SplitAtLineEnds()
	r.lines.Split(func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		advance, line, err = split(data, atEOF)
		r.Unended = advance > 0 && data[advance-1] != '\n' && data[advance-1] != '\r'
		return advance, line, err
	})
	return r, nil
}

// opening peeks as far as the second byte that is not white space.
func opening(r *bufio.Reader) (start []byte) {
	for seen := 0; seen < 2; {
		longer, err := r.Peek(len(start) + 1)
		if start = longer; err != nil { // a read error comes again
			break
		}
		if start[len(start)-1] > ' ' {
			seen++
		}
	}
	return start
}

// ByLine reports whether the records are lines.
func (r *Reader) ByLine() bool { return r.lines != nil }

// Next returns a record that is not blank, or io.EOF. Its bytes are overwritten by the next call.
func (r *Reader) Next() ([]byte, error) {
	if r.ByLine() {
		return r.nextLine()
	}
	return r.nextValue()
}

func (r *Reader) nextLine() ([]byte, error) {
	for range maxBlankLines {
		r.Number++
		switch scanned := r.lines.Scan(); {
		case errors.Is(r.lines.Err(), bufio.ErrTooLong):
			return nil, fmt.Errorf("over %d MiB; put each request on a line of its own", MaxBytes>>20)
		case r.lines.Err() != nil:
			return nil, damaged(r.lines.Err())
		case !scanned:
			return nil, io.EOF
		}
		if line := bytes.TrimSpace(r.lines.Bytes()); len(line) > 0 {
			return line, nil
		}
	}
	return nil, errors.New("over a million blank lines in a row; remove them")
}

func (r *Reader) nextValue() (value []byte, err error) {
	r.Number++
	r.limited.N = MaxBytes
	for err == nil && value == nil {
		if kind := r.values.PeekKind(); kind == ']' || kind == '[' && r.values.StackDepth() == 0 {
			_, err = r.values.ReadToken()
		} else {
			value, err = r.values.ReadValue()
		}
	}
	if err != nil && r.limited.N == 0 {
		return nil, fmt.Errorf("over %d MiB; leave it out", MaxBytes>>20)
	}
	if _, malformed := errors.AsType[*jsontext.SyntacticError](err); malformed {
		return nil, fmt.Errorf("the JSON is broken or cut short after byte %d; mend it, or put one object on each line", r.values.InputOffset())
	}
	return value, damaged(err)
}

func damaged(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) {
		return fmt.Errorf("the gzip data is cut short or damaged (%w); copy the file again", err)
	}
	return err
}
