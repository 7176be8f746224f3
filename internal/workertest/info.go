package workertest

import (
	"encoding/json"
	"maps"
	"net/http"
)

// The names that a worker lists in /v1/models.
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

// Silence is an override that never answers.
func Silence(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() }

func (w *Worker) serveInfo(writer http.ResponseWriter, request *http.Request) {
	w.mu.Lock()
	starts := w.starts
	w.mu.Unlock()
	info := object{"served_model_name": Model, "tokenizer_path": w.options.Tokenizer, "is_generation": true}
	switch request.URL.Path {
	case "/health", "/health_generate", "/ready":
		return
	case "/model_info", "/get_model_info":
	case "/server_info", "/get_server_info":
		maps.Copy(info, object{
			"version": "1.0.1", "random_seed": starts, "dp_size": 1, "page_size": pageTokens, "chat_template": nil,
			"max_total_num_tokens": w.options.CapacityTokens, "enable_cache_report": !w.options.NoCacheReport,
		})
		maps.Copy(info, w.options.Info)
	case "/v1/loads":
		// Like a real worker's during a prefill, this load stays at zero.
		info = object{"process_start_time": starts, "loads": []object{{"dp_rank": 0, "num_running_reqs": 0, "num_waiting_reqs": 0}}}
	case "/v1/models":
		info = object{"object": "list", "data": []object{{"id": Model}, {"id": Adapter, "parent": Model}}}
	default:
		http.NotFound(writer, request)
		return
	}
	writer.Header().Set("Content-Type", "application/json")
	_, _ = writer.Write([]byte(encode(info)))
}

func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}
