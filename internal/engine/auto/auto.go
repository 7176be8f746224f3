// Package auto finds out which engine a worker runs. It knows them all, so only the wiring imports it.
package auto

import (
	"context"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/openai"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/engine/vllm"
)

var engines = map[string]engine.Engine{sglang.Name: sglang.Engine{}, vllm.Name: vllm.Engine{}, openai.Name: openai.Engine{}}

// Options is what the operator has said of the workers.
type Options struct {
	// Backend is the name of the engine that all run. Any other text has each one's found.
	Backend string
	// CacheTokens is the pool of each rank of a worker that does not state its own.
	CacheTokens int
}

// First returns the engine that a worker is taken for until it has answered.
func (o Options) First() engine.Engine {
	if forced := engines[o.Backend]; forced != nil {
		return forced
	}
	return sglang.Engine{}
}

// NoPairs returns why the workers cannot be prefill and decode workers, if Backend alone shows that.
func (o Options) NoPairs() error {
	return map[string]error{vllm.Name: vllm.ErrNoPairs, openai.Name: openai.ErrNoPairs}[o.Backend]
}

// Find is an engine.Finder. A worker that is what it was last taken for gets no call beyond its engine's own.
func (o Options) Find(ctx context.Context, worker engine.Endpoint, last engine.Engine) (engine.Engine, *engine.Info, error) {
	info, err := last.Describe(ctx, worker)
	if err == nil && engines[o.Backend] == nil {
		if name := recognize(ctx, worker, info); name != info.Engine {
			last = engines[name]
			info, err = last.Describe(ctx, worker)
		}
	}
	if err == nil && o.CacheTokens > 0 && (info.CapacityTokens == 0 || info.CapacityInferred) {
		info.CapacityTokens = o.CacheTokens * info.Ranks
	}
	return last, info, err
}

// recognize names the engine of a worker that may have been read as another's.
func recognize(ctx context.Context, worker engine.Endpoint, info *engine.Info) string {
	switch asSGLang := info.Engine == sglang.Name; {
	case info.Owner == sglang.Name, info.Owner == vllm.Name:
		return info.Owner
	// A proxy may list the models in its own name, and pass SGLang's routes on.
	case asSGLang && (info.ModelInfo != "" || info.Version != "" || info.CapacityTokens > 0):
		return sglang.Name
	case info.Owner != "" && (!asSGLang || info.LoadUnreadable):
		return openai.Name
	// The list is slow, or behind a key that the router lacks.
	case len(info.Models) == 0 && asSGLang && vllm.Answers(ctx, worker):
		return vllm.Name
	}
	return info.Engine
}
