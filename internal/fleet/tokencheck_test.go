package fleet

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
)

func TestAProbeThatGetsNoAnswerIsRepeated(t *testing.T) {
	worker := workertest.Start(t, workertest.Options{Rewrite: strings.ToUpper})
	worker.Override(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }, "/tokenize")

	f := &Fleet{options: Options{Logger: slog.New(slog.DiscardHandler)}, via: "1.1 test"}
	f.settings.Store(new(Settings))
	s := &subject{
		member: &member{fleet: f, url: worker.URL, server: &pool.Server{Engine: sglang.Engine{}}}, up: true,
		info: &engine.Info{TokenizerPath: "another"}, loader: newLoader(TokenizerOptions{}, prompt.NewReader(), f.options.Logger),
	}
	s.member.spec.Store(new(Spec))
	s.loader.vote("first", &engine.Info{TokenizerPath: workertest.WriteTokenizer(t)})
	s.loader.vote(worker.URL, s.info)
	if !s.loader.loadWanted(t.Context()) {
		t.Fatal(s.loader.currentState().Reason)
	}

	m, began := &monitor{fleet: f}, time.Now()
	causeAfter := func(elapsed time.Duration) string {
		for range 2 { // the second tick acts on the first one's probe
			m.checkTokens(t.Context(), began.Add(elapsed), s)
			m.calls.Wait()
		}
		return s.tokens.marked.cause
	}
	causeAfter(0)
	worker.Override(nil, "/tokenize")
	if cause := causeAfter(tokenProbeInterval / 2); cause != "" || worker.Asked("/tokenize") != 1 {
		t.Errorf("within the interval: %d probes, and the cause %q", worker.Asked("/tokenize"), cause)
	}
	if cause := causeAfter(tokenProbeInterval); !strings.HasPrefix(cause, "the tokenizer differs") {
		t.Errorf("after it, the cause is %q", cause)
	}
}
