package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

var (
	activeWorkers  = sgl.gauge("active_workers", "Healthy workers.")
	maxLoad        = sgl.gauge("max_load", "Requests in flight on the busiest healthy worker.")
	minLoad        = sgl.gauge("min_load", "Requests in flight on the idlest healthy worker.")
	tokenExact     = sgl.gauge("token_exact", "1 while prompts are matched on tokens, 0 while some are matched on bytes.")
	bytesInFlight  = sgl.gauge("in_flight_bytes", "Memory that requests hold, as counted against the budget.")
	queuedRequests = sgl.gauge("queued_requests", "Requests that wait in the admission queue.")
	connections    = smg.gauge("http_connections_active", "Clients' open connections.")
	stickyKeys     = smg.gauge("manual_policy_cache_entries", "Routing keys that have a worker.")
	poolSize       = smg.gauge("worker_pool_size", "Workers, healthy or not, that have not been removed.", "worker_type", "connection_mode", "model")
)

func workerGauge(p prefix, name, help string, read func(*record.Worker) int) perWorker {
	return perWorker{p.gauge(name, help, "worker"), read}
}

type perWorker struct {
	family
	read func(*record.Worker) int
}

func openRequests(w *record.Worker) int { return w.Open }
func isHealthy(w *record.Worker) int    { return oneIf(w.Status == record.WorkerHealthy) }
func breakerState(w *record.Worker) int { return int(w.Breaker) }

const (
	openHelp    = "Requests in flight on the worker."
	healthHelp  = "1 if the worker is healthy, else 0."
	breakerHelp = "The worker's circuit breaker: 0 closed, 1 open, 2 half-open."
)

var workerFamilies = append([]perWorker{
	workerGauge(sgl, "running_requests", openHelp, openRequests),
	workerGauge(sgl, "worker_load", openHelp, openRequests),
	workerGauge(smg, "worker_requests_active", openHelp, openRequests),
	workerGauge(sgl, "worker_health", healthHelp, isHealthy),
	workerGauge(smg, "worker_health", healthHelp, isHealthy),
	workerGauge(sgl, "cb_state", breakerHelp, breakerState),
	workerGauge(smg, "worker_cb_state", breakerHelp, breakerState),
	workerGauge(smg, "worker_cb_consecutive_failures", "The worker's latest faults in a row.",
		func(w *record.Worker) int { return w.Faults }),
	workerGauge(smg, "worker_cb_consecutive_successes", "The worker's latest successes in a row.",
		func(w *record.Worker) int { return w.Successes }),
	workerGauge(smg, "worker_routing_keys_active", "Distinct routing keys of the requests in flight on the worker.",
		func(w *record.Worker) int { return w.RoutingKeys }),
	workerGauge(sgl, "tree_size", "Tokens that the router believes the worker holds.",
		func(w *record.Worker) int { return w.CachedTokens }),
	workerGauge(sgl, "worker_capacity_tokens", "Tokens that the router believes the worker can hold.",
		func(w *record.Worker) int { return w.CapacityTokens }),
	workerGauge(sgl, "worker_refusing", "1 while the worker refuses requests that its peers serve.",
		func(w *record.Worker) int { return oneIf(w.Refusing) }),
	workerGauge(sgl, "worker_silent", "1 while the worker sends no output and answers no probe.",
		func(w *record.Worker) int { return oneIf(w.Silent) }),
	workerGauge(sgl, "worker_load_unreadable", "1 if the worker's own report of its load was last found missing or malformed.",
		func(w *record.Worker) int { return oneIf(w.LoadUnreadable) }),
}, indexFamilies...)

func collectGauges(out chan<- prometheus.Metric, snapshot record.Snapshot) {
	type pool struct {
		role  record.Role
		model string
	}
	pools := map[pool]int{}
	var healthy, most, least int
	for _, worker := range oneForEachURL(snapshot.Workers) {
		if worker.Status == record.WorkerHealthy {
			if healthy++; healthy == 1 {
				least = worker.Open
			}
			most, least = max(most, worker.Open), min(least, worker.Open)
		}
		pools[pool{worker.Role, modelLabel(worker.Model)}] += oneIf(worker.Status != record.WorkerDraining)
		for _, family := range workerFamilies {
			out <- family.sample(float64(family.read(&worker)), worker.URL)
		}
	}
	for pool, size := range pools {
		out <- poolSize.sample(float64(size), pool.role.String(), overHTTP, pool.model)
	}
	out <- activeWorkers.sample(float64(healthy))
	out <- maxLoad.sample(float64(most))
	out <- minLoad.sample(float64(least))
	out <- tokenExact.sample(float64(oneIf(snapshot.TokenExact)))
	out <- bytesInFlight.sample(float64(snapshot.BytesInFlight))
	out <- queuedRequests.sample(float64(snapshot.Queued))
	out <- stickyKeys.sample(float64(snapshot.StickyKeys))
	out <- connections.sample(float64(snapshot.Connections))
}

// oneForEachURL folds a worker that is still draining into the one that has
// since been added at its URL, for a scrape must not repeat a series.
func oneForEachURL(workers []record.Worker) map[string]record.Worker {
	byURL := make(map[string]record.Worker, len(workers))
	for _, worker := range workers {
		if twin, ok := byURL[worker.URL]; ok {
			if worker.Status == record.WorkerDraining {
				worker, twin = twin, worker
			}
			worker.Open += twin.Open
		}
		byURL[worker.URL] = worker
	}
	return byURL
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
