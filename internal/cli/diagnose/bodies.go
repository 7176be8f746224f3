package diagnose

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/cli/command"
)

// spreadOverLines matches the start of an array of objects, or of an object that is laid out for reading.
var spreadOverLines = regexp.MustCompile(`^\s*(\[\s*[{\]]|\{[ \t]*[\r\n])`)

// forEachBody visits the lines that are not blank or, if the input is not JSON
// lines, its objects and the elements of its arrays. A byte order mark selects
// UTF-8 or UTF-16. A body is valid during the visit.
func forEachBody(ctx context.Context, input io.Reader, visit func(place string, body []byte)) error {
	// A read from a terminal cannot be interrupted, so it is left behind.
	reader, writer := io.Pipe()
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
	go func() {
		writer.CloseWithError(copyAsUTF8(writer, input))
	}()
	decoded := bufio.NewReader(reader)
	if start, _ := decoded.Peek(decoded.Size()); spreadOverLines.Match(start) { // a read error comes again
		return forEachValue(decoded, visit)
	}

	lines := bufio.NewScanner(decoded)
	lines.Buffer(nil, command.MaxLineBytes)
	lines.Split(text.SplitAtLineEnds())
	number := 1
	for ; lines.Scan() && lines.Err() == nil; number++ {
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			visit(fmt.Sprint("line ", number), bytes.TrimSuffix(line, []byte(",")))
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: over %d MiB; put each body on a line of its own", number, command.MaxLineBytes>>20)
	}
	return lines.Err()
}

// copyAsUTF8 also unpacks gzip, as rotated logs are.
func copyAsUTF8(to io.Writer, from io.Reader) (err error) {
	buffered := bufio.NewReader(from)
	from = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" { // a read error comes again
		from, err = gzip.NewReader(buffered)
		if err != nil {
			return fmt.Errorf("unpacking it: %w", err)
		}
	}
	_, err = io.Copy(to, text.NewReader(from))
	return err
}

// forEachValue stops at the first error, since nothing shows where the next value starts.
func forEachValue(input io.Reader, visit func(place string, body []byte)) error {
	limited := &io.LimitedReader{R: input, N: command.MaxLineBytes}
	decoder := jsontext.NewDecoder(limited, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for number := 1; ; limited.N = command.MaxLineBytes {
		var err error
		if kind := decoder.PeekKind(); kind == ']' || kind == '[' && decoder.StackDepth() == 0 {
			_, err = decoder.ReadToken()
		} else {
			var body jsontext.Value
			body, err = decoder.ReadValue()
			if err == nil {
				visit(fmt.Sprint("body ", number), body)
				number++
			}
		}
		_, malformed := errors.AsType[*jsontext.SyntacticError](err)
		switch {
		case limited.N == 0:
			return fmt.Errorf("body %d: over %d MiB; leave it out", number, command.MaxLineBytes>>20)
		case malformed:
			return fmt.Errorf("body %d: the JSON is broken or cut short after byte %d; mend it, or put one body on each line", number, decoder.InputOffset())
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}
