package encoding

import (
	"context"
	"os"
	"time"

	"github.com/warmpath/warmpath/internal/prompt/hub"
)

const (
	// StartupTimeout bounds the wait for tokenizers, from the first worker's answer.
	StartupTimeout = 5 * time.Second
	// An earlier download is used only once the hub has said that it is current, which may hang.
	hubTimeout = time.Second
)

// Awaited reports whether a router that is starting should still wait for this tokenizer.
func (l *Loader) Awaited(now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return now.Before(l.awaitedUntil)
}

// awaitFor says how much longer the load of an encoding is worth waiting for.
func (l *Loader) awaitFor(loading Encoding, timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if loading == l.wanted {
		l.awaitedUntil = time.Now().Add(timeout)
	}
}

// find returns the tokenizer's folder. Nobody waits for it while it is being downloaded.
func (l *Loader) find(ctx context.Context, wanted Encoding) (string, error) {
	if isOnDisk(ctx, wanted) {
		l.awaitFor(wanted, hubTimeout)
	} else {
		l.awaitFor(wanted, 0)
	}
	dir, err := hub.Find(ctx, wanted.Tokenizer, hub.Options{Revision: wanted.Revision})
	if err == nil {
		l.awaitFor(wanted, StartupTimeout)
	}
	return dir, err
}

func isOnDisk(ctx context.Context, wanted Encoding) bool {
	offline := func(name string) string {
		if name == "HF_HUB_OFFLINE" {
			return "1"
		}
		return os.Getenv(name)
	}
	_, err := hub.Find(ctx, wanted.Tokenizer, hub.Options{Revision: wanted.Revision, Getenv: offline})
	return err == nil
}
