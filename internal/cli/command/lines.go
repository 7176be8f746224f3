package command

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/text"
)

// MaxLineBytes bounds a line, which holds one body.
const MaxLineBytes = defaults.MaxBodyBytes

// ForEachLine visits the lines that are not blank, and stops at the first error.
func ForEachLine(ctx context.Context, input io.Reader, visit func(line []byte) error) error {
	// A read from a terminal cannot be interrupted, so a goroutine does it, and is abandoned when ctx ends.
	reader, writer := io.Pipe()
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.Copy(writer, text.NewReader(input))
		writer.CloseWithError(err)
	}()

	lines := bufio.NewScanner(reader)
	lines.Buffer(nil, MaxLineBytes)
	lines.Split(SplitAtLineEnds())
	number := 1
	for ; lines.Scan() && lines.Err() == nil; number++ {
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			if err := visit(line); err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: over %d MiB; put each body on a line of its own", number, MaxLineBytes>>20)
	}
	return lines.Err()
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
