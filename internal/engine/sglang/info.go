package sglang

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/valyala/fastjson"
)

const (
	// The routes that only add detail never wait for the engine.
	detailTimeout = 500 * time.Millisecond
	// A worker lists its model and its LoRA adapters.
	maxModels = 4096
	maxRanks  = 1024
)

// Info is what a worker says about itself. A field that it left out is zero.
type Info struct {
	// Models lists the served model, then its adapters.
	Models []string
	// Adapters is those of them that name a parent.
	Adapters []string
	Version  string
	// Unlisted says that /v1/models was slow or failed, so adapters may be missing.
	Unlisted bool

	TokenizerPath string
	Revision      string
	// ChatTemplate is a path on the worker's machine or a built-in's name.
	ChatTemplate string
	// TemplateKwargs is the worker's default chat_template_kwargs, as JSON.
	TemplateKwargs  string
	ReasoningParser string
	ToolCallParser  string
	// Architecture is the first of the model's, such as DeepseekV32ForCausalLM.
	Architecture string

	// CapacityTokens is the size of the KV pool, over all data-parallel ranks.
	CapacityTokens int
	// HostTokens is the size of HiCache's tier in host memory, likewise.
	HostTokens int
	// Ranks is the number of data-parallel ranks, each with a cache of its own.
	Ranks int
	// BootstrapPort is where decode workers reach it, if it does only prefill.
	BootstrapPort int
	// PromptLimit is the length from which the worker may refuse a prompt. 1.0.1 takes just that many.
	PromptLimit int
	// TotalLimit is the most that a prompt and the answer that it allows may come to.
	TotalLimit int
	// Unable is what it says that it cannot do.
	Unable Abilities
	// CacheReport is nil if the worker did not say whether it was started
	// with --enable-cache-report.
	CacheReport *bool
	// GivesCacheDetails says that it can be asked for return_cached_tokens_details.
	GivesCacheDetails bool
	// OmitsSomeHits says that /v1/messages, and streams on /v1/responses, show no hit whatever its flags.
	OmitsSomeHits bool
	// OnCPU says that it has no accelerator.
	OnCPU bool
	// HasMetrics says that it was started with --enable-metrics.
	HasMetrics bool
	// StreamsUsage says that streams carry usage unless the client declines it.
	StreamsUsage bool

	// LoadUnreadable says that its report of its load was missing or malformed.
	LoadUnreadable bool
	// ServerInfo and ModelInfo are its replies on those routes, less their secrets.
	ServerInfo, ModelInfo []byte

	// Withheld is why the worker gave no /server_info, if it answered that it
	// has none or wants a key. Such a worker can still serve.
	Withheld error

	randomSeed, startTime    string
	modelPath, weightVersion string
}

// KeepModelsOf fills in the names that a slow or failed reading left out.
func (i *Info) KeepModelsOf(earlier *Info) {
	if len(i.Models) == 0 || i.Unlisted && len(earlier.Models) > 0 && i.Models[0] == earlier.Models[0] {
		i.Models, i.Adapters = earlier.Models, earlier.Adapters
	}
}

// RestartedSince reports whether i comes from another process than earlier
// did. If the two give no way to tell, known is false. An equal seed tells
// nothing, since --random-seed fixes it.
func (i *Info) RestartedSince(earlier *Info) (restarted, known bool) {
	restarted = differ(i.randomSeed, earlier.randomSeed) || differ(i.startTime, earlier.startTime)
	return restarted, restarted || (i.startTime != "" && earlier.startTime != "")
}

// HasNewWeightsSince reports whether the worker's weights have been updated since earlier.
func (i *Info) HasNewWeightsSince(earlier *Info) bool {
	return differ(i.modelPath, earlier.modelPath) || differ(i.weightVersion, earlier.weightVersion)
}

func isBefore(version string, major, minor, patch int) bool {
	v, _ := ParseVersion(version) // an unknown one is taken for the newest
	return v.Before(major, minor, patch)
}

func differ(now, then string) bool { return now != "" && then != "" && now != then }

