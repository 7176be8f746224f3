// Package admission bounds the requests that are open at once, and the rate at
// which they start. Others wait in a bounded queue that is fair between clients
// by tokens. Who counts as a client is the caller's choice.
//
// The decisions are a state machine with no lock or clock. A Gate adds both, and
// is safe for concurrent use.
package admission

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Options configures a Gate. The zero value admits everything.
type Options struct {
	// MaxOpen caps the requests between Enter and Leave. Zero means no cap.
	MaxOpen int
	// RequestsPerSecond bounds the rate of starts. After a lull, a second's worth
	// may start at once. Zero means no bound.
	RequestsPerSecond float64
	// QueueSize bounds the requests that wait. Zero means that none do.
	QueueSize int
	// QueueTimeout bounds one request's wait. Zero means no bound.
	QueueTimeout time.Duration
}

// The reasons for which a Gate refuses a request.
var (
	// ErrQueueFull may also end a wait, to make room for a client that has less of the queue.
	ErrQueueFull    = errors.New("the admission queue is full")
	ErrQueueTimeout = errors.New("the wait in the admission queue timed out")
)

// A Gate admits requests. It needs no closing: with nobody waiting, it has no
// goroutine and no timer running.
type Gate struct {
	options Options

	mu    sync.Mutex
	queue *queue
	// alarm rings when the rate lets a waiting request start.
	alarm *time.Timer
}

// New returns a gate with nothing open.
func New(options Options) *Gate {
	return &Gate{options: options, queue: newQueue(options)}
}

// A Pass is one request's place among the open ones.
type Pass struct {
	gate    *Gate // nil if nothing is bounded
	request request
}

// unbounded is every request's pass through a gate that bounds nothing.
var unbounded = &Pass{}

// Enter waits until a request may start, and returns its pass, which must be
// given back with Leave. Otherwise it returns [ErrQueueFull], [ErrQueueTimeout]
// or the cause of ctx's end.
func (g *Gate) Enter(ctx context.Context, client uint64, promptTokens int) (*Pass, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if g.options.MaxOpen <= 0 && g.options.RequestsPerSecond <= 0 {
		return unbounded, nil
	}
	pass := &Pass{gate: g, request: request{clientID: client, promptTokens: promptTokens}}
	r := &pass.request
	var decided state
	g.update(func(now time.Time) {
		if displaced := g.queue.arrive(now, r); displaced != nil {
			close(displaced.decided)
		}
		if decided = r.state; decided == waiting {
			r.decided = make(chan struct{})
		}
	})
	switch decided {
	case open:
		return pass, nil
	case waiting:
		return g.wait(ctx, pass)
	default:
		return nil, ErrQueueFull
	}
}

// IsFull reports whether Enter would now give this client [ErrQueueFull] at once.
func (g *Gate) IsFull(client uint64) (full bool) {
	g.update(func(now time.Time) { full = g.queue.refuses(now, client) })
	return full
}

func (g *Gate) wait(ctx context.Context, pass *Pass) (*Pass, error) {
	var timeout <-chan time.Time
	if g.options.QueueTimeout > 0 {
		timer := time.NewTimer(g.options.QueueTimeout)
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-pass.request.decided:
	case <-timeout:
	case <-ctx.Done():
	}

	// Several of those can happen at once, so the request's state decides.
	var decided state
	g.update(func(time.Time) {
		decided = pass.request.state
		g.queue.withdraw(&pass.request)
	})
	switch {
	case ctx.Err() != nil:
		pass.Leave(0)
		return nil, context.Cause(ctx)
	case decided == open:
		return pass, nil
	case decided == waiting:
		return nil, ErrQueueTimeout
	default:
		return nil, ErrQueueFull
	}
}

// Leave frees the place, and counts the answer against the client. It does
// nothing on a nil pass, or after the first call.
func (p *Pass) Leave(outputTokens int) {
	if p == nil || p.gate == nil {
		return
	}
	p.gate.update(func(now time.Time) { p.gate.queue.leave(now, &p.request, outputTokens) })
}

// Queued returns the number of requests that wait.
func (g *Gate) Queued() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.queue.waiting
}

// RetryAfter estimates how long the queue will take to clear, in whole seconds
// from 1 to 60. OpenAI's clients ignore a longer time.
func (g *Gate) RetryAfter() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.queue.retryAfter()
}

// update applies one event under the lock, and starts the requests that can start.
func (g *Gate) update(event func(now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	g.startWaiting(now) // the alarm may be late, and the queue less full than it looks
	event(now)
	g.startWaiting(now)

	switch at, due := g.queue.nextStart(); {
	case due && g.alarm == nil:
		g.alarm = time.AfterFunc(at.Sub(now), func() { g.update(func(time.Time) {}) })
	case due:
		g.alarm.Reset(at.Sub(now))
	case g.alarm != nil:
		g.alarm.Stop()
	}
}

func (g *Gate) startWaiting(now time.Time) {
	for r := g.queue.startNext(now); r != nil; r = g.queue.startNext(now) {
		close(r.decided)
	}
}
