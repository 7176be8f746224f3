// Package openai is the engine for any other server with OpenAI's routes, such as llama.cpp's.
// Such a server has no ranks, load report, token ids or cache events that the router knows how to read.
package openai

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// Name is the engine's in --backend.
const Name = "openai"

// ErrNoPairs is why such a server cannot be a prefill or a decode worker.
var ErrNoPairs = errors.New("only SGLang's prefill/decode protocol is supported; list the worker in --worker-urls")

// Engine implements engine.Engine.
type Engine struct{ wire.Standard }

// Names implements engine.Protocol.
func (Engine) Names() engine.Names {
	return engine.Names{Engine: "OpenAI-compatible server", CacheReportFlag: "its setting for usage.prompt_tokens_details, if it has one"}
}

// Advice implements engine.Adviser.
func (Engine) Advice() engine.Advice {
	return engine.Advice{
		CacheOn: "with its prompt cache on", LargerPool: "with a larger context",
		Model: "weights", ServedName: "the name", Embedding: "the setting for embeddings", Length: "context length",
	}
}

// Describe implements engine.Control.
func (Engine) Describe(ctx context.Context, worker engine.Endpoint) (*engine.Info, error) {
	info := &engine.Info{
		Engine: Name, Ranks: 1, PageTokens: 1, NoPairs: ErrNoPairs, AbortsOnClose: true, LoadUnreadable: true, Unable: engine.Salting | engine.ServingNative,
		// Of the ways that the router has, vLLM's changes a chat least before the template sees it.
		Traits: traits.Rendering{VLLM: true},
	}
	_, err := wire.ListModels(ctx, worker, info)
	if err == nil && info.Owner == "llamacpp" {
		err = describeLlamaCpp(ctx, worker, info)
	}
	if err != nil {
		return nil, err
	}
	return info, nil
}

// Unless told how many slots to have, llama.cpp makes this many, and they share one context.
// Otherwise it divides the context among them. It reports a slot's, and not which it has done.
const sharingSlots = 4

func describeLlamaCpp(ctx context.Context, worker engine.Endpoint, info *engine.Info) error {
	reply, err := wire.GetOptional(ctx, worker, "/props")
	properties := wire.Of(reply)
	slots := cmp.Or(properties.Get("total_slots").Count(), 1)
	if slots == sharingSlots {
		slots = 1
	}
	info.CapacityTokens, info.CapacityInferred = slots*properties.Get("default_generation_settings").Get("n_ctx").Count(), true
	info.Version = properties.Get("build_info").Text()
	// Each process draws its own.
	info.Seed = properties.Get("media_marker").Text()
	return err
}

var settingPhrases = []wire.Phrase{{Text: "context length", Cause: wire.TooLong}, {Text: "context size", Cause: wire.TooLong}}

// Refusal implements engine.Protocol.
func (Engine) Refusal(status int, message string) engine.Refusal {
	return wire.RefusalOf(status, message, settingPhrases)
}

// Loads implements engine.Control.
func (Engine) Loads(context.Context, engine.Endpoint) (engine.LoadReport, error) {
	return engine.LoadReport{}, engine.ErrNoLoads
}

// TokenCounters implements engine.Control.
func (Engine) TokenCounters(context.Context, engine.Endpoint) (engine.TokenCounters, error) {
	return engine.TokenCounters{}, errors.ErrUnsupported
}

// TokenIDs implements engine.Control.
func (Engine) TokenIDs(context.Context, engine.Endpoint, []byte) ([]uint32, error) {
	return nil, engine.ErrNoTokenIDs
}

// Flush implements engine.Control.
func (Engine) Flush(context.Context, engine.Endpoint, string) error {
	return fmt.Errorf("%w: OpenAI's API has no route that empties a cache; restart the worker", errors.ErrUnsupported)
}

// Abort implements engine.Control. The router has closed its own requests' connections, and can reach no others.
func (Engine) Abort(context.Context, engine.Endpoint, []byte) error { return nil }

// EventSource implements engine.Control.
func (Engine) EventSource(string, *engine.Info) (engine.EventSource, error) {
	return engine.EventSource{}, engine.ErrNoEvents
}
