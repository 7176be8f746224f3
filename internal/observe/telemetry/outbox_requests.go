package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	requestBatchSize = 512
	warningInterval  = time.Minute
	// maxClientText bounds, in bytes, a field that the client chose.
	maxClientText = 256
)

var errClosed = errors.New("the router stopped before the destination took them")

// requestOutbox is an outbox of finished requests, each of about 600 bytes.
// It logs its losses at most once a minute.
type requestOutbox struct {
	*outbox[*record.Request]
	logger  *slog.Logger
	warning string
	// reported is how many of the dropped the log knows of.
	reported int64
	warned   chan struct{}
}

func newRequestOutbox(deliver func(context.Context, []*record.Request) error, interval time.Duration, logger *slog.Logger, warning string) *requestOutbox {
	return &requestOutbox{outbox: newOutbox(deliver, requestBatchSize, interval), logger: logger, warning: warning, warned: make(chan struct{})}
}

// Start begins to deliver. Call it once.
func (o *requestOutbox) Start() {
	ctx := o.start()
	// Warnings have their own goroutine, since the delivery may be stuck in the write that causes the loss.
	go o.warn(ctx)
}

// Observe queues a request, or drops it if the queue is full.
func (o *requestOutbox) Observe(request *record.Request) {
	o.put(func() *record.Request { return keepable(request) })
}

// keepable copies a record, less its prompt's hashes and with the client's text bounded.
func keepable(request *record.Request) *record.Request {
	kept := *request
	kept.ID, kept.Tenant, kept.Method = bounded(kept.ID), bounded(kept.Tenant), methodLabel(kept.Method)
	kept.Prompt, kept.Sketch = record.Prompt{}, nil
	kept.Attempts = slices.Clone(kept.Attempts)
	for i, attempt := range kept.Attempts {
		if attempt.Prefill != nil {
			kept.Attempts[i].Prefill = new(*attempt.Prefill)
		}
	}
	return &kept
}

func bounded(text string) string { return strings.Clone(text[:min(len(text), maxClientText)]) }

func (o *requestOutbox) warn(ctx context.Context) {
	defer close(o.warned)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			return
		case <-o.lost:
		}
		o.report()
		_ = wait.Sleep(ctx, warningInterval) // the loop checks ctx
	}
}

func (o *requestOutbox) report() {
	if unreported := o.dropped.Load() - o.reported; unreported > 0 {
		o.reported += unreported
		o.logger.Warn(o.warning, "dropped", unreported, "error", *o.cause.Load())
	}
}

// close also reports what was left behind.
func (o *requestOutbox) close(ctx context.Context) bool {
	if !o.outbox.close(ctx) {
		return false
	}
	<-o.warned
	if held := o.held.Load(); held > 0 {
		o.drop(int(held), &errClosed)
	}
	o.report()
	return true
}
