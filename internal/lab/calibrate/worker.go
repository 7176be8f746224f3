package calibrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// Worker is what a server says of its own limits.
type Worker struct {
	// Model has the limits, and the default for any that the server left out,
	// except that an unknown PoolTokens is zero.
	Model enginemodel.Model
	// ContextTokens bounds one request. It is zero if unknown.
	ContextTokens int
}

// Describe reads SGLang's /server_info. Other servers say less, which is no error.
func Describe(ctx context.Context, server replay.Driver) (Worker, error) {
	var router replay.RouterState
	_ = server.GetJSON(ctx, "/workers", &router) // a worker has no such route
	if len(router.Workers) > 1 {
		return Worker{}, errors.New("this is a router with several workers; give the URL of one of them")
	}
	var info serverInfo
	if server.GetJSON(ctx, "/server_info", &info) != nil {
		_ = server.GetJSON(ctx, "/get_server_info", &info)
	}
	if info.Ranks > 1 {
		return Worker{}, fmt.Errorf("the worker spreads requests over %d data-parallel ranks; calibrate one started with --dp-size 1", info.Ranks)
	}
	bounded := func(count int) int { return min(max(0, count), maxCount) }
	model := enginemodel.DefaultModel()
	model.PoolTokens = bounded(info.PoolTokens)
	model.ChunkTokens = cmp.Or(bounded(info.ChunkTokens), bounded(info.MaxPrefillTokens), model.ChunkTokens)
	model.MaxRunning = cmp.Or(bounded(info.States[0].MaxRunning), bounded(info.MaxRunning), model.MaxRunning)
	model.MaxQueued = cmp.Or(bounded(info.MaxQueued), model.MaxQueued)
	model.LongestMatchFirst = info.SchedulePolicy == "lpm"
	model.MixedChunks = info.MixedChunks

	listed, _ := server.FirstModel(ctx)
	return Worker{model, cmp.Or(bounded(info.MaxInputTokens), max(0, listed.ContextTokens))}, ctx.Err()
}

type serverInfo struct {
	Ranks            int    `json:"dp_size"`
	PoolTokens       int    `json:"max_total_num_tokens"`
	ChunkTokens      int    `json:"chunked_prefill_size"`
	MaxPrefillTokens int    `json:"max_prefill_tokens"`
	MaxRunning       int    `json:"max_running_requests"`
	MaxQueued        int    `json:"max_queued_requests"`
	MaxInputTokens   int    `json:"max_req_input_len"`
	SchedulePolicy   string `json:"schedule_policy"`
	MixedChunks      bool   `json:"enable_mixed_chunk"`
	States           [1]struct {
		MaxRunning int `json:"effective_max_running_requests_per_dp"`
	} `json:"internal_states"`
}
