package telemetry

import (
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// prefix starts the name of a family.
type prefix string

// Both are sglang_router's, so that its dashboards and alerts keep working:
// sgl up to 0.2 and smg from 0.3. Families of our own go under sgl.
const (
	sgl prefix = "sgl_router_"
	smg prefix = "smg_"
)

// A declaration is a family as docs/reference/metrics.md lists it.
type declaration struct {
	Name, Kind, Help string
	Labels           []string
}

// declarations holds each family by its name, for the test that writes the manual's tables.
var declarations sync.Map

// declare returns the family's full name.
func (p prefix) declare(kind, name, help string, labels []string) string {
	name = string(p) + name
	declarations.Store(name, declaration{name, kind, help, labels})
	return name
}

// factory declares families that keep their own counts.
type factory struct {
	prefix prefix
	with   promauto.Factory
	// shared is put on every series.
	shared prometheus.Labels
	// durationBuckets are for the *_duration_seconds histograms.
	durationBuckets []float64
}

// labelled returns a factory for the series that have this label.
func (f factory) labelled(name, value string) factory {
	f.shared = prometheus.Labels{name: value}
	return f
}

func (f factory) opts(kind, name, help string, labels []string) prometheus.Opts {
	all := slices.Concat(labels, slices.Sorted(maps.Keys(f.shared)))
	return prometheus.Opts{Name: f.prefix.declare(kind, name, help, all), Help: help, ConstLabels: f.shared}
}

func (f factory) counters(name, help string, labels ...string) *prometheus.CounterVec {
	return f.with.NewCounterVec(prometheus.CounterOpts(f.opts("counter", name, help, labels)), labels)
}

func (f factory) counter(name, help string) prometheus.Counter {
	return f.counters(name, help).WithLabelValues()
}

// countersBy declares a family with one label, which takes at most limit values.
func (f factory) countersBy(label string, limit int, name, help string) *labelTable[prometheus.Counter] {
	family := f.counters(name, help, label)
	return newLabelTable(limit, func(value string) prometheus.Counter { return family.WithLabelValues(value) })
}

func (f factory) gauges(name, help string, labels ...string) *prometheus.GaugeVec {
	return f.with.NewGaugeVec(prometheus.GaugeOpts(f.opts("gauge", name, help, labels)), labels)
}

func (f factory) histograms(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	name = f.opts("histogram", name, help, labels).Name
	return f.with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, ConstLabels: f.shared, Buckets: buckets}, labels)
}

func (f factory) histogram(name, help string, buckets []float64) prometheus.Observer {
	return f.histograms(name, help, buckets).WithLabelValues()
}

// unchecked is a collector that does not declare its families in advance.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc)       {}
func (u unchecked) Collect(out chan<- prometheus.Metric) { u(out) }
