package discovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/warmpath/warmpath/internal/base/text"
)

// maxFileBytes leaves 1 KiB for each worker of the largest fleet.
const maxFileBytes = 8 << 20

// A fileSource reads its file again and again. Change notices and modification
// times both miss cases: swapped symlinks, network mounts, two writes in a tick.
type fileSource struct {
	path     string
	interval time.Duration
	logger   *slog.Logger

	// contents were the last to be read, whether good or bad. Nil means none.
	contents []byte
	// workers is the last good list. Nil means that there has been none.
	workers []Worker
	// problem is the last one logged. Empty means that the file is good.
	problem      string
	warnedUnused bool
}

// NewFile returns a source of the workers that a JSON file lists. A bad file
// is an error, but a missing one is waited for: its writer may start later.
func NewFile(path string, logger *slog.Logger) (Source, error) {
	s := &fileSource{path: path, interval: time.Second, logger: logger}
	switch err := s.load(); {
	case errors.Is(err, fs.ErrNotExist):
		s.problem = err.Error()
		logger.Warn("the discovery file does not exist; waiting for it", "file", path)
	case err != nil:
		return nil, err
	}
	return s, nil
}

func (s *fileSource) Run(ctx context.Context, update func([]Worker)) {
	report := changesOnly(update)
	ticker := time.NewTicker(s.interval)
	defer ticker.Stop()
	for {
		if err := s.load(); err != nil && err.Error() != s.problem {
			s.problem = err.Error()
			s.logger.Warn("the discovery file is unusable, so its last list stays", "workers", len(s.workers), "error", err)
		}
		if s.workers != nil {
			report(s.workers)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// load does nothing while the contents stay the same.
func (s *fileSource) load() error {
	contents, err := readFile(s.path)
	if err != nil {
		s.contents = nil
		return fmt.Errorf("%s: %w", s.path, err)
	}
	if s.contents != nil && bytes.Equal(contents, s.contents) {
		return nil
	}
	s.contents = contents
	list, err := parseManifest(contents)
	if err != nil {
		return fmt.Errorf("%s:%w", s.path, err)
	}
	if s.problem != "" {
		s.logger.Info("the discovery file is usable", "file", s.path, "workers", len(list.workers))
	}
	if list.unusedField != "" && !s.warnedUnused {
		s.warnedUnused = true
		s.logger.Warn(list.unusedField+" has no effect because SGLang workers choose their own transfer engine; remove it", "file", s.path)
	}
	s.workers, s.problem = list.workers, ""
	return nil
}

func readFile(path string) ([]byte, error) {
	contents, err := text.ReadPlainFile(path, maxFileBytes)
	switch {
	case errors.Is(err, text.ErrNotPlain):
		return nil, errors.New("the discovery file is a folder, pipe or device; name a plain file")
	case errors.Is(err, text.SizeError(maxFileBytes)):
		return nil, fmt.Errorf("the discovery file is %w; check that it is the list of workers", err)
	case err != nil:
		return nil, fmt.Errorf("cannot open the discovery file: %w", errors.Unwrap(err))
	}
	return contents, nil
}
