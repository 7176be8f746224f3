package overhead

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	usage     = `"usage":{"prompt_tokens":250,"total_tokens":251,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":0}}`
	chunkHead = `data: {"id":"28a487d1a0054e3c99ed396f70713090","object":"chat.completion.chunk","created":1798194062,"model":"m",`
	event     = chunkHead + `"choices":[{"index":0,"delta":{"reasoning_content":null,"content":" word"},"logprobs":null,"finish_reason":null,"matched_stop":null}]}` + "\n\n"
	streamEnd = chunkHead + `"choices":[],` + usage + "}\n\ndata: [DONE]\n\n"
	answer    = `{"id":"7013737d295b422388de92b03ee7c36a","object":"chat.completion","created":1798194062,"model":"m",` +
		`"choices":[{"index":0,"message":{"role":"assistant","content":"Yes"},"logprobs":null,"finish_reason":"length"}],` + usage + `}`
)

// mockWorkers do no work, so that the routers are never kept waiting. Simulated
// workers would tokenize every prompt on the cores that are being measured.
type mockWorkers struct {
	count     int
	tokenizer string
	// script is nil while the replies are whole answers.
	script atomic.Pointer[streamScript]
}

// A streamScript has each stream send one event, wait for start, send more
// events at the interval, and wait for end.
type streamScript struct {
	start, end chan struct{}
	events     int
	interval   time.Duration
	streams    atomic.Int64
}

func (m *mockWorkers) Serve(ctx context.Context, listener net.Listener) error {
	info := fmt.Sprintf(`{"version":"1.0.1","model_path":"m","served_model_name":"m","tokenizer_path":%q,"is_generation":true,`+
		`"max_total_num_tokens":307000,"dp_size":1,"enable_cache_report":true,"random_seed":1}`, m.tokenizer)
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/chat/completions", m.chat)
	for _, path := range []string{"/health", "/server_info", "/model_info", "/get_server_info", "/get_model_info"} {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, info) })
	}
	server := &http.Server{Handler: routes}
	context.AfterFunc(ctx, func() { server.Close() })
	return server.Serve(listener)
}

func writeJSON(w http.ResponseWriter, body string) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, body)
}

func (m *mockWorkers) chat(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	s := m.script.Load()
	if s == nil {
		writeJSON(w, answer)
		return
	}
	// A worker sends one step's tokens together, and the workers are out of step.
	phase := s.interval * time.Duration(int(s.streams.Add(1))%m.count) / time.Duration(m.count)

	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	send := func(text string) {
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
	}
	send(event)
	<-s.start
	next := time.Now().Add(phase)
	for range s.events {
		next = next.Add(s.interval)
		time.Sleep(time.Until(next))
		send(event)
	}
	<-s.end
	send(streamEnd)
}
