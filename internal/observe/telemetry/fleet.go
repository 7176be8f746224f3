package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// fleetMetrics counts probes and changes of membership.
type fleetMetrics struct {
	probes                         *prometheus.CounterVec
	registrations, deregistrations *prometheus.CounterVec
	discovered                     *prometheus.GaugeVec
	updates                        prometheus.Counter
	lastAdded, lastRemoved         prometheus.Gauge
}

func newFleetMetrics(underSGL, underSMG factory) *fleetMetrics {
	return &fleetMetrics{
		probes:          underSMG.counters("worker_health_checks_total", "Probes that were a success or a failure.", "worker_type", "result"),
		registrations:   underSMG.counters("discovery_registrations_total", "Workers added (success) or refused (failed).", "source", "result"),
		deregistrations: underSMG.counters("discovery_deregistrations_total", "Workers removed: pod_deleted from Kubernetes, else removed.", "source", "reason"),
		discovered:      underSMG.gauges("discovery_workers_discovered", "Workers that the source lists.", "source"),
		updates:         underSGL.counter("discovery_updates_total", "Discovery updates that changed the fleet."),
		lastAdded:       underSGL.gauges("discovery_workers_added", "Workers that the latest update added.").WithLabelValues(),
		lastRemoved:     underSGL.gauges("discovery_workers_removed", "Workers that the latest update removed.").WithLabelValues(),
	}
}

// ObserveProbe counts a health probe.
func (m *Metrics) ObserveProbe(probe record.Probe) {
	result := "failure"
	if probe.Passed {
		result = "success"
	}
	m.fleet.probes.WithLabelValues(probe.Role.String(), result).Inc()
}

// ObserveMembership counts an update from a source of workers.
func (m *Metrics) ObserveMembership(change record.MembershipChange) {
	source, reason := string(change.Source), "removed"
	if change.Source == record.SourceKubernetes {
		reason = "pod_deleted"
	}
	m.fleet.registrations.WithLabelValues(source, "success").Add(float64(change.Added))
	m.fleet.registrations.WithLabelValues(source, "failed").Add(float64(change.Refused))
	m.fleet.deregistrations.WithLabelValues(source, reason).Add(float64(change.Removed))
	m.fleet.discovered.WithLabelValues(source).Set(float64(change.Total))

	discovery := change.Source == record.SourceKubernetes || change.Source == record.SourceFile
	if discovery && change.Added+change.Removed > 0 {
		m.fleet.updates.Inc()
		m.fleet.lastAdded.Set(float64(change.Added))
		m.fleet.lastRemoved.Set(float64(change.Removed))
	}
}
