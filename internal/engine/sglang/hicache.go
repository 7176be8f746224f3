package sglang

import "github.com/warmpath/warmpath/internal/prompt/pyjson"

const (
	defaultHostRatio = 2
	maxHostRatio     = 1000
)

// hostRatio returns the size of HiCache's host tier as a multiple of the pool, or 0 if there is none.
func hostRatio(server pyjson.Value) float64 {
	// In that mode host memory only stages transfers to storage.
	if !isTrue(server, "enable_hierarchical_cache") || text(server, "hicache_host_memory_mode") == "buffer_only" {
		return 0
	}
	ratio := server.Get("hicache_ratio").Float()
	// --hicache-size overrides the ratio. It is in GB, and the pool's size in GiB.
	if hostGB, ranks := server.Get("hicache_size").Float(), server.Get("internal_states").Elements(); hostGB > 0 && len(ranks) > 0 {
		if poolGiB := ranks[0].Get("memory_usage").Get("kvcache").Float(); poolGiB > 0 {
			ratio = hostGB * 1e9 / (poolGiB * (1 << 30))
		}
	}
	if ratio > 0 {
		return min(ratio, maxHostRatio)
	}
	return defaultHostRatio
}
