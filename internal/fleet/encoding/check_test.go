package encoding

import (
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
)

func TestAProbeThatGetsNoAnswerIsRepeated(t *testing.T) {
	worker := workertest.Start(t, workertest.Options{Rewrite: strings.ToUpper})
	worker.Override(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }, "/tokenize")

	loader := NewLoader(Options{}, pool.New(pool.Options{}), prompt.NewReader(), slog.New(slog.DiscardHandler))
	vote(loader, "first", &engine.Info{TokenizerPath: workertest.WriteTokenizer(t)})
	vote(loader, worker.URL, &engine.Info{TokenizerPath: "another"})
	if !loader.loadWanted(t.Context()) {
		t.Fatal(loader.State().Reason)
	}

	began := time.Now()
	causeAfter := func(elapsed time.Duration) string {
		for range 2 { // the second check acts on the first one's probe
			var probes sync.WaitGroup
			loader.checkAll(t.Context(), began.Add(elapsed), &probes)
			probes.Wait()
		}
		return loader.voters[worker.URL].check.marked.cause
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
