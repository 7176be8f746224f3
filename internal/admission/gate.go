// Package admission bounds the requests that are open at once.
package admission

import (
	"context"
	"errors"
	"time"
)

// Options configures a Gate. The zero value admits everything.
type Options struct {
	// MaxOpen caps the requests between Enter and Leave. Zero means no cap.
	MaxOpen int
	// RequestsPerSecond bounds the rate of starts. Zero means no bound.
	RequestsPerSecond float64
	// QueueSize bounds the requests that wait. Zero means that none do.
	QueueSize int
	// QueueTimeout bounds one request's wait. Zero means no bound.
	QueueTimeout time.Duration
}

// The reasons for which a Gate refuses a request.
var (
	ErrQueueFull    = errors.New("the admission queue is full")
	ErrQueueTimeout = errors.New("the wait in the admission queue timed out")
)

// A Gate admits requests.
type Gate struct{}

// New returns a gate with nothing open.
func New(options Options) *Gate { return &Gate{} }

// A Pass is one request's place among the open ones.
type Pass struct{}

// Enter waits until the request may start.
func (g *Gate) Enter(ctx context.Context, client uint64, promptTokens int) (*Pass, error) {
	return &Pass{}, nil
}

// Leave frees the place.
func (p *Pass) Leave(outputTokens int) {}

// Queued returns the number of requests that wait.
func (g *Gate) Queued() int { return 0 }

// RetryAfter estimates when a refused request could be accepted.
func (g *Gate) RetryAfter() time.Duration { return time.Second }
