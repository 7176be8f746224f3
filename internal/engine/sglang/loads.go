package sglang

import (
	"context"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// Loads implements engine.Control.
func (Engine) Loads(ctx context.Context, worker engine.Endpoint) (engine.LoadReport, error) {
	reply, err := getEither(ctx, worker, "/v1/loads?include=core", "/get_load")
	if err != nil {
		return engine.LoadReport{}, err
	}
	return readLoads(reply)
}

func readLoads(reply []byte) (engine.LoadReport, error) {
	entries, report := wire.Of(reply), engine.LoadReport{ByRank: map[int]engine.Load{}}
	if started := entries.Get("process_start_time"); started.IsSet() {
		report.StartTime = strings.Clone(string(started))
	}
	if entries.OpensWith('{') {
		entries = entries.Get("loads")
	}
	entries.Elements(func(entry wire.Field) {
		if load, rank, ok := readLoad(entry); ok && rank < maxRanks {
			report.ByRank[rank] = load
		}
	})
	if len(report.ByRank) == 0 {
		return report, engine.ErrNoLoads
	}
	return report, nil
}

func readLoad(entry wire.Field) (load engine.Load, rank int, ok bool) {
	counts := map[string]int{}
	entry.Members(func(key string, member wire.Field) {
		if count := member.Count(); count > 0 || member == "0" {
			counts[key] = count
		}
	})
	first := func(keys ...string) (int, bool) {
		for _, key := range keys {
			if count, has := counts[key]; has {
				return count, true
			}
		}
		return 0, false
	}
	var has bool
	load.TotalTokens, ok = first("num_total_tokens", "num_tokens", "num_used_tokens")
	// /get_load gives only totals, the waiting included.
	load.Requests, has = first("num_reqs")
	if !has {
		load.Requests = counts["num_running_reqs"] + counts["num_waiting_reqs"] + counts["num_unreceived_reqs"]
	}
	load.RunningTokens, has = first("num_used_tokens")
	if !has && load.Requests > 0 {
		load.RunningTokens = load.TotalTokens * max(0, load.Requests-counts["num_waiting_reqs"]) / load.Requests
	}
	load.QueuedTokens, has = first("num_waiting_uncached_tokens")
	if !has && load.Requests > 0 {
		load.QueuedTokens = max(0, load.TotalTokens-load.RunningTokens)
	}
	load.QueuedTokens += counts["num_unreceived_uncached_tokens"]
	return load, counts["dp_rank"], ok
}
