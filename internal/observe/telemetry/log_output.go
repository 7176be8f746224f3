package telemetry

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

// maxQueuedLogBytes bounds the text in one queue, since a line can hold a whole stack.
const maxQueuedLogBytes = 4 << 20

type logLine struct {
	handler slog.Handler
	record  slog.Record
	bytes   int64
}

// logOutput is one handler of a Log, and the lines that wait for it.
type logOutput struct {
	name        string
	handler     slog.Handler
	outbox      *outbox[*logLine]
	queuedBytes atomic.Int64

	// The rest belongs to the goroutine that writes.
	reported   int64
	reportedAt time.Time
}

func (o *logOutput) write(ctx context.Context, batch []*logLine) error {
	line := batch[0]
	err := line.handler.Handle(ctx, line.record)
	o.queuedBytes.Add(-line.bytes)
	if err == nil {
		o.reportDropped(ctx)
	}
	return err
}

// reportDropped bypasses the queue, which may be full. It logs when the
// handler has caught up, and once a minute while it has not.
func (o *logOutput) reportDropped(ctx context.Context) {
	unreported := o.outbox.dropped.Load() - o.reported
	behind := len(o.outbox.queue) > 0
	if unreported == 0 || behind && time.Since(o.reportedAt) < warningInterval || !o.handler.Enabled(ctx, slog.LevelWarn) {
		return
	}
	report := slog.NewRecord(time.Now(), slog.LevelWarn, "lines of this log were dropped", 0)
	report.Add("dropped", unreported, "error", *o.outbox.cause.Load())
	if err := o.handler.Handle(ctx, report); err == nil {
		o.reported, o.reportedAt = o.reported+unreported, report.Time
	}
}

func (o *logOutput) busy() bool {
	select {
	case <-o.outbox.finished:
		return false
	default:
		return o.outbox.held.Load() > 0
	}
}
