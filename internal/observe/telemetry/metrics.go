// Package telemetry turns the router's records into Prometheus metrics, spans
// and an access log, and queues the router's own log. It decides nothing, and
// never makes a request wait. Its methods are safe for concurrent use, but for
// Start and Close.
//
// A metric is one declaration and one observation: in requests.go if it counts
// requests, in workers.go if it counts them by worker, in breakdown.go if by
// tenant or group, and in gauges.go if it is read at the scrape. Then go test
// -update writes it into the manual.
package telemetry

import (
	"cmp"
	"log/slog"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/warmpath/warmpath/internal/observe/record"
)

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
	registry  *prometheus.Registry
	logger    *slog.Logger
	observers []observer
	// atFirstToken are given a stream's record before it is finished.
	atFirstToken []observer
	local        func(record.LocalRequest)
	workers      *workerMetrics
	fleet        *fleetMetrics
	models       modelMetrics
	snapshot     func() record.Snapshot
	// droppedLines has an *atomic.Int64 for each log's name.
	droppedLines sync.Map
}

// An observer counts a finished request in the families that were declared with it.
type observer func(*record.Request)

// NewMetrics returns metrics with nothing counted.
func NewMetrics(options Options) *Metrics {
	if len(options.DurationBuckets) == 0 {
		options.DurationBuckets = DefaultDurationBuckets()
	}
	if options.Snapshot == nil {
		options.Snapshot = func() record.Snapshot { return record.Snapshot{} }
	}
	registry := prometheus.NewRegistry()
	underSGL := factory{prefix: sgl, with: promauto.With(registry), durationBuckets: options.DurationBuckets}
	underSMG := underSGL
	underSMG.prefix = smg
	relayed, local := httpMetrics(underSMG)
	models := modelMetrics{newLabelTable(maxModels, func(model string) *modelSeries { return newModelSeries(model, options.DurationBuckets) })}
	workers, breakdowns := newWorkerMetrics(), newBreakdowns()
	registry.MustRegister(unchecked(models.collect), unchecked(breakdowns.collect))
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Metrics{
		registry: registry, logger: cmp.Or(options.Logger, slog.Default()), local: local, workers: workers, fleet: newFleetMetrics(underSGL, underSMG),
		models: models, snapshot: options.Snapshot,
		observers: []observer{
			latencyMetrics(underSGL), holdMetrics(underSGL), placementMetrics(underSGL), routeMetrics(underSGL), attemptMetrics(underSMG),
			relayed, models.observe, workers.observe, breakdowns.observe,
		},
		atFirstToken: []observer{firstTokenMetrics(underSGL), breakdowns.observeFirstToken},
	}
}

// Observe counts one finished request. It keeps nothing of it, and does not
// allocate for a request like one it has seen.
func (m *Metrics) Observe(request *record.Request) {
	for _, observe := range m.observers {
		observe(request)
	}
}

// ObserveFirstToken counts a stream's TimeToFirstToken, which Observe leaves out.
func (m *Metrics) ObserveFirstToken(request *record.Request) {
	for _, observe := range m.atFirstToken {
		observe(request)
	}
}

// ObserveLocal counts a request that the router answered itself.
func (m *Metrics) ObserveLocal(request record.LocalRequest) { m.local(request) }

// ForgetWorker drops a worker's counters. If a late record brings them back,
// they last for one scrape.
func (m *Metrics) ForgetWorker(url string) { m.workers.byURL.remove(url) }

func (m *Metrics) gather() ([]*dto.MetricFamily, error) {
	families, err := m.registry.Gather()
	snapshot, out := m.snapshot(), &sheet{samples: map[*family][]*dto.Metric{}}
	workers := oneForEachURL(snapshot.Workers)
	collectGauges(out, snapshot, workers)
	collectGroups(out, workers)
	m.workers.collect(out, snapshot.Workers)
	m.collectDropped(out)
	m.models.prune(snapshot.Workers)
	return out.mergeInto(families), err
}

// Handler serves the metrics, whatever the path.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(prometheus.GathererFunc(m.gather), promhttp.HandlerOpts{
		ErrorLog:      slog.NewLogLogger(m.logger.Handler(), slog.LevelError),
		ErrorHandling: promhttp.ContinueOnError,
	})
}
