// Package telemetry turns the router's records into Prometheus metrics. It
// decides nothing and is never called from the middle of a request. All its
// methods are safe for concurrent use.
package telemetry

import (
	"cmp"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/warmpath/warmpath/internal/record"
)

// prefix is sglang_router's, so that its dashboards and alerts keep working.
const prefix = "sgl_router_"

// DefaultDurationBuckets returns sglang_router's bounds, in seconds.
func DefaultDurationBuckets() []float64 {
	return []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 15, 30, 45, 60, 90, 120, 180, 240}
}

// Options configures Metrics. The zero value works.
type Options struct {
	// DurationBuckets gives the bounds, in seconds and strictly ascending, of
	// the *_duration_seconds histograms. Empty means DefaultDurationBuckets.
	DurationBuckets []float64
	// Snapshot is called once a scrape, for the gauges. Nil means no workers.
	Snapshot func() record.Snapshot
	// Logger gets the errors of a scrape. Nil means slog.Default.
	Logger *slog.Logger
}

// Metrics is one router's metrics, on a registry of their own.
type Metrics struct {
	registry *prometheus.Registry
	logger   *slog.Logger
	requests *requestMetrics
	workers  *workerMetrics
}

// NewMetrics returns metrics with nothing counted.
func NewMetrics(options Options) *Metrics {
	if len(options.DurationBuckets) == 0 {
		options.DurationBuckets = DefaultDurationBuckets()
	}
	if options.Snapshot == nil {
		options.Snapshot = func() record.Snapshot { return record.Snapshot{} }
	}
	registry := prometheus.NewRegistry()
	m := &Metrics{
		registry: registry,
		logger:   cmp.Or(options.Logger, slog.Default()),
		requests: newRequestMetrics(factory{promauto.With(registry)}, options.DurationBuckets),
		workers:  newWorkerMetrics(options.Snapshot),
	}
	registry.MustRegister(m.workers, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Observe counts one finished request. It keeps nothing of it, and does not
// allocate for a request like one it has seen.
func (m *Metrics) Observe(request *record.Request) {
	m.requests.observe(request)
	m.workers.observe(request)
}

// ObserveBreaker counts a change of state.
func (m *Metrics) ObserveBreaker(change record.BreakerChange) {
	m.workers.observeBreaker(change)
}

// Handler serves the metrics, whatever the path.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorLog:      slog.NewLogLogger(m.logger.Handler(), slog.LevelError),
		ErrorHandling: promhttp.ContinueOnError,
	})
}

// factory declares and registers a family under the prefix.
type factory struct{ with promauto.Factory }

func (f factory) counters(name, help string, labels ...string) *prometheus.CounterVec {
	return f.with.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
}

func (f factory) counter(name, help string) prometheus.Counter {
	return f.counters(name, help).WithLabelValues()
}

func (f factory) histograms(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return f.with.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
}

func (f factory) histogram(name, help string, buckets []float64) prometheus.Observer {
	return f.histograms(name, help, buckets).WithLabelValues()
}
