package command

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/warmpath/warmpath/internal/base/records"
)

// ForEachBody visits the lines that are not blank or, if the input is JSON that
// is laid out otherwise, its objects. It stops at the first error, and adds the
// place to it. A body is valid during the visit.
func ForEachBody(ctx context.Context, input io.Reader, visit func(place string, body []byte) error) error {
	// A read from a terminal cannot be interrupted, so a goroutine does it, and is abandoned when ctx ends.
	reader, writer := io.Pipe()
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.Copy(writer, input)
		writer.CloseWithError(err)
	}()

	in, err := records.NewReader(reader)
	if err != nil {
		return err
	}
	unit := "body "
	if in.ByLine() {
		unit = "line "
	}
	for {
		body, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		place := fmt.Sprint(unit, in.Number)
		if err == nil {
			err = visit(place, body)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
	}
}
