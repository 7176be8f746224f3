package vllm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// Describe implements engine.Control. No one route of vLLM's tells all.
func (Engine) Describe(ctx context.Context, worker engine.Endpoint) (*engine.Info, error) {
	info := &engine.Info{Engine: Name, Traits: traits.Rendering{VLLM: true}, NoPairs: ErrNoPairs, AbortsOnClose: true, TellsFlushLate: true}
	info.Unable = engine.ServingNative | engine.TakingAnyName
	model, err := wire.ListModels(ctx, worker, info)
	// The first call that fails spares the worker the rest.
	get := func(path string) (reply []byte) {
		if err == nil {
			reply, err = wire.GetOptional(ctx, worker, path)
		}
		return reply
	}
	info.TokenizerPath, info.PromptLimit = model.Get("root").Text(), model.Get("max_model_len").Count()
	info.ModelPath = info.TokenizerPath
	info.Version = wire.Of(get("/version")).Get("version").Text()
	if !saltsMessages(info.Version) {
		info.Unable |= engine.SaltingMessages
	}
	readCache(info, get("/metrics"))
	info.Publishers = string(get("/kv_event_sources"))
	if err != nil {
		return nil, err
	}
	config := wire.Of(get("/server_info?config_format=json")).Get("vllm_config")
	if engine.StatusOf(err) == http.StatusInternalServerError {
		err = nil // a worker that cannot write its settings as JSON can still serve
	} else if config.IsSet() {
		readConfig(info, config)
		info.WeightVersion = wire.Of(get("/weight_info")).Get("weight_version").Text()
	}
	if err != nil {
		return nil, err
	}
	return info, nil
}

// saltsMessages vouches for no release before the one in which /v1/messages was seen to read cache_salt.
func saltsMessages(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err != nil || major > 0 || minor >= 36
}

// readConfig takes what only a worker in development mode tells.
func readConfig(info *engine.Info, config wire.Field) {
	model := config.Get("model_config")
	info.TokenizerPath, info.Revision = cmp.Or(model.Get("tokenizer").Text(), info.TokenizerPath), model.Get("tokenizer_revision").Text()
	info.OnCPU = strings.HasPrefix(config.Get("device_config").Get("device").Text(), "cpu")
	if model.Get("pooler_config").IsSet() {
		info.Embeds, info.Unable = true, info.Unable|engine.Generating
	}
}

// Answers reports whether a worker has vLLM's /version, which needs no key.
func Answers(ctx context.Context, worker engine.Endpoint) bool {
	reply, _ := worker.Get(ctx, "/version") // any failure is a no
	_, _, alone := wire.Of(reply).Locate("version")
	return alone
}
