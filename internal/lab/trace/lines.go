package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/text"
)

const (
	maxLineBytes = defaults.MaxBodyBytes
	// A small gzip file can hold blank lines without end.
	maxLines = 4 * maxRequests
)

// lineReader yields the lines of a file that are not blank, however it was saved.
type lineReader struct {
	scanner *bufio.Scanner
	// number is that of the last line returned, counting from 1.
	number int
	// unended says that the file stops in the last line returned.
	unended bool

	searched int
	afterCR  bool
}

func newLineReader(file io.Reader) (*lineReader, error) {
	buffered := bufio.NewReaderSize(file, 64<<10)
	file = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" { // a read error comes again
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, damaged(err)
		}
		file = unzipped
	}
	r := &lineReader{scanner: bufio.NewScanner(text.NewReader(file))}
	r.scanner.Buffer(nil, maxLineBytes)
	r.scanner.Split(r.split)
	return r, nil
}

// next returns io.EOF after the last line.
func (r *lineReader) next() (string, error) {
	for r.scanner.Scan() && r.scanner.Err() == nil {
		r.number++
		if r.number > maxLines {
			return "", fmt.Errorf("the file has over %d lines; split it", maxLines)
		}
		if line := bytes.TrimSpace(r.scanner.Bytes()); len(line) > 0 {
			return string(line), nil
		}
	}
	r.number++
	switch err := r.scanner.Err(); {
	case err == nil:
		return "", io.EOF
	case errors.Is(err, bufio.ErrTooLong):
		return "", fmt.Errorf("the line is over %d MiB; put each request on a line of its own", maxLineBytes>>20)
	default:
		return "", damaged(err)
	}
}

func damaged(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) {
		return fmt.Errorf("the gzip data is cut short or damaged (%w); copy the file again", err)
	}
	return err
}

// split takes LF, CRLF and CR, and searches each byte of a long line once.
func (r *lineReader) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	start := 0
	if r.afterCR && len(data) > 0 && data[0] == '\n' {
		start = 1
	}
	from := max(r.searched, start)
	if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
		r.searched, r.afterCR = 0, data[from+i] == '\r'
		return from + i + 1, data[start : from+i], nil
	}
	r.searched = len(data)
	if atEOF && len(data) > 0 {
		r.searched, r.unended = 0, true
		return len(data), data[start:], nil
	}
	return 0, nil, nil
}
