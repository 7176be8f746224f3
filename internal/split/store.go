package split

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/warmpath/warmpath/internal/base/durable"
	"github.com/warmpath/warmpath/internal/base/text"
)

const maxFileBytes = 1 << 20

// A store keeps the decision in the state folder, which the experiments' store makes and locks.
type store struct {
	// dir is empty if there is none.
	dir    string
	logger *slog.Logger

	mu    sync.Mutex
	saved decision
	// trouble is why the file is not the decision.
	trouble error
}

func (s *store) path() string { return filepath.Join(s.dir, "split.json") }

func (s *store) read() decision {
	if s.dir == "" {
		return decision{}
	}
	data, err := text.ReadPlainFile(s.path(), maxFileBytes)
	if err == nil {
		s.saved, err = decodeDecision(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.trouble = fmt.Errorf("%s is not used: %w; set the split again, which replaces the file", s.path(), err)
		s.logger.Error("cannot read the stored split", "error", s.trouble)
	}
	return s.saved
}

func (s *store) save(d decision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dir == "" || !d.isAfter(s.saved) {
		return
	}
	err := durable.Replace(s.path(), s.path()+".tmp", d.encode())
	if err == nil {
		s.saved, s.trouble = d, nil
		return
	}
	if s.trouble == nil {
		s.logger.Error("cannot save the split; it is in force, and saving is tried again", "error", err)
	}
	s.trouble = fmt.Errorf("the split cannot be saved, so a restart would lose it: %w", err)
}

func (s *store) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}
