//go:build unix

package parity

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

type object = map[string]any

// A worker is a mock of SGLang 1.0.1. A prompt that holds one of these words
// changes its answer.
const (
	sayReject   = "REJECT"   // 400
	sayCrash    = "CRASH"    // 500
	sayOverload = "OVERLOAD" // a stream of 200, whose first event is a 503
	sayHangUp   = "HANGUP"   // the connection closes
	sayHold     = "HOLD"     // no answer until the client leaves
)

// A workerKind is how a worker was started.
type workerKind struct {
	// mode is "prefill", "decode" or empty.
	mode  string
	ranks int
	// model is empty for "parity".
	model string
	key   string
	// older is a release up to 0.5.20, which still has /get_load.
	older bool
	// broken fails every request, and to flush and to report its load and metrics.
	broken bool
}

type worker struct {
	workerKind
	url, modelPath string

	mu       sync.Mutex
	received []received
}

// received is a call that a client's call has caused, and not one of a router's polls.
type received struct {
	worker *worker
	route  string
	header http.Header
	body   object
}

func startWorker(t *testing.T, kind workerKind, modelPath string) *worker {
	w := &worker{workerKind: kind, modelPath: modelPath}
	if w.ranks = max(1, w.ranks); w.model == "" {
		w.model = "parity"
	}
	server := httptest.NewServer(w)
	t.Cleanup(server.Close)
	w.url = server.URL
	return w
}

func (w *worker) calls() []received {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.received)
}

func (w *worker) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.received = nil
}

func (w *worker) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	open := strings.HasPrefix(r.URL.Path, "/health") || r.URL.Path == "/metrics"
	if w.key != "" && !open && r.Header.Get("Authorization") != "Bearer "+w.key {
		send(reply, http.StatusUnauthorized, object{"error": "Unauthorized"})
		return
	}
	if w.broken && slices.Contains([]string{"/flush_cache", "/v1/loads", "/get_load", "/metrics"}, r.URL.Path) {
		http.Error(reply, "Broken.", http.StatusBadRequest)
		return
	}
	// PRI is sglang_router asking whether a new worker speaks gRPC.
	if r.Method == "PRI" || r.Method == http.MethodGet && !strings.HasPrefix(r.URL.Path, "/v1/responses/") {
		w.describe(reply, r)
		return
	}
	// warmpath checks its token ids in the background, which is no client's call.
	if r.URL.Path == "/tokenize" && r.UserAgent() == "warmpath" {
		http.NotFound(reply, r)
		return
	}
	text, _ := io.ReadAll(r.Body) // what was cut short is not JSON
	body, isJSON := decode(text).(object)
	w.mu.Lock()
	w.received = append(w.received, received{w, r.Method + " " + r.URL.Path, r.Header, body})
	w.mu.Unlock()

	says := func(word string) bool { return strings.Contains(string(text), word) }
	switch {
	case says(sayReject), !isJSON && len(text) > 0, r.URL.Path == "/v1/chat/completions" && body["messages"] == nil:
		send(reply, http.StatusBadRequest, workerError(http.StatusBadRequest))
	case says(sayCrash), w.broken:
		send(reply, http.StatusInternalServerError, workerError(http.StatusInternalServerError))
	case says(sayOverload):
		stream(reply, object{"error": workerError(http.StatusServiceUnavailable)})
	case says(sayHangUp):
		panic(http.ErrAbortHandler)
	case says(sayHold):
		<-r.Context().Done()
	default:
		reply.Header().Set("X-From-Worker", "yes")
		w.answer(reply, r, body)
	}
}

func workerError(status int) object {
	return object{"object": "error", "message": "As asked.", "type": "MockError", "param": nil, "code": status}
}

func (w *worker) describe(reply http.ResponseWriter, r *http.Request) {
	model := object{"model_path": w.modelPath, "tokenizer_path": w.modelPath, "served_model_name": w.model}
	loads := make([]object, w.ranks)
	for rank := range loads {
		loads[rank] = object{"dp_rank": rank, "num_tokens": 70 + rank, "num_total_tokens": 70 + rank}
	}
	switch path := r.URL.Path; {
	case path == "/health", path == "/health_generate":
	case path == "/server_info", path == "/get_server_info":
		model["version"], model["dp_size"], model["tp_size"], model["max_total_num_tokens"] = "1.0.1", w.ranks, 1, 65536
		model["disaggregation_mode"], model["disaggregation_bootstrap_port"], model["load_balance_method"] = "null", 8998, "round_robin"
		if model["enable_cache_report"], model["api_key"] = true, w.key; w.mode != "" {
			model["disaggregation_mode"] = w.mode
		}
		send(reply, http.StatusOK, model)
	case path == "/model_info", path == "/get_model_info":
		model["is_generation"], model["model_type"], model["architectures"] = true, "llama", []string{"LlamaForCausalLM"}
		send(reply, http.StatusOK, model)
	case path == "/v1/models":
		send(reply, http.StatusOK, object{"object": "list", "data": []object{{"id": w.model, "object": "model", "owned_by": "sglang"}}})
	case path == "/v1/loads":
		send(reply, http.StatusOK, object{"loads": loads})
	case path == "/get_load" && w.older:
		send(reply, http.StatusOK, loads)
	case path == "/metrics":
		fmt.Fprint(reply, "# HELP sglang:num_running_reqs Running.\n# TYPE sglang:num_running_reqs gauge\nsglang:num_running_reqs{tp_rank=\"0\"} 3.0\n")
	default:
		http.NotFound(reply, r)
	}
}

