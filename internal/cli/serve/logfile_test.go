package serve

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestRotationLosesNoLine(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "rotated")
	file := newLogFile(path)
	defer file.close()
	const lines = 20000
	written := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < lines && err == nil; i++ {
			_, err = io.WriteString(file, "\n")
		}
		written <- err
	}()
	for len(written) == 0 {
		if err := file.reopen(); err != nil && !errors.Is(err, errStillOpening) {
			t.Fatal(err)
		}
	}
	if err := <-written; err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(path); err != nil || len(got) != lines {
		t.Errorf("%d of %d lines were written: %v", len(got), lines, err)
	}
}
