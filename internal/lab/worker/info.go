package worker

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// An Engine is what stands behind the routes of NewMux. Its methods are called concurrently.
type Engine interface {
	Describe() Description
	// Loads has one entry for each data-parallel rank.
	Loads() []Load
	// Flush empties the cache, and refuses unless the engine is idle.
	Flush() bool
	// Abort ends all requests, or else those whose id starts with a prefix that is not empty.
	Abort(prefix string, all bool)
}

// A Description is what a worker says of itself.
type Description struct {
	Model, TokenizerPath, WeightVersion string
	Adapters                            []string
	// PoolTokens and MaxRunning are limits of each rank.
	Ranks, PageTokens, PoolTokens, MaxRunning, ContextTokens int
	CacheReport, VLLMGauges                                  bool
	// RandomSeed and Started are new at each start. Routers notice a restart by them.
	RandomSeed int32
	Started    time.Time
	// ServerInfo and ModelInfo add to the fields of those routes, or replace them.
	ServerInfo, ModelInfo map[string]any
}

// Load is the state of one rank.
type Load struct {
	enginemodel.Load
	// TokensPerSecond is the recent output in a second of the model's time, so
	// that a router which weighs it chooses alike at any speed.
	TokensPerSecond float64
	// Finished sums up the requests that ran to their end.
	Finished struct{ Requests, PromptTokens, CachedTokens, OutputTokens int }
}

// NewMux serves the routes that take no prompt: probes, info, loads, metrics, flush and abort.
func NewMux(engine Engine) *http.ServeMux {
	mux, routes := http.NewServeMux(), infoRoutes{engine}
	handle(mux, func(http.ResponseWriter, *http.Request) {}, "GET /health", "GET /health_generate", "GET /ready")
	handle(mux, routes.models, "GET /v1/models")
	handle(mux, routes.serverInfo, "GET /server_info", "GET /get_server_info")
	handle(mux, routes.modelInfo, "GET /model_info", "GET /get_model_info")
	handle(mux, routes.loads, "GET /v1/loads")
	handle(mux, routes.metrics, "GET /metrics")
	handle(mux, routes.flush, "GET /flush_cache", "POST /flush_cache")
	handle(mux, routes.abort, "POST /abort_request")
	return mux
}

func handle(mux *http.ServeMux, handler http.HandlerFunc, patterns ...string) {
	for _, pattern := range patterns {
		mux.Handle(pattern, handler)
	}
}

type infoRoutes struct{ Engine }

func (e infoRoutes) models(rw http.ResponseWriter, _ *http.Request) {
	d := e.Describe()
	entry := func(name string, parent any) object {
		return object{
			"id": name, "object": "model", "created": time.Now().Unix(), "owned_by": "sglang",
			"root": name, "parent": parent, "max_model_len": d.ContextTokens,
		}
	}
	models := []object{entry(d.Model, nil)}
	for _, adapter := range d.Adapters {
		models = append(models, entry(adapter, d.Model))
	}
	writeJSON(rw, object{"object": "list", "data": models})
}

// writeInfo completes the fields of /model_info or /server_info.
func (d Description) writeInfo(rw http.ResponseWriter, fields, more object) {
	fields["served_model_name"], fields["tokenizer_path"], fields["weight_version"] = d.Model, d.TokenizerPath, cmp.Or(d.WeightVersion, "default")
	maps.Copy(fields, more)
	writeJSON(rw, fields)
}

func (e infoRoutes) modelInfo(rw http.ResponseWriter, _ *http.Request) {
	d := e.Describe()
	d.writeInfo(rw, object{"is_generation": true}, d.ModelInfo)
}

func (e infoRoutes) serverInfo(rw http.ResponseWriter, _ *http.Request) {
	d := e.Describe()
	d.writeInfo(rw, object{
		"version": sglangVersion, "random_seed": d.RandomSeed, "tp_size": 1, "dp_size": d.Ranks, "page_size": d.PageTokens,
		"chat_template": nil, "max_total_num_tokens": d.PoolTokens, "enable_cache_report": d.CacheReport,
	}, d.ServerInfo)
}

