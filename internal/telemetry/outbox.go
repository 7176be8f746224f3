package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/record"
)

const (
	// outboxSize is how many records may wait; each takes about 600 bytes.
	outboxSize = 16384
	batchSize  = 512
	// closeTimeout keeps a dead destination from holding up the router's exit.
	closeTimeout    = 3 * time.Second
	warningInterval = time.Minute
	// maxClientText bounds, in bytes, a field that the client chose.
	maxClientText = 256
)

var (
	errOutboxFull = errors.New("the queue is full, because its destination is too slow or down")
	errClosed     = errors.New("the router stopped before the destination took them")
)

// outbox takes records off the requests' path, and hands them on in batches.
// It drops what it cannot hold or deliver, and says so at most once a minute.
type outbox struct {
	// deliver gets one batch at a time, and must not keep it.
	deliver func(context.Context, []*record.Request) error
	// interval is the longest that a record waits for its batch to fill.
	interval time.Duration
	logger   *slog.Logger
	warning  string

	queue             chan *record.Request
	batchReady, lost  chan struct{}
	closing, finished chan struct{}
	// held counts the records that are queued or being delivered.
	held, dropped atomic.Int64
	cause         atomic.Pointer[error]
	// stop is nil until start.
	stop   context.CancelFunc
	warned chan struct{}
}

func newOutbox(deliver func(context.Context, []*record.Request) error, interval time.Duration, logger *slog.Logger, warning string) *outbox {
	return &outbox{
		deliver: deliver, interval: interval, logger: logger, warning: warning,
		queue:      make(chan *record.Request, outboxSize),
		batchReady: make(chan struct{}, 1), lost: make(chan struct{}, 1),
		closing: make(chan struct{}), finished: make(chan struct{}), warned: make(chan struct{}),
	}
}

func (o *outbox) start() {
	var ctx context.Context
	ctx, o.stop = context.WithCancel(context.Background())
	go o.send(ctx)
	// Apart from send, which may be stuck in the very write that causes the loss.
	go o.warn(ctx)
}

func (o *outbox) put(request *record.Request) {
	held := o.held.Add(1)
	if held > outboxSize {
		o.held.Add(-1)
		o.drop(1, &errOutboxFull)
		return
	}
	o.queue <- keepable(request) // There is room for all that is held.
	if len(o.queue) >= batchSize {
		signal(o.batchReady)
	}
}

// keepable copies a record, less its prompt's hashes and with the client's text bounded.
func keepable(request *record.Request) *record.Request {
	kept := *request
	kept.ID, kept.Method = kept.ID[:min(len(kept.ID), maxClientText)], methodLabel(kept.Method)
	kept.ID = strings.Clone(kept.ID)
	kept.Prompt = record.Prompt{}
	kept.Attempts = slices.Clone(kept.Attempts)
	for i, attempt := range kept.Attempts {
		if attempt.Prefill != nil {
			kept.Attempts[i].Prefill = new(*attempt.Prefill)
		}
	}
	return &kept
}

func (o *outbox) drop(count int, cause *error) {
	o.cause.Store(cause)
	o.dropped.Add(int64(count))
	signal(o.lost)
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// send never waits on the queue itself, so that a request wakes no goroutine.
func (o *outbox) send(ctx context.Context) {
	defer close(o.finished)
	ticker := time.NewTicker(o.interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-o.batchReady:
		case <-o.closing:
			o.flush(ctx)
			return
		}
		o.flush(ctx)
	}
}

func (o *outbox) flush(ctx context.Context) {
	for waiting := len(o.queue); waiting > 0 && ctx.Err() == nil; waiting -= batchSize {
		batch := make([]*record.Request, min(waiting, batchSize))
		for i := range batch {
			batch[i] = <-o.queue
		}
		err := o.deliver(ctx, batch)
		if ctx.Err() != nil {
			return // close counts what is still held.
		}
		if err != nil {
			o.drop(len(batch), &err)
		}
		o.held.Add(-int64(len(batch)))
	}
}

func (o *outbox) warn(ctx context.Context) {
	defer close(o.warned)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			return
		case <-o.lost:
		}
		o.report()
		select {
		case <-ctx.Done():
		case <-time.After(warningInterval):
		}
	}
}

func (o *outbox) report() {
	if dropped := o.dropped.Swap(0); dropped > 0 {
		o.logger.Warn(o.warning, "dropped", dropped, "error", *o.cause.Load())
	}
}

// close delivers what it can before ctx ends. It does not wait for a delivery
// that ignores its context. It returns false if the outbox was not running.
func (o *outbox) close(ctx context.Context) bool {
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
	<-o.warned
	if held := o.held.Load(); held > 0 {
		o.drop(int(held), &errClosed)
	}
	o.report()
	return true
}
