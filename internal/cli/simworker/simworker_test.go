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

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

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

// This is not among the worker's own tests, because compiling the client for
// that package's fuzzer takes many minutes.
func TestSimWorkerServesTheOpenAIClient(t *testing.T) {
	clitest.ExpectNoTraces(t)
	url := startSimWorker(t, "--speed 50")
	client := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithHTTPClient(oneShotClient()), option.WithAPIKey("none"))
	params := openai.ChatCompletionNewParams{
		Model:               worker.DefaultModelName,
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage("¿Qué hora es? 今何時")},
		MaxCompletionTokens: openai.Int(300),
	}
	first, err := client.Chat.Completions.New(t.Context(), params)
	if err != nil {
		t.Fatal(err)
	}
	answer := first.Choices[0].Message.Content
	if len(strings.Fields(answer)) != 300 || first.Usage.CompletionTokens != 300 || first.Usage.PromptTokensDetails.CachedTokens != 0 {
		t.Errorf("first reply = %s", first.RawJSON())
	}

	streamed := func() openai.ChatCompletionAccumulator {
		params.StreamOptions.IncludeUsage = openai.Bool(true)
		stream := client.Chat.Completions.NewStreaming(t.Context(), params)
		defer stream.Close()
		var whole openai.ChatCompletionAccumulator
		for stream.Next() {
			whole.AddChunk(stream.Current())
		}
		if err := stream.Err(); err != nil {
			t.Fatal(err)
		}
		return whole
	}
	if again := streamed(); again.Choices[0].Message.Content != answer || again.Usage.PromptTokensDetails.CachedTokens != first.Usage.PromptTokens-1 {
		t.Errorf("the same prompt, streamed, gave %q with %+v", again.Choices[0].Message.Content, again.Usage)
	}

	params.Messages = append(params.Messages, openai.AssistantMessage(answer), openai.UserMessage("Go on."))
	if got, want := streamed().Usage.PromptTokensDetails.CachedTokens, first.Usage.TotalTokens-1; got != want {
		t.Errorf("the next turn found %d tokens cached, want the prompt and the answer less its last: %d", got, want)
	}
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