func (e infoRoutes) loads(rw http.ResponseWriter, _ *http.Request) {
	d, now := e.Describe(), time.Now()
	var loads []object
	for rank, load := range e.Loads() {
		loads = append(loads, object{
			"timestamp":                   unixSeconds(now),
			"dp_rank":                     rank,
			"num_running_reqs":            load.Running,
			"num_waiting_reqs":            load.Waiting,
			"num_waiting_uncached_tokens": load.QueuedTokens, // under fcfs, SGLang counts them in full too
			"num_unreceived_reqs":         0,
			"num_used_tokens":             load.UsedTokens,
			"num_total_tokens":            load.UsedTokens + load.QueuedTokens,
			"max_total_num_tokens":        d.PoolTokens,
			"max_running_requests":        d.MaxRunning,
			"token_usage":                 float64(load.UsedTokens) / float64(d.PoolTokens),
			"gen_throughput":              math.Round(load.TokensPerSecond*100) / 100,
		})
	}
	writeJSON(rw, object{
		"timestamp": now.UTC().Format("2006-01-02T15:04:05.000000-07:00"), "version": sglangVersion,
		"num_accelerators": 1, "process_start_time": unixSeconds(d.Started), "loads": loads,
	})
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// metrics serves a few of SGLang's metrics, for the first rank.
func (e infoRoutes) metrics(rw http.ResponseWriter, _ *http.Request) {
	d, load := e.Describe(), e.Loads()[0]
	rw.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, metric := range []struct {
		name, kind, help string
		value            any
	}{
		{"num_running_reqs", "gauge", "Requests that are running.", load.Running},
		{"num_queue_reqs", "gauge", "Requests that wait.", load.Waiting},
		{"num_used_tokens", "gauge", "Tokens that running requests hold.", load.UsedTokens},
		{"max_total_num_tokens", "gauge", "Tokens in the pool.", d.PoolTokens},
		{"token_usage", "gauge", "Share of the pool that running requests hold.", float64(load.UsedTokens) / float64(d.PoolTokens)},
		{"gen_throughput", "gauge", "Tokens generated in a simulated second.", load.TokensPerSecond},
		{"num_requests_total", "counter", "Requests that ran to their end.", load.Finished.Requests},
		{"prompt_tokens_total", "counter", "Their prompt tokens.", load.Finished.PromptTokens},
		{"cached_tokens_total", "counter", "Their prompt tokens that were cached.", load.Finished.CachedTokens},
		{"generation_tokens_total", "counter", "Their output tokens.", load.Finished.OutputTokens},
	} {
		fmt.Fprintf(rw, "# HELP sglang:%[1]s %[2]s\n# TYPE sglang:%[1]s %[3]s\nsglang:%[1]s{model_name=\"%[4]s\"} %[5]v\n",
			metric.name, metric.help, metric.kind, labelEscaper.Replace(d.Model), metric.value)
	}
	if d.VLLMGauges {
		labels := `{engine="0",model_name="` + labelEscaper.Replace(d.Model) + `"}`
		fmt.Fprintf(rw, "vllm:num_requests_running%[1]s %[2]d\nvllm:num_requests_waiting%[1]s %[3]d\nvllm:kv_cache_usage_perc%[1]s %[4]g\n",
			labels, load.Running, load.Waiting, float64(load.UsedTokens)/float64(d.PoolTokens))
	}
}

func (e infoRoutes) flush(rw http.ResponseWriter, _ *http.Request) {
	if !e.Flush() {
		http.Error(rw, "Flush cache failed.", http.StatusBadRequest)
		return
	}
	_, _ = io.WriteString(rw, "Cache flushed.\n") // a client that has left needs no reply
}

func (e infoRoutes) abort(rw http.ResponseWriter, r *http.Request) {
	var fields struct {
		ID  string `json:"rid"`
		All bool   `json:"abort_all"`
	}
	if _, refused := readBody(rw, r, &fields); refused != nil {
		refused.write(rw)
		return
	}
	e.Abort(fields.ID, fields.All)
}
