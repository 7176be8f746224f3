package sglang

import (
	"context"
	"errors"
	"strings"
)

const loadsPath = "/v1/loads?include=core"

// ErrNoLoads says that a reply on the load route was malformed.
var ErrNoLoads = errors.New("the load report holds no count of tokens")

// A Load is a rank's own account of its work. It can be several decode steps
// old, and stands still during a prefill.
type Load struct {
	// Requests counts those that run, wait, or have yet to reach the scheduler.
	Requests int
	// RunningTokens is the part of the pool in use, and QueuedTokens what is still to be prefilled.
	RunningTokens, QueuedTokens int
	// TotalTokens is the used tokens and the whole of the waiting prompts.
	TotalTokens int
}

// A LoadReport is a worker's reply on its load route.
type LoadReport struct {
	ByRank map[int]Load

	startTime string
}

// Sum returns the load of the whole server.
func (r LoadReport) Sum() (sum Load) {
	for _, load := range r.ByRank {
		sum.Requests += load.Requests
		sum.RunningTokens += load.RunningTokens
		sum.QueuedTokens += load.QueuedTokens
		sum.TotalTokens += load.TotalTokens
	}
	return sum
}

// RestartedSince reports whether r is known to come from another process than info did.
func (r LoadReport) RestartedSince(info *Info) bool { return differ(r.startTime, info.startTime) }

// Loads reads the worker's load, on the older route if it lacks the present one.
func (c Client) Loads(ctx context.Context) (LoadReport, error) {
	reply, err := c.get(ctx, loadsPath)
	if isNotFound(err) {
		reply, err = c.get(ctx, "/get_load")
	}
	if err != nil {
		return LoadReport{}, err
	}
	return readLoads(reply)
}

func readLoads(reply []byte) (LoadReport, error) {
	entries, report := fieldOf(reply), LoadReport{ByRank: map[int]Load{}}
	if started := entries.get("process_start_time"); started.isSet() {
		report.startTime = strings.Clone(string(started))
	}
	if entries.opensWith('{') {
		entries = entries.get("loads")
	}
	entries.elements(func(entry field) {
		if load, rank, ok := readLoad(entry); ok && rank < maxRanks {
			report.ByRank[rank] = load
		}
	})
	if len(report.ByRank) == 0 {
		return report, ErrNoLoads
	}
	return report, nil
}

func readLoad(entry field) (load Load, rank int, ok bool) {
	counts := map[string]int{}
	entry.members(func(key string, member field) {
		if count := member.count(); count > 0 || member == "0" {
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
	if load.Requests, has = first("num_reqs"); !has {
		load.Requests = counts["num_running_reqs"] + counts["num_waiting_reqs"] + counts["num_unreceived_reqs"]
	}
	if load.RunningTokens, has = first("num_used_tokens"); !has && load.Requests > 0 {
		load.RunningTokens = load.TotalTokens * max(0, load.Requests-counts["num_waiting_reqs"]) / load.Requests
	}
	if load.QueuedTokens, has = first("num_waiting_uncached_tokens"); !has && load.Requests > 0 {
		load.QueuedTokens = max(0, load.TotalTokens-load.RunningTokens)
	}
	load.QueuedTokens += counts["num_unreceived_uncached_tokens"]
	return load, counts["dp_rank"], ok
}
