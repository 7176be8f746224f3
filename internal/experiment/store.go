package experiment

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/warmpath/warmpath/internal/base/durable"
)

const (
	fileSuffix = ".json"
	// A file is a few hundred bytes for each period and router.
	maxFileBytes = 256 << 20
)

// A store is a folder with a file for each experiment. One process has it at a time.
type store struct {
	dir  string
	lock *os.File
}

func openStore(stateDir string) (*store, error) {
	s := &store{dir: filepath.Join(stateDir, "experiments")}
	err := s.open()
	switch {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return nil, fmt.Errorf("the state folder %s is in use by another router; give each router its own --state-dir", stateDir)
	case err != nil:
		return nil, fmt.Errorf("the state folder %s cannot be written: %w; give --state-dir a folder that this user may write to", stateDir, err)
	}
	return s, nil
}

func (s *store) open() (err error) {
	if err := os.MkdirAll(s.dir, 0o750); err != nil {
		return err
	}
	// The kernel lets go of the lock however the process ends.
	s.lock, err = os.OpenFile(filepath.Join(s.dir, "lock"), os.O_RDWR|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	err = syscall.Flock(int(s.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		// This tries the folder, and clears away what a crash left half written.
		err = errors.Join(durable.Write(s.draftPath(), []byte("\n")), durable.SyncDir(filepath.Dir(s.dir)))
	}
	if err == nil {
		err = os.Remove(s.draftPath())
	}
	if err != nil {
		s.close()
	}
	return err
}

func (s *store) close() { s.lock.Close() }

func (s *store) path(id string) string { return filepath.Join(s.dir, id+fileSuffix) }
func (s *store) draftPath() string     { return filepath.Join(s.dir, "draft.tmp") }

func (s *store) read(id string) (*file, error) {
	if info, err := os.Stat(s.path(id)); err == nil && (!info.Mode().IsRegular() || info.Size() > maxFileBytes) {
		return nil, fmt.Errorf("it is not a plain file of at most %d MiB", maxFileBytes>>20)
	}
	text, err := os.ReadFile(s.path(id))
	if err != nil {
		return nil, err
	}
	f, err := decodeFile(text)
	if err == nil && f.Experiment.ID != id {
		return nil, fmt.Errorf("it holds experiment %s, and so must be named %[1]s%s", f.Experiment.ID, fileSuffix)
	}
	return f, err
}

func (s *store) save(id string, text []byte) error {
	return durable.Replace(s.path(id), s.draftPath(), text)
}
