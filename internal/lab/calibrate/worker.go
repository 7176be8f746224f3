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
	if pool, _ := server.Get(ctx, "/workers"); len(pool.GetArray("workers")) > 1 { // a worker has no such route
		return Worker{}, errors.New("this is a router with several workers; give the URL of one of them")
	}
	info, err := server.Get(ctx, "/server_info")
	if err != nil {
		info, _ = server.Get(ctx, "/get_server_info") // nil reads as empty
	}
	if ranks := info.GetInt("dp_size"); ranks > 1 {
		return Worker{}, fmt.Errorf("the worker spreads requests over %d data-parallel ranks; calibrate one started with --dp-size 1", ranks)
	}
	count := func(keys ...string) int { return min(max(0, info.GetInt(keys...)), maxCount) }
	model := enginemodel.DefaultModel()
	model.PoolTokens = count("max_total_num_tokens")
	model.ChunkTokens = cmp.Or(count("chunked_prefill_size"), count("max_prefill_tokens"), model.ChunkTokens)
	model.MaxRunning = cmp.Or(count("internal_states", "0", "effective_max_running_requests_per_dp"), count("max_running_requests"), model.MaxRunning)
	model.MaxQueued = cmp.Or(count("max_queued_requests"), model.MaxQueued)

	listing, _ := server.Get(ctx, "/v1/models")
	return Worker{model, cmp.Or(count("max_req_input_len"), max(0, listing.GetInt("data", "0", "max_model_len")))}, ctx.Err()
}
