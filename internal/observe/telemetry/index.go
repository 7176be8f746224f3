package telemetry

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// accurateTokens is two of the index's blocks: it rounds to one, and the engine to its pages.
const accurateTokens = 128

var (
	predictions         = sgl.counter("predictions_total", "Requests whose predicted cached tokens could be compared with the worker's report.", "worker")
	accuratePredictions = sgl.counter("accurate_predictions_total", "Predictions that were within 128 tokens of the report.", "worker")
	overpredicted       = sgl.counter("overpredicted_tokens_total", "Tokens that were predicted to be cached and were not.", "worker")
	underpredicted      = sgl.counter("underpredicted_tokens_total", "Tokens that were cached and were not predicted to be.", "worker")

	enginePromptTokens = sgl.counter("engine_prompt_tokens_total", "Prompt tokens from all clients, by the /metrics of a worker whose replies lack cached tokens.", "worker")
	engineCachedTokens = sgl.counter("engine_cached_tokens_total", "Those of sgl_router_engine_prompt_tokens_total that came from the cache.", "worker")

	natsConnected   = sgl.gauge("nats_connected", "1 while the router is connected to NATS, else 0.")
	replicaPeers    = sgl.gauge("replica_peers", "Other routers that have been heard from lately.")
	replicaMessages = sgl.counter("replica_messages_total", "Messages to and from other routers.", "result")
	indexesFetched  = sgl.counter("replica_indexes_fetched_total", "Workers whose index came from another router.")
)

func workerCounter(name, help string, read func(*record.Index) uint64) perWorker {
	return perWorker{sgl.counter(name, help, "worker"), func(w *record.Worker) int { return int(read(&w.Index)) }}
}

var indexFamilies = []perWorker{
	workerGauge(sgl, "index_from_events", "1 while the worker's matches come from its cache events, 0 while they are estimates.",
		func(w *record.Worker) int { return oneIf(w.Index.FromEvents) }),
	workerGauge(sgl, "worker_token_ids_differ", "1 if the worker's token ids are known to differ from the router's.",
		func(w *record.Worker) int { return oneIf(w.Index.RendersOtherwise != "") }),
	workerGauge(sgl, "worker_other_requests", "Requests that other routers and clients have in flight on the worker.",
		func(w *record.Worker) int { return w.OthersOpen }),
	workerCounter("index_expiries_total", "Times that the worker's replies showed old entries of the index to be gone.",
		func(i *record.Index) uint64 { return i.Expiries }),
	workerCounter("cache_event_batches_total", "Batches of cache events that were applied.",
		func(i *record.Index) uint64 { return i.Events.Batches }),
	workerCounter("cache_event_replayed_batches_total", "Applied batches that had to be asked for again.",
		func(i *record.Index) uint64 { return i.Events.Replayed }),
	workerCounter("cache_event_gaps_total", "Runs of batches that went missing, replayed or not.",
		func(i *record.Index) uint64 { return i.Events.Gaps }),
	workerCounter("cache_event_corrupt_batches_total", "Batches that could not be read.",
		func(i *record.Index) uint64 { return i.Events.Corrupt }),
}

// predictionCounts compares one worker's predicted cached tokens with the reported ones.
type predictionCounts struct {
	compared, accurate, over, under atomic.Uint64
}

func (c *predictionCounts) add(request *record.Request) {
	usage := request.Usage
	if request.Batch || usage.CacheBypassed || request.PromptTokens <= 0 {
		return
	}
	// Without a tokenizer the router's tokens are estimates, on a scale of their own.
	predicted := request.MatchedTokens * usage.PromptTokens / request.PromptTokens
	excess := predicted - usage.CachedTokens
	c.compared.Add(1)
	if max(excess, -excess) <= accurateTokens {
		c.accurate.Add(1)
	}
	c.over.Add(uint64(max(0, excess)))
	c.under.Add(uint64(max(0, -excess)))
}

func (c *predictionCounts) collect(out chan<- prometheus.Metric, worker string) {
	// Read first, so that a scrape never shows more of them than predictions.
	out <- accuratePredictions.sample(float64(c.accurate.Load()), worker)
	out <- predictions.sample(float64(c.compared.Load()), worker)
	out <- overpredicted.sample(float64(c.over.Load()), worker)
	out <- underpredicted.sample(float64(c.under.Load()), worker)
}

// engineTokens is the latest reading of a worker's own counters.
type engineTokens struct{ prompt, cached uint64 }

func (t *engineTokens) collect(out chan<- prometheus.Metric, worker string) {
	if t != nil {
		out <- enginePromptTokens.sample(float64(t.prompt), worker)
		out <- engineCachedTokens.sample(float64(t.cached), worker)
	}
}

func collectReplicas(out chan<- prometheus.Metric, link *record.Replicas) {
	if link == nil {
		return
	}
	out <- natsConnected.sample(float64(oneIf(link.Connected)))
	out <- replicaPeers.sample(float64(link.Peers))
	out <- indexesFetched.sample(float64(link.IndexesFetched))
	for result, count := range map[string]uint64{"sent": link.Sent, "received": link.Received, "dropped": link.Dropped, "rejected": link.Rejected} {
		out <- replicaMessages.sample(float64(count), result)
	}
}
