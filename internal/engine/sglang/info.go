package sglang

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// Name is the engine's in --backend, and the owner of its workers' models.
const Name = "sglang"

const (
	// The routes that only add detail never wait for the engine.
	detailTimeout = 500 * time.Millisecond
	maxRanks      = engine.MaxRanks
)

// Describe implements engine.Control.
func (e Engine) Describe(ctx context.Context, worker engine.Endpoint) (*engine.Info, error) {
	var withheld error
	server, serverText, err := getObject(ctx, worker, "/server_info", "/get_server_info")
	if wire.IsWithheld(err) {
		withheld = err
	} else if err != nil {
		return nil, err
	}
	model, _, err := getObject(ctx, worker, "/model_info", "/get_model_info")
	if err != nil && !wire.IsWithheld(err) {
		return nil, err
	}
	loads, loadErr := briefly(ctx, func(ctx context.Context) (engine.LoadReport, error) { return e.Loads(ctx, worker) })
	listing, listErr := briefly(ctx, func(ctx context.Context) ([]byte, error) { return worker.Get(ctx, "/v1/models") })

	info := readInfo(server, model, wire.Of(listing))
	info.Withheld, info.LoadUnreadable, info.Unlisted = withheld, loadErr != nil, listErr != nil && !wire.IsWithheld(listErr)
	if kwargs := serverText.Get("default_chat_template_kwargs"); kwargs.IsSet() {
		info.TemplateKwargs = strings.Clone(string(kwargs))
	}
	// With several HTTP processes, each gives a start time of its own.
	if server.count("tokenizer_worker_num") <= 1 {
		info.StartTime = loads.StartTime
	}
	hidden := findSecrets(worker.Key, server, model)
	info.ServerInfo, info.ModelInfo = hidden.from(server), hidden.from(model)
	return info, nil
}

func briefly[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	return call(ctx)
}

// readInfo takes the replies of /server_info, /model_info and /v1/models.
func readInfo(server, model object, listing wire.Field) *engine.Info {
	// /model_info follows weight updates, so it wins where both speak.
	either := func(key string) string { return cmp.Or(model.text(key), server.text(key)) }
	info := &engine.Info{
		Engine: Name, Version: server.text("version"), TokenizerPath: cmp.Or(either("tokenizer_path"), either("model_path")), Revision: server.text("revision"),
		ChatTemplate: server.text("chat_template"), ReasoningParser: either("reasoning_parser"), ToolCallParser: either("tool_call_parser"),
		// 1.0.1 counts the ranks of DP attention apart. One of the two is always 1.
		Ranks: min(max(1, server.count("dp_size"), server.count("attn_dp_size")), maxRanks),
		// Under decode context parallelism a page of the cache has one from each part.
		PageTokens: max(1, server.count("page_size")) * max(1, server.count("dcp_size")), CacheDisabled: server["disable_radix_cache"] == true,
		Embeds: server["is_embedding"] == true || model["is_generation"] == false, BootstrapPort: server.count("disaggregation_bootstrap_port"),
		OnCPU: server.text("device") == "cpu", HasMetrics: server["enable_metrics"] == true,
		StreamsUsage: server["stream_response_default_include_usage"] == true,
		Seed:         toJSON(server["random_seed"]), ModelPath: model.text("model_path"), WeightVersion: toJSON(model["weight_version"]),
	}
	if server.text("frontend") == "rust" {
		info.Ranks = 1 // the others have ports of their own
	}
	info.CapacityTokens = server.count("max_total_num_tokens") * info.Ranks
	info.HostTokens = int(hostRatio(server) * float64(info.CapacityTokens))
	info.Architecture, _ = model.first("architectures").(string)
	if mode := server.text("disaggregation_mode"); mode == "prefill" || mode == "decode" {
		info.PairRole = mode
	}
	if server["enable_cache_report"] != nil {
		info.CacheReport = new(server["enable_cache_report"] == true)
	}

	version, err := ParseVersion(info.Version)
	if err != nil {
		info.AssumedVersion = NewestVersion
	}
	info.Traits, info.OmitsSomeHits, info.GivesCacheDetails = version.Traits(), version.Before(0, 5, 14), givesCacheDetails(version, info.Architecture)
	info.Traits.Multimodal = model["has_image_understanding"] == true || model["has_audio_understanding"] == true
	info.Unable = inabilities(version, server, model)
	contextTokens := wire.ReadModels(info, cmp.Or(either("served_model_name"), either("model_path")), listing).Get("max_model_len").Count()
	if server["allow_auto_truncate"] != true {
		info.PromptLimit = server.count("max_req_input_len") // 1.0.1 takes just that many
		// A release without max_req_len cuts short an answer that outgrows its pool, and refuses only beyond the context.
		info.TotalLimit = cmp.Or(server.count("max_req_len"), contextTokens)
	}
	return info
}

// inabilities leaves out what the worker does not mention.
func inabilities(version Version, server, model object) (unable engine.Abilities) {
	for ability, lacks := range map[engine.Abilities]bool{
		engine.Generating:       model["is_generation"] == false,
		engine.Embedding:        model["is_generation"] == true,
		engine.ReadingMedia:     model["has_image_understanding"] == false && model["has_audio_understanding"] != true,
		engine.StoringResponses: server["enable_response_store"] == false,
		engine.SaltingNative:    version.Before(0, 5, 18),
		engine.PairingResponses: version.Before(1, 0, 1),
		engine.PairingExperts:   version.Before(1, 0, 1),
		engine.PairingMessages:  version.Before(0, 5, 15),
		engine.SaltingMessages:  version.Before(1, 0, 1),
	} {
		if lacks {
			unable |= ability
		}
	}
	return unable
}

// getObject reads path, or the name that it had in older releases.
func getObject(ctx context.Context, worker engine.Endpoint, path, olderPath string) (object, wire.Field, error) {
	body, err := getEither(ctx, worker, path, olderPath)
	if err != nil {
		return nil, "", err
	}
	if parsed, text := parseObject(body); parsed != nil {
		return parsed, text, nil
	}
	// The parser's error would quote the body, which can hold the worker's keys.
	return nil, "", fmt.Errorf("GET %s: the reply is not a JSON object", path)
}

func getEither(ctx context.Context, worker engine.Endpoint, path, olderPath string) ([]byte, error) {
	body, err := worker.Get(ctx, path)
	if engine.StatusOf(err) == http.StatusNotFound {
		return worker.Get(ctx, olderPath)
	}
	return body, err
}
