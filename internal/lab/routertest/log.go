package routertest

import (
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/warmpath/warmpath/router"
)

// LogIsBusy reports whether a router has lines that it has yet to write. Only package router's
// own tests can see that, and set it. Without it, a test must wait for the line that it wants.
var LogIsBusy = func(*router.Router) bool { return false }

// DebugLogger writes lines of every level, as text.
func DebugLogger(output io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(output, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// LogBuffer keeps a router's log. It is safe for concurrent use.
type LogBuffer struct {
	mu   sync.Mutex
	text strings.Builder
	// busy, if set, says that lines are on their way here.
	busy func() bool
}

// settle waits for the lines that have been logged so far.
func (b *LogBuffer) settle() {
	for b.busy != nil && b.busy() {
		time.Sleep(100 * time.Microsecond)
	}
}

func (b *LogBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *LogBuffer) String() string {
	b.settle()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Reset forgets the lines so far.
func (b *LogBuffer) Reset() {
	b.settle()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text.Reset()
}
