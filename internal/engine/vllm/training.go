package vllm

import (
	"cmp"
	"context"
	"errors"
	"net/url"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// effects has the routes for trainers.
var effects = map[string]engine.Effect{
	"pause": {Begins: engine.Paused, Empties: true}, "resume": {Ends: engine.Paused | engine.Loading},
	"start_weight_update": {Begins: engine.Loading}, "start_draft_weight_update": {Begins: engine.Loading},
	"update_weights": {Empties: true}, "finish_weight_update": {Ends: engine.Loading, Empties: true},
	"sleep": {Begins: engine.Released, Empties: true}, "release_kv_cache_memory": {Begins: engine.CacheReleased, Empties: true},
	"wake_up": {Ends: engine.Released}, "reset_prefix_cache": {Empties: true},
	// Trainers reload weights from a disk through it.
	"collective_rpc": {Empties: true},

	"init_weight_transfer_engine": {}, "shutdown_weight_transfer_engine": {}, "update_weight_version": {}, "weight_checker": {}, "abort_requests": {},
}

// pauseQueries has the equal of each of SGLang's modes.
var pauseQueries = map[string]string{
	"abort": "mode=abort&clear_cache=false", "retract": "mode=keep&clear_cache=true", "in_place": "mode=keep&clear_cache=false",
}

// Interpret implements engine.Training. Of SGLang's commands it knows the two that need no weights.
func (Engine) Interpret(command engine.Command) (engine.Command, engine.Effect, error) {
	switch command.Route {
	case "continue_generation":
		command = engine.Command{Route: "resume"}
	case "pause_generation":
		query, known := pauseQueries[cmp.Or(wire.Of(command.Body).Get("mode").Text(), "abort")]
		if !known {
			return command, engine.Effect{}, errors.New("its mode is not abort, retract or in_place")
		}
		command = engine.Command{Route: "pause", Query: query}
	}
	effect, known := effects[command.Route]
	if !known {
		return command, effect, errors.New("it is not one of vLLM's routes for trainers")
	}
	switch query, _ := url.ParseQuery(command.Query); command.Route {
	case "pause":
		effect.Empties = query.Get("clear_cache") != "false"
	case "wake_up":
		effect.Ends = engine.Regions(query["tags"])
	}
	return command, effect, nil
}

// Send implements engine.Training.
func (Engine) Send(ctx context.Context, worker engine.Endpoint, command engine.Command) (engine.Answer, error) {
	answer, err := worker.Send(ctx, command)
	answer.Refusal = withDevModeAdvice(answer.Refusal)
	return answer, err
}

// Ended implements engine.Training. /resume ends a pause even while the memory is released.
func (Engine) Ended(ctx context.Context, worker engine.Endpoint) (engine.Halts, error) {
	reply, err := worker.Get(ctx, "/is_paused")
	if err != nil || wire.Of(reply).Get("is_paused") != "false" {
		return 0, err
	}
	reply, err = worker.Get(ctx, "/is_sleeping")
	if err != nil || wire.Of(reply).Get("is_sleeping") != "false" {
		return engine.Paused, err
	}
	return engine.Paused | engine.Released, nil
}
