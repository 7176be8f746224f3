package health

import (
	"cmp"
	"time"

	"github.com/warmpath/warmpath/internal/base/defaults"
)

// A worker that is out is probed this often, so that it is back within
// seconds however long the interval is.
const recoveryInterval = time.Second

// ProbeOptions says how workers are probed. The zero value works.
type ProbeOptions struct {
	// Disabled sends no probes.
	Disabled bool
	// Endpoint is the path to GET. Empty means "/health".
	Endpoint string
	// Interval is the time between probes of a healthy worker. Zero means 60 s.
	Interval time.Duration
	// Timeout bounds one probe. Zero means 5 s.
	Timeout time.Duration
	// FailureThreshold is how many failed probes in a row take a worker out.
	// Zero means 3.
	FailureThreshold int
	// SuccessThreshold is how many passed probes in a row bring it back.
	// Zero means 2.
	SuccessThreshold int
}

// Monitor turns one worker's probe results into a verdict.
type Monitor struct {
	options ProbeOptions
	healthy bool
	// streak counts the latest results that contradict the verdict.
	streak int
}

// NewMonitor returns the monitor of a worker that is healthy.
func NewMonitor(options ProbeOptions) *Monitor {
	options.Endpoint = cmp.Or(options.Endpoint, defaults.ProbeEndpoint)
	options.Interval = cmp.Or(options.Interval, defaults.ProbeInterval)
	options.Timeout = cmp.Or(options.Timeout, defaults.ProbeTimeout)
	options.FailureThreshold = cmp.Or(options.FailureThreshold, defaults.ProbeFailureThreshold)
	options.SuccessThreshold = cmp.Or(options.SuccessThreshold, defaults.ProbeSuccessThreshold)
	return &Monitor{options: options, healthy: true}
}

// Options returns the options with their defaults filled in.
func (m *Monitor) Options() ProbeOptions { return m.options }

// Healthy is the verdict.
func (m *Monitor) Healthy() bool { return m.healthy }

// Record takes one probe's result, and returns how long to wait before the next.
func (m *Monitor) Record(passed bool) time.Duration {
	threshold := m.options.FailureThreshold
	if passed {
		threshold = m.options.SuccessThreshold
	}
	m.streak++
	if passed == m.healthy || m.streak >= threshold {
		m.healthy, m.streak = passed, 0
	}
	if m.healthy {
		return m.options.Interval
	}
	return min(m.options.Interval, recoveryInterval)
}
