package experiment

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
)

// A saver keeps the state folder in step with a manager's book.
type saver struct {
	manager *Manager
	store   *store
	wake    wait.Signal
	// unreadable files are never written or removed.
	unreadable map[string]error

	// mu is taken before the manager's.
	mu      sync.Mutex
	saved   map[string]savedAt
	failure error
	closed  bool
}

type savedAt struct{ revision, decisions uint64 }

// newSaver puts the stored experiments in the manager's book.
func newSaver(m *Manager) (*saver, error) {
	store, err := openStore(m.options.StateDir)
	if err != nil {
		return nil, err
	}
	files, unreadable, err := store.load()
	if err != nil {
		store.close()
		return nil, err
	}
	s := &saver{manager: m, store: store, wake: wait.NewSignal(), unreadable: unreadable, saved: make(map[string]savedAt)}
	for _, f := range files {
		r := m.book.restore(f)
		s.saved[r.ID] = savedAt{r.revision, r.decisions}
		r.resume(time.Now(), f.Router, m.options.Bus == nil)
	}
	for _, warning := range s.warnings() {
		m.options.Logger.Error("cannot read a stored experiment", "error", warning)
	}
	return s, nil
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

// flush saves the experiments that have a new decision. If counts is set, it also saves those whose counts have changed.
func (s *saver) flush(counts bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	changed, gone := s.changes(counts)
	var errs []error
	for _, c := range changed {
		if err := s.store.save(c.id, c.text); err != nil {
			errs = append(errs, err)
		} else {
			s.saved[c.id] = c.at
		}
	}
	for id := range gone {
		if err := s.store.remove(id); err != nil {
			errs = append(errs, err)
		} else {
			delete(s.saved, id)
		}
	}
	if len(errs) > 0 && s.failure == nil {
		s.manager.options.Logger.Error("cannot save experiments; they go on, and saving is tried again", "error", errors.Join(errs...))
	}
	if len(errs) > 0 {
		s.failure = errs[0]
	} else if counts {
		s.failure = nil
	}
}

type change struct {
	id   string
	text []byte
	at   savedAt
}

func (s *saver) changes(counts bool) (changed []change, gone map[string]savedAt) {
	gone = maps.Clone(s.saved)
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	for _, r := range s.manager.book.runs {
		delete(gone, r.ID)
		saved := s.saved[r.ID]
		if s.unreadable[r.ID] == nil && (saved.decisions != r.decisions || counts && saved.revision != r.revision) {
			changed = append(changed, change{r.ID, r.encode(), savedAt{r.revision, r.decisions}})
		}
	}
	return changed, gone
}

func (s *saver) close() {
	s.flush(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.store.close()
}

// warnings has a sentence for each file that cannot be read, and for a failure to write.
func (s *saver) warnings() (warnings []string) {
	for _, id := range slices.Sorted(maps.Keys(s.unreadable)) {
		warnings = append(warnings, s.unreadable[id].Error())
	}
	return append(warnings, s.writeWarnings()...)
}

func (s *saver) writeWarnings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		return nil
	}
	return []string{fmt.Sprintf("Experiments cannot be saved, and a restart would lose their latest state: %v.", s.failure)}
}
