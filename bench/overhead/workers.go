//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"sync"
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

// A fleet is mock workers that do no work, so that the routers are never kept waiting.
type fleet struct {
	urls   []string
	server *http.Server

	mu sync.Mutex
	// show is what the next replies are: nil for a whole answer.
	show *show
}

// A show is a set of streams. Each sends one event, waits for start, sends
// events more at the interval, and waits for end.
type show struct {
	start, end chan struct{}
	events     int
	interval   time.Duration
	joined     int
}

func startFleet(workers int, tokenizer string) (*fleet, error) {
	tokenizer, err := filepath.Abs(tokenizer)
	if err != nil {
		return nil, err
	}
	f := new(fleet)
	info := fmt.Sprintf(`{"version":"1.0.1","model_path":"m","served_model_name":"m","tokenizer_path":%q,"is_generation":true,`+
		`"max_total_num_tokens":307000,"dp_size":1,"enable_cache_report":true,"random_seed":1}`, tokenizer)
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/chat/completions", f.chat)
	for _, path := range []string{"/health", "/server_info", "/model_info", "/get_server_info", "/get_model_info"} {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, info)
		})
	}
	f.server = &http.Server{Handler: routes}
	for range workers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			f.stop()
			return nil, err
		}
		f.urls = append(f.urls, "http://"+listener.Addr().String())
		go func() { _ = f.server.Serve(listener) }()
	}
	return f, nil
}

func (f *fleet) stop() { f.server.Close() }

func (f *fleet) setShow(s *show) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.show = s
}

func (f *fleet) chat(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	f.mu.Lock()
	s := f.show
	if s == nil {
		f.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answer)
		return
	}
	s.joined++
	// A worker sends one step's tokens together, and the workers are out of step.
	phase := s.interval * time.Duration(s.joined%len(f.urls)) / time.Duration(len(f.urls))
	f.mu.Unlock()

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
