package telemetry

import "sync/atomic"

var droppedLines = sgl.counter("log_lines_dropped_total", "Lines lost to a blocked, slow or failing log.", "log")

// WatchLog exports the counts of a log's dropped lines.
func (m *Metrics) WatchLog(log *Log) {
	for _, output := range log.outputs {
		m.droppedLines.Store(output.name, &output.outbox.dropped)
	}
}

// WatchAccessLog exports the count of the access log's dropped lines.
func (m *Metrics) WatchAccessLog(log *AccessLog) { m.droppedLines.Store("access", &log.dropped) }

func (m *Metrics) collectDropped(out *sheet) {
	for name, count := range m.droppedLines.Range {
		out.add(droppedLines, float64(count.(*atomic.Int64).Load()), name.(string))
	}
}
