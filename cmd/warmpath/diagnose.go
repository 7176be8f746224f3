package main

import (
"context"
"errors"
"io"
)

func runDiagnose(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error { return errors.ErrUnsupported }
