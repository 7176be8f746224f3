package workertest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
)

// The names that a worker lists in /v1/models, unless its options give others.
const (
	Model   = "test/model"
	Adapter = "test-adapter"
)

// InfoRoutes lists the routes on which a worker describes itself.
var InfoRoutes = []string{"/server_info", "/get_server_info", "/model_info", "/get_model_info", "/v1/loads", "/v1/models"}

type object = map[string]any

// Status is an override that answers with a bare status.
func Status(status int) http.HandlerFunc {
	return func(writer http.ResponseWriter, _ *http.Request) { writer.WriteHeader(status) }
}

// Text is an override that answers 200 with this body.
func Text(body string) http.HandlerFunc {
	return func(writer http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(writer, body) }
}

// Silence is an override that never answers.
func Silence(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() }

func (w *Worker) serveInfo(writer http.ResponseWriter, request *http.Request) {
	w.mu.Lock()
	starts, options := w.starts, w.options.Load()
	w.mu.Unlock()
	info := object{"served_model_name": options.Model, "tokenizer_path": options.Tokenizer, "is_generation": true}
	switch request.URL.Path {
	case "/health", "/health_generate", "/ready":
		return
	case "/flush_cache":
		w.flush(writer)
		return
	case "/abort_request":
		w.abort(request)
		return
	case "/tokenize":
		w.tokenize(writer, request)
		return
	case "/metrics":
		fmt.Fprintf(writer, "# TYPE sglang:num_running_reqs gauge\nsglang:num_running_reqs{model_name=%q} %d\n", options.Model, w.Open())
		return
	case "/model_info", "/get_model_info":
		info["weight_version"] = cmp.Or(options.WeightVersion, "default")
	case "/server_info", "/get_server_info":
		maps.Copy(info, object{
			"version": "1.0.1", "random_seed": starts, "dp_size": options.Ranks, "page_size": pageTokens, "chat_template": nil,
			"max_total_num_tokens": options.CapacityTokens, "enable_cache_report": !options.NoCacheReport,
		})
		maps.Copy(info, options.Info)
	case "/v1/loads":
		info = object{"process_start_time": starts, "loads": w.loads(options)}
	case "/v1/models":
		models := []object{{"id": options.Model}}
		for _, adapter := range options.Adapters {
			models = append(models, object{"id": adapter, "parent": options.Model})
		}
		info = object{"object": "list", "data": models}
	default:
		http.NotFound(writer, request)
		return
	}
	writer.Header().Set("Content-Type", "application/json")
	_, _ = writer.Write([]byte(encode(info)))
}

// loads grows by a token at each reading of a rank that is busy, as if it were decoding.
func (w *Worker) loads(options *Options) (loads []object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rank := range options.Ranks {
		running, tokens := 0, 0
		for call := range w.open {
			if options.ReportsLoad && call.Rank == rank {
				running, tokens = running+1, tokens+len(call.Body)+w.asked["/v1/loads"]
			}
		}
		loads = append(loads, object{"dp_rank": rank, "num_running_reqs": running, "num_waiting_reqs": 0, "num_used_tokens": tokens, "num_total_tokens": tokens})
	}
	return loads
}

func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}
