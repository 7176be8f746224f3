package router_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

const idsDifferWarning = "token ids differ from the router's;"

func (r *rig) awaitIDsDiffer(worker *workertest.Worker, cause string) {
	r.t.Helper()
	eventually(r.t, "the worker is marked with "+cause, func() bool { return strings.Contains(r.view(worker).Index.TokenIDsDiffer, cause) })
}

// storedText is the batch by which a worker tells that it has cached text.
func storedText(text string) []byte {
	const pageTokens = 16
	tokens := make([]uint32, len(text)/pageTokens*pageTokens)
	for i := range tokens {
		tokens[i] = uint32(text[i])
	}
	stored := cachefeed.Event{Kind: cachefeed.Stored, Hashes: cachefeed.PageHashes("", tokens, pageTokens), Tokens: tokens, PageTokens: pageTokens}
	return cachefeed.AppendBatch(nil, cachefeed.Batch{Events: []cachefeed.Event{stored}}, cachefeed.Maps)
}

func TestAWrongTemplateIsNamedAndRoutingStaysCacheAware(t *testing.T) {
	t.Parallel()
	rewrite := strings.NewReplacer("user: ", "<|human|>").Replace
	var workers []*workertest.Worker
	publishers, tokenizer := map[*workertest.Worker]*zmqtest.Publisher{}, workertest.WriteTokenizer(t)
	for range 2 {
		publisher := zmqtest.Start(t, zmqtest.Options{})
		publisher.Send(cachefeed.AppendBatch(nil, cachefeed.Batch{Events: []cachefeed.Event{{Kind: cachefeed.Cleared}}}, cachefeed.Maps))
		worker := workertest.Start(t, workertest.Options{Tokenizer: tokenizer, Rewrite: rewrite, Info: map[string]any{"kv_events": map[string]any{
			"publisher": "zmq", "endpoint_host": "*", "endpoint_port_base": publisher.Port(), "replay_endpoint_port_base": publisher.ReplayPort(),
			"topic": "", "block_size": 16, "dp_size": 1,
		}}})
		workers, publishers[worker] = append(workers, worker), publisher
	}
	r := serve(t, debugged, workers...)
	for _, worker := range workers {
		eventually(t, "events are followed", func() bool { return r.view(worker).Index.Source == "events" })
	}

	holders := make([]*workertest.Worker, 6)
	for i := range holders {
		holders[i] = r.servedBy(r.ask(chatPath, newChat(prose(2000, i)).body()))
		publishers[holders[i]].Send(storedText(rewrite("user: " + prose(2000, i) + "\nassistant: ")))
	}
	for _, worker := range workers {
		r.awaitIDsDiffer(worker, "the chat template")
		equal(t, "the index's source", r.view(worker).Index.Source, "estimates")
		equal(t, "the gauge", r.metric("worker_token_ids_differ", worker.URL), 1)
	}
	for i, holder := range holders {
		got := r.ask(chatPath, newChat(prose(2000, i)).then("And then?").body())
		if r.servedBy(got) != holder || got.matchedTokens() < 1900 {
			t.Errorf("chat %d went to %s with a match of %d tokens, want %s", i, r.servedBy(got), got.matchedTokens(), holder)
		}
	}
	equal(t, "warnings", strings.Count(r.log.String(), idsDifferWarning), len(workers))
	contains(t, "the log", r.log.String(), "--chat-template")
	lacks(t, "the log", r.log.String(), prose(2000, 0)[:30])
}

func TestTheCauseOfOtherTokenCountsIsFound(t *testing.T) {
	t.Parallel()
	tests := []struct {
		cause, fix string
		rewrite    func(string) string
		tokenize   http.HandlerFunc
	}{
		{"the tokenizer", "--tokenizer-path", func(text string) string { return "^" + text }, nil},
		{"only some requests", "warmpath tokenize", strings.NewReplacer("Hello", "Hi").Replace, nil},
		{"does not tell why", "warmpath doctor", strings.NewReplacer("user", "human").Replace, http.NotFound},
		{"the rendering of tools", "--chat-template", strings.NewReplacer("Hello", "Hi").Replace, otherIDsFor(`"tools"`)},
		{"template kwargs", "--chat-template", strings.NewReplacer("Hello", "Hi").Replace, otherIDsFor(`"chat_template_kwargs"`)},
	}
	for _, test := range tests {
		t.Run(test.cause, func(t *testing.T) {
			t.Parallel()
			worker := newWorkers(t, 1, workertest.Options{Rewrite: test.rewrite})[0]
			worker.Override(test.tokenize, "/tokenize")
			r := serve(t, debugged, worker)
			for range 5 {
				r.ask(chatPath, hello.body())
			}
			r.awaitIDsDiffer(worker, test.cause)
			contains(t, "the log", r.log.String(), test.fix)
			if probes := worker.Asked("/tokenize"); probes > 4 {
				t.Errorf("the worker was sent %d probes", probes)
			}

			worker.Change(func(o *workertest.Options) { o.Rewrite = nil })
			worker.Override(nil, "/tokenize")
			worker.Restart()
			eventually(t, "the mark has gone with the cause", func() bool { return r.view(worker).Index.TokenIDsDiffer == "" })
		})
	}
}

func TestACopyOfTheTemplateUnderAnotherNameDrawsNoWarning(t *testing.T) {
	t.Parallel()
	tokenizer := workertest.WriteTokenizer(t)
	r := serve(t, debugged, newWorkers(t, 2, workertest.Options{Tokenizer: tokenizer})...)
	copied := newWorkers(t, 1, workertest.Options{Tokenizer: tokenizer, Info: map[string]any{"chat_template": "/elsewhere/copy.jinja"}})[0]
	r.addWorker(copied)
	eventually(t, "it has been probed", func() bool { return copied.Asked("/tokenize") >= 4 })
	lacks(t, "the log", r.log.String(), idsDifferWarning)
}

// otherIDsFor is a /tokenize that encodes only the bodies that have this member, and those wrongly.
func otherIDsFor(member string) http.HandlerFunc {
	return func(writer http.ResponseWriter, request *http.Request) {
		if body, _ := io.ReadAll(request.Body); strings.Contains(string(body), member) {
			workertest.Text(`{"tokens":[1,2,3]}`)(writer, request)
		} else {
			writer.WriteHeader(http.StatusBadRequest)
		}
	}
}

func TestAWorkerWithOtherSettingsIsMarkedBeforeAnyRequest(t *testing.T) {
	t.Parallel()
	tokenizer := workertest.WriteTokenizer(t)
	workers := newWorkers(t, 3, workertest.Options{Tokenizer: tokenizer})
	add := func(options workertest.Options) *workertest.Worker {
		workers = append(workers, newWorkers(t, 1, options)...)
		return workers[len(workers)-1]
	}
	older := add(workertest.Options{Tokenizer: tokenizer, Info: map[string]any{"version": "0.5.18"}})
	thinking := add(workertest.Options{Tokenizer: tokenizer, Info: map[string]any{"default_chat_template_kwargs": map[string]any{"thinking": true}}})
	otherFiles := add(workertest.Options{Rewrite: strings.ToUpper})
	equalFiles := add(workertest.Options{})
	r := serve(t, debugged, workers...)

	r.awaitIDsDiffer(older, "another SGLang release")
	r.awaitIDsDiffer(thinking, "template kwargs")
	r.awaitIDsDiffer(otherFiles, "the tokenizer")
	eventually(t, "the copy in another folder has been probed, and only the three are marked", func() bool {
		return equalFiles.Asked("/tokenize") >= 4 && r.metric("worker_token_ids_differ") == 3
	})
}
