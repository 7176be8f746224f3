package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/record"
)

var (
	activeWorkers   = newGauge("active_workers", "Healthy workers.")
	maxLoad         = newGauge("max_load", "Requests in flight on the busiest healthy worker.")
	minLoad         = newGauge("min_load", "Requests in flight on the idlest healthy worker.")
	tokenExact      = newGauge("token_exact", "1 while prompts are matched on tokens, 0 while they are matched on bytes.")
	bytesInFlight   = newGauge("in_flight_bytes", "Size of the request bodies held in memory.")
	runningRequests = newGauge("running_requests", "Requests in flight on the worker.", "worker")
	workerLoad      = newGauge("worker_load", "The same as sgl_router_running_requests.", "worker")
	workerHealth    = newGauge("worker_health", "1 if the worker is healthy, else 0.", "worker")
	breakerState    = newGauge("cb_state", "The worker's circuit breaker: 0 closed, 1 open, 2 half-open.", "worker")
	treeSize        = newGauge("tree_size", "Tokens that the router believes the worker holds.", "worker")
	workerCapacity  = newGauge("worker_capacity_tokens", "Tokens that the router believes the worker can hold.", "worker")
)

func collectGauges(out chan<- prometheus.Metric, snapshot record.Snapshot) {
	var healthy, most, least int
	for _, worker := range snapshot.Workers {
		isHealthy := worker.Status == record.WorkerHealthy
		if isHealthy {
			if healthy++; healthy == 1 {
				least = worker.Open
			}
			most, least = max(most, worker.Open), min(least, worker.Open)
		}
		out <- runningRequests.sample(float64(worker.Open), worker.URL)
		out <- workerLoad.sample(float64(worker.Open), worker.URL)
		out <- workerHealth.sample(oneIf(isHealthy), worker.URL)
		out <- breakerState.sample(float64(worker.Breaker), worker.URL)
		out <- treeSize.sample(float64(worker.CachedTokens), worker.URL)
		out <- workerCapacity.sample(float64(worker.CapacityTokens), worker.URL)
	}
	out <- activeWorkers.sample(float64(healthy))
	out <- maxLoad.sample(float64(most))
	out <- minLoad.sample(float64(least))
	out <- tokenExact.sample(oneIf(snapshot.TokenExact))
	out <- bytesInFlight.sample(float64(snapshot.BytesInFlight))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// family is a metric whose samples are made at each scrape.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func newGauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(prefix+name, help, labels, nil), prometheus.GaugeValue}
}

func newCounter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(prefix+name, help, labels, nil), prometheus.CounterValue}
}

func (f family) sample(value float64, labels ...string) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(f.desc, err)
	}
	return metric
}
