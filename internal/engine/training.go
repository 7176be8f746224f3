package engine

import "context"

// Training is what an Engine implements too if a trainer can pause it and give it new weights.
type Training interface {
	// Interpret takes a trainer's command, under SGLang's name or the engine's own. It returns the
	// command as this engine takes it, with its effect, or an error that says why there is none.
	Interpret(Command) (Command, Effect, error)
	// Send returns an error only if the worker did not answer.
	Send(context.Context, Endpoint, Command) (Answer, error)
	// Ended returns the halts that the worker shows to be over. It must not wait for a halted engine, or disturb one.
	Ended(context.Context, Endpoint) (Halts, error)
}

// A Command is a POST to one of an engine's routes for trainers.
type Command struct {
	// Route has no leading slash, and Query no question mark.
	Route, Query string
	Body         []byte
}

// An Effect is what a command does to a worker, as far as routing goes.
type Effect struct {
	// Begins and Ends apply if it succeeds.
	Begins, Ends Halts
	// Empties says that it may change the weights or drop the cache, even if it fails.
	Empties bool
}

// Halts are the reasons for which a live worker cannot generate.
type Halts uint8

// Each halt lasts from one command to another.
const (
	Paused Halts = 1 << iota
	// Loading means that it has been given only some of its new weights.
	Loading
	WeightsReleased
	CacheReleased

	Released = WeightsReleased | CacheReleased
)

// Regions returns the memory that a command's tags name, which without tags is all.
// It leaves out CUDA graphs, which many trainers never name when they resume.
func Regions(tags []string) (named Halts) {
	if len(tags) == 0 {
		return Released
	}
	for _, tag := range tags {
		named |= map[string]Halts{"weights": WeightsReleased, "kv_cache": CacheReleased}[tag]
	}
	return named
}
