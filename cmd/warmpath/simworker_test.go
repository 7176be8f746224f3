package main

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/sim/worker"
)

func TestSimWorkerFlagsReachTheWorker(t *testing.T) {
	expectNoTraces(t)
	tokenizer, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tokenizer.Close() })

	for flags, want := range map[string][]string{
		"":                                    {`"max_total_num_tokens":307000,`, `"enable_cache_report":true`, `"served_model_name":"warmpath-sim"`},
		"--tokenizer-path " + tokenizer.Dir(): {`"tokenizer_path":"` + tokenizer.Dir() + `"`},
		"--served-model-name m --max-total-tokens 500 --context-length 400 --chunked-prefill-size 64 " +
			"--max-running-requests 2 --max-queued-requests 3 --stream-interval 4 --enable-cache-report=false": {
			`"served_model_name":"m"`, `"max_total_num_tokens":500,`, `"context_length":400,`, `"chunked_prefill_size":64,`,
			`"max_running_requests":2,`, `"max_queued_requests":3,`, `"stream_interval":4,`, `"enable_cache_report":false`,
		},
	} {
		output := runUntilPrinted(t, "listening", func(ctx context.Context, stdout io.Writer) error {
			return runSimWorker(ctx, strings.Fields("--port 0 "+flags), nil, stdout, io.Discard)
		})
		client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Get(findInOutput(t, `(http://127\.0\.0\.1:\d+)`, output) + "/server_info")
		if err != nil {
			t.Fatal(err)
		}
		info, err := io.ReadAll(response.Body)
		response.Body.Close()
		for _, field := range want {
			if err != nil || !strings.Contains(string(info), field) {
				t.Errorf("with flags %q, no %s in %s (%v)", flags, field, info, err)
			}
		}
	}
}

func TestSimWorkerNamesWhatIsWrong(t *testing.T) {
	expectNoTraces(t)
	for flags, want := range map[string]string{
		"--speed 0":                       "--speed",
		"--max-total-tokens 1":            "--max-total-tokens",
		"--tokenizer-path " + t.TempDir(): "leave the flag out",
	} {
		if err := runSimWorker(t.Context(), strings.Fields("--port 0 "+flags), nil, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with flags %q: %v, want a mention of %q", flags, err, want)
		}
	}
}
