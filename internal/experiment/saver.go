package experiment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
)

// A saver keeps the state folder in step with a manager's book.
type saver struct {
	manager *Manager
	store   *store
	wake    wait.Signal
	// unreadable files are never written or removed. Each has a sentence in readWarnings.
	unreadable   map[string]bool
	readWarnings []string

	// mu is taken before the manager's.
	mu      sync.Mutex
	saved   map[string]savedAt
	failure error
	closed  bool
}

type savedAt struct{ revision, decisions uint64 }

// restore opens the state folder, and puts its experiments in the book.
func (m *Manager) restore() error {
	store, err := openStore(m.options.StateDir)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(store.dir)
	if err != nil {
		store.close()
		return fmt.Errorf("reading the state folder: %w", err)
	}
	s := &saver{manager: m, store: store, wake: wait.NewSignal(), unreadable: make(map[string]bool), saved: make(map[string]savedAt)}
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), fileSuffix)
		if !ok {
			continue
		}
		f, err := store.read(id)
		if err != nil {
			warning := fmt.Sprintf("%s is left as it is and not used: %v; move it away to end this warning", store.path(id), err)
			s.unreadable[id], s.readWarnings = true, append(s.readWarnings, warning)
			m.options.Logger.Error("cannot read a stored experiment", "error", warning)
			continue
		}
		r := m.book.restore(f)
		s.saved[id] = savedAt{r.revision, r.decisions}
		r.resume(time.Now(), f.Router, m.options.Bus == nil)
	}
	m.saver = s
	return nil
}

func (s *saver) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
			s.flush(true)
		}
	}
}

// flush saves the experiments that have a new decision. If counts is set, it also saves those
// whose counts have changed. It returns a warning for as long as saving fails.
func (s *saver) flush(counts bool) (warnings []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.manager.mu.Lock()
	runs := slices.Clone(s.manager.book.runs)
	s.manager.mu.Unlock()
	var errs []error
	for _, r := range runs {
		errs = append(errs, s.save(r, counts))
	}
	for id := range s.saved {
		if !slices.ContainsFunc(runs, func(r *run) bool { return r.ID == id }) {
			errs = append(errs, s.remove(id))
		}
	}
	failure := cmp.Or(errs...)
	if failure != nil && s.failure == nil {
		s.manager.options.Logger.Error("cannot save experiments; they go on, and saving is tried again", "error", errors.Join(errs...))
	}
	if failure != nil || counts {
		s.failure = failure
	}
	if s.failure == nil {
		return nil
	}
	return []string{fmt.Sprintf("Experiments cannot be saved, and a restart would lose their latest state: %v.", s.failure)}
}

func (s *saver) save(r *run, counts bool) error {
	s.manager.mu.Lock()
	saved, now := s.saved[r.ID], savedAt{r.revision, r.decisions}
	if s.unreadable[r.ID] || saved == now || !counts && saved.decisions == now.decisions {
		s.manager.mu.Unlock()
		return nil
	}
	text := r.encode()
	s.manager.mu.Unlock()
	if err := s.store.save(r.ID, text); err != nil {
		return err
	}
	s.saved[r.ID] = now
	return nil
}

func (s *saver) remove(id string) error {
	if err := os.Remove(s.store.path(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(s.saved, id)
	return nil
}

func (s *saver) close() {
	s.flush(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.store.close()
}
