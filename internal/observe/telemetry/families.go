package telemetry

import (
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

// factory declares families that keep their own counts.
type factory struct {
	prefix prefix
	with   promauto.Factory
	// shared is put on every series.
	shared prometheus.Labels
}

func (f factory) counters(name, help string, labels ...string) *prometheus.CounterVec {
	return f.with.NewCounterVec(prometheus.CounterOpts{Name: string(f.prefix) + name, Help: help, ConstLabels: f.shared}, labels)
}

func (f factory) counter(name, help string) prometheus.Counter {
	return f.counters(name, help).WithLabelValues()
}

func (f factory) gauges(name, help string, labels ...string) *prometheus.GaugeVec {
	return f.with.NewGaugeVec(prometheus.GaugeOpts{Name: string(f.prefix) + name, Help: help, ConstLabels: f.shared}, labels)
}

func (f factory) histograms(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return f.with.NewHistogramVec(prometheus.HistogramOpts{Name: string(f.prefix) + name, Help: help, ConstLabels: f.shared, Buckets: buckets}, labels)
}

func (f factory) histogram(name, help string, buckets []float64) prometheus.Observer {
	return f.histograms(name, help, buckets).WithLabelValues()
}

// family is a metric whose samples are made at each scrape.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func (p prefix) gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(string(p)+name, help, labels, nil), prometheus.GaugeValue}
}

func (p prefix) counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(string(p)+name, help, labels, nil), prometheus.CounterValue}
}

func (f family) sample(value float64, labels ...string) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(f.desc, err)
	}
	return metric
}

// unchecked is a collector that does not declare its families in advance.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc)       {}
func (u unchecked) Collect(out chan<- prometheus.Metric) { u(out) }
