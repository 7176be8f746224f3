package sglang

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

const (
	// The routes that only add detail never wait for the engine.
	detailTimeout = 500 * time.Millisecond
	// A worker lists its model and its LoRA adapters.
	maxModels = 4096
	maxRanks  = 1024
)

// Describe implements engine.Control.
func (e Engine) Describe(ctx context.Context, worker engine.Endpoint) (*engine.Info, error) {
	var withheld error
	server, err := getObject(ctx, worker, "/server_info", "/get_server_info")
	if isWithheld(err) {
		withheld = err
	} else if err != nil {
		return nil, err
	}
	model, err := getObject(ctx, worker, "/model_info", "/get_model_info")
	if err != nil && !isWithheld(err) {
		return nil, err
	}
	loads, loadErr := briefly(ctx, func(ctx context.Context) (engine.LoadReport, error) { return e.Loads(ctx, worker) })
	listing, listErr := briefly(ctx, func(ctx context.Context) ([]byte, error) { return worker.Get(ctx, "/v1/models") })

	info := readInfo(server, model, fieldOf(listing).get("data"))
	info.Withheld, info.LoadUnreadable, info.Unlisted = withheld, loadErr != nil, listErr != nil && !isWithheld(listErr)
	// With several HTTP processes, each gives a start time of its own.
	if count(server, "tokenizer_worker_num") <= 1 {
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

// readInfo takes the replies of /server_info and /model_info, and the entries of /v1/models.
func readInfo(server, model pyjson.Value, listing field) *engine.Info {
	// /model_info follows weight updates, so it wins where both speak.
	either := func(key string) string { return cmp.Or(text(model, key), text(server, key)) }
	info := &engine.Info{
		Version: text(server, "version"), TokenizerPath: cmp.Or(either("tokenizer_path"), either("model_path")), Revision: text(server, "revision"),
		ChatTemplate: text(server, "chat_template"), ReasoningParser: either("reasoning_parser"), ToolCallParser: either("tool_call_parser"),
		// 1.0.1 counts the ranks of DP attention apart. One of the two is always 1.
		Ranks:      min(max(1, count(server, "dp_size"), count(server, "attn_dp_size")), maxRanks),
		PageTokens: max(1, count(server, "page_size")), CacheDisabled: isTrue(server, "disable_radix_cache"),
		Embeds: isTrue(server, "is_embedding") || isFalse(model, "is_generation"), BootstrapPort: count(server, "disaggregation_bootstrap_port"),
		OnCPU: text(server, "device") == "cpu", HasMetrics: isTrue(server, "enable_metrics"),
		StreamsUsage: isTrue(server, "stream_response_default_include_usage"),
		Seed:         scalar(server, "random_seed"), ModelPath: text(model, "model_path"), WeightVersion: scalar(model, "weight_version"),
	}
	info.CapacityTokens = count(server, "max_total_num_tokens") * info.Ranks
	info.HostTokens = int(hostRatio(server) * float64(info.CapacityTokens))
	if architectures := model.Get("architectures").Elements(); len(architectures) > 0 {
		info.Architecture = strings.Clone(architectures[0].Str())
	}
	if kwargs := server.Get("default_chat_template_kwargs"); !kwargs.IsNone() {
		info.TemplateKwargs = toJSON(kwargs)
	}
	if mode := text(server, "disaggregation_mode"); mode == "prefill" || mode == "decode" {
		info.PairRole = mode
	}
	if !server.Get("enable_cache_report").IsNone() {
		info.CacheReport = new(isTrue(server, "enable_cache_report"))
	}

	version, err := ParseVersion(info.Version)
	if err != nil {
		info.AssumedVersion = NewestVersion
	}
	info.Traits, info.OmitsSomeHits, info.GivesCacheDetails = version.Traits(), version.Before(0, 5, 14), givesCacheDetails(version, info.Architecture)
	info.Unable = inabilities(version, server, model)
	contextTokens := readModels(info, cmp.Or(either("served_model_name"), either("model_path")), listing)
	if !isTrue(server, "allow_auto_truncate") {
		info.PromptLimit = count(server, "max_req_input_len") // 1.0.1 takes just that many
		// A release without max_req_len cuts short an answer that outgrows its pool, and refuses only beyond the context.
		info.TotalLimit = cmp.Or(count(server, "max_req_len"), contextTokens)
	}
	return info
}

// readModels fills in the models and adapters, and returns the context length of the first that is listed.
func readModels(info *engine.Info, served string, listing field) (contextTokens int) {
	if served != "" {
		info.Models = append(info.Models, served)
	}
	listed := 0
	listing.elements(func(entry field) {
		listed++
		if listed == 1 {
			contextTokens = entry.get("max_model_len").count()
		}
		id := entry.get("id").text()
		if id != "" && id != served && listed <= maxModels {
			info.Models = append(info.Models, id)
		}
		if entry.get("parent").text() != "" && listed <= maxModels {
			info.Adapters = append(info.Adapters, id)
		}
	})
	return contextTokens
}

// inabilities leaves out what the worker does not mention.
func inabilities(version Version, server, model pyjson.Value) (unable engine.Abilities) {
	for ability, lacks := range map[engine.Abilities]bool{
		engine.Generating:       isFalse(model, "is_generation"),
		engine.Embedding:        isTrue(model, "is_generation"),
		engine.ReadingMedia:     isFalse(model, "has_image_understanding") && !isTrue(model, "has_audio_understanding"),
		engine.StoringResponses: isFalse(server, "enable_response_store"),
		engine.SaltingNative:    version.Before(0, 5, 18),
		engine.SaltingMessages:  version.Before(1, 0, 1),
	} {
		if lacks {
			unable |= ability
		}
	}
	return unable
}

// getObject reads path, or the name that it had in older releases.
func getObject(ctx context.Context, worker engine.Endpoint, path, olderPath string) (pyjson.Value, error) {
	body, err := getEither(ctx, worker, path, olderPath)
	if err != nil {
		return pyjson.Value{}, err
	}
	value, err := parseInParts(fieldOf(body), 2)
	if err != nil || value.Kind != pyjson.Object {
		return pyjson.Value{}, fmt.Errorf("GET %s: the reply is not a JSON object", path)
	}
	return value, nil
}

// parseInParts gives each value at that depth a parser of its own. /server_info repeats
// its settings for every rank, which on hundreds of ranks is more than one parser takes.
func parseInParts(f field, depth int) (value pyjson.Value, err error) {
	if depth == 0 || !f.opensWith('{') && !f.opensWith('[') {
		return new(pyjson.Parser).Parse(string(f))
	}
	add := func(key, text string) {
		item, itemErr := parseInParts(field(text), depth-1)
		value.Items, err = append(value.Items, item.Named(strings.Clone(key))), cmp.Or(err, itemErr)
	}
	var shapeErr error
	if f.opensWith('[') {
		value.Kind, shapeErr = pyjson.Array, pyjson.Elements(string(f), func(element string) { add("", element) })
	} else {
		value.Kind, shapeErr = pyjson.Object, pyjson.Members(string(f), func(key string, at pyjson.Span) { add(key, string(f[at.Start:at.End])) })
	}
	return value, cmp.Or(shapeErr, err)
}

func getEither(ctx context.Context, worker engine.Endpoint, path, olderPath string) ([]byte, error) {
	body, err := worker.Get(ctx, path)
	if engine.StatusOf(err) == http.StatusNotFound {
		return worker.Get(ctx, olderPath)
	}
	return body, err
}

// isWithheld leaves out a wrong key, with which the worker would refuse every request too.
func isWithheld(err error) bool {
	switch engine.StatusOf(err) {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		return !engine.IsWrongKey(err)
	}
	return false
}

// text and scalar copy, so that an Info does not keep the reply, which can hold the worker's keys.
func text(object pyjson.Value, key string) string { return strings.Clone(object.Get(key).Str()) }

func scalar(object pyjson.Value, key string) string { return strings.Clone(object.Get(key).Text) }

func count(object pyjson.Value, key string) int {
	if value := object.Get(key); value.Kind == pyjson.Number {
		return field(value.Text).count()
	}
	return 0
}

func isTrue(object pyjson.Value, key string) bool { return object.Get(key).Kind == pyjson.True }

func isFalse(object pyjson.Value, key string) bool { return object.Get(key).Kind == pyjson.False }
