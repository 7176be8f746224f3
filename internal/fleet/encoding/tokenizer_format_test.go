package encoding

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
)

func TestWorkerReportsStandInForAMissingTemplate(t *testing.T) {
	dir := t.TempDir()
	tiny := `{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}`
	if err := os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(tiny), 0o600); err != nil {
		t.Fatal(err)
	}
	for report, rendersChats := range map[string]bool{
		`{"architectures":["DeepseekV32ForCausalLM"]}`:                       true,
		`{"tool_call_parser":"deepseekv32"}`:                                 true,
		`{"architectures":["DeepseekV41ForCausalLM"]}`:                       false,
		`{"architectures":["LlamaForCausalLM"],"tool_call_parser":"llama3"}`: false,
	} {
		worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, report) }))
		info, err := sglang.Engine{}.Describe(t.Context(), engine.Endpoint{URL: worker.URL})
		worker.Close()
		if err != nil {
			t.Fatal(err)
		}
		loader := NewLoader(Options{Path: dir}, pool.New(pool.Options{}), prompt.NewReader(), slog.New(slog.DiscardHandler))
		vote(loader, worker.URL, info)
		encoder, err := loader.load(t.Context(), loader.wanted)
		if err != nil {
			t.Fatal(err)
		}
		if err := encoder.ChatError(); (err == nil) != rendersChats {
			t.Errorf("%s: ChatError = %v", report, err)
		}
	}
}
