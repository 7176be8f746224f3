package sglang

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/warmpath/warmpath/internal/engine"
)

// effects has the routes for trainers.
var effects = map[string]engine.Effect{
	"pause_generation": {Begins: engine.Paused},
	// It is also the operator's way out of an update that a trainer has left open.
	"continue_generation": {Ends: engine.Paused | engine.Loading},

	"update_weights_from_disk": {Empties: true}, "update_weights_from_distributed": {Empties: true},
	"update_weights_from_tensor": {Empties: true}, "update_weights_from_ipc": {Empties: true}, "plugin_weight_update": {Empties: true},
	"begin_weight_update": {Begins: engine.Loading}, "end_weight_update": {Ends: engine.Loading, Empties: true},
	"release_memory_occupation": {Begins: engine.Released}, "resume_memory_occupation": {Ends: engine.Released},
	"flush_cache": {Empties: true},

	"init_weights_update_group": {}, "destroy_weights_update_group": {}, "update_weight_version": {}, "weights_checker": {},
	"load_lora_adapter": {}, "load_lora_adapter_from_tensors": {}, "unload_lora_adapter": {}, "abort_request": {},
}

// Interpret implements engine.Training.
func (Engine) Interpret(command engine.Command) (engine.Command, engine.Effect, error) {
	effect, known := effects[command.Route]
	if !known {
		return command, effect, errors.New("it is not one of SGLang's routes for trainers")
	}
	if len(command.Body) == 0 {
		command.Body = []byte("{}") // it refuses to go without
	}
	if (effect.Begins|effect.Ends)&engine.Released != 0 {
		var asked struct{ Tags []string }
		_ = json.Unmarshal(command.Body, &asked) // the worker refuses what cannot be read
		named := engine.Regions(asked.Tags)
		effect.Begins, effect.Ends = effect.Begins&named, effect.Ends&named
		effect.Empties = effect.Begins&engine.CacheReleased != 0
	}
	return command, effect, nil
}

// Send implements engine.Training.
func (Engine) Send(ctx context.Context, worker engine.Endpoint, command engine.Command) (engine.Answer, error) {
	return worker.AsAdmin().Send(ctx, command)
}

// Ended implements engine.Training. Nothing shows whether memory is released, and /health would start a generation.
func (Engine) Ended(ctx context.Context, worker engine.Endpoint) (engine.Halts, error) {
	_, err := worker.Get(ctx, "/ready")
	if err != nil {
		return 0, err
	}
	return engine.Paused, nil
}
