package telemetry

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
)

const (
	// outboxSize is how many items may wait.
	outboxSize = 16384
	// closeTimeout keeps a dead destination from holding up the router's exit.
	closeTimeout = 3 * time.Second
)

var errOutboxFull = errors.New("the queue is full, because its destination is too slow or down")

// outbox takes items off the requests' path, and hands them on in batches.
// It drops and counts what it cannot hold or deliver.
type outbox[T any] struct {
	// deliver gets one batch at a time, and must not keep it.
	deliver   func(context.Context, []T) error
	batchSize int
	// interval is the longest that an item waits for its batch to fill. Batches of one need none.
	interval time.Duration

	queue             chan T
	batchReady, lost  wait.Signal
	closing, finished chan struct{}
	// held counts the items that are queued or being delivered.
	held atomic.Int64
	// dropped only grows, and cause is why it last did.
	dropped atomic.Int64
	cause   atomic.Pointer[error]
	// stop is nil until start.
	stop context.CancelFunc
}

func newOutbox[T any](deliver func(context.Context, []T) error, batchSize int, interval time.Duration) *outbox[T] {
	return &outbox[T]{
		deliver: deliver, batchSize: batchSize, interval: interval,
		queue:      make(chan T, outboxSize),
		batchReady: wait.NewSignal(), lost: wait.NewSignal(),
		closing: make(chan struct{}), finished: make(chan struct{}),
	}
}

// start returns a context that ends with close.
func (o *outbox[T]) start() context.Context {
	var ctx context.Context
	ctx, o.stop = context.WithCancel(context.Background())
	go o.send(ctx)
	return ctx
}

// put never waits. It calls makeItem only if there is room.
func (o *outbox[T]) put(makeItem func() T) {
	held := o.held.Add(1)
	if held > outboxSize {
		o.held.Add(-1)
		o.drop(1, &errOutboxFull)
		return
	}
	o.queue <- makeItem() // There is room for all that is held.
	if len(o.queue) >= o.batchSize {
		o.batchReady.Send()
	}
}

func (o *outbox[T]) drop(count int, cause *error) {
	o.cause.Store(cause)
	o.dropped.Add(int64(count))
	o.lost.Send()
}

// send never waits on the queue itself, so that only a full batch wakes a goroutine.
func (o *outbox[T]) send(ctx context.Context) {
	defer close(o.finished)
	ticks := time.Tick(o.interval) // nil without an interval
	for {
		select {
		case <-ticks:
		case <-o.batchReady:
		case <-o.closing:
			o.flush(ctx)
			return
		}
		o.flush(ctx)
	}
}

func (o *outbox[T]) flush(ctx context.Context) {
	for waiting := len(o.queue); waiting > 0 && ctx.Err() == nil; waiting -= o.batchSize {
		batch := make([]T, min(waiting, o.batchSize))
		for i := range batch {
			batch[i] = <-o.queue
		}
		err := o.deliver(ctx, batch)
		if ctx.Err() != nil {
			return // The batch still counts as held.
		}
		if err != nil {
			o.drop(len(batch), &err)
		}
		o.held.Add(-int64(len(batch)))
	}
}

// close delivers what it can before ctx ends. It does not wait for a delivery
// that ignores its context. It returns false if the outbox was not running.
func (o *outbox[T]) close(ctx context.Context) bool {
	stop := o.stop
	if stop == nil {
		return false
	}
	o.stop = nil
	close(o.closing)
	select {
	case <-o.finished:
	case <-ctx.Done():
	case <-time.After(closeTimeout):
	}
	stop()
	return true
}
