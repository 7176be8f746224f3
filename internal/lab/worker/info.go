package worker

import (
	"encoding/json"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/valyala/fastjson"

	"github.com/warmpath/warmpath/internal/prompt"
)

type object = map[string]any

func (w *Worker) models(rw http.ResponseWriter, _ *http.Request) {
	writeJSON(rw, http.StatusOK, object{"object": "list", "data": []object{{
		"id": w.options.ModelName, "object": "model", "created": time.Now().Unix(), "owned_by": "sglang",
		"root": w.options.ModelName, "parent": nil, "max_model_len": w.options.ContextTokens,
	}}})
}

// identity is the part that /model_info and /server_info have in common.
func (w *Worker) identity(more object) object {
	more["model_path"] = w.options.ModelName
	more["served_model_name"] = w.options.ModelName
	more["tokenizer_path"] = w.options.Vocabulary.Dir()
	more["weight_version"] = "default"
	more["disaggregation_mode"] = "null"
	return more
}

func (w *Worker) modelInfo(rw http.ResponseWriter, _ *http.Request) {
	writeJSON(rw, http.StatusOK, w.identity(object{
		"is_generation":             true,
		"preferred_sampling_params": nil,
		"has_image_understanding":   false,
		"has_audio_understanding":   false,
		"model_type":                "simulated",
		"architectures":             []string{"SimulatedForCausalLM"},
	}))
}

func (w *Worker) serverInfo(rw http.ResponseWriter, _ *http.Request) {
	model := &w.options.Model
	events, eventsConfig := w.events.describe()
	writeJSON(rw, http.StatusOK, w.identity(object{
		"version":                      sglangVersion,
		"status":                       "ready",
		"random_seed":                  w.randomSeed,
		"tp_size":                      1,
		"dp_size":                      1,
		"page_size":                    1,
		"is_embedding":                 false,
		"schedule_policy":              "fcfs",
		"chat_template":                nil,
		"default_chat_template_kwargs": nil,
		"api_key":                      nil,
		"kv_events":                    events,
		"kv_events_config":             eventsConfig,
		"enable_cache_report":          !w.options.NoCacheReport,
		"stream_interval":              w.options.StreamInterval,
		"context_length":               w.options.ContextTokens,
		"chunked_prefill_size":         model.ChunkTokens,
		"max_running_requests":         model.MaxRunning,
		"max_queued_requests":          model.MaxQueued,
		"max_total_num_tokens":         w.options.ReportedPoolTokens,
		"max_req_len":                  w.maxRequestTokens(),
		"max_req_input_len":            w.maxPromptTokens(),
	}))
}

func (w *Worker) loads(rw http.ResponseWriter, _ *http.Request) {
	load, tokensPerSecond := w.engine.load()
	now, model := time.Now(), &w.options.Model
	writeJSON(rw, http.StatusOK, object{
		"timestamp":          now.UTC().Format("2006-01-02T15:04:05.000000-07:00"),
		"version":            sglangVersion,
		"num_accelerators":   1,
		"process_start_time": unixSeconds(w.engine.start),
		"loads": []object{{
			"timestamp":                   unixSeconds(now),
			"dp_rank":                     0,
			"num_running_reqs":            load.Running,
			"num_waiting_reqs":            load.Waiting,
			"num_waiting_uncached_tokens": load.QueuedTokens, // under fcfs, SGLang counts them in full too
			"num_unreceived_reqs":         0,
			"num_used_tokens":             load.UsedTokens,
			"num_total_tokens":            load.UsedTokens + load.QueuedTokens,
			"max_total_num_tokens":        w.options.ReportedPoolTokens,
			"max_running_requests":        model.MaxRunning,
			"token_usage":                 float64(load.UsedTokens) / float64(w.options.ReportedPoolTokens),
			"gen_throughput":              math.Round(tokensPerSecond*100) / 100,
		}},
	})
}

// olderLoads is a route that SGLang dropped in 0.5.21. sglang_router 0.3.2 polls no other.
func (w *Worker) olderLoads(rw http.ResponseWriter, _ *http.Request) {
	load, _ := w.engine.load()
	writeJSON(rw, http.StatusOK, []object{{
		"dp_rank":          0,
		"num_reqs":         load.Running + load.Waiting,
		"num_waiting_reqs": load.Waiting,
		"num_tokens":       load.UsedTokens + load.QueuedTokens,
	}})
}

func (w *Worker) flushCache(rw http.ResponseWriter, _ *http.Request) {
	if !w.engine.flush() {
		http.Error(rw, "Flush cache failed.", http.StatusBadRequest)
		return
	}
	_, _ = io.WriteString(rw, "Cache flushed.\n") // a client that has left needs no reply
}

func (w *Worker) tokenize(rw http.ResponseWriter, r *http.Request) {
	parser := parsers.Get()
	defer parsers.Put(parser)
	body, fields, refused := readBody(rw, r, parser)
	if refused != nil {
		refused.writeFlat(rw)
		return
	}
	var tokens []uint32
	switch text := present(fields, "prompt"); {
	case present(fields, "messages") != nil:
		tokens, refused = w.encode(prompt.Chat, body)
	case text != nil && text.Type() == fastjson.TypeString:
		addSpecialTokens := present(fields, "add_special_tokens") == nil || fields.GetBool("add_special_tokens")
		tokens = w.options.Vocabulary.tokenizer.Encode([]uint32{}, text.GetStringBytes(), addSpecialTokens)
	default:
		refused = invalid("give messages, or a prompt that is one string")
	}
	if refused != nil {
		refused.writeFlat(rw)
		return
	}
	writeJSON(rw, http.StatusOK, object{"tokens": tokens, "count": len(tokens), "max_model_len": w.options.ContextTokens})
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

func writeJSON(rw http.ResponseWriter, status int, value any) {
	writeEncoded(rw, status, mustMarshal(value))
}

// mustMarshal is for values built in this package, which can always be encoded.
func mustMarshal(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
