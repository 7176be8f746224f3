package sglang

import "github.com/valyala/fastjson"

const (
	defaultHostRatio = 2
	maxHostRatio     = 1000
)

// hostRatio returns the size of HiCache's host tier as a multiple of the pool, or 0 if there is none.
func hostRatio(server *fastjson.Value) float64 {
	// In that mode host memory only stages transfers to storage.
	if !server.GetBool("enable_hierarchical_cache") || text(server, "hicache_host_memory_mode") == "buffer_only" {
		return 0
	}
	ratio := server.GetFloat64("hicache_ratio")
	// --hicache-size overrides the ratio. It is in GB, and the pool's size in GiB.
	hostGB, poolGiB := server.GetFloat64("hicache_size"), server.GetFloat64("internal_states", "0", "memory_usage", "kvcache")
	if hostGB > 0 && poolGiB > 0 {
		ratio = hostGB * 1e9 / (poolGiB * (1 << 30))
	}
	if ratio > 0 {
		return min(ratio, maxHostRatio)
	}
	return defaultHostRatio
}
