package fleet

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/fleet/encoding"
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
	if now.Before(c.startup.deadline) && slices.ContainsFunc(c.Models, func(model Model) bool {
		return model.anyEncoding(func(l *encoding.Loader) bool { return l.Awaited(now) })
	}) {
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
		c.startup = &startup{deadline: time.Now().Add(encoding.StartupTimeout)}
	}
}
