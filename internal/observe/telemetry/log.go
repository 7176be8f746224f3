package telemetry

import (
	"context"
	"log/slog"
	"slices"
	"sync"
)

// A Log stands between those who log and handlers that may block. Each handler
// has a queue and a goroutine of its own, so one that is stuck holds up neither
// a caller nor another handler.
type Log struct {
	outputs              []*logOutput
	startOnce, closeOnce sync.Once
}

// NewLog starts nothing: lines wait until Start or Close. The keys name the
// handlers in the metrics. Only a handler's Handle is called from the queue;
// its other methods must not block.
func NewLog(handlers map[string]slog.Handler) *Log {
	l := &Log{}
	for name, handler := range handlers {
		l.outputs = append(l.outputs, newLogOutput(name, handler))
	}
	return l
}

// LogOf returns the Log that made a logger, or nil if none did.
func LogOf(logger *slog.Logger) *Log {
	if handler, ok := logger.Handler().(*queuedHandler); ok {
		return handler.log
	}
	return nil
}

// Logger returns a logger that never waits. It leaves out what is below level;
// nil leaves that to the handlers.
func (l *Log) Logger(level slog.Leveler) *slog.Logger {
	handler := &queuedHandler{log: l, level: level}
	for _, output := range l.outputs {
		handler.handlers = append(handler.handlers, output.handler)
	}
	return slog.New(handler)
}

// Start begins to write.
func (l *Log) Start() {
	l.startOnce.Do(func() {
		for _, output := range l.outputs {
			output.outbox.start()
		}
	})
}

// Close writes the queued lines, for 3 s at most, whether or not the log was
// started. Later lines are lost.
func (l *Log) Close() {
	l.Start()
	l.closeOnce.Do(func() {
		var wg sync.WaitGroup
		for _, output := range l.outputs {
			wg.Go(func() { output.outbox.close(context.Background()) })
		}
		wg.Wait()
	})
}

// Busy reports whether some line is yet to be written.
func (l *Log) Busy() bool { return slices.ContainsFunc(l.outputs, (*logOutput).busy) }

// queuedHandler is the callers' side of a Log.
type queuedHandler struct {
	log   *Log
	level slog.Leveler
	// handlers has one for each of the log's outputs, with this logger's attributes and groups.
	handlers []slog.Handler
}

func (h *queuedHandler) Enabled(ctx context.Context, level slog.Level) bool {
	if h.level != nil && level < h.level.Level() {
		return false
	}
	return slices.ContainsFunc(h.handlers, func(handler slog.Handler) bool { return handler.Enabled(ctx, level) })
}

func (h *queuedHandler) Handle(ctx context.Context, record slog.Record) error {
	kept, size := keepRecord(record)
	for i, handler := range h.handlers {
		if handler.Enabled(ctx, record.Level) {
			h.log.outputs[i].put(&logLine{handler: handler, record: kept.Clone(), bytes: size})
		}
	}
	return nil
}

func (h *queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.derive(func(handler slog.Handler) slog.Handler { return handler.WithAttrs(slices.Clone(attrs)) })
}

func (h *queuedHandler) WithGroup(name string) slog.Handler {
	return h.derive(func(handler slog.Handler) slog.Handler { return handler.WithGroup(name) })
}

func (h *queuedHandler) derive(change func(slog.Handler) slog.Handler) slog.Handler {
	derived := &queuedHandler{log: h.log, level: h.level}
	for _, handler := range h.handlers {
		derived.handlers = append(derived.handlers, change(handler))
	}
	return derived
}
