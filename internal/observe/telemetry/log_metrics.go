package telemetry

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

var droppedLines = sgl.counter("log_lines_dropped_total", "Lines lost to a blocked, slow or failing log.", "log")

// WatchLog exports the counts of a log's dropped lines.
func (m *Metrics) WatchLog(log *Log) {
	for _, output := range log.outputs {
		m.watchDropped(output.name, &output.outbox.dropped)
	}
}

// WatchAccessLog exports the count of the access log's dropped lines.
func (m *Metrics) WatchAccessLog(log *AccessLog) { m.watchDropped("access", &log.dropped) }

func (m *Metrics) watchDropped(name string, count *atomic.Int64) {
	m.registry.MustRegister(unchecked(func(out chan<- prometheus.Metric) {
		out <- droppedLines.sample(float64(count.Load()), name)
	}))
}
