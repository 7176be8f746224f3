package router_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
	"github.com/warmpath/warmpath/internal/lab/workertest"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const idsDifferWarning = "token ids differ from the router's;"

func awaitIDsDiffer(r *rt.Rig, worker *workertest.Worker, cause string) {
	r.T.Helper()
	rt.Eventually(r.T, "the worker is marked with "+cause, func() bool { return strings.Contains(r.View(worker).Index.TokenIDsDiffer, cause) })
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
	r := rt.Serve(t, rt.Debugged, workers...)
	for _, worker := range workers {
		rt.Eventually(t, "events are followed", func() bool { return r.View(worker).Index.Source == "events" })
	}

	holders := make([]*workertest.Worker, 6)
	for i := range holders {
		holders[i] = r.ServedBy(r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(2000, i)).Body()))
		publishers[holders[i]].Send(storedText(rewrite("user: " + rt.Prose(2000, i) + "\nassistant: ")))
	}
	for _, worker := range workers {
		awaitIDsDiffer(r, worker, "the chat template")
		rt.Equal(t, "the index's source", r.View(worker).Index.Source, "estimates")
		rt.Equal(t, "the gauge", r.Metric("worker_token_ids_differ", worker.URL), 1)
	}
	for i, holder := range holders {
		got := r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(2000, i)).Then("And then?").Body())
		if r.ServedBy(got) != holder || got.MatchedTokens() < 1900 {
			t.Errorf("chat %d went to %s with a match of %d tokens, want %s", i, r.ServedBy(got), got.MatchedTokens(), holder)
		}
	}
	rt.Equal(t, "warnings", strings.Count(r.Log.String(), idsDifferWarning), len(workers))
	rt.Contains(t, "the log", r.Log.String(), "--chat-template")
	rt.Lacks(t, "the log", r.Log.String(), rt.Prose(2000, 0)[:30])
}

func TestTheCauseOfOtherTokenCountsIsFound(t *testing.T) {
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
			rt.OnFakeTime(t, func(t *testing.T) {
				worker := rt.NewWorkers(t, 1, workertest.Options{Rewrite: test.rewrite})[0]
				worker.Override(test.tokenize, "/tokenize")
				r := rt.Serve(t, rt.Debugged, worker)
				for range 5 {
					r.Ask(rt.ChatPath, rt.Hello.Body())
				}
				awaitIDsDiffer(r, worker, test.cause)
				rt.Contains(t, "the log", r.Log.String(), test.fix)
				if probes := worker.Asked("/tokenize"); probes > 4 {
					t.Errorf("the worker was sent %d probes", probes)
				}

				worker.Change(func(o *workertest.Options) { o.Rewrite = nil })
				worker.Override(nil, "/tokenize")
				worker.Restart()
				rt.Eventually(t, "the mark has gone with the cause", func() bool { return r.View(worker).Index.TokenIDsDiffer == "" })
			})
		})
	}
}

func TestACopyOfTheTemplateUnderAnotherNameDrawsNoWarning(t *testing.T) {
	t.Parallel()
	tokenizer := workertest.WriteTokenizer(t)
	r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 2, workertest.Options{Tokenizer: tokenizer})...)
	copied := rt.NewWorkers(t, 1, workertest.Options{Tokenizer: tokenizer, Info: map[string]any{"chat_template": "/elsewhere/copy.jinja"}})[0]
	r.AddWorker(copied)
	rt.Eventually(t, "it has been probed", func() bool { return copied.Asked("/tokenize") >= 4 })
	rt.Lacks(t, "the log", r.Log.String(), idsDifferWarning)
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
	workers := rt.NewWorkers(t, 3, workertest.Options{Tokenizer: tokenizer})
	add := func(options workertest.Options) *workertest.Worker {
		workers = append(workers, rt.NewWorkers(t, 1, options)...)
		return workers[len(workers)-1]
	}
	older := add(workertest.Options{Tokenizer: tokenizer, Info: map[string]any{"version": "0.5.18"}})
	thinking := add(workertest.Options{Tokenizer: tokenizer, Info: map[string]any{"default_chat_template_kwargs": map[string]any{"thinking": true}}})
	otherFiles := add(workertest.Options{Rewrite: strings.ToUpper})
	equalFiles := add(workertest.Options{})
	r := rt.Serve(t, rt.Debugged, workers...)

	awaitIDsDiffer(r, older, "another SGLang release")
	awaitIDsDiffer(r, thinking, "template kwargs")
	awaitIDsDiffer(r, otherFiles, "the tokenizer")
	rt.Eventually(t, "the copy in another folder has been probed, and only the three are marked", func() bool {
		return equalFiles.Asked("/tokenize") >= 4 && r.Metric("worker_token_ids_differ") == 3
	})
}
