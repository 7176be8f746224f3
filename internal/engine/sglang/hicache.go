package sglang

const (
	defaultHostRatio = 2
	maxHostRatio     = 1000
)

// hostRatio returns the size of HiCache's host tier as a multiple of the pool, or 0 if there is none.
func hostRatio(server object) float64 {
	// In that mode host memory only stages transfers to storage.
	if server["enable_hierarchical_cache"] != true || server.text("hicache_host_memory_mode") == "buffer_only" {
		return 0
	}
	ratio := server.float("hicache_ratio")
	// --hicache-size overrides the ratio. It is in GB, and the pool's size in GiB.
	hostGB, poolGiB := server.float("hicache_size"), asObject(asObject(server.first("internal_states"))["memory_usage"]).float("kvcache")
	if hostGB > 0 && poolGiB > 0 {
		ratio = hostGB * 1e9 / (poolGiB * (1 << 30))
	}
	if ratio > 0 {
		return min(ratio, maxHostRatio)
	}
	return defaultHostRatio
}
