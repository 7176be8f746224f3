package router_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// requireAffinity checks that long chats return to their workers.
func (r *rig) requireAffinity() {
	r.t.Helper()
	for i := range 4 {
		conversation := newChat(prose(20_000, i))
		home := r.servedBy(r.ask(chatPath, conversation.body()))
		next := r.ask(chatPath, conversation.then("And then?").streamed())
		equal(r.t, "the next turn's worker", r.servedBy(next).URL, home.URL)
		if next.matchedTokens() < next.promptTokens()*9/10 {
			r.t.Errorf("the next turn matched %d of %d tokens", next.matchedTokens(), next.promptTokens())
		}
	}
}

// useHub points the router at a stand-in for the Hugging Face hub, with nothing cached.
func useHub(t *testing.T, handler http.Handler) {
	hub := httptest.NewServer(handler)
	t.Cleanup(hub.Close)
	for name, value := range map[string]string{
		"HF_ENDPOINT": hub.URL, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "token", "HF_HUB_CACHE": t.TempDir(), "XDG_CACHE_HOME": t.TempDir(),
	} {
		t.Setenv(name, value)
	}
}

func TestRequestsAreServedWhileTheTokenizersSourceHangs(t *testing.T) {
	asked, gate := make(chan struct{}), make(workertest.Gate)
	noteAsked := sync.OnceFunc(func() { close(asked) })
	files := http.StripPrefix("/test/model/resolve/main", http.FileServer(http.Dir(workertest.WriteTokenizer(t))))
	useHub(t, http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if noteAsked(); gate.Wait(request.Context()) {
			files.ServeHTTP(writer, request)
		}
	}))
	r := launch(t, debugged, newWorkers(t, 3, workertest.Options{Tokenizer: "test/model"})...)
	receive(t, asked)
	eventually(t, "the workers have joined", func() bool { return r.metric("active_workers") == 3 })
	r.requireAffinity()

	var long []<-chan reply
	var delays []time.Duration
	for i := range 9 {
		long = append(long, r.start(chatPath, newChat(prose(200_000, i)).streamed()))
		began := time.Now()
		r.get("/health").is(t, http.StatusOK)
		delays = append(delays, time.Since(began))
	}
	for _, pending := range long {
		receive(t, pending).is(t, http.StatusOK)
	}
	if median(delays) > 250*time.Millisecond {
		t.Errorf("/health took %v", delays)
	}
	equal(t, "the tokenizer's status", r.fleet().Tokenizer.Status, "loading")
	equal(t, "token_exact", r.metric("token_exact"), 0)
	contains(t, "the log", r.log.String(), "on bytes")

	gate.Open()
	eventually(t, "the tokenizer has loaded", func() bool { return r.metric("token_exact") == 1 })
	r.forgetCalls()
	equal(t, "prompt tokens", r.ask(chatPath, hello.body()).promptTokens(), r.onlyCall().Usage().PromptTokens)
}

func TestShutdownDoesNotWaitForATokenizer(t *testing.T) {
	asked := make(chan struct{}, 1)
	useHub(t, http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		asked <- struct{}{}
		workertest.Silence(writer, request)
	}))
	r := launch(t, router.Options{ShutdownDelay: -1}, newWorkers(t, 1, workertest.Options{Tokenizer: "test/model"})...)
	receive(t, asked)
	equal(t, "Shutdown's error", receive(t, r.shutDown(t.Context())), nil)
}

func TestWithoutATokenizerRoutingStaysCacheAwareAndSaysSo(t *testing.T) {
	r := serve(t, debugged, newWorkers(t, 3, workertest.Options{Tokenizer: filepath.Join(t.TempDir(), "absent")})...)
	r.requireAffinity()
	equal(t, "the tokenizer's status", r.fleet().Tokenizer.Status, "bytes")
	contains(t, "its reason", r.fleet().Tokenizer.Reason, "--tokenizer-path")
	equal(t, "warnings", strings.Count(r.log.String(), "level=WARN"), 1)

	// By now it has learnt from the workers how long a token is.
	r.forgetCalls()
	estimate, count := r.ask(chatPath, newChat(prose(5000, "new")).body()).promptTokens(), r.onlyCall().Usage().PromptTokens
	if estimate < count*9/10 || estimate > count*11/10 {
		t.Errorf("the router estimated %d tokens, and the worker counted %d", estimate, count)
	}
}

