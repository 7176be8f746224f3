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
	split := text.SplitAtLineEnds()
	r.scanner.Split(func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		advance, line, err = split(data, atEOF)
		r.unended = advance > 0 && data[advance-1] != '\n' && data[advance-1] != '\r'
		return advance, line, err
	})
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
