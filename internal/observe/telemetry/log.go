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
		o := &logOutput{name: name, handler: handler}
		// Batches of one: a line that waits for others would be lost in a crash.
		o.outbox = newOutbox(o.write, 1, 0)
		l.outputs = append(l.outputs, o)
	}
	return l
}

// rootHandler is that of a logger that a Log has made.
type rootHandler struct {
	slog.Handler
	log *Log
}

// LogOf returns the Log whose Logger method returned this one, or nil.
func LogOf(logger *slog.Logger) *Log {
	if handler, ok := logger.Handler().(rootHandler); ok {
		return handler.log
	}
	return nil
}

// Logger returns a logger that never waits. It leaves out what is below level;
// nil leaves that to the handlers.
func (l *Log) Logger(level slog.Leveler) *slog.Logger {
	var handlers []slog.Handler
	for _, output := range l.outputs {
		handlers = append(handlers, queuedHandler{output, level, output.handler})
	}
	return slog.New(rootHandler{slog.NewMultiHandler(handlers...), l})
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

// queuedHandler is the callers' side of one output.
type queuedHandler struct {
	output *logOutput
	level  slog.Leveler
	// handler is the output's, with this logger's attributes and groups.
	handler slog.Handler
}

func (h queuedHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return (h.level == nil || level >= h.level.Level()) && h.handler.Enabled(ctx, level)
}

func (h queuedHandler) Handle(_ context.Context, record slog.Record) error {
	if h.output.queuedBytes.Load() >= maxQueuedLogBytes {
		h.output.outbox.drop(1, &errOutboxFull)
		return nil
	}
	h.output.outbox.put(func() *logLine {
		kept, size := keepRecord(record)
		h.output.queuedBytes.Add(size)
		return &logLine{h.handler, kept, size}
	})
	return nil
}

func (h queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queuedHandler{h.output, h.level, h.handler.WithAttrs(slices.Clone(attrs))}
}

func (h queuedHandler) WithGroup(name string) slog.Handler {
	return queuedHandler{h.output, h.level, h.handler.WithGroup(name)}
}
