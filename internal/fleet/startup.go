package fleet

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/prompt/hub"
)

const (
	// startupPatience bounds the wait for tokenizers, from the first worker's answer.
	startupPatience = 5 * time.Second
	// An earlier download is used only once the hub has said that it is current, which may hang.
	hubPatience = time.Second
)

// A startup is the time in which readiness waits for tokenizers, because a
// prompt that is indexed as bytes loses its match when one has loaded.
type startup struct {
	deadline time.Time
	over     atomic.Bool
}

// AwaitsTokenizer reports whether a router that is otherwise ready should not
// say so yet. Once it has returned false it always does, so that no later
// model or tokenizer takes the router out of service.
func (c *Catalog) AwaitsTokenizer(now time.Time) bool {
	if c.startup == nil || c.startup.over.Load() {
		return false
	}
	if now.Before(c.startup.deadline) && slices.ContainsFunc(c.Models, func(model Model) bool { return model.loader.awaited(now) }) {
		return true
	}
	c.startup.over.Store(true)
	return false
}

// inheritStartup begins the start-up with the first catalog in which a worker has answered.
func (c *Catalog) inheritStartup(earlier *Catalog) {
	if earlier != nil {
		c.startup = earlier.startup
	}
	if c.startup == nil && len(c.joined) > 0 {
		c.startup = &startup{deadline: time.Now().Add(startupPatience)}
	}
}

func (l *loader) awaited(now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return now.Before(l.awaitedUntil)
}

// awaitFor says how much longer the load of an encoding is worth waiting for.
func (l *loader) awaitFor(loading Encoding, patience time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if loading == l.wanted {
		l.awaitedUntil = time.Now().Add(patience)
	}
}

// find returns the tokenizer's folder. Nobody waits for it while it is being downloaded.
func (l *loader) find(ctx context.Context, wanted Encoding) (string, error) {
	if isOnDisk(ctx, wanted) {
		l.awaitFor(wanted, hubPatience)
	} else {
		l.awaitFor(wanted, 0)
	}
	dir, err := hub.Find(ctx, wanted.Tokenizer, hub.Options{Revision: wanted.Revision})
	if err == nil {
		l.awaitFor(wanted, startupPatience)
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