func TestTheTokenizerComesFromTheWorkersUnlessOverridden(t *testing.T) {
	named, other := workertest.WriteTokenizer(t), workertest.WriteTokenizer(t)
	template := func(text string) string {
		path := filepath.Join(t.TempDir(), "template.jinja")
		equal(t, "writing a template", os.WriteFile(path, []byte(text), 0o600), nil)
		return path
	}
	bare, twice := template("{{ messages[0].content }}"), template("{{ messages[0].content }}{{ messages[0].content }}")
	const question, rendered = "Hello?", "user: Hello?\nassistant: "
	tests := []struct {
		name      string
		worker    workertest.Options
		options   router.Options
		tokenizer string
		prompt    string
	}{
		{"named by the worker", workertest.Options{Tokenizer: named}, router.Options{}, named, rendered},
		{"another tokenizer", workertest.Options{Tokenizer: "/absent"}, router.Options{TokenizerPath: other}, other, rendered},
		{"the worker's template", workertest.Options{Tokenizer: named, Info: map[string]any{"chat_template": bare}}, router.Options{}, named, question},
		{"another template", workertest.Options{Tokenizer: named, Info: map[string]any{"chat_template": bare}}, router.Options{ChatTemplate: twice}, named, question + question},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			test.options.DebugHeaders = true
			r := serve(t, test.options, newWorkers(t, 2, test.worker)...)
			state := r.fleet().Tokenizer
			equal(t, "the tokenizer", state.Status+" "+state.Name+state.Reason, "ready "+test.tokenizer)
			equal(t, "prompt tokens", r.ask(chatPath, newChat(question).body()).promptTokens(), len(test.prompt))
		})
	}
}

func TestMostWorkersDecideTheTokenizer(t *testing.T) {
	common := workertest.WriteTokenizer(t)
	r := serve(t, router.Options{}, append(newWorkers(t, 1, workertest.Options{}), newWorkers(t, 2, workertest.Options{Tokenizer: common})...)...)
	eventually(t, "the common tokenizer is in use", func() bool { return r.fleet().Tokenizer.Name == common })
}

func TestAVersionThatIsNoNumberCountsAsTheNewest(t *testing.T) {
	r := serve(t, debugged, newWorkers(t, 2, workertest.Options{Tokenizer: workertest.WriteTokenizer(t), Info: map[string]any{"version": "dev"}})...)
	equal(t, "the tokenizer's status", r.fleet().Tokenizer.Status, "ready")
	equal(t, "warnings", strings.Count(r.log.String(), "level=WARN"), 1)
	contains(t, "the log", r.log.String(), "version=dev")
}

func TestALocalTokenizerOrTemplateThatCannotWorkStopsStartUp(t *testing.T) {
	write := func(name, text string) string {
		path := filepath.Join(t.TempDir(), name)
		equal(t, "writing a file", os.WriteFile(path, []byte(text), 0o600), nil)
		return path
	}
	tests := []struct {
		options     router.Options
		flag, cause string
	}{
		{router.Options{TokenizerPath: filepath.Dir(write("tokenizer.json", `{"model":`))}, "--tokenizer-path: ", "tokenizer.json"},
		{router.Options{TokenizerPath: write("tokenizer.json", `{"model":{"type":"WordPiece"}}`)}, "--tokenizer-path: ", "WordPiece"},
		{router.Options{TokenizerPath: t.TempDir()}, "--tokenizer-path: ", "holds no tokenizer.json"},
		{router.Options{ChatTemplate: write("t.jinja", "a\n{{ b")}, "--chat-template: ", "line 2"},
		{router.Options{ChatTemplate: write("t.jinja", "{% if a %}")}, "--chat-template: ", "t.jinja"},
		{router.Options{ChatTemplate: write("t.jinja", "\n")}, "--chat-template: ", "no chat template"},
	}
	for _, test := range tests {
		test.options.WorkerURLs = []string{"http://127.0.0.1:30000"}
		_, err := router.New(test.options)
		if err == nil || !strings.HasPrefix(err.Error(), test.flag) || !strings.Contains(err.Error(), test.cause) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q and %q", err, test.flag, test.cause)
		}
	}
}
