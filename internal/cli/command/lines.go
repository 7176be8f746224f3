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
	lines.Split(text.SplitAtLineEnds())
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
