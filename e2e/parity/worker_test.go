//go:build unix

package parity

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
)

type object = map[string]any

// A prompt that holds one of these words changes a worker's answer.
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
	*workertest.Worker
	modelPath string

	// answering is locked to keep back the answers to calls, which are still received.
	answering sync.RWMutex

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

// startWorker takes a folder with a tokenizer as the model's path, so that neither router asks a hub.
func startWorker(t *testing.T, kind workerKind, modelPath string) *worker {
	kind.model = cmp.Or(kind.model, "parity")
	w := &worker{workerKind: kind, modelPath: modelPath, Worker: workertest.Start(t, workertest.Options{
		Model: kind.model, Ranks: kind.ranks, Key: kind.key, Tokenizer: modelPath,
		Info: object{
			"model_path": modelPath, "api_key": kind.key, "load_balance_method": "round_robin",
			"disaggregation_mode": cmp.Or(kind.mode, "null"), "disaggregation_bootstrap_port": 8998,
		},
		ModelInfo: object{"model_path": modelPath, "model_type": "llama", "architectures": []string{"LlamaForCausalLM"}},
	})}
	w.Script(w.serve)
	w.Override(func(_ http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body) // what was cut short is not JSON
		w.record(r, string(text))
	}, "/flush_cache", "/abort_request")
	loads := make([]object, max(1, kind.ranks))
	for rank := range loads {
		loads[rank] = object{"dp_rank": rank, "num_tokens": 70 + rank, "num_total_tokens": 70 + rank}
	}
	w.Override(workertest.Text(encode(object{"loads": loads})), "/v1/loads")
	// This listing has no "created", so that a router which adds the field shows it.
	w.Override(workertest.Text(encode(object{"object": "list", "data": []object{{"id": kind.model, "object": "model", "owned_by": "sglang"}}})), "/v1/models")
	if kind.older {
		w.Override(workertest.Text(encode(loads)), "/get_load")
	}
	if kind.broken {
		w.Override(workertest.Status(http.StatusBadRequest), "/flush_cache", "/v1/loads", "/get_load", "/metrics")
	}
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

// record returns the body, or nil if it is not a JSON object.
func (w *worker) record(r *http.Request, text string) object {
	body, _ := decode([]byte(text)).(object)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.received = append(w.received, received{w, r.Method + " " + r.URL.Path, r.Header, body})
	return body
}

func (w *worker) serve(c *workertest.Call) {
	body := w.record(c.Request, c.Body)
	w.answering.RLock()
	defer w.answering.RUnlock()
	says := func(word string) bool { return strings.Contains(c.Body, word) }
	switch {
	case says(sayReject), body == nil && c.Body != "", c.Request.URL.Path == "/v1/chat/completions" && body["messages"] == nil:
		c.Reply(http.StatusBadRequest, workerError(http.StatusBadRequest))
	case says(sayCrash), w.broken:
		c.Fail(http.StatusInternalServerError, "As asked.")
	case says(sayOverload):
		c.Fail(http.StatusServiceUnavailable, "As asked.")
	case says(sayHangUp):
		c.Drop()
	case says(sayHold):
		c.Hang()
	default:
		c.Header.Set("X-From-Worker", "yes")
		w.answer(c, body)
	}
}

func workerError(status int) string {
	return encode(object{"object": "error", "message": "As asked.", "type": "MockError", "param": nil, "code": status})
}

// answer is the same for both routers, whatever they have changed in the request and whichever came first.
func (w *worker) answer(c *workertest.Call, body object) {
	usage := object{"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 6, "prompt_tokens_details": object{"cached_tokens": 0}}
	answer := object{"id": "answer", "model": w.model, "served_by": w.mode, "usage": usage}
	switch c.Request.URL.Path {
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
		c.Reply(http.StatusOK, `[{"score":0.75,"document":"b","index":1},{"score":0.25,"document":"a","index":0}]`)
		return
	case "/tokenize", "/v1/tokenize":
		answer = object{"tokens": []int{72, 105}, "count": 2, "max_model_len": 8192}
	case "/detokenize", "/v1/detokenize":
		answer = object{"text": "Hi"}
	case "/open_session":
		c.Reply(http.StatusOK, `"session"`)
		return
	case "/v1/responses/resp_2":
		c.Reply(http.StatusNotFound, workerError(http.StatusNotFound))
		return
	}
	if !c.Stream {
		c.Reply(http.StatusOK, encode(answer))
		return
	}
	delete(answer, "usage")
	c.Send("data: " + encode(answer) + "\n\n")
	if options, _ := body["stream_options"].(object); options["include_usage"] == true {
		c.Send("data: " + encode(object{"id": "answer", "choices": []object{}, "usage": usage}) + "\n\n")
	}
	c.Send("data: [DONE]\n\n")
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
