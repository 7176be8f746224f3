package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// The bounds of a Backoff's pauses.
const (
	MinBackoff = 50 * time.Millisecond
	MaxBackoff = 2 * time.Second
)

// A Backoff spaces out attempts to connect. The zero value is ready.
type Backoff struct{ pause time.Duration }

// Sleep pauses about twice as long as the last time, with jitter.
func (b *Backoff) Sleep(ctx context.Context) error {
	b.pause = min(max(2*b.pause, MinBackoff), MaxBackoff)
	return Sleep(ctx, b.pause/2+rand.N(b.pause/2))
}

// Reset makes the next pause the shortest.
func (b *Backoff) Reset() { b.pause = 0 }
