package telemetry

import (
	"math"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A reading is a family that is read from a T at each scrape.
type reading[T any] struct {
	*family
	read func(*T) int
}

var routerReadings = []reading[record.Snapshot]{
	{sgl.gauge("token_exact", "1 while every model has a tokenizer."), func(s *record.Snapshot) int { return oneIf(s.TokenExact) }},
	{sgl.gauge("in_flight_bytes", "Memory that requests hold, out of --max-bytes-in-flight."), func(s *record.Snapshot) int { return int(s.BytesInFlight) }},
	{sgl.gauge("queued_requests", "Requests that wait for admission."), func(s *record.Snapshot) int { return s.Queued }},
	{smg.gauge("http_connections_active", "Clients' open connections."), func(s *record.Snapshot) int { return s.Connections }},
	{smg.gauge("manual_policy_cache_entries", "Routing keys that have a worker."), func(s *record.Snapshot) int { return s.StickyKeys }},
}

var replicaReadings = []reading[record.Replicas]{
	{sgl.gauge("nats_connected", "1 while connected to NATS."), func(r *record.Replicas) int { return oneIf(r.Connected) }},
	{sgl.gauge("replica_peers", "Other routers heard from lately."), func(r *record.Replicas) int { return r.Peers }},
	{sgl.counter("replica_indexes_fetched_total", "Workers whose index came from another router."), func(r *record.Replicas) int { return int(r.IndexesFetched) }},
}

const (
	openHelp    = "Requests in flight."
	healthHelp  = "1 if healthy; 0 if unhealthy, cordoned, draining or not yet heard from."
	breakerHelp = "The circuit breaker: 0 closed, 1 open, 2 half-open."
)

func openRequests(w *record.Worker) int { return w.Open }
func isHealthy(w *record.Worker) int    { return oneIf(w.Status == record.WorkerHealthy) }
func breakerState(w *record.Worker) int { return int(w.Breaker) }

var workerReadings = []reading[record.Worker]{
	{sgl.gauge("running_requests", openHelp, "worker"), openRequests},
	{sgl.gauge("worker_load", openHelp, "worker"), openRequests},
	{smg.gauge("worker_requests_active", openHelp, "worker"), openRequests},
	{sgl.gauge("worker_health", healthHelp, "worker"), isHealthy},
	{smg.gauge("worker_health", healthHelp, "worker"), isHealthy},
	{sgl.gauge("worker_paused", "1 while a trainer has halted it.", "worker"), func(w *record.Worker) int { return oneIf(w.Paused) }},
	{sgl.gauge("cb_state", breakerHelp, "worker"), breakerState},
	{smg.gauge("worker_cb_state", breakerHelp, "worker"), breakerState},
	{smg.gauge("worker_cb_consecutive_failures", "The latest faults in a row.", "worker"),
		func(w *record.Worker) int { return w.Faults }},
	{smg.gauge("worker_cb_consecutive_successes", "The latest successes in a row.", "worker"),
		func(w *record.Worker) int { return w.Successes }},
	{smg.gauge("worker_routing_keys_active", "Distinct routing keys in flight.", "worker"),
		func(w *record.Worker) int { return w.RoutingKeys }},
	{sgl.gauge("tree_size", "Tokens that the worker is believed to hold.", "worker"),
		func(w *record.Worker) int { return w.CachedTokens }},
	{sgl.gauge("worker_capacity_tokens", "Tokens that the worker is believed to have room for.", "worker"),
		func(w *record.Worker) int { return w.CapacityTokens }},
	{sgl.gauge("worker_reserved_tokens", "Tokens kept free for sessions that are between turns.", "worker"),
		func(w *record.Worker) int { return w.ReservedTokens }},
	{sgl.gauge("worker_refusing", "1 while it refuses requests that its peers serve.", "worker"),
		func(w *record.Worker) int { return oneIf(w.Refusing) }},
	{sgl.gauge("worker_silent", "1 while it sends no output and answers no probe.", "worker"),
		func(w *record.Worker) int { return oneIf(w.Silent) }},
	{sgl.gauge("worker_load_unreadable", "1 if its last load report was missing or malformed.", "worker"),
		func(w *record.Worker) int { return oneIf(w.LoadUnreadable) }},
	{sgl.gauge("worker_other_requests", "Requests that other routers and clients have in flight.", "worker"),
		func(w *record.Worker) int { return w.OthersOpen }},
	{sgl.gauge("worker_token_ids_differ", "1 if its token ids differ from the router's.", "worker"),
		func(w *record.Worker) int { return oneIf(w.Index.RendersOtherwise != "") }},
	{sgl.gauge("index_from_events", "1 while matches come from cache events, 0 for estimates.", "worker"),
		func(w *record.Worker) int { return oneIf(w.Index.FromEvents) }},
	{sgl.counter("index_expiries_total", "Times that replies showed old entries to be gone.", "worker"),
		func(w *record.Worker) int { return int(w.Index.Expiries) }},
	{sgl.counter("cache_event_batches_total", "Batches of cache events applied.", "worker"),
		func(w *record.Worker) int { return int(w.Index.Events.Batches) }},
	{sgl.counter("cache_event_replayed_batches_total", "Applied batches that were asked for again.", "worker"),
		func(w *record.Worker) int { return int(w.Index.Events.Replayed) }},
	{sgl.counter("cache_event_gaps_total", "Runs of missing batches, replayed or not.", "worker"),
		func(w *record.Worker) int { return int(w.Index.Events.Gaps) }},
	{sgl.counter("cache_event_corrupt_batches_total", "Unreadable batches.", "worker"),
		func(w *record.Worker) int { return int(w.Index.Events.Corrupt) }},
}

var (
	activeWorkers   = sgl.gauge("active_workers", "Healthy workers.")
	maxLoad         = sgl.gauge("max_load", "Requests in flight on the busiest healthy worker.")
	minLoad         = sgl.gauge("min_load", "Requests in flight on the idlest healthy worker.")
	heldRequests    = sgl.gauge("held_requests", "Requests that are held now.", "reason")
	poolSize        = smg.gauge("worker_pool_size", "Workers, healthy or not.", "worker_type", "connection_mode", "model")
	replicaMessages = sgl.counter("replica_messages_total", "Messages sent, received, dropped (no connection or room) or rejected (unreadable).", "result")
)

var (
	workersNeeded   = sgl.gauge("workers_needed", "Servers that the present traffic needs, bulk aside.", "model", "role")
	waitingRequests = sgl.gauge("waiting_requests", "Requests that wait for prefill, bulk aside. The place is router or workers.", "model", "place")
	waitingPrefill  = sgl.gauge("waiting_prefill_seconds", "A gauge of the time that one worker would take to prefill the waiting requests.", "model", "place")
	classWaiting    = sgl.gauge("class_waiting_requests", "Requests that are queued or held now.", "class")
	removalCost     = sgl.gauge("worker_removal_cost_seconds", "A gauge of the prefill that others would repeat if it were removed.", "worker")
)

func collectDemands(out *sheet, demands []record.Demand) {
	type inRole struct {
		model string
		role  record.Role
	}
	type inPlace struct{ model, place string }
	// Two names may share a label.
	needed, waiting := map[inRole]float64{}, map[inPlace]record.Waiting{}
	for _, d := range demands {
		model := modelLabel(d.Model)
		needed[inRole{model, d.Role}] += d.Workers
		for place, sum := range map[string]record.Waiting{"router": d.InRouter, "workers": d.OnWorkers} {
			sum.Add(waiting[inPlace{model, place}])
			waiting[inPlace{model, place}] = sum
		}
	}
	for key, workers := range needed {
		// Rounded, or a rate that only fades would never reach zero.
		out.add(workersNeeded, math.Round(workers*1000)/1000, key.model, key.role.String())
	}
	for key, sum := range waiting {
		out.add(waitingRequests, float64(sum.Requests), key.model, key.place)
		out.add(waitingPrefill, sum.PrefillSeconds, key.model, key.place)
	}
}

func collectReadings[T any](out *sheet, readings []reading[T], from *T, labels ...string) {
	for _, r := range readings {
		out.add(r.family, float64(r.read(from)), labels...)
	}
}

func collectGauges(out *sheet, snapshot record.Snapshot, workers []*record.Worker) {
	collectReadings(out, routerReadings, &snapshot)
	for reason, count := range snapshot.Held.ByName() {
		out.add(heldRequests, float64(count), reason)
	}
	for class, count := range snapshot.Waiting {
		out.add(classWaiting, float64(count), record.ClassNames[class])
	}
	collectDemands(out, snapshot.Demands)
	if link := snapshot.Replicas; link != nil {
		collectReadings(out, replicaReadings, link)
		for result, count := range map[string]uint64{"sent": link.Sent, "received": link.Received, "dropped": link.Dropped, "rejected": link.Rejected} {
			out.add(replicaMessages, float64(count), result)
		}
	}

	type pool struct {
		role  record.Role
		model string
	}
	pools := map[pool]int{}
	var healthy, most, least int
	for _, worker := range workers {
		collectReadings(out, workerReadings, worker, worker.URL)
		out.add(removalCost, worker.RemovalSeconds, worker.URL)
		pools[pool{worker.Role, modelLabel(worker.Model)}] += oneIf(worker.Status != record.WorkerDraining)
		if worker.Status == record.WorkerHealthy {
			if healthy == 0 {
				least = worker.Open
			}
			healthy, most, least = healthy+1, max(most, worker.Open), min(least, worker.Open)
		}
	}
	for pool, size := range pools {
		out.add(poolSize, float64(size), pool.role.String(), overHTTP, pool.model)
	}
	out.add(activeWorkers, float64(healthy))
	out.add(maxLoad, float64(most))
	out.add(minLoad, float64(least))
}

// oneForEachURL folds a worker that is still draining into the one that has
// since been added at its URL, for a scrape must not repeat a series.
// It sorts them by URL, which saves sorting each family.
func oneForEachURL(workers []record.Worker) (folded []*record.Worker) {
	workers = slices.Clone(workers)
	slices.SortStableFunc(workers, func(a, b record.Worker) int { return strings.Compare(a.URL, b.URL) })
	for i := range workers {
		worker := &workers[i]
		if last := len(folded) - 1; last >= 0 && folded[last].URL == worker.URL {
			twin := folded[last]
			if worker.Status == record.WorkerDraining {
				worker, twin = twin, worker
			}
			worker.Open += twin.Open
			folded = folded[:last]
		}
		folded = append(folded, worker)
	}
	return folded
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