func (w *worker) answer(reply http.ResponseWriter, r *http.Request, body object) {
	usage := object{"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 6, "prompt_tokens_details": object{"cached_tokens": 0}}
	answer := object{"id": "answer", "model": w.model, "served_by": w.mode, "usage": usage}
	switch r.URL.Path {
	case "/generate":
		meta := object{"id": "answer", "prompt_tokens": 5, "completion_tokens": 1, "cached_tokens": 0, "finish_reason": object{"type": "stop"}}
		if body["return_logprob"] == true {
			meta["input_token_logprobs"] = []string{"from " + w.mode}
		}
		answer = object{"text": "Hi", "served_by": w.mode, "meta_info": meta}
	case "/v1/chat/completions":
		part := "message"
		if body["stream"] == true {
			part = "delta"
		}
		answer["choices"] = []object{{"index": 0, part: object{"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}}
	case "/v1/completions":
		answer["choices"] = []object{{"index": 0, "text": "Hi", "finish_reason": "stop"}}
	case "/v1/responses", "/v1/responses/resp_1", "/v1/responses/resp_1/cancel", "/v1/responses/resp_1/input_items":
		answer = object{"id": "resp_1", "object": "response", "status": "completed"}
	case "/v1/rerank":
		send(reply, http.StatusOK, []object{{"score": 0.75, "document": "b", "index": 1}, {"score": 0.25, "document": "a", "index": 0}})
		return
	case "/tokenize", "/v1/tokenize":
		answer = object{"tokens": []int{39, 72}, "count": 2, "max_model_len": 8192}
	case "/detokenize", "/v1/detokenize":
		answer = object{"text": "Hi"}
	case "/open_session":
		send(reply, http.StatusOK, "session")
		return
	case "/v1/embeddings", "/v1/classify", "/v1/score", "/v1/messages", "/v1/messages/count_tokens", "/close_session", "/abort_request", "/flush_cache":
	default:
		send(reply, http.StatusNotFound, workerError(http.StatusNotFound))
		return
	}
	if body["stream"] != true {
		send(reply, http.StatusOK, answer)
		return
	}
	delete(answer, "usage")
	if options, _ := body["stream_options"].(object); options["include_usage"] == true {
		stream(reply, answer, object{"id": "answer", "choices": []object{}, "usage": usage})
	} else {
		stream(reply, answer)
	}
}

func send(reply http.ResponseWriter, status int, value any) {
	reply.Header().Set("Content-Type", "application/json")
	reply.WriteHeader(status)
	fmt.Fprint(reply, encode(value))
}

func stream(reply http.ResponseWriter, events ...object) {
	reply.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	for _, event := range events {
		fmt.Fprintf(reply, "data: %s\n\n", encode(event))
		reply.(http.Flusher).Flush()
	}
	fmt.Fprint(reply, "data: [DONE]\n\n")
}

// writeModel makes a folder with a tokenizer of single bytes. Workers name it
// as their model's path, so that neither router has cause to ask a hub.
func writeModel(t *testing.T) string {
	vocabulary := object{}
	for letter := '!'; letter <= 'Ń'; letter++ {
		if strconv.IsPrint(letter) {
			vocabulary[string(letter)] = len(vocabulary)
		}
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true}
	folder := t.TempDir()
	for name, content := range map[string]object{
		"tokenizer.json": {
			"version": "1.0", "added_tokens": []object{}, "pre_tokenizer": byteLevel, "decoder": byteLevel,
			"model": object{"type": "BPE", "vocab": vocabulary, "merges": []string{}},
		},
		"tokenizer_config.json": {"chat_template": "{% for message in messages %}{{ message.content }}{% endfor %}"},
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(encode(content)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func encode(value any) string {
	text, _ := json.Marshal(value) // only JSON's own types come here
	return string(text)
}

// decode returns nil for text that is not JSON. Numbers keep their digits.
func decode(text []byte) (value any) {
	if json.Valid(text) {
		decoder := json.NewDecoder(strings.NewReader(string(text)))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it is valid
	}
	return value
}
