package vllm

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

const (
	cacheConfig  = "vllm:cache_config_info"
	running      = "vllm:num_requests_running"
	promptTokens = "vllm:prompt_tokens_total"
	cachedTokens = "vllm:prompt_tokens_cached_total"

	// maxCount keeps sums and products of a worker's figures from overflowing.
	maxCount = 1 << 28
)

// readCache takes the ranks and their pools from /metrics, where --disable-log-stats leaves none.
func readCache(info *engine.Info, page wire.Metrics) {
	ranks := max(1, len(byRank(page, running)))
	config := configOf(page)
	info.Ranks, info.CapacityTokens = ranks, ranks*config.poolTokens(ranks)
	info.EventPageTokens = config.count("block_size")
	info.PageTokens = cmp.Or(config.count("prefix_match_unit"), info.EventPageTokens, 1)
	info.CacheDisabled = config["enable_prefix_caching"] == "False"
	info.HasMetrics, info.LoadUnreadable, info.StartTime = config != nil, config == nil, startTime(page)
}

// A config is the settings of the cache, as Python spells them. All ranks have the same.
type config map[string]string

func configOf(page wire.Metrics) config {
	for labels := range page.Samples(cacheConfig) {
		return labels
	}
	return nil
}

func (c config) count(name string) int { return min(wire.Field(c[name]).Count(), maxCount) }

// poolTokens is one rank's.
func (c config) poolTokens(ranks int) int {
	// Only the first allows for a hybrid model's groups of layers. The blocks are summed over the ranks.
	tokens := cmp.Or(c.count("kv_cache_size_tokens"), min(c.count("num_gpu_blocks")/ranks*c.count("block_size"), maxCount))
	// One block is a placeholder, and never holds a token.
	return max(0, tokens-c.count("block_size"))
}

// byRank returns a gauge's values in the order in which the rank header counts: from 0,
// also on a node whose ranks are a later part of a larger deployment.
func byRank(page wire.Metrics, name string) (values []float64) {
	byEngine := make(map[int]float64)
	for labels, value := range page.Samples(name) {
		if len(byEngine) < engine.MaxRanks {
			byEngine[wire.Field(labels["engine"]).Count()] = min(value, maxCount)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(byEngine)) {
		values = append(values, byEngine[number])
	}
	return values
}

// startTime is "" for a worker with several HTTP processes.
func startTime(page wire.Metrics) string {
	for _, seconds := range page.Samples("process_start_time_seconds") {
		return strconv.FormatFloat(seconds, 'f', -1, 64)
	}
	return ""
}

// Loads implements engine.Control.
func (Engine) Loads(ctx context.Context, worker engine.Endpoint) (engine.LoadReport, error) {
	page, err := worker.Metrics(ctx)
	if err != nil {
		return engine.LoadReport{}, err
	}
	return readLoads(page)
}

func readLoads(page wire.Metrics) (engine.LoadReport, error) {
	report := engine.LoadReport{ByRank: map[int]engine.Load{}, StartTime: startTime(page)}
	running, waiting, used := byRank(page, running), byRank(page, "vllm:num_requests_waiting"), byRank(page, "vllm:kv_cache_usage_perc")
	if len(running) == 0 || len(waiting) != len(running) || len(used) != len(running) {
		return report, engine.ErrNoLoads
	}
	pool := float64(configOf(page).poolTokens(len(running)))
	// The worker counts the requests that wait, not their tokens. Each is taken for the mean of those so far.
	prefills := max(1, page.Sum("vllm:time_to_first_token_seconds_count"))
	meanPrompt := page.Sum(promptTokens) / prefills
	meanUncached := max(0, meanPrompt-page.Sum(cachedTokens)/prefills)
	for rank := range running {
		load := engine.Load{
			Requests: int(running[rank] + waiting[rank]), RunningTokens: int(min(1, used[rank]) * pool),
			QueuedTokens: int(min(waiting[rank]*meanUncached, maxCount)),
		}
		load.TotalTokens = load.RunningTokens + int(min(waiting[rank]*meanPrompt, maxCount))
		report.ByRank[rank] = load
	}
	return report, nil
}

// TokenCounters implements engine.Control.
func (Engine) TokenCounters(ctx context.Context, worker engine.Endpoint) (engine.TokenCounters, error) {
	page, err := worker.Metrics(ctx)
	if err != nil {
		return engine.TokenCounters{}, err
	}
	// Older releases have no count of cached prompt tokens, which must not pass for a count of 0.
	for range wire.Metrics(page).Samples(cachedTokens) {
		return wire.Metrics(page).TokenCounters(promptTokens, cachedTokens)
	}
	return wire.Metrics(page).TokenCounters("vllm:prefix_cache_queries_total", "vllm:prefix_cache_hits_total")
}
