package diagnose

import (
	"bytes"
	"context"
	"io"

	"github.com/warmpath/warmpath/internal/cli/command"
)

// forEachBody also takes lines that were cut out of an array, and so end in commas.
func forEachBody(ctx context.Context, input io.Reader, visit func(place string, body []byte)) error {
	return command.ForEachBody(ctx, input, func(place string, body []byte) error {
		visit(place, bytes.TrimSuffix(body, []byte(",")))
		return nil
	})
}
