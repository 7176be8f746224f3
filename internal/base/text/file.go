package text

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// ErrNotPlain says that a path names a folder, a pipe or a device.
var ErrNotPlain = errors.New("not a plain file")

// A SizeError is the limit, in bytes, that a file is over.
type SizeError int64

func (e SizeError) Error() string { return fmt.Sprintf("over %d MiB", int64(e)>>20) }

// ReadFile decodes a file or a pipe of at most maxBytes.
func ReadFile(path string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > maxBytes {
		return nil, SizeError(maxBytes)
	}
	return Decode(data), nil
}

// ReadPlainFile is ReadFile, but refuses a pipe, which could block for ever and cannot be read twice.
func ReadPlainFile(path string, maxBytes int64) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, ErrNotPlain
	}
	return ReadFile(path, maxBytes)
}
