package router

import (
	"context"
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/bench/trace"
	"github.com/warmpath/warmpath/internal/gateway"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/telemetry"
)

const flushTimeout = 10 * time.Second

// A sink writes finished requests somewhere, in the background.
type sink interface {
	Start()
	Observe(*record.Request)
	Close(context.Context)
}

// observers is everything that hears of finished requests.
type observers struct {
	metrics *telemetry.Metrics
	// listeners are quick, and need no starting or closing.
	listeners []func(*record.Request)
	sinks     []sink
	// tracer is nil unless spans are exported.
	tracer gateway.Tracer
}

type tracer struct{ *telemetry.Tracer }

func (tracer) Traceparent(t record.Trace) string { return telemetry.Traceparent(t) }

// open creates the trace's file last, so that no error leaves one behind.
func (o *observers) open(options *Options) error {
	if options.TraceEndpoint != "" {
		spans, err := telemetry.NewTracer(options.TraceEndpoint, options.Logger)
		if err != nil {
			return err
		}
		o.tracer, o.sinks = tracer{spans}, append(o.sinks, spans)
	}
	if options.AccessLog != nil {
		o.sinks = append(o.sinks, telemetry.NewAccessLog(options.AccessLog, options.Logger))
	}
	if options.RecordTrace != "" {
		recorder, err := trace.NewRecorder(options.RecordTrace, options.Logger)
		if err != nil {
			return fmt.Errorf("recording a trace: %w", err)
		}
		o.sinks = append(o.sinks, recorder)
	}
	return nil
}

func (o *observers) start() {
	for _, sink := range o.sinks {
		sink.Start()
	}
}

func (o *observers) observe(request *record.Request) {
	o.metrics.Observe(request)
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
}
