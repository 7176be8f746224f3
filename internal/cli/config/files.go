package config

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// A system's whole bundle of authorities is about 200 KB, and so is a list of
// 5,000 workers.
const maxFileBytes = 16 << 20

func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	contents, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err == nil && len(contents) > maxFileBytes {
		return nil, errors.New("over 16 MiB")
	}
	return contents, err
}

func checkFile(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("not a plain file")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

func (s *settings) fileError(flag, path string, cause error, want string) error {
	if pathError, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = pathError.Err
	}
	return flags.Usagef("%s: %s: %w; give %s", s.flags.Origin(flag), flags.Quote(path), cause, want)
}
