package vllm

import "github.com/warmpath/warmpath/internal/engine"

// Tuning implements engine.Tuner.
func (e Engine) Tuning(info *engine.Info) engine.Tuning {
	tuning := engine.Tuning{MemoryFlag: "--gpu-memory-utilization or --kv-cache-memory-bytes", BatchFlag: "--max-num-seqs"}
	if info.CacheDisabled {
		tuning.CacheOn = e.Advice().CacheOn
	}
	return tuning
}
