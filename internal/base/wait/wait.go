// Package wait holds the ways in which goroutines here wait for time and for one another.
package wait

import (
	"context"
	"time"
)

// Sleep returns after the duration, or with the cause of ctx's end.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}

// A Signal wakes the one goroutine that receives from it. Signals that it has not yet received count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
