package serve

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/cli/command"
)

// fileWait is how long a log's file gets to open or close. A disk that hangs,
// or a named pipe without a reader, can take for ever.
const fileWait = time.Second

var errStillOpening = errors.New("it has not opened yet, and will be used once it has")

// logFile appends to a path whose file may be moved away for rotation. Only
// Write can block for long, and it holds no lock meanwhile.
type logFile struct {
	path    string
	file    atomic.Pointer[os.File]
	opening atomic.Bool
	// tried is closed when the first attempt to open the file has ended.
	tried     chan struct{}
	triedOnce sync.Once
}

func newLogFile(path string) *logFile { return &logFile{path: path, tried: make(chan struct{})} }

func (f *logFile) Write(lines []byte) (written int, err error) {
	<-f.tried
	for {
		file := f.file.Load()
		count, err := file.Write(lines[written:])
		written += count
		rotated := errors.Is(err, os.ErrClosed) && f.file.Load() != file
		if !rotated {
			return written, err
		}
	}
}

// reopen keeps the old file until it has a new one.
func (f *logFile) reopen() error {
	if f.opening.CompareAndSwap(false, true) {
		var err error
		if command.FinishesWithin(fileWait, func() { err = f.open() }) {
			return err
		}
	}
	return fmt.Errorf("%s: %w", f.path, errStillOpening)
}

func (f *logFile) open() error {
	defer f.opening.Store(false)
	defer f.triedOnce.Do(func() { close(f.tried) })
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err == nil {
		f.file.Swap(file).Close()
	}
	return err
}

func (f *logFile) close() {
	command.FinishesWithin(fileWait, func() { f.file.Load().Close() })
}
