package workertest

import "context"

// A Gate holds calls back until it is opened. Make one with make; a nil Gate
// never opens.
type Gate chan struct{}

// Open lets everything through from now on. It may be called once.
func (g Gate) Open() { close(g) }

// Wait reports whether the gate opened before ctx ended.
func (g Gate) Wait(ctx context.Context) bool {
	select {
	case <-g:
		return true
	case <-ctx.Done():
		return false
	}
}