// Describe reads a worker's info routes. An error means that it is worth asking again.
func (c Client) Describe(ctx context.Context) (*Info, error) {
	info := new(Info)
	server, err := c.getObject(ctx, "/server_info", "/get_server_info")
	if isWithheld(err) {
		info.Withheld = err
	} else if err != nil {
		return nil, err
	}
	// /model_info follows weight updates, so it wins where both speak.
	model, err := c.getObject(ctx, "/model_info", "/get_model_info")
	if err != nil && !isWithheld(err) {
		return nil, err
	}
	either := func(key string) string { return cmp.Or(text(model, key), text(server, key)) }

	info.Version = text(server, "version")
	info.TokenizerPath = cmp.Or(either("tokenizer_path"), either("model_path"))
	info.Revision = text(server, "revision")
	info.ChatTemplate = text(server, "chat_template")
	info.ReasoningParser = either("reasoning_parser")
	info.ToolCallParser = either("tool_call_parser")
	info.Architecture = string(model.GetStringBytes("architectures", "0"))
	info.TemplateKwargs = rawJSON(server.Get("default_chat_template_kwargs"))
	// 1.0.1 counts the ranks of DP attention apart. One of the two is always 1.
	info.Ranks = min(max(1, count(server, "dp_size"), count(server, "attn_dp_size")), maxRanks)
	info.CapacityTokens = count(server, "max_total_num_tokens") * info.Ranks
	info.HostTokens = int(hostRatio(server) * float64(info.CapacityTokens))
	info.BootstrapPort = count(server, "disaggregation_bootstrap_port")
	info.StreamsUsage = server.GetBool("stream_response_default_include_usage")
	if isSet(server.Get("enable_cache_report")) {
		info.CacheReport = new(server.GetBool("enable_cache_report"))
	}
	info.randomSeed = rawJSON(server.Get("random_seed"))
	info.GivesCacheDetails, info.HasMetrics = givesCacheDetails(info.Version, info.Architecture), server.GetBool("enable_metrics")
	info.OnCPU = text(server, "device") == "cpu"
	info.OmitsSomeHits = isBefore(info.Version, 0, 5, 14)
	info.modelPath, info.weightVersion = text(model, "model_path"), rawJSON(model.Get("weight_version"))
	c.describeLoad(ctx, info)
	if count(server, "tokenizer_worker_num") > 1 {
		// Each of its HTTP processes gives a start time of its own.
		info.startTime = ""
	}
	listing, err := c.getListing(ctx)
	info.Models, info.Unlisted = listModels(cmp.Or(either("served_model_name"), either("model_path")), listing), err != nil && !isWithheld(err)
	for _, entry := range listing.GetArray("data") {
		if text(entry, "parent") != "" && len(info.Adapters) < maxModels {
			info.Adapters = append(info.Adapters, text(entry, "id"))
		}
	}
	info.readLimits(server, model, listing)
	hidden := findSecrets(c.Key, server, model)
	info.ServerInfo, info.ModelInfo = hidden.from(server), hidden.from(model)
	return info, nil
}

func (c Client) describeLoad(ctx context.Context, info *Info) {
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	report, err := c.Loads(ctx)
	info.startTime, info.LoadUnreadable = report.startTime, err != nil
}

func listModels(served string, listing *fastjson.Value) []string {
	var models []string
	if served != "" {
		models = append(models, served)
	}
	for _, entry := range listing.GetArray("data") {
		if id := text(entry, "id"); id != "" && id != served && len(models) < maxModels {
			models = append(models, id)
		}
	}
	return models
}

// getObject reads path, or the name that it had in older releases.
func (c Client) getObject(ctx context.Context, path, olderPath string) (*fastjson.Value, error) {
	body, err := c.get(ctx, path)
	if isNotFound(err) {
		body, err = c.get(ctx, olderPath)
	}
	if err != nil {
		return nil, err
	}
	// The parser's error would quote the body, which can hold the worker's keys.
	value, err := fastjson.ParseBytes(body)
	if err != nil || value.Type() != fastjson.TypeObject {
		return nil, fmt.Errorf("GET %s: the reply is not a JSON object", path)
	}
	return value, nil
}

func (c Client) getListing(ctx context.Context) (*fastjson.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	body, err := c.get(ctx, "/v1/models")
	value, _ := fastjson.ParseBytes(body) // asking again would not mend it
	return value, err
}

func isNotFound(err error) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.Status == http.StatusNotFound
}

// isWithheld leaves out a wrong key, with which the worker would refuse every request too.
func isWithheld(err error) bool {
	status, ok := errors.AsType[*StatusError](err)
	if !ok || IsWrongKey(err) {
		return false
	}
	switch status.Status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		return true
	}
	return false
}

func text(value *fastjson.Value, key string) string { return string(value.GetStringBytes(key)) }

func count(value *fastjson.Value, key string) int { return field(rawJSON(value.Get(key))).count() }

func isSet(value *fastjson.Value) bool { return value != nil && value.Type() != fastjson.TypeNull }

func rawJSON(value *fastjson.Value) string {
	if !isSet(value) {
		return ""
	}
	return value.String()
}
