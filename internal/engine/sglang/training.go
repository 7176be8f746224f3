package sglang

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/warmpath/warmpath/internal/engine"
)

const released = engine.WeightsReleased | engine.CacheReleased

// effects has the routes for trainers.
var effects = map[string]engine.Effect{
	"pause_generation": {Begins: engine.Paused},
	// It is also the operator's way out of an update that a trainer has left open.
	"continue_generation": {Ends: engine.Paused | engine.Loading},

	"update_weights_from_disk": {Empties: true}, "update_weights_from_distributed": {Empties: true},
	"update_weights_from_tensor": {Empties: true}, "update_weights_from_ipc": {Empties: true}, "plugin_weight_update": {Empties: true},
	"begin_weight_update": {Begins: engine.Loading}, "end_weight_update": {Ends: engine.Loading, Empties: true},
	"release_memory_occupation": {Begins: released}, "resume_memory_occupation": {Ends: released},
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
	if (effect.Begins|effect.Ends)&released != 0 {
		named := regionsIn(command.Body)
		effect.Begins, effect.Ends = effect.Begins&named, effect.Ends&named
		effect.Empties = effect.Begins&engine.CacheReleased != 0
	}
	return command, effect, nil
}

// regionsIn leaves out cuda_graph, which many trainers never name when they resume.
func regionsIn(body []byte) (named engine.Halts) {
	var asked struct{ Tags []string }
	if json.Unmarshal(body, &asked) != nil || len(asked.Tags) == 0 {
		return released
	}
	for _, tag := range asked.Tags {
		named |= map[string]engine.Halts{"weights": engine.WeightsReleased, "kv_cache": engine.CacheReleased}[tag]
	}
	return named
}

// Send implements engine.Training.
func (Engine) Send(ctx context.Context, worker engine.Endpoint, command engine.Command) (engine.Answer, error) {
	return worker.AsAdmin().Send(ctx, command)
}

// Ended implements engine.Training. Nothing shows whether memory is released, and /health would start a generation.
func (Engine) Ended(ctx context.Context, worker engine.Endpoint) (engine.Halts, error) {
	_, err := worker.Call(ctx, http.MethodGet, "/ready", nil)
	if err != nil {
		return 0, err
	}
	return engine.Paused, nil
}
