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

func (m *fleetMetrics) observeProbe(probe record.Probe) {
	result := "failure"
	if probe.Passed {
		result = "success"
	}
	m.probes.WithLabelValues(probe.Role.String(), result).Inc()
}

func (m *fleetMetrics) observeMembership(change record.MembershipChange) {
	source, reason := string(change.Source), "removed"
	if change.Source == record.SourceKubernetes {
		reason = "pod_deleted"
	}
	m.registrations.WithLabelValues(source, "success").Add(float64(change.Added))
	m.registrations.WithLabelValues(source, "failed").Add(float64(change.Refused))
	m.deregistrations.WithLabelValues(source, reason).Add(float64(change.Removed))
	m.discovered.WithLabelValues(source).Set(float64(change.Total))

	discovery := change.Source == record.SourceKubernetes || change.Source == record.SourceFile
	if discovery && change.Added+change.Removed > 0 {
		m.updates.Inc()
		m.lastAdded.Set(float64(change.Added))
		m.lastRemoved.Set(float64(change.Removed))
	}
}
