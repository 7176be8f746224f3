package simworker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/clitest"
	"github.com/warmpath/warmpath/internal/lab/calibrate"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

func startSimWorker(t *testing.T, flags string) (url string) {
	t.Helper()
	output := clitest.RunUntilPrinted(t, "listening", func(ctx context.Context, stdout io.Writer) error {
		return Run(ctx, strings.Fields("--port 0 "+flags), nil, stdout, io.Discard)
	})
	return clitest.FindInOutput(t, `(http://127\.0\.0\.1:\d+)`, output)
}

func oneShotClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
}

func TestSimWorkerFlagsReachTheWorker(t *testing.T) {
	clitest.ExpectNoTraces(t)
	tokenizer, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tokenizer.Close() })

	model, modelPath := enginemodel.DefaultModel(), filepath.Join(t.TempDir(), "model.json")
	model.PoolTokens, model.ChunkTokens = 900, 128
	var modelFile bytes.Buffer
	if err := errors.Join(calibrate.WriteModel(&modelFile, model, "m"), os.WriteFile(modelPath, modelFile.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}

	for flags, want := range map[string][]string{
		"--chunked-prefill-size 64 --engine-model " + modelPath: {`"max_total_num_tokens":900,`, `"chunked_prefill_size":64,`},

		"":                                    {`"max_total_num_tokens":307000,`, `"enable_cache_report":true`, `"served_model_name":"warmpath-sim"`},
		"--tokenizer-path " + tokenizer.Dir(): {`"tokenizer_path":"` + tokenizer.Dir() + `"`},
		"--served-model-name m --max-total-tokens 500 --context-length 400 --chunked-prefill-size 64 " +
			"--max-running-requests 2 --max-queued-requests 3 --stream-interval 4 --enable-cache-report=false": {
			`"served_model_name":"m"`, `"max_total_num_tokens":500,`, `"context_length":400,`, `"chunked_prefill_size":64,`,
			`"max_running_requests":2,`, `"max_queued_requests":3,`, `"stream_interval":4,`, `"enable_cache_report":false`,
		},
	} {
		response, err := oneShotClient().Get(startSimWorker(t, flags) + "/server_info")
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

func TestSimWorkersInOneProcessHaveTheirOwnCaches(t *testing.T) {
	clitest.ExpectNoTraces(t)
	output := clitest.RunUntilPrinted(t, "Ctrl-C", func(ctx context.Context, stdout io.Writer) error {
		return Run(ctx, strings.Fields("--port 0 --workers 2 --speed 50"), nil, stdout, io.Discard)
	})
	urls := regexp.MustCompile(`http://\S+`).FindAllString(output, -1)
	if len(urls) != 2 {
		t.Fatalf("output = %q, want two addresses", output)
	}
	for i, want := range []string{`"cached_tokens":0,`, `"cached_tokens":0,`, `"cached_tokens":2,`} {
		response, err := oneShotClient().Post(urls[i%2]+"/generate", "application/json", strings.NewReader(`{"input_ids":[1,2,3]}`))
		if err != nil {
			t.Fatal(err)
		}
		reply, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || !strings.Contains(string(reply), want) {
			t.Errorf("request %d: no %s in %s (%v)", i, want, reply, err)
		}
	}
}

func TestSimWorkerNamesWhatIsWrong(t *testing.T) {
	clitest.ExpectNoTraces(t)
	for flags, want := range map[string]string{
		"--port 65535 --workers 2":        "lower --port or --workers",
		"--engine-model " + t.TempDir():   "--engine-model",
		"--speed 0":                       "--speed",
		"--max-total-tokens 1":            "--max-total-tokens",
		"--tokenizer-path " + t.TempDir(): "leave the flag out",
	} {
		if err := Run(t.Context(), strings.Fields("--port 0 "+flags), nil, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with flags %q: %v, want a mention of %q", flags, err, want)
		}
	}
}
