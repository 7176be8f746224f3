package router

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/warmpath/warmpath/internal/gateway"
	"github.com/warmpath/warmpath/internal/observe/dashboard"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/recorder"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

const flushTimeout = 10 * time.Second

// A sink writes finished requests somewhere, in the background.
type sink interface {
	Start()
	Observe(*record.Request)
	Close(context.Context)
}

// observers holds the consumers of finished requests, and the log.
type observers struct {
	metrics *telemetry.Metrics
	traffic *dashboard.Traffic
	// listeners are quick, and need no starting or closing.
	listeners []func(*record.Request)
	sinks     []sink
	// tracer is nil unless spans are exported.
	tracer gateway.Tracer
	log    *telemetry.Log
	// ownsLog is false if the caller queues its own log, and so also closes it.
	ownsLog bool
}

type tracer struct{ *telemetry.Tracer }

func (tracer) Traceparent(t record.Trace) string { return telemetry.Traceparent(t) }

// queueLog returns a logger that is safe to call from a request, or under a lock.
func (o *observers) queueLog(logger *slog.Logger) *slog.Logger {
	o.log = telemetry.LogOf(logger)
	if o.log != nil {
		return logger
	}
	o.log, o.ownsLog = telemetry.NewLog(map[string]slog.Handler{"logger": logger.Handler()}), true
	return o.log.Logger(nil)
}

// open creates the trace's file last, so that no error leaves one behind.
func (o *observers) open(options *Options) error {
	o.metrics.WatchLog(o.log)
	if options.TraceEndpoint != "" {
		spans, err := telemetry.NewTracer(options.TraceEndpoint, options.Logger)
		if err != nil {
			return err
		}
		o.tracer, o.sinks = tracer{spans}, append(o.sinks, spans)
	}
	if options.AccessLog != nil {
		access := telemetry.NewAccessLog(options.AccessLog, options.Logger)
		o.metrics.WatchAccessLog(access)
		o.sinks = append(o.sinks, access)
	}
	if options.RecordTrace != "" {
		trace, err := recorder.New(options.RecordTrace, options.Logger)
		if err != nil {
			return fmt.Errorf("recording a trace: %w", err)
		}
		o.sinks = append(o.sinks, trace)
	}
	return nil
}

func (o *observers) start() {
	o.log.Start()
	for _, sink := range o.sinks {
		sink.Start()
	}
}

func (o *observers) observeFirstToken(request *record.Request) {
	o.metrics.ObserveFirstToken(request)
	o.traffic.ObserveFirstToken(request)
}

func (o *observers) observe(request *record.Request) {
	o.metrics.Observe(request)
	o.traffic.Observe(request)
	for _, listener := range o.listeners {
		listener(request)
	}
	for _, sink := range o.sinks {
		sink.Observe(request)
	}
}

// close gives each sink its own time, even if the drain has used up ctx.
func (o *observers) close(ctx context.Context) {
	for _, sink := range o.sinks {
		flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		sink.Close(flush)
		cancel()
	}
	// Last, since the sinks log as they close.
	if o.ownsLog {
		o.log.Close()
	}
}
