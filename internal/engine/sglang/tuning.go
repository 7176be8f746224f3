package sglang

import (
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// Tuning implements engine.Tuner.
func (e Engine) Tuning(info *engine.Info) engine.Tuning {
	tuning, server := engine.Tuning{MemoryFlag: "--mem-fraction-static", BatchFlag: "--max-running-requests", CanPair: true}, wire.Field(info.ServerInfo)
	if server.Get("max_total_tokens").Count() > 0 { // it overrides the fraction
		tuning.MemoryFlag = "--max-total-tokens"
	}
	if !info.OnCPU && server.Get("kv_cache_dtype") == `"auto"` {
		tuning.CompactFlag = "--kv-cache-dtype fp8_e4m3"
	}
	if !info.OnCPU && server.Get("enable_hierarchical_cache") == "false" {
		tuning.HostTierFlag = "--enable-hierarchical-cache"
	}
	if info.CacheDisabled {
		tuning.CacheOn = e.Advice().CacheOn
	}
	return tuning
}
