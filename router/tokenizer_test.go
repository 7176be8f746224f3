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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// requireAffinity checks that long chats return to their workers.
func requireAffinity(r *rt.Rig) {
	r.T.Helper()
	for i := range 4 {
		conversation := rt.NewChat(rt.Prose(20_000, i))
		home := r.ServedBy(r.Ask(rt.ChatPath, conversation.Body()))
		next := r.Ask(rt.ChatPath, conversation.Then("And then?").Streamed())
		rt.Equal(r.T, "the next turn's worker", r.ServedBy(next).URL, home.URL)
		if next.MatchedTokens() < next.PromptTokens()*9/10 {
			r.T.Errorf("the next turn matched %d of %d tokens", next.MatchedTokens(), next.PromptTokens())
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
		noteAsked()
		if gate.Wait(request.Context()) {
			files.ServeHTTP(writer, request)
		}
	}))
	r := rt.Launch(t, rt.Debugged, rt.NewWorkers(t, 3, workertest.Options{Tokenizer: "test/model"})...)
	rt.Receive(t, asked)
	rt.Eventually(t, "the workers have joined", func() bool { return r.Metric("active_workers") == 3 })
	requireAffinity(r)

	var long []<-chan rt.Reply
	var delays []time.Duration
	for i := range 9 {
		long = append(long, r.Start(rt.ChatPath, rt.NewChat(rt.Prose(200_000, i)).Streamed()))
		began := time.Now()
		r.Get("/health").Is(t, http.StatusOK)
		delays = append(delays, time.Since(began))
	}
	for _, pending := range long {
		rt.Receive(t, pending).Is(t, http.StatusOK)
	}
	if rt.Median(delays) > 250*time.Millisecond {
		t.Errorf("/health took %v", delays)
	}
	rt.Equal(t, "the tokenizer's status", r.Fleet().Tokenizer.Status, "loading")
	rt.Equal(t, "token_exact", r.Metric("token_exact"), 0)
	rt.Contains(t, "the log", r.Log.String(), "on bytes")

	gate.Open()
	rt.Eventually(t, "the tokenizer has loaded", func() bool { return r.Metric("token_exact") == 1 })
	r.ForgetCalls()
	rt.Equal(t, "prompt tokens", r.Ask(rt.ChatPath, rt.Hello.Body()).PromptTokens(), r.OnlyCall().Usage().PromptTokens)
}

func TestShutdownDoesNotWaitForATokenizer(t *testing.T) {
	asked := make(chan struct{}, 1)
	useHub(t, http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		asked <- struct{}{}
		workertest.Silence(writer, request)
	}))
	r := rt.Launch(t, router.Options{ShutdownDelay: -1}, rt.NewWorkers(t, 1, workertest.Options{Tokenizer: "test/model"})...)
	rt.Receive(t, asked)
	rt.Equal(t, "Shutdown's error", rt.Receive(t, shutDown(t.Context(), r)), nil)
}

func TestWithoutATokenizerRoutingStaysCacheAwareAndSaysSo(t *testing.T) {
	r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 3, workertest.Options{Tokenizer: filepath.Join(t.TempDir(), "absent")})...)
	requireAffinity(r)
	rt.Equal(t, "the tokenizer's status", r.Fleet().Tokenizer.Status, "bytes")
	rt.Contains(t, "its reason", r.Fleet().Tokenizer.Reason, "--tokenizer-path")
	rt.Equal(t, "warnings", strings.Count(r.Log.String(), "level=WARN"), 1)

	// By now it has learnt from the workers how long a token is.
	r.ForgetCalls()
	estimate, count := r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(5000, "new")).Body()).PromptTokens(), r.OnlyCall().Usage().PromptTokens
	if estimate < count*9/10 || estimate > count*11/10 {
		t.Errorf("the router estimated %d tokens, and the worker counted %d", estimate, count)
	}
}

func TestTheTokenizerComesFromTheWorkersUnlessOverridden(t *testing.T) {
	named, other := workertest.WriteTokenizer(t), workertest.WriteTokenizer(t)
	template := func(text string) string {
		path := filepath.Join(t.TempDir(), "template.jinja")
		rt.Equal(t, "writing a template", os.WriteFile(path, []byte(text), 0o600), nil)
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
			r := rt.Serve(t, test.options, rt.NewWorkers(t, 2, test.worker)...)
			state := r.Fleet().Tokenizer
			rt.Equal(t, "the tokenizer", state.Status+" "+state.Name+state.Reason, "ready "+test.tokenizer)
			rt.Equal(t, "prompt tokens", r.Ask(rt.ChatPath, rt.NewChat(question).Body()).PromptTokens(), len(test.prompt))
		})
	}
}

func TestMostWorkersDecideTheTokenizer(t *testing.T) {
	common := workertest.WriteTokenizer(t)
	r := rt.Serve(t, router.Options{}, append(rt.NewWorkers(t, 1, workertest.Options{}), rt.NewWorkers(t, 2, workertest.Options{Tokenizer: common})...)...)
	rt.Eventually(t, "the common tokenizer is in use", func() bool { return r.Fleet().Tokenizer.Name == common })
}

func TestAVersionThatIsNoNumberCountsAsTheNewest(t *testing.T) {
	r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 2, workertest.Options{Tokenizer: workertest.WriteTokenizer(t), Info: map[string]any{"version": "dev"}})...)
	rt.Equal(t, "the tokenizer's status", r.Fleet().Tokenizer.Status, "ready")
	rt.Equal(t, "warnings", strings.Count(r.Log.String(), "level=WARN"), 1)
	rt.Contains(t, "the log", r.Log.String(), "version=dev")
}

func TestALocalTokenizerOrTemplateThatCannotWorkStopsStartUp(t *testing.T) {
	write := func(name, text string) string {
		path := filepath.Join(t.TempDir(), name)
		rt.Equal(t, "writing a file", os.WriteFile(path, []byte(text), 0o600), nil)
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
